//! What `--run` says when the build has ended: advice, if there is any that would help, and one line of counts.

use super::say;
use super::tally::{self, Event, FinishedBy, LinkRecord};
use std::collections::BTreeMap;
use std::io::Write as _;
use std::path::Path;
use std::time::Duration;

/// A shorter wait for the bundler is not worth a change of driver.
const NOTICEABLE: Duration = Duration::from_millis(300);
/// Clang and lld need more memory than this for an empty file. Make, ninja and CMake need less to find that
/// there is nothing to do.
const COMPILER_KIB: libc::c_long = 40 << 10;
/// In a large project they need more, but they write less than the smallest object.
const OBJECT_BYTES: u64 = 512;

#[derive(Default)]
pub struct Summary {
    caches_kernels: bool,
    links: Vec<LinkRecord>,
    /// The number of compiles for each reason.
    left_to_clang: BTreeMap<String, usize>,
}

impl Summary {
    pub fn read(build_folder: &Path, caches_kernels: bool) -> Self {
        let mut summary = Self { caches_kernels, ..Self::default() };
        for event in tally::read(build_folder) {
            match event {
                Event::Link(link) => summary.links.push(link),
                Event::LeftToClang { reason } => *summary.left_to_clang.entry(reason).or_default() += 1,
            }
        }
        summary
    }

    pub fn print(&self, has_succeeded: bool) {
        // After a failure, the user is looking for the error.
        if has_succeeded {
            for advice in self.advice() {
                say("note", &advice);
            }
        }
        if !self.links.is_empty() {
            let _ = std::io::stderr().write_all(format!("wild-amdgpu: {}\n", self.counts()).as_bytes());
        }
    }

    fn advice(&self) -> Vec<String> {
        let mut advice = Vec::new();
        for (reason, &count) in &self.left_to_clang {
            let compiles = counted(count, "device compile");
            advice.push(format!("--cache-kernels left {compiles} to clang, because {reason}"));
        }
        if !advice.is_empty() {
            return advice;
        }
        if !self.links.is_empty() {
            advice.extend(self.advice_on_finished_objects());
            advice.extend(self.advice_on_bundler());
        } else if !self.caches_kernels && has_run_a_compiler() {
            // Under `--cache-kernels`, each compile that goes to another linker has said so.
            advice.push(
                "no device link reached wild-amdgpu. If the build had one to do, check that it names no other \
                 linker with -B or --ld-path; wild-amdgpu --doctor tries each compiler"
                    .into(),
            );
        }
        advice
    }

    fn advice_on_finished_objects(&self) -> Option<String> {
        if self.links.iter().any(|link| link.finished_by == Some(FinishedBy::OwnLto)) {
            return Some(
                "the compiler did its own LTO and handed over a finished object, so nothing was split or cached; \
                 clang and flang from 20 on hand over bitcode, as does HIP with --no-offload-new-driver, and amdclang may \
                 with --no-opaque-offload-linker"
                    .into(),
            );
        }
        (!self.caches_kernels && self.links.iter().all(|link| link.finished_by.is_some())).then(|| {
            "the device links got only finished objects, so the compiler did all the work, and the cache saved none of it; \
             without -fgpu-rdc, put --cache-kernels before --run"
                .into()
        })
    }

    fn advice_on_bundler(&self) -> Option<String> {
        let ours: Duration = self.links.iter().map(|link| link.time).sum();
        // One run of the bundler serves the links for all GPUs.
        let bundler = self.links.iter().map(|link| link.bundler_time).max()?;
        (bundler > ours.max(NOTICEABLE)).then(|| {
            format!(
                "the old driver's bundler took at least {:.1} s, and the device links {:.1} s; \
                 from clang 20 on, compile and link with --offload-new-driver to do without it",
                bundler.as_secs_f64(),
                ours.as_secs_f64()
            )
        })
    }

    fn counts(&self) -> String {
        let sum = |figure: fn(&LinkRecord) -> usize| self.links.iter().map(figure).sum::<usize>();
        let failed = sum(|link| usize::from(!link.has_succeeded));
        let open_kernels = sum(|link| link.open_kernels);

        let mut parts = vec![format!("{} done", counted(self.links.len() - failed, "device link"))];
        if failed != 0 {
            parts.push(format!("{failed} failed"));
        }
        parts.push(format!("{} compiled", counted(sum(|link| link.compiled_units), "unit")));
        parts.push(format!("{} from the cache", sum(|link| link.cached_units)));
        if open_kernels != 0 {
            parts.push(counted(open_kernels, "open kernel"));
        }
        parts.join(", ")
    }
}

fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Judges by the largest process of the build and by what all have written, since a compiler that doesn't call us
/// leaves no other trace.
fn has_run_a_compiler() -> bool {
    // SAFETY: all zeros is a valid `rusage`, and the call gets room for its answer.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    // This counts the children that have ended too.
    let traffic = std::fs::read_to_string("/proc/self/io").unwrap_or_default();
    let written = traffic.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok());
    usage.ru_maxrss >= COMPILER_KIB && written.is_none_or(|bytes| bytes >= OBJECT_BYTES)
}

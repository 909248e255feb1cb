//! What `--run` says when the build has ended: advice, if there is any that would help, and one line of counts.

use super::say;
use super::tally::{self, Event, FinishedBy, LinkRecord};
use std::io::Write as _;
use std::path::Path;
use std::time::Duration;

/// A shorter wait for the bundler is not worth a change of driver.
const NOTICEABLE: Duration = Duration::from_millis(300);
/// Clang and lld need more memory than this for an empty file. Make, ninja and CMake need less to find that
/// there is nothing to do.
const COMPILER_KIB: libc::c_long = 40 << 10;

#[derive(Default)]
pub struct Summary {
    links: Vec<LinkRecord>,
}

impl Summary {
    pub fn read(build_folder: &Path) -> Self {
        let mut summary = Self::default();
        for event in tally::read(build_folder) {
            match event {
                Event::Link(link) => summary.links.push(link),
            }
        }
        summary
    }

    pub fn print(&self, has_succeeded: bool) {
        if self.links.is_empty() {
            if has_succeeded && has_run_a_compiler() {
                let advice = "no device link reached wild-amdgpu. If the build had one to do, check that it names no \
                    other linker with -B or --ld-path; wild-amdgpu --doctor tries each compiler";
                say("note", advice);
            }
            return;
        }
        // After a failure, the user is looking for the error.
        if has_succeeded {
            for advice in [self.advice_on_finished_objects(), self.advice_on_bundler()].into_iter().flatten()
            {
                say("note", &advice);
            }
        }
        let _ = std::io::stderr().write_all(format!("wild-amdgpu: {}\n", self.counts()).as_bytes());
    }

    fn advice_on_finished_objects(&self) -> Option<String> {
        if self.links.iter().any(|link| link.finished_by == Some(FinishedBy::OwnLto)) {
            return Some(
                "the compiler did its own LTO and handed over a finished object, so nothing was split or cached; \
                 clang and flang from 20 on hand over bitcode, and amdclang may with --no-opaque-offload-linker"
                    .into(),
            );
        }
        self.links.iter().all(|link| link.finished_by.is_some()).then(|| {
            "the device links got only finished objects, so the compiler did all the work, and the cache saved none of it; \
             without -fgpu-rdc, compile with --offload-new-driver or -foffload-lto to hand over bitcode"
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
                 compile and link with --offload-new-driver to do without it",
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

/// Judges by the largest process of the build, since a compiler that doesn't call us leaves no other trace.
fn has_run_a_compiler() -> bool {
    // SAFETY: all zeros is a valid `rusage`, and the call gets room for its answer.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    usage.ru_maxrss >= COMPILER_KIB
}

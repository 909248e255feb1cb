//! What the links of a build tell the `--run` above them, and the summary that it makes of that.

use super::say;
use crate::base::codegen::path_from_environment;
use crate::base::diagnostics::{Diagnostics, Kind};
use crate::base::options::{InputName, Options};
use serde::{Deserialize, Serialize};
use std::io::Write as _;
use std::time::Duration;

/// Names the file to which each link adds a line.
pub const VARIABLE: &str = "WILD_AMDGPU_TALLY";
/// A shorter wait for the bundler is not worth a change of driver.
const NOTICEABLE: Duration = Duration::from_millis(300);

#[derive(Serialize, Deserialize)]
struct Entry {
    has_succeeded: bool,
    has_only_finished_objects: bool,
    compiled: usize,
    cached: usize,
    time: Duration,
    bundler_time: Duration,
}

/// The link doesn't depend on whether this works.
pub fn count_link(
    has_succeeded: bool,
    time: Duration,
    has_only_finished_objects: bool,
    diagnostics: &Diagnostics,
    options: &Options,
) {
    let Some(Ok(mut tally)) =
        path_from_environment(VARIABLE).map(|it| std::fs::File::options().append(true).open(it))
    else {
        return;
    };
    let (compiled, cached, bundler_time) = (
        diagnostics.count(Kind::UnitCompiled),
        diagnostics.count(Kind::UnitCached),
        bundler_time(options).unwrap_or_default(),
    );
    let entry = Entry { has_succeeded, has_only_finished_objects, compiled, cached, time, bundler_time };
    let _ = tally.write_all(format!("{}\n", serde_json::json!(entry)).as_bytes());
}

/// The old driver has its bundler write a temporary object for each input, one after the other.
fn bundler_time(options: &Options) -> Option<Duration> {
    let written =
        options.inputs.iter().filter(|_| options.allows_empty_inputs).filter_map(|(name, _)| match name {
            InputName::Path(path) if path.starts_with(std::env::temp_dir()) && path.extension()? == "o" => {
                path.metadata().ok()?.modified().ok()
            }
            _ => None,
        });
    let written: Vec<_> = written.collect();
    written.iter().max()?.duration_since(*written.iter().min()?).ok()
}

pub fn summarise(tally: &str) {
    let links: Vec<Entry> = tally.lines().filter_map(|it| serde_json::from_str(it).ok()).collect();
    if links.is_empty() {
        let advice = "no device link reached wild-amdgpu. Check that the build had one to do (remove its output to force it), \
            that it uses -fgpu-rdc, and that it names no other linker with -B or --ld-path; wild-amdgpu --doctor tries each compiler";
        return say("warning", advice);
    }
    if links.iter().all(|it| it.has_only_finished_objects) {
        let advice = "the device links got only finished objects, so the compiler did all the work, and the cache saved none of it; \
            without -fgpu-rdc, compile with --offload-new-driver or -foffload-lto to hand over bitcode";
        say("note", advice);
    }
    let ours: Duration = links.iter().map(|it| it.time).sum();
    // One run of the bundler serves the links for all GPUs.
    let bundler = links.iter().map(|it| it.bundler_time).max().unwrap_or_default();
    if bundler > ours.max(NOTICEABLE) {
        let (bundler, ours) = (bundler.as_secs_f64(), ours.as_secs_f64());
        let advice = format!(
            "the old driver's bundler took at least {bundler:.1} s, and the device links {ours:.1} s; \
             compile and link with --offload-new-driver to do without it"
        );
        say("note", &advice);
    }

    let count = |number: usize, noun: &str| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
    let done = links.iter().filter(|it| it.has_succeeded).count();
    let failed = if links.len() > done { format!(", {} failed", links.len() - done) } else { String::new() };
    let line = format!(
        "wild-amdgpu: {} done{failed}, {} compiled, {} from the cache\n",
        count(done, "device link"),
        count(links.iter().map(|it| it.compiled).sum(), "unit"),
        links.iter().map(|it| it.cached).sum::<usize>()
    );
    let _ = std::io::stderr().write_all(line.as_bytes());
}

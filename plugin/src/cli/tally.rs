//! What the links of a build tell the `--run` above them: each adds a line of JSON to one file.

use super::callers::Caller;
use crate::base::build;
use crate::base::diagnostics::{Diagnostics, Kind};
use crate::base::options::{InputName, Options};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

const FILE_NAME: &str = "tally";

#[derive(Serialize, Deserialize)]
pub enum Event {
    Link(LinkRecord),
    /// `--cache-kernels` could not take over the compile of one file for one GPU.
    LeftToClang {
        reason: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct LinkRecord {
    pub has_succeeded: bool,
    /// `None` if the link had code to compile or to complete.
    pub finished_by: Option<FinishedBy>,
    pub compiled_units: usize,
    pub cached_units: usize,
    pub open_kernels: usize,
    pub time: Duration,
    pub bundler_time: Duration,
}

/// Why a link got only finished objects.
#[derive(Serialize, Deserialize, Clone, Copy, PartialEq)]
pub enum FinishedBy {
    /// Each file was compiled to the end, as HIP is without `-fgpu-rdc`.
    Compile,
    /// The compiler's driver did the LTO before it called the linker.
    OwnLto,
}

/// The build doesn't depend on whether this works.
pub fn record(event: &Event) {
    let Some(folder) = build::folder() else { return };
    if let Ok(mut file) = File::options().create(true).append(true).open(folder.join(FILE_NAME)) {
        let _ = file.write_all(format!("{}\n", serde_json::json!(event)).as_bytes());
    }
}

pub fn read(folder: &Path) -> Vec<Event> {
    let text = fs::read_to_string(folder.join(FILE_NAME)).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

pub fn count_link(
    has_succeeded: bool,
    time: Duration,
    has_only_finished_objects: bool,
    diagnostics: &Diagnostics,
    options: &Options,
) {
    if build::folder().is_none() {
        return;
    }
    record(&Event::Link(LinkRecord {
        has_succeeded,
        finished_by: has_only_finished_objects.then(|| finished_by(options)),
        compiled_units: diagnostics.count(Kind::UnitCompiled),
        cached_units: diagnostics.count(Kind::UnitCached),
        open_kernels: diagnostics.count(Kind::OpenKernel),
        time,
        bundler_time: bundler_time(options).unwrap_or_default(),
    }));
}

fn input_paths(options: &Options) -> impl Iterator<Item = &PathBuf> {
    options.inputs.iter().filter_map(|(name, _)| match name {
        InputName::Path(path) => Some(path),
        InputName::Library(_) => None,
    })
}

/// Clang's linker wrapper is given bitcode. So is every driver of OpenMP.
fn finished_by(options: &Options) -> FinishedBy {
    let has_openmp_kernel = |path: &PathBuf| {
        path.is_file()
            && fs::read(path)
                .is_ok_and(|object| memchr::memmem::find(&object, b"__omp_offloading_").is_some())
    };
    if Caller::linker_wrapper().is_some() || input_paths(options).any(has_openmp_kernel) {
        FinishedBy::OwnLto
    } else {
        FinishedBy::Compile
    }
}

/// The old driver has its bundler write a temporary object for each input, one after the other.
fn bundler_time(options: &Options) -> Option<Duration> {
    let is_from_old_driver = options.allows_empty_inputs;
    let mut written = Vec::new();
    for path in input_paths(options) {
        let is_temporary_object =
            path.starts_with(std::env::temp_dir()) && path.extension() == Some("o".as_ref());
        if is_from_old_driver && is_temporary_object {
            written.extend(path.metadata().and_then(|file| file.modified()));
        }
    }
    written.iter().max()?.duration_since(*written.iter().min()?).ok()
}

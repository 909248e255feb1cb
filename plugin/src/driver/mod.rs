//! Runs one link from start to end. `run` is the whole of it.

mod build_id;
mod findings;
mod huge_pages;
mod inputs;
mod listings;
mod map;
mod nameless;
mod output;
mod pass;
mod search;
mod settings;
mod sources;
mod wild;

pub use listings::Listed;
pub use output::Destination;
pub use sources::InMemory;

use crate::base::diagnostics::{Diagnostics, Kind};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::base::phase;
#[cfg(feature = "bitcode")]
use crate::bitcode;
use crate::report::{self, Outcome};
use findings::Findings;
use inputs::Inputs;
use output::Draft;
use pass::Pass;
use sources::{Size, Sources};
use std::panic::{AssertUnwindSafe, catch_unwind};
use wild::Wild;

pub const VERSION: &str = concat!("wild-amdgpu ", env!("CARGO_PKG_VERSION"));

/// Starting a thread costs a link of this size more than it saves.
const TOO_SMALL_FOR_THREADS: Size = Size { files: 32, bytes: 1 << 20 };

pub struct Finished {
    /// Complete, but not yet where the user will look for it. `None` if the options asked for
    /// assembly or bitcode instead.
    pub output: Result<Option<Draft>>,
    /// Present if the options ask for one.
    pub report: Option<Outcome>,
    /// What `{gpu}` stands for.
    pub target: String,
    pub has_only_finished_objects: bool,
    pub listed: Listed,
}

pub fn link(
    options: &mut Options,
    in_memory: &InMemory,
    destination: Destination,
    diagnostics: &Diagnostics,
) -> Finished {
    let sources = Sources::new(options, in_memory);
    let jobs = Jobs::new(options, sources.are_within(&options.inputs, TOO_SMALL_FOR_THREADS));
    let mut findings = Findings { diagnostics: diagnostics.clone(), ..Findings::default() };
    let mut output = options.codegen.complete().and_then(|()| {
        let link = || jobs.run(|| run(options, &sources, destination, &jobs, &mut findings));
        catch_unwind(AssertUnwindSafe(link)).unwrap_or_else(|panic| Err(internal_error(&*panic)))
    });
    jobs.release();

    let target = findings.gpu_in_paths(options);
    let Findings { report, baseline, has_only_finished_objects, mut listed, .. } = findings;
    let report = options.report.is_wanted().then(|| {
        let bytes = output.as_ref().map(|draft| draft.as_ref().map(Draft::bytes));
        report::finish(report, bytes, baseline, &target, options, diagnostics)
    });
    if output.is_ok() && options.fatal_warnings && diagnostics.count(Kind::Warning) != 0 {
        output = Err(fatal_warnings());
    }
    listed.files = sources.opened();
    options.leak_if_last(sources);
    Finished { output, report, target, has_only_finished_objects, listed }
}

fn run(
    options: &Options,
    sources: &Sources,
    destination: Destination,
    jobs: &Jobs,
    findings: &mut Findings,
) -> Result<Option<Draft>> {
    phase!("Whole link");
    let mut inputs = Inputs::open(options, sources, &findings.diagnostics)?;
    let wild = Wild::new(options, settings::make(options, &inputs.scripts, sources)?);
    #[cfg(feature = "bitcode")]
    if inputs.has_bitcode() {
        let bitcode = bitcode::summarise(inputs.bitcode(), options, jobs)?;
        findings.target = bitcode.target_id(options);
        findings.read_baseline(options)?;
        let resolution = wild.resolve(&inputs, &bitcode.stubs(), findings, |link| {
            bitcode.read_resolution(link, |id| inputs.object(id), options)
        })?;
        let Some(units) = bitcode.compile(&resolution, options, jobs, &findings.diagnostics)? else {
            return Ok(None);
        };
        inputs.replace_bitcode(&resolution.linked, units, sources);
    }
    let output = wild.link(Pass::new(&mut inputs, options, destination, findings));
    findings.target = findings.target.take().or_else(|| inputs.target_id(options));
    inputs.check_unchanged()?;
    options.leak_if_last(inputs);
    // A link that is over a limit is still compared, but its own error comes first.
    let baseline = findings.read_baseline(options);
    let output = output?;
    baseline?;
    Ok(Some(output))
}

fn fatal_warnings() -> Error {
    Error::new(ErrorKind::FatalWarning, "there were warnings, and --fatal-warnings makes them errors")
}

fn internal_error(panic: &dyn std::any::Any) -> Error {
    let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let message =
        format!("internal error: {}; please report it, with the inputs", cause.unwrap_or("unknown cause"));
    Error::new(ErrorKind::Internal, message)
}

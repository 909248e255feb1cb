//! Runs one link: starts wild, with our hook and our files, and gathers what comes of it.

mod input;
pub mod jobs;
mod map;
mod nameless;
pub mod output;
mod session;

pub use input::InMemory;
pub use output::Destination;

use crate::error::{Error, ErrorKind, Result, Warning};
use crate::memory::Heap;
use crate::options::{Options, OutputKind, Unresolved};
use crate::pass::phase;
use crate::report::Report;
use input::Size;
use jobs::Jobs;
use libwild::embed;
use output::Draft;
use session::Session;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub const VERSION: &str = concat!("wild-amdgpu ", env!("CARGO_PKG_VERSION"));

const TOO_SMALL_FOR_THREADS: Size = Size { files: 32, bytes: 1 << 20 };
const TOO_SMALL_FOR_HUGE_PAGES: Size = Size { files: 100, bytes: 4 << 20 };

pub struct Finished {
    /// Complete, but not yet where the user will look for it.
    pub output: Draft,
    pub warnings: Vec<Warning>,
    pub report: Option<Report>,
    pub map: Option<String>,
}

pub fn link(mut options: Options, in_memory: &InMemory, destination: Destination) -> Result<Finished> {
    if options.inputs.is_empty() {
        return Err(Error::new(ErrorKind::Usage, "no input files"));
    }
    let sources = input::Sources::new(&mut options.inputs, in_memory);
    let is_within = |limit| sources.are_within(&options.inputs, limit);
    let is_small = is_within(TOO_SMALL_FOR_THREADS);
    if !is_small && !is_within(TOO_SMALL_FOR_HUGE_PAGES) {
        Heap::use_huge_pages();
    }
    let jobs = Jobs::new(&options, is_small);
    let session = Arc::new(Session::new(options, sources, destination, jobs));

    let outcome = catch_unwind(AssertUnwindSafe(|| session.jobs.run(|| run_wild(&session))));
    session.jobs.release();
    let outcome = outcome.unwrap_or_else(|panic| Err(internal_error(&*panic)));
    let results = session.take_results();

    let mut warnings: Vec<_> = results.findings.warnings.into_iter().map(Warning).collect();
    // These arrive from many threads.
    let mut unordered = results.unordered_warnings;
    unordered.sort();
    warnings.extend(unordered.into_iter().map(Warning));
    let report = results.findings.report;

    let output = match (first_failure(results.failures, &session.options), results.output, outcome) {
        (Some(error), ..) | (None, None, Err(error)) => Err(error),
        // A partial link stops wild on purpose.
        (None, Some(_), Err(error)) if session.options.kind != OutputKind::Relocatable => Err(error),
        (None, None, Ok(())) => Err(internal_error(&"no output was written")),
        (None, Some(_), _) if session.options.fatal_warnings && !warnings.is_empty() => Err(fatal_warnings()),
        (None, Some(output), _) => Ok(output),
    };
    match output {
        Ok(output) => Ok(Finished { output, warnings, report, map: results.map }),
        Err(error) => Err(error.with_findings(warnings, report)),
    }
}

pub fn fatal_warnings() -> Error {
    Error::new(ErrorKind::FatalWarning, "there were warnings, and --fatal-warnings makes them errors")
}

fn run_wild(session: &Arc<Session>) -> Result {
    phase!("Whole link");
    let options = &session.options;
    let mut for_wild = options.for_wild.clone();
    let implied = [
        ("-shared", options.kind == OutputKind::Shared),
        ("--gc-sections", options.gc_sections),
        ("--strip-debug", options.strip_debug),
        ("--strip-all", options.strip_all),
        ("--no-demangle", !options.demangle),
        (if options.unresolved == Unresolved::Error { "-zdefs" } else { "-zundefs" }, true),
    ];
    for_wild.extend(implied.iter().filter(|(_, applies)| *applies).map(|(option, _)| option.to_string()));

    let listener = session.clone();
    let job = embed::Job {
        options: &for_wild,
        inputs: &options.inputs,
        output: &options.output,
        version: concat!("0.10.0, in wild-amdgpu ", env!("CARGO_PKG_VERSION")),
        hook: session.clone(),
        files: session.clone(),
        on_warning: Box::new(move |warning| listener.warn(warning.to_owned())),
        leak: options.is_last_link,
    };
    embed::link(job).map_err(|message| match message.strip_prefix("Duplicate symbols detected: ") {
        Some(duplicates) => {
            let describe =
                |line: &str| format!("duplicate symbol: {line}; remove one, or make them static or inline");
            Error::several(ErrorKind::DuplicateSymbol, options.describe(duplicates.lines(), describe))
        }
        None if message.starts_with("Undefined symbol") => Error::new(ErrorKind::UndefinedSymbol, message),
        None if message.starts_with("Failed to read archive") => {
            Error::new(ErrorKind::InvalidInput, message.trim_end())
        }
        None => Error::new(ErrorKind::Link, message.trim_end()),
    })
}

/// Inputs are opened in parallel, so several can fail, in any order.
fn first_failure(mut failures: Vec<Error>, options: &Options) -> Option<Error> {
    if failures.len() <= 1 {
        return failures.pop();
    }
    failures.sort_by(|a, b| a.messages().cmp(b.messages()));
    let messages = options.describe(failures.iter().flat_map(Error::messages), String::clone);
    Some(Error::several(failures[0].kind(), messages))
}

fn internal_error(panic: &dyn std::any::Any) -> Error {
    let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let message =
        format!("internal error: {}; please report it, with the inputs", cause.unwrap_or("unknown cause"));
    Error::new(ErrorKind::Internal, message)
}

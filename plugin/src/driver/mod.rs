//! Runs one link: starts wild, with our hook and our files, and gathers what comes of it.

mod input;
mod listings;
mod map;
mod nameless;
pub mod output;
mod session;
mod settings;
mod summaries;

pub use input::InMemory;
pub use listings::Listed;
pub use output::Destination;

use crate::base::error::{Error, ErrorKind, Result, Warning};
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::base::phase;
use crate::bitcode::{Messages, Next};
use crate::memory::Heap;
use crate::report::Report;
use input::Size;
use libwild::embed::{self, Cause, Problem};
use output::Draft;
use session::{Session, lock};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub const VERSION: &str = concat!("wild-amdgpu ", env!("CARGO_PKG_VERSION"));

const TOO_SMALL_FOR_THREADS: Size = Size { files: 32, bytes: 1 << 20 };
const TOO_SMALL_FOR_HUGE_PAGES: Size = Size { files: 100, bytes: 4 << 20 };

/// All that comes of a link, whether or not it succeeded.
pub struct Finished {
    /// Complete, but not yet where the user will look for it. `None` if the options asked for
    /// assembly or bitcode instead.
    pub output: Result<Option<Draft>>,
    pub warnings: Vec<Warning>,
    pub report: Option<Report>,
    /// What compiling bitcode had to say, other than warnings.
    pub messages: Messages,
    pub listed: Listed,
}

pub fn link(options: Options, in_memory: &InMemory, destination: Destination) -> Finished {
    match start(options, in_memory, destination) {
        Ok(session) => run(&Arc::new(session)),
        Err(error) => Finished {
            output: Err(error),
            warnings: Vec::new(),
            report: None,
            messages: Messages::default(),
            listed: Listed::default(),
        },
    }
}

fn start(mut options: Options, in_memory: &InMemory, destination: Destination) -> Result<Session> {
    if options.inputs.is_empty() {
        return Err(Error::new(ErrorKind::Usage, "no input files"));
    }
    options.codegen = options.codegen.with_environment()?;
    let sources = input::Sources::new(&mut options, in_memory);
    let scripts = settings::Scripts::new(&mut options, &sources)?;
    let is_within = |limit| sources.are_within(&options.inputs, limit);
    let is_small = is_within(TOO_SMALL_FOR_THREADS);
    if !is_small && !is_within(TOO_SMALL_FOR_HUGE_PAGES) {
        Heap::use_huge_pages();
    }
    let jobs = Jobs::new(&options, is_small);
    Ok(Session::new(options, sources, scripts, destination, jobs))
}

fn run(session: &Arc<Session>) -> Finished {
    let outcome = catch_unwind(AssertUnwindSafe(|| session.jobs.run(|| run_until_linked(session))));
    session.jobs.release();
    let outcome = outcome.unwrap_or_else(|panic| Err(internal_error(&*panic)));
    let results = session.take_results();

    let mut messages = std::mem::take(&mut lock(&session.bitcode).messages);
    // Wild can give the same warning in two runs.
    let mut from_wild = results.unordered_warnings;
    from_wild.sort();
    from_wild.dedup();
    let mut seen = hashbrown::HashSet::new();
    let from_llvm = std::mem::take(&mut messages.warnings).into_iter().filter(|it| seen.insert(it.clone()));
    let warnings: Vec<_> = from_llvm.chain(results.warnings).chain(from_wild).map(Warning).collect();
    let report = results.report;

    let is_complete = results.next == Some(Next::Finish);
    let output = match (first_failure(results.failures, &session.options), results.output, outcome) {
        (Some(error), ..) => Err(error),
        (None, _, Err(error)) if !is_complete => Err(error),
        (None, None, _) if !is_complete => Err(internal_error(&"no output was written")),
        _ if session.options.fatal_warnings && !warnings.is_empty() => Err(fatal_warnings()),
        (None, output, _) => Ok(output),
    };
    let listed = Listed { files: session.sources.opened(), ..results.listed.unwrap_or_default() };
    Finished { output, warnings, report, messages, listed }
}

pub fn fatal_warnings() -> Error {
    Error::new(ErrorKind::FatalWarning, "there were warnings, and --fatal-warnings makes them errors")
}

fn run_until_linked(session: &Arc<Session>) -> Result {
    phase!("Whole link");
    loop {
        let outcome = run_wild(session);
        if !session.prepare_another_run() {
            return outcome;
        }
    }
}

fn run_wild(session: &Arc<Session>) -> Result {
    let options = &session.options;
    let listener = session.clone();
    let job = embed::Job {
        settings: &session.settings()?,
        inputs: &options.inputs,
        output: &options.output,
        version: concat!("0.10.0, in wild-amdgpu ", env!("CARGO_PKG_VERSION")),
        hook: session.clone(),
        files: session.clone(),
        on_warning: Box::new(move |warning| listener.warn(warning.to_owned())),
        leak: options.is_last_link,
    };
    embed::link(job).map_err(|problems| {
        let kind = match problems[0].cause {
            Cause::BadInput => ErrorKind::InvalidInput,
            Cause::DuplicateSymbol => ErrorKind::DuplicateSymbol,
            Cause::UndefinedSymbol => ErrorKind::UndefinedSymbol,
            Cause::Other => ErrorKind::Link,
        };
        let describe = |Problem { cause, message }| match (cause, message.trim_end()) {
            (Cause::DuplicateSymbol, symbol) => {
                format!("duplicate symbol: {symbol}; remove one, or make them static or inline")
            }
            (Cause::UndefinedSymbol, message) => {
                format!("{message}\n  add the object or library that defines it to the link")
            }
            (_, message) => message.to_owned(),
        };
        Error::several(kind, options.describe(problems, describe))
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

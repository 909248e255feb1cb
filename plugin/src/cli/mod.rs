//! The `wild-amdgpu` program. Not part of the library's API.

mod aliases;
mod allocator;
mod cache_kernels;
mod callers;
mod doctor;
mod exit;
mod host;
mod link;
mod mixed_drivers;
mod parse;
mod records;
mod run;
mod signals;
mod summary;
mod tally;
mod time_trace;

pub use allocator::Heap;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::files;
use crate::base::response::Expanded;
use crate::base::text::printable;
use crate::driver::VERSION;
use parse::Action;
use std::ffi::OsString;
use std::io::Write as _;
use std::path::Path;

const HELP: &str = include_str!("help.txt");

pub fn main() -> ! {
    match start(std::env::args_os().skip(1).collect()) {
        Ok(()) => std::process::exit(0),
        Err(error) => {
            error.messages().iter().for_each(|message| say("error", message));
            std::process::exit(1)
        }
    }
}

fn start(arguments: Vec<OsString>) -> Result {
    if arguments == [cache_kernels::OFFER] {
        std::process::exit(cache_kernels::answer_offer());
    }
    if let Some(position) = arguments.iter().position(|argument| argument == "--run" || argument == "-run") {
        let Err(error) = run::run(&arguments[..position], &arguments[position + 1..]);
        return Err(error);
    }
    let mut expanded = Expanded::new(arguments)?;
    host::hand_over_if_host_link(&expanded.arguments)?;
    // SAFETY: nothing holds a descriptor that could be mistaken for make's. This closes make's on
    // `exec`, so it has to come after the two steps that start other programs.
    let jobserver = unsafe { jobserver::Client::from_env() };
    exit::prepare();

    expanded.arguments.extend(run::options_from_environment()?);
    // Copying thousands of names takes time, so they are kept only if they will be written.
    let is_recorded = expanded.arguments.iter().any(|argument| {
        [&b"--reproduce"[..], b"-reproduce"].iter().any(|name| argument.as_encoded_bytes().starts_with(name))
    });
    let recorded = if is_recorded { expanded.arguments.clone() } else { Vec::new() };
    let parsed = parse::parse(std::mem::replace(&mut expanded.arguments, recorded));
    let (command, mut options) = parsed.inspect_err(|_| {
        tally::count_link(false, Default::default(), false, &Default::default(), &Default::default())
    })?;
    if command.announces_version {
        print(&format!("{VERSION} (compatible with GNU linkers)\n"))?;
    }
    match &command.action {
        Action::Help => print(HELP),
        Action::Doctor => doctor::run(&options),
        Action::InstallAliases(folder) => {
            aliases::install(folder)?;
            if command.caches_kernels {
                cache_kernels::install_plugin(folder)?;
            }
            Ok(())
        }
        Action::Nothing => Ok(()),
        Action::Link => {
            options.jobserver = jobserver;
            cache_kernels::adopt_from_input(&mut options, &command.diagnostics);
            let is_from_old_driver = options.allows_empty_inputs;
            link::link(&command, options, &expanded)
                .map_err(|error| mixed_drivers::explain(error, is_from_old_driver))
        }
    }
}

fn print(text: &str) -> Result {
    files::write_whole(Path::new("-"), text.as_bytes())
}

/// The lines as text in which no name can start a line of its own.
fn joined(lines: &[String]) -> String {
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}

fn print_lines(lines: &[String]) -> Result {
    print(&joined(lines))
}

fn say(severity: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(str::to_owned).collect();
    // If standard error is closed, the exit status is all that is left.
    let _ = std::io::stderr().write_all(format!("wild-amdgpu: {severity}: {}", joined(&lines)).as_bytes());
}

fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Usage, message)
}

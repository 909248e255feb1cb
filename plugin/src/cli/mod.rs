//! The `wild-amdgpu` program. Not part of the library's API.

mod aliases;
mod exit;
mod host;
mod llvm;
mod parse;
mod response;

pub use crate::memory::Heap;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::files;
use crate::base::options::{Explain, Options, OutputKind};
use crate::base::text::printable;
use crate::driver::{self, Destination, Finished, VERSION};
use crate::report::Report;
use parse::{Action, Command};
use std::io::{IsTerminal as _, Write as _};
use std::path::Path;

pub fn main() -> ! {
    // SAFETY: nothing has opened a descriptor yet that could be mistaken for make's.
    let jobserver = unsafe { jobserver::Client::from_env() };
    exit::prepare();
    match run(jobserver) {
        Ok(()) => std::process::exit(0),
        Err(error) => {
            error.messages().iter().for_each(|message| say("error", message));
            std::process::exit(1)
        }
    }
}

fn run(jobserver: Option<jobserver::Client>) -> Result {
    let arguments = response::expand(std::env::args_os().skip(1))?;
    host::hand_over_if_host_link(&arguments)?;
    let (command, mut options) = parse::parse(arguments)?;
    if command.announces_version {
        print(&format!("{VERSION} (compatible with GNU linkers)\n"))?;
    }
    match &command.action {
        Action::Help => print(include_str!("help.txt")),
        Action::InstallAliases(folder) => aliases::install(folder),
        Action::Nothing => Ok(()),
        Action::Link => {
            options.jobserver = jobserver;
            options.is_last_link = true;
            options.codegen.show_progress = std::io::stderr().is_terminal();
            link(&command, options)
        }
    }
}

fn link(command: &Command, options: Options) -> Result {
    if command.prints_timings {
        libwild::embed::print_timings();
    }
    let explains_recompiles = options.codegen.explains_recompiles;
    let (path, is_executable, fatal_warnings) =
        (options.output.clone(), options.kind != OutputKind::Relocatable, options.fatal_warnings);
    let Finished { output, warnings, report, map, messages } =
        match driver::link(options, &Vec::new(), Destination::file(&path)) {
            Ok(finished) => finished,
            Err(error) => {
                error.warnings().iter().for_each(|warning| say("warning", &warning.0));
                // The report matters most when a check has failed.
                if let Some(Err(second)) = error.report().map(|report| write_reports(command, report)) {
                    say("error", &second.to_string());
                }
                return Err(error);
            }
        };
    warnings.iter().for_each(|warning| say("warning", &warning.0));
    messages.notes.iter().for_each(|note| say("note", note));
    print_lines(&messages.remarks)?;
    if explains_recompiles {
        print_lines(&messages.compiled)?;
        print(&format!("units: {} compiled, {} from the cache\n", messages.compiled.len(), messages.cached))?;
    }
    if let Some(report) = &report
        && write_reports(command, report)? == Matches::NotAll
        && fatal_warnings
    {
        return Err(driver::fatal_warnings());
    }
    if let (Some(path), Some(map)) = (&command.map, map) {
        files::write_whole(path, map.as_bytes())?;
    }
    let Some(output) = output else { return Ok(()) };
    let previous = exit::hold_open(&path);
    output.commit(&path, is_executable)?;
    exit::succeed(command.may_fork && exit::is_slow_to_free(output.bytes().len()), (output, previous, report))
}

#[derive(PartialEq)]
enum Matches {
    All,
    NotAll,
}

fn write_reports(command: &Command, report: &Report) -> Result<Matches> {
    for path in &command.reports {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let contents = match extension.to_str() {
            Some("json") => report.to_json() + "\n",
            Some("html" | "htm") => report.to_html(),
            _ => report.to_string(),
        };
        files::write_whole(path, contents.as_bytes())?;
    }
    let wanted = Explain::Matching(command.why.clone());
    let explanations: Vec<_> =
        report.kernels.iter().filter(|it| !command.why.is_empty() && wanted.includes(it)).collect();
    print(&explanations.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))?;

    let mut matches = Matches::All;
    for pattern in &command.why {
        let wanted = Explain::Matching(vec![pattern.clone()]);
        if !explanations.iter().any(|kernel| wanted.includes(kernel)) {
            say(
                "warning",
                &format!("--why-kernel={pattern} matches no kernel; --kernel-report=- lists them"),
            );
            matches = Matches::NotAll;
        }
    }
    Ok(matches)
}

fn print(text: &str) -> Result {
    files::write_whole(Path::new("-"), text.as_bytes())
}

fn print_lines(lines: &[String]) -> Result {
    lines.iter().try_for_each(|line| print(&format!("{}\n", printable(line))))
}

fn say(severity: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(|line| printable(line).to_string()).collect();
    // If standard error is closed, the exit status is all that is left.
    let _ =
        std::io::stderr().write_all(format!("wild-amdgpu: {severity}: {}\n", lines.join("\n")).as_bytes());
}

fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Usage, message)
}

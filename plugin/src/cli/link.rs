//! One link from the command line, with all that it prints and writes besides the code object.

use super::parse::Command;
use super::time_trace::TimeTrace;
use super::{exit, joined, print, print_lines, records, say, tally};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::files;
use crate::base::options::InputName;
use crate::base::options::{Options, OutputKind};
use crate::base::response::Expanded;
use crate::bitcode::Messages;
use crate::driver::{self, Destination, Finished, Listed};
use crate::report;
use std::io::IsTerminal as _;
use std::path::{Path, PathBuf};

/// Exits if it succeeds in making a code object.
pub fn link(command: &Command, mut options: Options, expanded: &Expanded) -> Result {
    options.is_last_link = true;
    options.codegen.show_progress = std::io::stderr().is_terminal();
    let (mut warnings, start) = (command.warnings.clone(), std::time::Instant::now());
    if command.prints_timings {
        libwild::embed::start_timing();
    }
    let trace = command.time_trace.as_ref().and_then(|path| Some((path, TimeTrace::start()?)));
    if trace.is_none() && command.time_trace.is_some() {
        warnings.push("--time-trace has no effect together with --time".into());
    }
    let Options { kind, fatal_warnings, .. } = options;
    let (path, explains_recompiles) = (options.output.clone(), options.codegen.explains_recompiles);
    let named = options.inputs.iter().filter(|_| options.listings.files).filter_map(|(name, _)| match name {
        InputName::Path(path) => Some(path.clone()),
        InputName::Library(_) => None,
    });
    let named: Vec<_> = named.collect();

    let Finished { output, warnings: from_link, report, target, has_only_finished_objects, messages, listed } =
        driver::link(&mut options, &Vec::new(), Destination::file(&path));
    let write = |path: &Path, contents: &[u8]| files::write_whole(&options.expand(path, &target), contents);
    let files_read = files_read(&named, &listed, expanded);
    warnings.extend(from_link.into_iter().map(|it| it.0));
    warnings.iter().filter(|_| !command.hides_warnings).for_each(|it| say("warning", it));
    // These matter most when the link has failed.
    let described = (|| {
        print(&libwild::embed::take_timings())?;
        tell(command, &messages, &listed, explains_recompiles, write)?;
        trace.iter().try_for_each(|(path, it)| write(path, it.to_json().as_bytes()))?;
        command.reproduce.iter().try_for_each(|it| {
            records::reproduce(&options.expand(it, &target), command, &expanded.arguments, &path, &files_read)
        })
    })();
    if let (Err(_), Err(second)) = (&output, &described) {
        say("error", &second.to_string());
    }

    let committed = output.and_then(|output| {
        described?;
        if fatal_warnings && !warnings.is_empty() {
            return Err(driver::fatal_warnings());
        }
        let rule = || records::dependency_rule(&path, &files_read);
        command.dependency_file.iter().try_for_each(|it| write(it, &rule()))?;
        command.map.iter().zip(&listed.map).try_for_each(|(path, map)| write(path, map.as_bytes()))?;
        let previous = exit::hold_open(&path);
        output.iter().try_for_each(|it| it.commit(&path, kind != OutputKind::Relocatable))?;
        Ok((output, previous))
    });
    tally::count_link(committed.is_ok(), start.elapsed(), has_only_finished_objects, &messages, &options);
    let leftovers = match committed {
        Ok(leftovers) => leftovers,
        Err(error) => {
            // If the report is what could not be written, the error says so already.
            let _ = report::publish_failure(report, &error, &target, &options);
            return Err(error);
        }
    };
    if let Some(failed_check) = report.as_ref().and_then(|it| it.failure.as_ref()) {
        return Err(Error::new(ErrorKind::ResourceLimit, &failed_check.message));
    }
    let is_slow_to_free = leftovers.0.as_ref().is_some_and(|it| exit::is_slow_to_free(it.bytes().len()));
    exit::succeed(command.may_fork && is_slow_to_free, (leftovers, report))
}

/// Those that the command line names come first, in its order.
fn files_read(named: &[PathBuf], listed: &Listed, expanded: &Expanded) -> Vec<PathBuf> {
    let named = named.iter().filter(|it| listed.files.binary_search(it).is_ok());
    let mut seen = hashbrown::HashSet::new();
    named.chain(&listed.files).chain(&expanded.files).filter(|it| seen.insert(*it)).cloned().collect()
}

fn tell(
    command: &Command,
    messages: &Messages,
    listed: &Listed,
    explains_recompiles: bool,
    write: impl Fn(&Path, &[u8]) -> Result,
) -> Result {
    messages.notes.iter().filter(|_| !command.hides_warnings).for_each(|note| say("note", note));
    print_lines(&listed.traced)?;
    print_lines(&messages.remarks)?;
    if explains_recompiles {
        print_lines(&messages.compiled)?;
        print(&format!("units: {} compiled, {} from the cache\n", messages.compiled.len(), messages.cached))?;
    }
    command
        .collected_sections
        .iter()
        .try_for_each(|it| write(it, joined(&listed.collected_sections).as_bytes()))?;
    command
        .why_extract
        .iter()
        .zip(&listed.extractions)
        .try_for_each(|(path, table)| write(path, table.as_bytes()))
}

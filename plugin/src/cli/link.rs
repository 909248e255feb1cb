//! One link from the command line, with all that it prints and writes besides the code object.

use super::parse::Command;
use super::time_trace::TimeTrace;
use super::{allocator, exit, joined, print, print_lines, records, say, tally};
use crate::base::diagnostics::Kind;
use crate::base::error::Result;
use crate::base::files;
use crate::base::options::InputName;
use crate::base::options::{Options, OutputKind};
use crate::base::response::Expanded;
use crate::driver::{self, Destination, Finished, Listed};
use crate::report::publish;
use std::io::IsTerminal as _;
use std::path::{Path, PathBuf};

/// Exits if it succeeds in making a code object.
pub fn link(command: &Command, mut options: Options, expanded: &Expanded) -> Result {
    options.is_last_link = true;
    options.codegen.show_progress = std::io::stderr().is_terminal();
    let start = std::time::Instant::now();
    let diagnostics = &command.diagnostics;
    if command.prints_timings {
        libwild::embed::start_timing();
    }
    let trace = command.time_trace.as_ref().and_then(|path| Some((path, TimeTrace::start()?)));
    if trace.is_none() && command.time_trace.is_some() {
        diagnostics.warn("--time-trace has no effect together with --time");
    }
    let kind = options.kind;
    let (path, explains_recompiles) = (options.output.clone(), options.codegen.explains_recompiles);
    let named = options.inputs.iter().filter(|_| options.listings.files).filter_map(|(name, _)| match name {
        InputName::Path(path) => Some(path.clone()),
        InputName::Library(_) => None,
    });
    let named: Vec<_> = named.collect();

    let Finished { output, report, target, has_only_finished_objects, listed } = driver::link(
        &mut options,
        &Vec::new(),
        Destination::file(&path, allocator::release_free_pages),
        diagnostics,
    );
    let write = |path: &Path, contents: &[u8]| files::write_whole(&options.expand(path, &target), contents);
    let files_read = files_read(&named, &listed, expanded);
    if !command.hides_warnings {
        for (kind, label) in [(Kind::Warning, "warning"), (Kind::Note, "note")] {
            for message in diagnostics.messages(kind) {
                say(label, &message);
            }
        }
    }
    // These matter most when the link has failed.
    let described = (|| {
        print(&libwild::embed::take_timings())?;
        tell(command, &listed, explains_recompiles, write)?;
        trace.iter().try_for_each(|(path, trace)| write(path, trace.to_json().as_bytes()))?;
        command.reproduce.iter().try_for_each(|archive| {
            records::reproduce(
                &options.expand(archive, &target),
                command,
                &expanded.arguments,
                &path,
                &files_read,
            )
        })
    })();
    if let (Err(_), Err(second)) = (&output, &described) {
        say("error", &second.to_string());
    }

    let committed = output.and_then(|output| {
        described?;
        let rule = || records::dependency_rule(&path, &files_read);
        command.dependency_file.iter().try_for_each(|file| write(file, &rule()))?;
        let cross_references = listed.cross_references.as_deref().unwrap_or_default();
        match command.map.as_ref().zip(listed.map.as_ref()) {
            Some((path, map)) => write(path, format!("{map}{cross_references}").as_bytes())?,
            None => print(cross_references)?,
        }
        let previous = exit::hold_open(&path);
        output.iter().try_for_each(|draft| draft.commit(&path, kind != OutputKind::Relocatable))?;
        Ok((output, previous))
    });
    tally::count_link(committed.is_ok(), start.elapsed(), has_only_finished_objects, diagnostics, &options);
    let published =
        report.map_or(Ok(()), |report| publish::one_link(report, committed.as_ref().err(), target, &options));
    let leftovers = match (committed, published) {
        (Err(error), Err(unwritten)) => return Err(error.followed_by(unwritten)),
        (committed, published) => published.and(committed)?,
    };
    let is_slow_to_free =
        leftovers.0.as_ref().is_some_and(|draft| exit::is_slow_to_free(draft.bytes().len()));
    exit::succeed(command.may_fork && is_slow_to_free, leftovers)
}

/// Those that the command line names come first, in its order.
fn files_read(named: &[PathBuf], listed: &Listed, expanded: &Expanded) -> Vec<PathBuf> {
    let named = named.iter().filter(|file| listed.files.binary_search(file).is_ok());
    let mut seen = hashbrown::HashSet::new();
    named.chain(&listed.files).chain(&expanded.files).filter(|file| seen.insert(*file)).cloned().collect()
}

fn tell(
    command: &Command,
    listed: &Listed,
    explains_recompiles: bool,
    write: impl Fn(&Path, &[u8]) -> Result,
) -> Result {
    let diagnostics = &command.diagnostics;
    print_lines(&listed.traced)?;
    print_lines(&diagnostics.messages(Kind::Remark))?;
    if explains_recompiles {
        let compiled = diagnostics.messages(Kind::UnitCompiled);
        print_lines(&compiled)?;
        print(&format!(
            "units: {} compiled, {} from the cache\n",
            compiled.len(),
            diagnostics.count(Kind::UnitCached)
        ))?;
    }
    command
        .collected_sections
        .iter()
        .try_for_each(|file| write(file, joined(&listed.collected_sections).as_bytes()))?;
    command
        .why_extract
        .iter()
        .zip(&listed.extractions)
        .try_for_each(|(path, table)| write(path, table.as_bytes()))
}

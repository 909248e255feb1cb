//! Makes the report, and writes it in each form that the options ask for.
//!
//! The causes of all kernels can be far larger than the program, since each kernel spells out its own
//! chains. So they are found for a batch of kernels at a time, written, and dropped.

use super::{Causes, Failure, Kernel, Report, SCHEMA_VERSION, baseline, compare, figures, html, json, text};
use crate::analysis::blame::Blame;
use crate::analysis::explain::Explainer;
use crate::analysis::{Analysis, limits};
use crate::base::error::Result;
use crate::base::ids::Id as _;
use crate::base::options::Options;
use crate::base::{files, phase};
use crate::model::KernelId;
use rayon::prelude::*;
use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

const KERNELS_IN_TASK: usize = 64;
const TASKS_PER_THREAD: usize = 4;

/// `None`, at no cost, unless the options ask for a report.
pub fn publish(analysis: &Analysis, warnings: &mut Vec<String>) -> Result<Option<Report>> {
    let objects = analysis.graph.program.objects;
    let (options, wanted) = (objects.options, &objects.options.report);
    if !wanted.is_wanted() {
        return Ok(None);
    }
    phase!("Build report");
    let mut report = empty(objects.target.id(), options);
    report.kernels = analysis.resources.par_with_ids().map(|(id, _)| figures::linked(analysis, id)).collect();
    report.failure =
        Some(limits::excesses(analysis)).filter(|it| !it.is_empty()).map(|excesses| Failure { excesses });
    let finder = Finder { analysis: Some(analysis), blame: OnceCell::new() };
    if let Some(path) = wanted.baseline.as_ref().map(|it| for_target(it, &report.target)) {
        let (before, mut explainer) =
            (baseline::read(&path, &objects.target, options)?, Explainer::new(&analysis.graph));
        let causes_of = |position| finder.blame(analysis).causes(&mut explainer, KernelId::new(position));
        report.comparison =
            Some(compare::compare(path.display().to_string(), &before, &report.kernels, causes_of));
    }
    write_all(report, &finder, options, warnings).map(Some)
}

/// For a link that has no device code.
pub fn publish_empty(options: &Options, warnings: &mut Vec<String>) -> Result<Report> {
    let report = empty(options.codegen.gpu.clone().unwrap_or_default(), options);
    write_all(report, &Finder { analysis: None, blame: OnceCell::new() }, options, warnings)
}

fn empty(target: String, options: &Options) -> Report {
    let output = options.output.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Report {
        schema_version: SCHEMA_VERSION,
        target,
        output,
        failure: None,
        comparison: None,
        kernels: Vec::new(),
    }
}

fn for_target(path: &Path, target: &str) -> PathBuf {
    let (mut rest, mut replaced) = (path.as_os_str().as_encoded_bytes(), Vec::new());
    while !rest.is_empty() {
        let (piece, after) =
            rest.strip_prefix(b"{gpu}").map_or(rest.split_at(1), |after| (target.as_bytes(), after));
        replaced.extend(piece);
        rest = after;
    }
    OsString::from_vec(replaced).into()
}

fn write_all(
    mut report: Report,
    finder: &Finder,
    options: &Options,
    warnings: &mut Vec<String>,
) -> Result<Report> {
    let (wanted, kernels) = (&options.report, std::mem::take(&mut report.kernels));
    let all: Vec<_> = kernels.iter().enumerate().collect();
    for path in wanted.files.iter().map(|it| for_target(it, &report.target)) {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        files::stream(&path, |out| match extension.to_str() {
            Some("json") => write_json(out, &report, &all, finder),
            Some("html" | "htm") => {
                let mut tables = html::Tables::default();
                finder.for_batches(
                    &all,
                    |_, causes| causes,
                    |(_, kernel), causes| {
                        tables.add(kernel, causes.as_ref());
                        Ok(())
                    },
                )?;
                out.write_all(tables.page(&report).as_bytes())
            }
            _ => {
                out.write_all(text::heading(&report, &kernels).as_bytes())?;
                write_text(out, "\n", &all, finder)
            }
        })?;
    }

    let stdout = Path::new("-");
    // A baseline is of no use unless its comparison goes somewhere.
    if let Some(comparison) =
        report.comparison.as_ref().filter(|_| wanted.files.is_empty() && !wanted.is_returned)
    {
        files::write_whole(stdout, comparison.to_string().as_bytes())?;
    }
    let explained: Vec<_> =
        all.iter().copied().filter(|(_, it)| wanted.why.iter().any(|pattern| matches(pattern, it))).collect();
    files::stream(stdout, |out| {
        if explained.is_empty() { Ok(()) } else { write_text(out, "", &explained, finder) }
    })?;
    let unmatched = wanted.why.iter().filter(|pattern| !explained.iter().any(|(_, it)| matches(pattern, it)));
    warnings
        .extend(unmatched.map(|pattern| {
            format!("--why-kernel={pattern} matches no kernel; --kernel-report=- lists them")
        }));

    let mut causes = Vec::new();
    if wanted.returns_causes {
        let _ = finder.for_batches(
            &all,
            |_, causes| causes,
            |_, found| {
                causes.push(found);
                Ok(())
            },
        );
    }
    report.kernels = kernels;
    report.kernels.iter_mut().zip(causes).for_each(|(kernel, causes)| kernel.causes = causes);
    Ok(report)
}

/// `report` has no kernels, and they are its last field, as `causes` is a kernel's.
fn write_json(out: &mut dyn Write, report: &Report, kernels: &[Numbered], finder: &Finder) -> io::Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 18, out);
    out.write_all(json(report).trim_end_matches("]}").as_bytes())?;
    let encode = |(position, kernel): Numbered, causes: Option<Causes>| {
        let mut encoded = Vec::with_capacity(1 << 12);
        encoded.extend((position != 0).then_some(b','));
        serde_json::to_writer(&mut encoded, kernel)?;
        encoded.truncate(encoded.len() - "null}".len());
        serde_json::to_writer(&mut encoded, &causes)?;
        encoded.push(b'}');
        io::Result::Ok(encoded)
    };
    finder.for_batches(kernels, encode, |_, encoded| out.write_all(&encoded?))?;
    out.write_all(b"]}\n").and_then(|()| out.flush())
}

/// A blank line comes between the kernels, and `before_first` before them.
fn write_text(
    out: &mut dyn Write,
    before_first: &str,
    kernels: &[Numbered],
    finder: &Finder,
) -> io::Result<()> {
    let (mut out, mut separator) = (io::BufWriter::with_capacity(1 << 18, out), before_first);
    let describe =
        |(_, kernel): Numbered, causes: Option<Causes>| text::kernel(kernel, causes.as_ref()).to_string();
    finder.for_batches(kernels, describe, |_, text| {
        write!(out, "{}{text}", std::mem::replace(&mut separator, "\n"))
    })?;
    out.flush()
}

/// A pattern can match the mangled name, or the demangled one with or without its parameters.
fn matches(pattern: &glob::Pattern, kernel: &Kernel) -> bool {
    let full = kernel.demangled_name.as_str();
    let bare = full.rsplit_once('(').map_or(full, |(name, _)| name);
    [&kernel.name, full, bare, bare.strip_prefix("void ").unwrap_or(bare)]
        .iter()
        .any(|name| pattern.matches(name) || pattern.as_str() == *name)
}

/// A kernel with its position in the report.
type Numbered<'a> = (usize, &'a Kernel);

/// Finds causes when they are first wanted.
struct Finder<'a, 'data> {
    analysis: Option<&'a Analysis<'a, 'data>>,
    blame: OnceCell<Blame<'a, 'data>>,
}

impl<'a, 'data> Finder<'a, 'data> {
    fn blame(&self, analysis: &'a Analysis<'a, 'data>) -> &Blame<'a, 'data> {
        self.blame.get_or_init(|| Blame::new(analysis))
    }

    /// `prepare` runs in parallel, and `consume` gets its results in order.
    fn for_batches<T: Send>(
        &self,
        kernels: &[Numbered],
        prepare: impl Fn(Numbered, Option<Causes>) -> T + Sync,
        mut consume: impl FnMut(Numbered, T) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(analysis) = self.analysis else { return Ok(()) };
        let blame = self.blame(analysis);
        // An explainer has a table over all functions, so they are used again.
        let explainers = Mutex::new(Vec::new());
        let spare = || explainers.lock().unwrap_or_else(PoisonError::into_inner);
        for batch in kernels.chunks(KERNELS_IN_TASK * TASKS_PER_THREAD * rayon::current_num_threads()) {
            let prepare_all = |task: &[Numbered]| {
                let found = spare().pop();
                let mut explainer = found.unwrap_or_else(|| Explainer::new(&analysis.graph));
                let results: Vec<_> = task
                    .iter()
                    .map(|&it| prepare(it, blame.causes(&mut explainer, KernelId::new(it.0))))
                    .collect();
                spare().push(explainer);
                results
            };
            let results: Vec<_> = batch.par_chunks(KERNELS_IN_TASK).map(prepare_all).collect();
            batch
                .iter()
                .zip(results.into_iter().flatten())
                .try_for_each(|(&kernel, result)| consume(kernel, result))?;
        }
        Ok(())
    }
}

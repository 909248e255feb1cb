//! Writes a report in each form that the options ask for.
//!
//! The causes of all kernels can be far larger than the program, since each kernel spells out its own
//! chains. So they are found for a batch of kernels at a time, written, and dropped.

use super::{Causes, Kernel, Report, html, json, text};
use crate::analysis::Analysis;
use crate::analysis::blame::Blame;
use crate::analysis::explain::Explainer;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::Result;
use crate::base::files;
use crate::base::ids::Id as _;
use crate::base::names::shorten;
use crate::base::options::Options;
use crate::model::KernelId;
use rayon::prelude::*;
use std::cell::OnceCell;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

const KERNELS_IN_TASK: usize = 64;
const TASKS_PER_THREAD: usize = 4;

/// The report's kernels must have no causes: `finder` gives those.
pub fn all(report: &mut Report, finder: &Finder, options: &Options, diagnostics: &Diagnostics) -> Result {
    let kernels = std::mem::take(&mut report.kernels);
    let written = with_kernels_apart(report, &kernels, finder, options, diagnostics);
    report.kernels = kernels;
    written
}

fn with_kernels_apart(
    report: &Report,
    kernels: &[Kernel],
    finder: &Finder,
    options: &Options,
    diagnostics: &Diagnostics,
) -> Result {
    let (wanted, all): (_, Vec<_>) = (&options.report, kernels.iter().enumerate().collect());
    for path in wanted.files.iter().map(|it| options.expand(it, &report.target)) {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        files::stream(&path, |out| match extension.to_str() {
            Some("json") => write_json(out, report, &all, finder),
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
                out.write_all(tables.page(report).as_bytes())
            }
            _ => {
                out.write_all(text::heading(report, kernels).as_bytes())?;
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
    diagnostics
        .warn_all(unmatched.map(|pattern| {
            format!("--why-kernel={pattern} matches no kernel; --kernel-report=- lists them")
        }));
    Ok(())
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

/// A pattern can match the mangled name, or the demangled one with or without its parameters, or the short one.
fn matches(pattern: &glob::Pattern, kernel: &Kernel) -> bool {
    let full = kernel.demangled_name.as_str();
    let bare = full.rsplit_once('(').map_or(full, |(name, _)| name);
    [&kernel.name, full, bare, bare.strip_prefix("void ").unwrap_or(bare), &shorten(full)]
        .iter()
        .any(|name| pattern.matches(name) || pattern.as_str() == *name)
}

/// A kernel with its position in the report.
type Numbered<'a> = (usize, &'a Kernel);

/// Gives the kernels' causes.
pub enum Finder<'a, 'data> {
    /// It finds them when they are first wanted.
    Live(&'a Analysis<'a, 'data>, Box<OnceCell<Blame<'a, 'data>>>),
    /// The analysis is gone, and these are what was kept, by position.
    Kept(&'a [Option<Causes>]),
}

impl<'a, 'data> Finder<'a, 'data> {
    pub fn new(analysis: &'a Analysis<'a, 'data>) -> Self {
        Self::Live(analysis, Box::default())
    }

    pub fn of(&self, explainer: &mut Explainer, position: usize) -> Option<Causes> {
        match self {
            Self::Live(analysis, blame) => {
                blame.get_or_init(|| Blame::new(analysis)).causes(explainer, KernelId::new(position))
            }
            Self::Kept(causes) => causes.get(position)?.clone(),
        }
    }

    pub fn of_all(&self, kernels: &[Kernel]) -> Vec<Option<Causes>> {
        let (all, mut found): (Vec<_>, _) = (kernels.iter().enumerate().collect(), Vec::new());
        let keep = |_: Numbered, causes| {
            found.push(causes);
            Ok(())
        };
        self.for_batches(&all, |_, causes| causes, keep).expect("nothing is written");
        found
    }

    /// `prepare` runs in parallel, and `consume` gets its results in order.
    fn for_batches<T: Send>(
        &self,
        kernels: &[Numbered],
        prepare: impl Fn(Numbered, Option<Causes>) -> T + Sync,
        mut consume: impl FnMut(Numbered, T) -> io::Result<()>,
    ) -> io::Result<()> {
        let (analysis, blame) = match self {
            Self::Live(analysis, blame) => (analysis, blame.get_or_init(|| Blame::new(analysis))),
            Self::Kept(causes) => {
                return kernels
                    .iter()
                    .try_for_each(|&it| consume(it, prepare(it, causes.get(it.0).cloned().flatten())));
            }
        };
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

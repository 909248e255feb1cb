//! Makes the report, and decides when it is written.
//!
//! That is in the pass, while the call graph is there to explain the figures. A comparison with a code object
//! also needs the finished output, so that report is kept, and written at the end. If the link fails later,
//! the report is written again, so that no file shows a success that did not happen.

use super::same_code::Image;
use super::write::{self, Finder};
use super::{Causes, Failure, Report, SCHEMA_VERSION, baseline, compare, figures, matching};
use crate::analysis::explain::Explainer;
use crate::analysis::{Analysis, limits};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::base::phase;
use rayon::prelude::*;
use std::path::Path;

pub struct Published {
    report: Report,
    /// By kernel. It is empty unless they are still needed.
    causes: Vec<Option<Causes>>,
    /// Present while the report waits for the output: the baseline, and each kernel's name in it.
    code_to_compare: Option<(Vec<u8>, Vec<Option<String>>)>,
}

/// `None`, at no cost, unless the options ask for a report.
pub fn publish(analysis: &Analysis, diagnostics: &Diagnostics) -> Result<Option<Published>> {
    let objects = analysis.graph.program.objects;
    let (options, wanted) = (objects.options, &objects.options.report);
    if !wanted.is_wanted() {
        return Ok(None);
    }
    phase!("Build report");
    let (mut report, finder) = (empty(objects.target.id(), options), Finder::new(analysis));
    report.kernels = analysis.resources.par_with_ids().map(|(id, _)| figures::linked(analysis, id)).collect();
    let mut code_to_compare = None;
    if let Some(path) = wanted.baseline.as_ref().map(|it| options.expand(it, &report.target)) {
        let before = baseline::read(&path, &objects.target, options)?;
        let (pairs, mut explainer) =
            (matching::pair(&before.kernels, &report.kernels), Explainer::new(&analysis.graph));
        let causes_of = |position| finder.of(&mut explainer, position);
        let comparison =
            compare::compare(path.display().to_string(), &before.kernels, &report.kernels, &pairs, causes_of);
        let failed_check = comparison.failed_check().filter(|_| wanted.fails_on_regression);
        report.failure = failed_check.map(|message| Failure { message, excesses: Vec::new() });
        report.comparison = Some(comparison);
        let old_names = || pairs.iter().map(|it| Some(before.kernels[(*it)?].name.clone())).collect();
        code_to_compare = before.code.map(|code| (code, old_names()));
    }
    let excesses = limits::excesses(analysis);
    if !excesses.is_empty() {
        let over: hashbrown::HashSet<_> = excesses.iter().map(|it| it.kernel).collect();
        let message = format!(
            "{} {} over a limit",
            over.len(),
            if over.len() == 1 { "kernel is" } else { "kernels are" }
        );
        (report.failure, code_to_compare) = (Some(Failure { message, excesses }), None);
    }

    let is_written_later = code_to_compare.is_some() && (!wanted.files.is_empty() || !wanted.why.is_empty());
    let causes =
        if wanted.returns_causes || is_written_later { finder.of_all(&report.kernels) } else { Vec::new() };
    if code_to_compare.is_none() {
        write::all(&mut report, &finder, options, diagnostics)?;
    }
    Ok(Some(Published { report, causes, code_to_compare }))
}

/// For a link that has no device code.
pub fn publish_empty(options: &Options, diagnostics: &Diagnostics) -> Result<Published> {
    let mut report = empty(options.codegen.gpu.clone().unwrap_or_default(), options);
    write::all(&mut report, &Finder::Kept(&[]), options, diagnostics)?;
    Ok(Published { report, causes: Vec::new(), code_to_compare: None })
}

/// `report` is what the link has made so far.
pub fn publish_failure(report: Option<Report>, error: &Error, target: &str, options: &Options) -> Result {
    let mut report = report.unwrap_or_else(|| empty(target.to_owned(), options));
    if report.failure.as_ref().is_some_and(|it| !it.excesses.is_empty()) {
        return Ok(());
    }
    report.failure = Some(Failure { message: error.to_string(), excesses: Vec::new() });
    // Standard output is not a file that anyone finds later.
    let mut options = options.clone();
    options.report.files.retain(|it| it != Path::new("-"));
    options.report.why.clear();
    options.report.is_returned = true;
    let causes: Vec<_> = report.kernels.iter_mut().map(|it| it.causes.take()).collect();
    write::all(&mut report, &Finder::Kept(&causes), &options, &Diagnostics::default())
}

impl Published {
    /// Writes the report if it was waiting for the output.
    pub fn complete(&mut self, output: &[u8], options: &Options, diagnostics: &Diagnostics) -> Result {
        let (Some((baseline, old_names)), Some(comparison)) =
            (self.code_to_compare.take(), &mut self.report.comparison)
        else {
            return Ok(());
        };
        phase!("Compare code");
        if let (Some(new), Some(old)) = rayon::join(|| Image::read(output), || Image::read(&baseline)) {
            let is_same = |&position: &usize| {
                old_names[position]
                    .as_ref()
                    .is_some_and(|it| new.is_same(&self.report.kernels[position].name, &old, it))
            };
            comparison.same_code = Some((0..old_names.len()).filter(is_same).collect());
        }
        write::all(&mut self.report, &Finder::Kept(&self.causes), options, diagnostics)
    }

    pub fn into_report(mut self) -> Report {
        self.report.kernels.iter_mut().zip(self.causes).for_each(|(kernel, causes)| kernel.causes = causes);
        self.report
    }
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

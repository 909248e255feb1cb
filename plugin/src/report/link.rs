//! The report of one link, and how those of several are joined into one and taken apart again.

use super::baseline::Baseline;
use super::{CodeObject, Comparison, Excess, Failure, Kernel, KernelChange, Report, SCHEMA_VERSION};
use super::{code, compare};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::Error;
use crate::base::names::shorten;
use crate::base::options::{Options, OutputKind};
use crate::base::phase;
use serde::{Deserialize, Serialize};

/// Positions in it are positions in its own kernels.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LinkReport {
    pub code_object: CodeObject,
    pub kernels: Vec<Kernel>,
    /// By kernel, if its code has been hashed. See `code::hashes`.
    pub code_hashes: Option<Vec<Option<code::Digest>>>,
    pub failure: Option<Failure>,
    pub comparison: Option<Comparison>,
}

/// A link's report, with what is needed to write it.
pub struct Outcome {
    pub link: LinkReport,
    /// The code objects of the baseline that this link does not replace.
    pub not_linked: Vec<LinkReport>,
}

/// Completes what the pass has described, if it got that far. `output` has no bytes if none were asked for.
pub fn finish(
    described: Option<LinkReport>,
    output: Result<Option<&[u8]>, &Error>,
    baseline: Option<Baseline>,
    target: &str,
    options: &Options,
    diagnostics: &Diagnostics,
) -> Outcome {
    phase!("Complete report");
    let mut link = described.unwrap_or_else(|| LinkReport::empty(target, options));
    match output {
        Ok(Some(bytes)) if options.kind != OutputKind::Relocatable => {
            code::add_figures(&mut link, bytes);
            if options.report.is_gathered || baseline.as_ref().is_some_and(Baseline::has_code) {
                link.code_hashes = code::hashes(&link.kernels, bytes);
            }
            diagnostics.warn_all(unmatched_patterns(&options.report.why, link.kernels.iter()));
        }
        Ok(_) => {}
        Err(error) => link.fail(error),
    }
    let mut not_linked = Vec::new();
    if let Some(baseline) = baseline.filter(|_| link.can_be_compared()) {
        not_linked = compare::compare(&mut [&mut link], baseline, compare::Scope::OneLink);
    }
    Outcome { link, not_linked }
}

impl LinkReport {
    pub fn empty(target: &str, options: &Options) -> Self {
        let code_object =
            CodeObject { target: target.into(), output: options.output_name(), ..CodeObject::default() };
        Self { code_object, ..Self::default() }
    }

    /// The GPU without its features.
    pub fn gpu(&self) -> &str {
        self.code_object.target.split(':').next().unwrap_or_default()
    }

    /// An earlier failure is kept, since it lists the limits that the kernels are over.
    pub fn fail(&mut self, error: &Error) {
        self.failure.get_or_insert_with(|| Failure { message: error.to_string(), excesses: Vec::new() });
    }

    /// A link that has failed before it knew its kernels has not removed them.
    pub fn can_be_compared(&self) -> bool {
        self.failure.is_none() || !self.kernels.is_empty()
    }

    pub fn into_report(self) -> Report {
        join(vec![self])
    }
}

/// One report for several links.
pub fn join(links: Vec<LinkReport>) -> Report {
    let mut targets: Vec<&str> = links.iter().map(|link| link.code_object.target.as_str()).collect();
    targets.sort_unstable();
    targets.dedup();
    let mut report = Report {
        schema_version: SCHEMA_VERSION,
        target: targets.join(", "),
        output: if let [only] = &links[..] { only.code_object.output.clone() } else { String::new() },
        failure: None,
        comparison: None,
        code_objects: Vec::new(),
        kernels: Vec::new(),
    };
    for (code_object, link) in links.into_iter().enumerate() {
        let first_kernel = report.kernels.len();
        report.code_objects.push(link.code_object);
        report.kernels.extend(link.kernels.into_iter().map(|kernel| Kernel { code_object, ..kernel }));
        if let Some(failure) = &link.failure {
            add_failure(&mut report.failure, failure, first_kernel);
        }
        if let Some(comparison) = &link.comparison {
            add_comparison(report.comparison.get_or_insert_default(), comparison, first_kernel);
        }
    }
    if let Some(failure) = report.failure.as_mut().filter(|_| report.code_objects.len() > 1) {
        let times_limit = |excess: &Excess| times_limit(excess, &report.kernels[excess.kernel]);
        failure.excesses.sort_by(|first, second| times_limit(second).total_cmp(&times_limit(first)));
    }
    if let Some(comparison) = &mut report.comparison {
        compare::sort_worst_first(&mut comparison.changed);
    }
    report
}

fn times_limit(excess: &Excess, kernel: &Kernel) -> f64 {
    let needed = match excess.resource.as_str() {
        "lds_bytes" => kernel.lds_bytes,
        "scratch_bytes" => kernel.scratch_bytes,
        "named_barriers" => kernel.named_barriers,
        "vgprs" => kernel.vgprs.into(),
        "sgprs" => kernel.sgprs.into(),
        _ => kernel.workgroup_size.into(),
    };
    needed as f64 / excess.limit.max(1) as f64
}

fn add_failure(all: &mut Option<Failure>, failure: &Failure, first_kernel: usize) {
    let all = all.get_or_insert_with(|| Failure { message: failure.message.clone(), excesses: Vec::new() });
    // The links for several GPUs tend to fail in the same words.
    if !all.message.contains(&failure.message) {
        all.message += &format!("\n{}", failure.message);
    }
    for excess in &failure.excesses {
        all.excesses.push(Excess { kernel: first_kernel + excess.kernel, ..excess.clone() });
    }
}

fn add_comparison(all: &mut Comparison, comparison: &Comparison, first_kernel: usize) {
    all.baseline.clone_from(&comparison.baseline);
    for change in &comparison.changed {
        all.changed.push(KernelChange { kernel: first_kernel + change.kernel, ..change.clone() });
    }
    if let Some(same_code) = &comparison.same_code {
        all.same_code.get_or_insert_default().extend(same_code.iter().map(|kernel| first_kernel + kernel));
    }
    all.added.extend_from_slice(&comparison.added);
    all.removed.extend_from_slice(&comparison.removed);
    all.unchanged += comparison.unchanged;
    all.not_linked += comparison.not_linked;
    all.baseline_is_stripped |= comparison.baseline_is_stripped;
}

/// The links of a report, without its failure and its comparison. `None` if a position in it is out of range.
pub fn split(mut report: Report) -> Option<Vec<LinkReport>> {
    if report.code_objects.is_empty() {
        report.code_objects.push(CodeObject {
            target: report.target,
            output: report.output,
            ..CodeObject::default()
        });
    }
    let as_link = |code_object| LinkReport { code_object, ..LinkReport::default() };
    let mut links: Vec<LinkReport> = report.code_objects.into_iter().map(as_link).collect();
    for kernel in report.kernels {
        let link = links.get_mut(kernel.code_object)?;
        for &position in kernel.body_definitions.iter().chain(&kernel.callee_definitions) {
            link.code_object.definitions.get(position)?;
        }
        link.kernels.push(kernel);
    }
    Some(links)
}

/// Whether `--why-kernel` selects it. A pattern can match the mangled name, or the demangled one with or without
/// its parameters, or the short one.
pub fn is_selected(pattern: &glob::Pattern, kernel: &Kernel) -> bool {
    let full = kernel.demangled_name.as_str();
    let function = full.split(" [target region").next().unwrap_or(full);
    let bare = function.rsplit_once('(').map_or(function, |(name, _)| name);
    let names = [&kernel.name, full, bare, bare.strip_prefix("void ").unwrap_or(bare), &shorten(full)];
    names.iter().any(|name| pattern.matches(name) || pattern.as_str() == *name)
}

/// A warning for each pattern of `--why-kernel` that selects nothing.
pub fn unmatched_patterns<'a>(
    patterns: &[glob::Pattern],
    kernels: impl Iterator<Item = &'a Kernel> + Clone,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for pattern in patterns {
        if !kernels.clone().any(|kernel| is_selected(pattern, kernel)) {
            warnings.push(format!("--why-kernel={pattern} matches no kernel; --kernel-report=- lists them"));
        }
    }
    warnings
}

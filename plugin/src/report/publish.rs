//! Judges the links' reports, and writes them in each form that the options ask for.

use super::compare::Scope;
use super::link::{self, LinkReport, Outcome};
use super::{Failure, Report, build, text};
use crate::base::codegen::Emit;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::files;
use crate::base::options::{Options, OutputKind, expand};
use std::collections::BTreeMap;
use std::io::{BufWriter, Write as _};
use std::path::{Path, PathBuf};

const STANDARD_OUTPUT: &str = "-";

/// Writes the report of a link that has ended, with its error if it has failed. `gpu` is what `{gpu}` stands for.
pub fn one_link(outcome: Outcome, error: Option<&Error>, gpu: String, options: &Options) -> Result {
    // Assembly, bitcode and the output of `-r` have no final figures.
    if error.is_none() && (options.codegen.emit != Emit::Objects || options.kind == OutputKind::Relocatable) {
        return Ok(());
    }
    let Outcome { mut link, not_linked } = outcome;
    if let Some(error) = error {
        link.fail(error);
    }
    let baseline = options.report.baseline.as_ref().map(|template| options.expand(template, &gpu));
    let not_linked = baseline.map(|path| (path, not_linked)).into_iter().collect();
    let link = (gpu, link);
    if options.report.is_gathered {
        build::leave(&link)?;
    }
    Publication { links: vec![link], not_linked, other_failure: None, scope: Scope::OneLink, options }
        .publish()
}

/// The links of a build, or just one, when they have been compared with their baselines.
pub struct Publication<'a> {
    /// Each comes with what `{gpu}` stands for in its paths.
    pub links: Vec<(String, LinkReport)>,
    /// By the baseline's path: its code objects that were not linked again.
    pub not_linked: BTreeMap<PathBuf, Vec<LinkReport>>,
    /// What has failed, if it is none of the links.
    pub other_failure: Option<String>,
    pub scope: Scope,
    pub options: &'a Options,
}

/// A file that is to be written.
struct Destination {
    path: PathBuf,
    /// Absent if it gets the report of all the links.
    own_report: Option<Report>,
    is_baseline: bool,
}

impl Publication<'_> {
    /// Fails if a file cannot be written, or if `--fail-on-regression` says so.
    pub fn publish(self) -> Result {
        let wanted = &self.options.report;
        let destinations = self.destinations();
        let mut whole = link::join(self.links.into_iter().map(|(_, link)| link).collect());
        let has_failed = whole.failure.is_some() || self.other_failure.is_some();
        let mut failed_check = None;
        // A build that has failed is checked too, since the next may not link these kernels again.
        if wanted.fails_on_regression && (!has_failed || self.scope == Scope::Build) {
            failed_check = text::regressions(&whole);
            // The baseline is surely this program's if it is also the report, or if a link has replaced a part of it.
            let has_removed =
                whole.comparison.as_ref().is_some_and(|comparison| !comparison.removed.is_empty());
            let is_own =
                destinations.iter().any(|file| file.is_baseline) || self.scope == Scope::Build && has_removed;
            if !has_failed && !is_own {
                failed_check = failed_check.or_else(|| text::nothing_checked(&whole));
            }
        }
        let failure = self.other_failure.as_deref().or(failed_check.as_deref());
        add_failure(&mut whole, failure);

        for Destination { path, mut own_report, is_baseline } in destinations {
            if is_baseline && whole.failure.is_some() {
                continue;
            }
            if let Some(report) = &mut own_report {
                add_failure(report, failure);
            }
            write(&path, own_report.as_ref().unwrap_or(&whole))?;
        }

        let mut printed = text::selected(&whole, &wanted.why);
        // A baseline is of no use unless its comparison goes somewhere.
        if wanted.files.is_empty() {
            printed.insert_str(0, &text::comparison(&whole));
        }
        files::write_whole(Path::new(STANDARD_OUTPUT), printed.as_bytes())?;
        self.options.leak_if_last(whole);
        failed_check.map_or(Ok(()), |message| Err(Error::new(ErrorKind::ResourceLimit, message)))
    }

    fn destinations(&self) -> Vec<Destination> {
        let mut destinations = Vec::new();
        for template in &self.options.report.files {
            for (path, mut links) in self.links_by_path(template) {
                let mut is_whole = links.len() == self.links.len();
                // A baseline that is replaced keeps what an incremental build has not touched.
                let baseline = self.baseline_at(&path);
                for kept in baseline.iter().filter_map(|baseline| self.not_linked.get(baseline)).flatten() {
                    links.push(kept);
                    is_whole = false;
                }
                let own_report = (!is_whole).then(|| link::join(links.into_iter().cloned().collect()));
                destinations.push(Destination { path, own_report, is_baseline: baseline.is_some() });
            }
        }
        destinations
    }

    /// The links that share each of the paths which a template can stand for.
    pub fn links_by_path(&self, template: &Path) -> BTreeMap<PathBuf, Vec<&LinkReport>> {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for (gpu, link) in &self.links {
            by_path.entry(expand(template, gpu, &link.code_object.output)).or_default().push(link);
        }
        by_path
    }

    /// The baseline that is the same file as a report, if there is one.
    fn baseline_at(&self, report: &Path) -> Option<PathBuf> {
        let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        let mut baselines = self.links_by_path(self.options.report.baseline.as_ref()?).into_keys();
        let file = real(report)?;
        baselines.find(|baseline| real(baseline).is_some_and(|other| other == file))
    }
}

fn add_failure(report: &mut Report, message: Option<&str>) {
    if report.failure.is_none() {
        report.failure = message.map(|message| Failure { message: message.into(), excesses: Vec::new() });
    }
}

fn write(path: &Path, report: &Report) -> Result {
    // The error has been printed already.
    if path == Path::new(STANDARD_OUTPUT) && report.failure.is_some() && report.kernels.is_empty() {
        return Ok(());
    }
    files::stream(path, |file| {
        let mut file = BufWriter::with_capacity(1 << 18, file);
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("json") => {
                serde_json::to_writer(&mut file, report)?;
                writeln!(file)?
            }
            Some("html" | "htm") => file.write_all(report.to_html().as_bytes())?,
            _ => write!(file, "{report}")?,
        }
        file.flush()
    })
}

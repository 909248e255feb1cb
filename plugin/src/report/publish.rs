//! Judges the links' reports, and writes them in each form that the options ask for.

use super::link::{self, LinkReport, Outcome};
use super::{Failure, Report, build, text};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::files;
use crate::base::options::{Options, OutputKind, ReportOptions, expand};
use std::collections::BTreeMap;
use std::io::{BufWriter, Write as _};
use std::path::{Path, PathBuf};

const STANDARD_OUTPUT: &str = "-";

/// Writes the report of a link that has ended, with its error if it has failed. `gpu` is what `{gpu}` stands for.
pub fn one_link(outcome: Outcome, error: Option<&Error>, gpu: String, options: &Options) -> Result {
    let Outcome { mut link, not_linked } = outcome;
    if let Some(error) = error {
        link.fail(error);
    }
    let baseline = options.report.baseline.as_ref().map(|template| options.expand(template, &gpu));
    let not_linked = baseline.map(|path| (path, not_linked)).into_iter().collect();
    let links = [(gpu, link)];
    if options.report.is_gathered && options.kind != OutputKind::Relocatable {
        build::leave(&links[0])?;
    }
    let publication =
        Publication { links: &links, not_linked: &not_linked, other_failure: None, options: &options.report };
    let published = publication.publish();
    options.leak_if_last(links);
    published
}

/// The links of a build, or just one, when they have been compared with their baselines.
pub struct Publication<'a> {
    /// Each comes with what `{gpu}` stands for in its paths.
    pub links: &'a [(String, LinkReport)],
    /// By the baseline's path: its code objects that were not linked again.
    pub not_linked: &'a BTreeMap<PathBuf, Vec<LinkReport>>,
    /// What has failed, if it is none of the links.
    pub other_failure: Option<&'a str>,
    pub options: &'a ReportOptions,
}

impl Publication<'_> {
    /// Fails if a file cannot be written, or if `--fail-on-regression` says so.
    pub fn publish(&self) -> Result {
        let all: Vec<&LinkReport> = self.links.iter().map(|(_, link)| link).collect();
        let mut whole = link::join(&all);
        let has_failed = whole.failure.is_some() || self.other_failure.is_some();
        let is_checked = self.options.fails_on_regression && !has_failed;
        let failed_check = is_checked.then(|| text::failed_check(&whole)).flatten();
        let failure = failed_check.as_deref().or(self.other_failure);
        add_failure(&mut whole, failure);

        for template in &self.options.files {
            for (path, links) in self.links_by_path(template) {
                let replaced_baseline = self.baseline_at(&path);
                if replaced_baseline.is_some() && (has_failed || failure.is_some()) {
                    continue;
                }
                // A baseline that is replaced keeps what an incremental build has not touched.
                let kept = replaced_baseline.and_then(|baseline| self.not_linked.get(&baseline));
                if links.len() == all.len() && kept.is_none_or(Vec::is_empty) {
                    write(&path, &whole)?;
                } else {
                    let links: Vec<&LinkReport> =
                        links.into_iter().chain(kept.into_iter().flatten()).collect();
                    let mut report = link::join(&links);
                    add_failure(&mut report, failure);
                    write(&path, &report)?;
                }
            }
        }

        let mut printed = text::selected(&whole, &self.options.why);
        // A baseline is of no use unless its comparison goes somewhere.
        if self.options.files.is_empty() {
            printed.insert_str(0, &text::comparison(&whole));
        }
        files::write_whole(Path::new(STANDARD_OUTPUT), printed.as_bytes())?;
        failed_check.map_or(Ok(()), |message| Err(Error::new(ErrorKind::ResourceLimit, message)))
    }

    /// The links that share each of the paths which a template can stand for.
    pub fn links_by_path(&self, template: &Path) -> BTreeMap<PathBuf, Vec<&LinkReport>> {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for (gpu, link) in self.links {
            by_path.entry(expand(template, gpu, &link.code_object.output)).or_default().push(link);
        }
        by_path
    }

    /// The baseline that is the same file as a report, if there is one.
    fn baseline_at(&self, report: &Path) -> Option<PathBuf> {
        let file = report.canonicalize().ok()?;
        let mut baselines = self.links_by_path(self.options.baseline.as_ref()?).into_keys();
        baselines.find(|baseline| baseline.canonicalize().is_ok_and(|other| other == file))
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
            Some("json") => writeln!(file, "{}", report.to_json())?,
            Some("html" | "htm") => file.write_all(report.to_html().as_bytes())?,
            _ => write!(file, "{report}")?,
        }
        file.flush()
    })
}

//! One report and one verdict for a whole build.
//!
//! Under `--run`, each device link leaves its report in the build's folder. When the build has ended, they are
//! compared with the baseline and written, together.

use super::baseline::{Baseline, Form};
use super::compare::{self, Scope};
use super::link::{self, LinkReport};
use super::publish::Publication;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, Result};
use crate::base::options::{Options, expand};
use crate::base::{build, files};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

const FILE_PREFIX: &str = "report-";

/// A link's report, with what `{gpu}` stands for in its paths.
type Left = (String, LinkReport);

/// For a link. A process that has outlived its build finds no folder, and has nobody to tell.
pub fn leave(left: &Left) -> Result {
    let Some(folder) = build::folder().filter(|folder| folder.is_dir()) else { return Ok(()) };
    let contents = serde_json::to_vec(left).expect("a report holds only strings, numbers and lists");
    let path = folder.join(format!("{FILE_PREFIX}{}", blake3::hash(&contents)));
    files::write_whole(&path, &contents)
}

/// The part of `--run`.
pub struct Gathering<'a> {
    options: &'a Options,
    /// By absolute path, all the files that the baseline's can stand for. They are read before the build, which
    /// may overwrite them.
    baselines: BTreeMap<PathBuf, Result<Baseline>>,
}

impl<'a> Gathering<'a> {
    /// Fails before anything is compiled if no baseline can be read.
    pub fn start(options: &'a Options) -> Result<Self> {
        let mut baselines = BTreeMap::new();
        let Some(template) = &options.report.baseline else { return Ok(Self { options, baselines }) };
        let escaped = glob::Pattern::escape(&template.to_string_lossy());
        let pattern = expand(Path::new(&escaped), "?*", "?*");
        for path in glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten() {
            baselines.insert(absolute(&path), Baseline::read(&path, options));
        }
        if baselines.values().all(Result::is_err) {
            let first =
                baselines.pop_first().map_or_else(|| Baseline::read(template, options), |(_, read)| read);
            baselines.insert(absolute(template), Ok(first?));
        }
        Ok(Self { options, baselines })
    }

    /// A build that had nothing to link leaves the reports as they are.
    pub fn finish(mut self, folder: &Path, has_succeeded: bool, diagnostics: &Diagnostics) -> Result {
        let mut links = read_all(folder)?;
        // A build can go on after a link has failed, as it does when it tries what the compiler can do.
        links.retain(|(_, link)| !has_succeeded || link.failure.is_none());
        if links.is_empty() {
            if has_succeeded && self.options.report.is_wanted() {
                diagnostics.warn("the build made no device link, so no kernel was reported or compared");
            }
            return Ok(());
        }
        let kernels = links.iter().flat_map(|(_, link)| &link.kernels);
        diagnostics.warn_all(link::unmatched_patterns(&self.options.report.why, kernels));

        // The reports are written even if a baseline turns out to be of no use.
        let (not_linked, error) = match self.compare(&mut links, diagnostics) {
            Ok(not_linked) => (not_linked, None),
            Err(error) => (BTreeMap::new(), Some(error)),
        };
        let failed_build = "the build failed, so this report has only the links that it got to";
        let other_failure =
            error.as_ref().map(Error::to_string).or((!has_succeeded).then(|| failed_build.into()));
        let publication =
            Publication { links, not_linked, other_failure, scope: Scope::Build, options: self.options };
        // It would be a pity to lose the report of a long build. If this fails, so does the writing.
        for template in &self.options.report.files {
            for path in publication.links_by_path(template).keys() {
                let _ = fs::create_dir_all(files::folder_of(path));
            }
        }
        let published = publication.publish();
        error.map_or(published, Err)
    }

    /// Returns, by the baseline's path, its code objects that were not linked again.
    fn compare(
        &mut self,
        links: &mut [Left],
        diagnostics: &Diagnostics,
    ) -> Result<BTreeMap<PathBuf, Vec<LinkReport>>> {
        let mut not_linked = BTreeMap::new();
        let Some(template) = &self.options.report.baseline else { return Ok(not_linked) };
        let mut by_path = BTreeMap::<PathBuf, Vec<&mut LinkReport>>::new();
        for (gpu, link) in links.iter_mut().filter(|(_, link)| link.can_be_compared()) {
            by_path.entry(expand(template, gpu, &link.code_object.output)).or_default().push(link);
        }
        for (path, mut links) in by_path {
            let mut baseline =
                Baseline { path: template.display().to_string(), links: Vec::new(), form: Form::Report };
            if let Some(read) = self.baselines.remove(&absolute(&path)) {
                let read = read?;
                for link in links.iter().filter(|link| !link.kernels.is_empty()) {
                    read.check_gpu(&link.code_object.target)?;
                }
                baseline = Baseline { path: baseline.path, ..read };
            } else if links.iter().any(|link| !link.kernels.is_empty()) {
                diagnostics
                    .warn(format!("there is no baseline {}, so its kernels count as added", path.display()));
            }
            not_linked.insert(path, compare::compare(&mut links, baseline, Scope::Build));
        }
        Ok(not_linked)
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// In an order that doesn't depend on that of the build's jobs.
fn read_all(folder: &Path) -> Result<Vec<Left>> {
    let read = || {
        let mut paths = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(FILE_PREFIX) {
                paths.push(entry.path());
            }
        }
        paths.sort();
        paths
            .iter()
            .map(|path| Ok(serde_json::from_slice(&fs::read(path)?)?))
            .collect::<io::Result<Vec<Left>>>()
    };
    let mut links = read().map_err(|cause| Error::io("read the links' reports in", folder, cause))?;
    links.sort_by_cached_key(|(_, link)| {
        let first_source = link.kernels.first().map(|kernel| kernel.object.clone());
        (link.code_object.target.clone(), link.code_object.output.clone(), first_source)
    });
    Ok(links)
}

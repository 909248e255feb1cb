//! Works out wild's settings from the options and the scripts.
//!
//! A linker script can add library paths, undefined symbols and versions, which wild needs before it
//! opens anything. Those of `-T` are read first. One that is just an input is found only when wild
//! opens it, so if it adds something, wild is started again.

use super::input::Sources;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::{Options, OutputKind, Unresolved};
use crate::scripts::linker;
use crate::scripts::symbols::Versions;
use libwild::settings::Settings;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// By file: the linker scripts that have been read.
#[derive(Default)]
pub struct Scripts(BTreeMap<PathBuf, linker::Script>);

fn in_script(path: &Path, problem: String) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{}: {problem}", path.display()))
}

/// A script is looked for in the working folder, and then along the library path.
fn find<'a>(name: &Path, folders: impl Iterator<Item = &'a PathBuf>, sources: &Sources) -> PathBuf {
    std::iter::once(name.to_owned())
        .chain(folders.map(|it| it.join(name)))
        .find(|it| sources.exists(it))
        .unwrap_or_else(|| name.to_owned())
}

impl Scripts {
    /// Reads the scripts of `-T`, and puts the path at which each was found among the inputs.
    pub fn new(options: &mut Options, sources: &Sources) -> Result<Self> {
        let mut scripts = Self::default();
        for name in options.linker_scripts.clone() {
            let path = find(&name, options.wild.library_paths.iter(), sources);
            scripts.add(&path, sources.open(&path)?.bytes(), options, sources)?;
            for (input, _) in options
                .inputs
                .iter_mut()
                .filter(|(it, _)| matches!(it, libwild::embed::InputName::Path(it) if *it == name))
            {
                *input = libwild::embed::InputName::Path(path.clone());
            }
        }
        Ok(scripts)
    }

    /// Returns the script as wild is to read it, and whether it has just changed the settings.
    pub fn add(
        &mut self,
        path: &Path,
        contents: &[u8],
        options: &Options,
        sources: &Sources,
    ) -> Result<(Vec<u8>, bool)> {
        if let Some(known) = self.0.get(path) {
            return Ok((known.for_wild.clone(), false));
        }
        let include = |name: &Path, more_folders: &[PathBuf]| {
            let beside = path.parent().map(Path::to_owned);
            let found =
                find(name, options.wild.library_paths.iter().chain(more_folders).chain(&beside), sources);
            sources.open(&found).map(|it| it.bytes().to_vec()).map_err(|error| error.to_string())
        };
        let script = linker::read(contents, &include).map_err(|problem| in_script(path, problem))?;
        let has_settings = !(script.library_paths.is_empty()
            && script.undefined.is_empty()
            && script.version_scripts.is_empty());
        Ok((self.0.entry(path.to_owned()).or_insert(script).for_wild.clone(), has_settings))
    }

    pub fn settings(&self, options: &Options, sources: &Sources) -> Result<Settings> {
        let mut settings = options.wild.clone();
        settings.shared = options.kind == OutputKind::Shared;
        settings.no_undefined = options.unresolved == Unresolved::Error;
        for script in self.0.values() {
            settings.library_paths.extend(script.library_paths.iter().cloned());
            settings.undefined.extend(script.undefined.iter().cloned());
        }
        let merge = |names: &[PathBuf]| {
            let mut versions = Versions::default();
            for path in names.iter().map(|name| find(name, settings.library_paths.iter(), sources)) {
                versions
                    .add_script(sources.open(&path)?.bytes())
                    .map_err(|problem| in_script(&path, problem))?;
            }
            Ok::<_, Error>(versions)
        };
        let (mut versions, mut exports) = (merge(&options.version_scripts)?, merge(&options.export_lists)?);
        for (path, script) in &self.0 {
            script
                .version_scripts
                .iter()
                .try_for_each(|it| versions.add_script(it))
                .map_err(|problem| in_script(path, problem))?;
        }
        let merged = versions.to_version_script();
        settings.version_script = (!merged.is_empty()).then(|| sources.invent("version scripts", merged));

        options.exported.iter().for_each(|pattern| exports.add_pattern(pattern));
        if !options.export_lists.is_empty() || !options.exported.is_empty() {
            let list =
                exports.to_dynamic_list().map_err(|problem| in_script(&options.export_lists[0], problem))?;
            settings.export_list = Some(sources.invent("dynamic lists", list));
        }
        Ok(settings)
    }
}

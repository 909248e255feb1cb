//! Works out wild's settings from the options and the scripts.

use super::inputs::Script;
use super::search::Search;
use super::sources::Sources;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::{Options, OutputKind, Unresolved};
use crate::scripts::symbols::Versions;
use libwild::settings::Settings;
use std::path::{Path, PathBuf};

fn in_script(path: &Path, problem: String) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{}: {problem}", path.display()))
}

pub fn make(options: &Options, scripts: &[Script], sources: &Sources) -> Result<Settings> {
    let mut settings = options.wild.clone();
    settings.shared = options.kind == OutputKind::Shared;
    // AMD's loader finds kernels and variables in `.symtab`, so `-s` may not remove that.
    settings.strip_debug |= std::mem::take(&mut settings.strip_all);
    settings.no_undefined = options.unresolved == Unresolved::Error;
    let mut search = Search::new(options, sources);
    for script in scripts {
        search.add_folders(&script.commands.library_paths);
        settings.undefined.extend(script.commands.undefined.iter().cloned());
    }
    let merge = |names: &[PathBuf]| {
        let mut versions = Versions::default();
        for name in names {
            let path = search.script(name, &[]);
            versions.add_script(sources.open(&path)?.bytes()).map_err(|problem| in_script(&path, problem))?;
        }
        Ok::<_, Error>(versions)
    };

    let mut versions = merge(&options.version_scripts)?;
    for script in scripts {
        for text in &script.commands.version_scripts {
            versions.add_script(text).map_err(|problem| in_script(script.for_wild.path, problem))?;
        }
    }
    settings.version_script = Some(versions.to_version_script()).filter(|script| !script.is_empty());

    if !options.export_lists.is_empty() || !options.exported.is_empty() {
        let mut exports = merge(&options.export_lists)?;
        options.exported.iter().for_each(|pattern| exports.add_pattern(pattern));
        let list =
            exports.to_dynamic_list().map_err(|problem| in_script(&options.export_lists[0], problem))?;
        settings.export_list = Some(list);
    }
    Ok(settings)
}

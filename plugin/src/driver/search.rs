//! Finds libraries, scripts and the files that scripts name, along the library path.

use super::sources::Sources;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::{InputName, Options};
use libwild::embed::InputMode;
use std::path::{Path, PathBuf};

pub struct Search<'a> {
    sources: &'a Sources,
    sysroot: Option<PathBuf>,
    /// Those of `-L`, and then those of each `SEARCH_DIR` so far.
    folders: Vec<PathBuf>,
}

/// A file to open.
pub struct Located {
    pub path: PathBuf,
    /// Its name before the search, if there was one.
    pub given_path: Option<PathBuf>,
}

impl<'a> Search<'a> {
    pub fn new(options: &Options, sources: &'a Sources) -> Self {
        let sysroot =
            options.sysroot.as_ref().map(|root| root.canonicalize().unwrap_or_else(|_| root.clone()));
        let mut search = Self { sources, sysroot, folders: Vec::new() };
        search.add_folders(&options.library_paths);
        search
    }

    pub fn add_folders(&mut self, folders: &[PathBuf]) {
        for folder in folders {
            self.folders.push(self.expand_sysroot(folder));
        }
    }

    /// A script is looked for in the working folder, along the library path, and then in `more`.
    pub fn script(&self, name: &Path, more: &[PathBuf]) -> PathBuf {
        let mut places = std::iter::once(name.to_owned())
            .chain(self.folders.iter().chain(more).map(|folder| folder.join(name)));
        places.find(|place| self.sources.exists(place)).unwrap_or_else(|| name.to_owned())
    }

    /// `script` is the linker script that names the input, if the command line doesn't.
    pub fn input(&self, name: &InputName, mode: InputMode, script: Option<&Path>) -> Result<Located> {
        let script = script.and_then(|script| std::path::absolute(script).ok());
        let beside = script.as_deref().and_then(Path::parent);
        let find = |file: &Path| {
            let folders = beside.into_iter().chain(self.folders.iter().map(PathBuf::as_path));
            let found = folders
                .map(|candidate| candidate.join(file))
                .find(|candidate| self.sources.exists(candidate))?;
            Some(Located { path: std::path::absolute(found).ok()?, given_path: Some(file.to_owned()) })
        };
        match (name, &script) {
            (InputName::Path(path), None) => Ok(Located { path: path.clone(), given_path: None }),
            (InputName::Path(path), Some(script)) => {
                // The absolute paths in a script that is inside the sysroot start at the sysroot.
                let path = match (&self.sysroot, path.strip_prefix("/")) {
                    (Some(root), Ok(below)) if script.starts_with(root) => root.join(below),
                    _ => self.expand_sysroot(path),
                };
                Ok(find(&path).unwrap_or(Located { path, given_path: None }))
            }
            (InputName::Library(library), _) => {
                let files = match library.strip_prefix(':') {
                    Some(file) => vec![file.to_owned()],
                    None if mode.static_only => vec![format!("lib{library}.a")],
                    None => vec![format!("lib{library}.so"), format!("lib{library}.a")],
                };
                files.iter().find_map(|file| find(file.as_ref())).ok_or_else(|| {
                    let message =
                        format!("cannot find -l{library}; name the folder of {} with -L", files.join(" or "));
                    Error::new(ErrorKind::Link, message)
                })
            }
        }
    }

    /// A path that starts with `=` or `$SYSROOT` is below the sysroot.
    fn expand_sysroot(&self, path: &Path) -> PathBuf {
        let below = path.to_str().and_then(|path| path.strip_prefix('=').or(path.strip_prefix("$SYSROOT")));
        match (&self.sysroot, below) {
            (Some(root), Some(below)) => root.join(below.trim_start_matches('/')),
            _ => path.to_owned(),
        }
    }
}

//! The cache of compiled modules. It needs no lock: an entry appears in one rename, and carries a
//! checksum, so a reader gets a whole entry or none.
//!
//! Format 1: the file `KEY.v1` holds the object, then the object's BLAKE3 hash keyed with `KEY`.

use super::{Cache, Codegen};
use crate::driver::output::{self, TEMPORARY_PREFIX};
use crate::error::{Error, Result};
use blake3::Hash;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs};

const EXTENSION: &str = "v1";

/// A temporary file this old was left by a link that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct Store {
    folder: Option<PathBuf>,
    limit: u64,
}

impl Store {
    pub fn new(codegen: &Codegen) -> Self {
        let folder = match &codegen.cache {
            Cache::Folder(folder) => Some(folder.clone()),
            Cache::Off => None,
            Cache::User => {
                let configured =
                    env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
                configured.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|it| it.join("wild-amdgpu"))
            }
        };
        Self { folder, limit: codegen.cache_bytes }
    }

    pub fn get(&self, key: &Hash) -> Option<Vec<u8>> {
        let path = entry_path(self.folder.as_ref()?, key);
        let mut object = fs::read(&path).ok()?;
        let stored = object.split_off(object.len().checked_sub(blake3::OUT_LEN)?);
        if checksum(key, &object) != *stored {
            return None;
        }
        // Marks it as recently used. A read-only cache is still worth reading.
        let _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(object)
    }

    pub fn put(&self, key: &Hash, object: &[u8]) -> Result {
        let Some(folder) = &self.folder else { return Ok(()) };
        fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause))?;
        output::write_whole(&entry_path(folder, key), &[object, checksum(key, object).as_bytes()].concat())
    }

    /// Removes entries, oldest first, until the rest fit. Files that aren't ours are left alone,
    /// and so are failures: another link may be doing the same.
    pub fn trim(&self) {
        let Some(Ok(listing)) = self.folder.as_ref().map(fs::read_dir) else { return };
        let mut entries = Vec::new();
        for file in listing.flatten() {
            let Ok((size, Ok(used))) = file.metadata().map(|it| (it.len(), it.modified())) else { continue };
            let name = file.file_name().to_string_lossy().into_owned();
            if name
                .split_once('.')
                .is_some_and(|(key, extension)| extension == EXTENSION && Hash::from_hex(key).is_ok())
            {
                entries.push((std::cmp::Reverse(used), size, file.path()));
            } else if name.starts_with(TEMPORARY_PREFIX)
                && used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                let _ = fs::remove_file(file.path());
            }
        }
        entries.sort();
        let mut total = 0;
        for (_, size, path) in entries {
            total += size;
            if total > self.limit {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn entry_path(folder: &Path, key: &Hash) -> PathBuf {
    folder.join(format!("{key}.{EXTENSION}"))
}

fn checksum(key: &Hash, object: &[u8]) -> Hash {
    blake3::keyed_hash(key.as_bytes(), object)
}

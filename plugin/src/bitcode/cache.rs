//! The cache of summaries, units and objects. It needs no lock: an entry appears in one rename, and
//! carries a checksum, so a reader gets a whole entry or none.
//!
//! Format 1: the file `KEY.v1` holds the contents, then their BLAKE3 hash keyed with `KEY`. The key
//! covers all that decides the contents, and also how they are encoded.

use crate::base::codegen::{Cache, Codegen, user_cache};
use crate::base::error::Error;
use crate::base::files::{self, TEMPORARY_PREFIX};
use crate::bitcode::llvm::protocol;
use blake3::Hash;
use serde::{Serialize, de::DeserializeOwned};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

const EXTENSION: &str = "v1";

/// A temporary file this old was left by a link that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct Store {
    folder: Option<PathBuf>,
    limit: u64,
    has_grown: AtomicBool,
    first_problem: OnceLock<Error>,
}

impl Store {
    pub fn new(codegen: &Codegen) -> Self {
        let folder = match &codegen.cache {
            Cache::Folder(folder) => Some(folder.clone()),
            Cache::Off => None,
            Cache::User => user_cache(),
        };
        Self { folder, limit: codegen.cache_bytes, has_grown: false.into(), first_problem: OnceLock::new() }
    }

    pub fn get(&self, key: &Hash) -> Option<Vec<u8>> {
        let path = entry_path(self.folder.as_ref()?, key);
        let mut contents = fs::read(&path).ok()?;
        let stored = contents.split_off(contents.len().checked_sub(blake3::OUT_LEN)?);
        if checksum(key, &contents) != *stored {
            return None;
        }
        // Marks it as recently used. A read-only cache is still worth reading.
        let _ = fs::File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(contents)
    }

    pub fn get_value<T: DeserializeOwned>(&self, key: &Hash) -> Option<T> {
        postcard::from_bytes(&self.get(key)?).ok()
    }

    /// A link goes on without its cache, and `finish` says so.
    pub fn put(&self, key: &Hash, contents: &[u8]) {
        let Some(folder) = &self.folder else { return };
        self.has_grown.store(true, Relaxed);
        let entry = [contents, checksum(key, contents).as_bytes()].concat();
        let written = (fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause)))
            .and_then(|()| files::write_whole(&entry_path(folder, key), &entry));
        if let Err(problem) = written {
            self.first_problem.get_or_init(|| problem);
        }
    }

    pub fn put_value(&self, key: &Hash, value: &impl Serialize) {
        self.put(key, &protocol::encode(value));
    }

    /// The key's value, which is computed and stored unless it is there.
    pub fn memoise<T: Serialize + DeserializeOwned, E>(
        &self,
        key: &Hash,
        compute: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.get_value(key).map_or_else(|| compute().inspect(|value| self.put_value(key, value)), Ok)
    }

    /// Trims the cache if it has grown. Returns a warning if an entry could not be written.
    pub fn finish(&self) -> Option<String> {
        if self.has_grown.swap(false, Relaxed) {
            self.trim();
        }
        self.first_problem.get().map(|problem| {
            format!("{problem}; the next link will compile the same bitcode again, unless --codegen-cache names a usable folder")
        })
    }

    /// Removes entries, oldest first, until the rest fit. Files that aren't ours are left alone,
    /// and so are failures: another link may be doing the same.
    fn trim(&self) {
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

fn checksum(key: &Hash, contents: &[u8]) -> Hash {
    blake3::keyed_hash(key.as_bytes(), contents)
}

//! The cache of summaries, units and objects. It needs no lock, even on NFS: an entry appears in one rename,
//! and carries a checksum, so a reader gets a whole entry or none.
//!
//! Format 1: the file `KEY.v1` holds the contents, then their BLAKE3 hash keyed with `KEY`. The key
//! covers all that decides the contents, and also how they are encoded.
//!
//! Trimming has to list the whole folder. So a link trims only by chance, in proportion to what it has added:
//! once for each sixteenth of the cap, on average. That costs the same for each byte at any size of cache.

use crate::base::codegen::{Cache, Codegen, user_cache};
use crate::base::error::Error;
use crate::base::files::{self, TEMPORARY_PREFIX};
use blake3::Hash;
use hashbrown::HashMap;
use serde::{Serialize, de::DeserializeOwned};
use std::cmp::Reverse;
use std::fs;
use std::hash::{BuildHasher as _, RandomState};
use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

const EXTENSION: &str = "v1";
/// More keep the cache nearer to its cap, and make links slower on average.
const TRIMS_PER_CAP: u64 = 16;
/// A temporary file this old was left by a link that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub struct Store {
    /// The one that is written.
    folder: Option<PathBuf>,
    read_only_folders: Vec<PathBuf>,
    limit: u64,
    added_bytes: AtomicU64,
    /// The size of each entry in `folder` that this link has read or written.
    used: Mutex<HashMap<Hash, u64>>,
    first_problem: OnceLock<Error>,
}

impl Store {
    pub fn new(codegen: &Codegen) -> Self {
        let folder = match &codegen.cache {
            Cache::Folder(folder) => Some(folder.clone()),
            Cache::Off => None,
            Cache::User => user_cache(),
        };
        let (added_bytes, used, first_problem) = Default::default();
        let read_only_folders = codegen.read_only_caches.clone();
        Self { folder, read_only_folders, limit: codegen.cache_bytes, added_bytes, used, first_problem }
    }

    pub fn is_in_use(&self) -> bool {
        self.folder.is_some() || !self.read_only_folders.is_empty()
    }

    fn used(&self) -> MutexGuard<'_, HashMap<Hash, u64>> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &Hash) -> Option<Vec<u8>> {
        if let Some((file, contents)) = self.folder.as_ref().and_then(|it| read_entry(it, key)) {
            // Marks it as recently used. A cache that we may not write is still worth reading.
            let _ = file.set_modified(SystemTime::now());
            self.used().insert(*key, (contents.len() + blake3::OUT_LEN) as u64);
            return Some(contents);
        }
        self.read_only_folders.iter().find_map(|it| read_entry(it, key)).map(|(_, contents)| contents)
    }

    pub fn get_value<T: DeserializeOwned>(&self, key: &Hash) -> Option<T> {
        postcard::from_bytes(&self.get(key)?).ok()
    }

    /// A link goes on without its cache, and `finish` says so.
    pub fn put(&self, key: &Hash, contents: &[u8]) {
        let Some(folder) = &self.folder else { return };
        let size = (contents.len() + blake3::OUT_LEN) as u64;
        self.added_bytes.fetch_add(size, Relaxed);
        self.used().insert(*key, size);
        let written =
            fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause)).and_then(|()| {
                files::stream(&entry_path(folder, key), |file| {
                    file.write_all(contents)?;
                    file.write_all(checksum(key, contents).as_bytes())
                })
            });
        if let Err(problem) = written {
            self.first_problem.get_or_init(|| problem);
        }
    }

    pub fn put_value(&self, key: &Hash, value: &impl Serialize) {
        if self.folder.is_some() {
            self.put(key, &postcard::to_stdvec(value).expect("entries hold only strings, numbers and lists"));
        }
    }

    /// The key's value, which is computed and stored unless it is there.
    pub fn memoise<T: Serialize + DeserializeOwned, E>(
        &self,
        key: &Hash,
        compute: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.get_value(key).map_or_else(|| compute().inspect(|value| self.put_value(key, value)), Ok)
    }

    /// Trims the cache now and then. Returns warnings.
    pub fn finish(&self) -> Vec<String> {
        let chance = RandomState::new().hash_one(()) % (self.limit / TRIMS_PER_CAP).max(1);
        if chance < self.added_bytes.load(Relaxed) {
            self.trim();
        }
        if let Some(problem) = self.first_problem.get() {
            return vec![format!(
                "{problem}; the next link will compile the same bitcode again, unless --codegen-cache names a usable folder"
            )];
        }
        let needed: u64 = self.used().values().sum();
        let excess = format!(
            "this link needs {needed} bytes of the cache, which is capped at {}; they are kept until another link \
             removes them, so raise --codegen-cache-size",
            self.limit
        );
        if needed > self.limit { vec![excess] } else { Vec::new() }
    }

    /// Removes entries that this link has not used, oldest first, until the rest fit. Files that aren't ours
    /// are left alone, and so are failures: another link may be doing the same.
    fn trim(&self) {
        let Some(Ok(listing)) = self.folder.as_ref().map(fs::read_dir) else { return };
        let (used, mut others) = (self.used(), Vec::new());
        for file in listing.flatten() {
            let Ok((size, Ok(time))) = file.metadata().map(|it| (it.len(), it.modified())) else { continue };
            let name = file.file_name().to_string_lossy().into_owned();
            let key = name.split_once('.').filter(|(_, extension)| *extension == EXTENSION);
            if let Some(Ok(key)) = key.map(|(key, _)| Hash::from_hex(key)) {
                others.extend((!used.contains_key(&key)).then(|| (Reverse(time), size, file.path())));
            } else if name.starts_with(TEMPORARY_PREFIX)
                && time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                let _ = fs::remove_file(file.path());
            }
        }
        others.sort();
        let mut total: u64 = used.values().sum();
        for (_, size, path) in others {
            total += size;
            if total > self.limit {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn read_entry(folder: &Path, key: &Hash) -> Option<(fs::File, Vec<u8>)> {
    let (mut file, mut contents) = (fs::File::open(entry_path(folder, key)).ok()?, Vec::new());
    file.read_to_end(&mut contents).ok()?;
    let stored = contents.split_off(contents.len().checked_sub(blake3::OUT_LEN)?);
    (checksum(key, &contents) == *stored).then_some((file, contents))
}

fn entry_path(folder: &Path, key: &Hash) -> PathBuf {
    folder.join(format!("{key}.{EXTENSION}"))
}

fn checksum(key: &Hash, contents: &[u8]) -> Hash {
    blake3::keyed_hash(key.as_bytes(), contents)
}

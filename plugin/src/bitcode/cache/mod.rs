//! The cache of summaries, units and objects. It needs no lock, even on NFS: an entry appears in one rename,
//! and carries a checksum, so a reader gets a whole entry or none.
//!
//! Format 1: the file `KEY.v1` holds the contents, then their BLAKE3 hash keyed with `KEY`. The key
//! covers all that decides the contents, and also how they are encoded.
//!
//! Trimming has to list the whole folder. So a link trims only by chance, in proportion to what it has added:
//! once for each sixteenth of the cap, on average. That costs the same for each byte at any size of cache.

mod claims;
mod folder;

pub use folder::Folder;

use crate::base::codegen::{Cache, Codegen, user_cache};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::Error;
use blake3::Hash;
use claims::{Claim, Claims};
use folder::ListedEntry;
use hashbrown::HashMap;
use serde::{Serialize, de::DeserializeOwned};
use std::hash::{BuildHasher as _, RandomState};
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// More keep the cache nearer to its cap, and make links slower on average.
const TRIMS_PER_CAP: u64 = 16;
/// A full disk costs the cache one in this many of its bytes at a time.
const SHARE_FREED_WHEN_FULL: u64 = 4;
/// How often a link makes room for one entry before it gives up. Other writers may take the room first.
const TRIES_WHEN_FULL: usize = 4;

pub struct Store {
    /// The one that is written.
    folder: Option<Folder>,
    /// Why one of its entries could not be read, such as the umask of the user who wrote it.
    first_read_problem: OnceLock<io::Error>,
    /// Each with the first reason why an entry could not be read from it.
    read_only_folders: Vec<(Folder, OnceLock<io::Error>)>,
    limit: u64,
    is_limit_given: bool,
    added_bytes: AtomicU64,
    /// The size of each entry in `folder` that this link has read or written.
    used: Mutex<HashMap<Hash, u64>>,
    /// Held by the one thread that makes room on a full disk.
    making_room: Mutex<()>,
    claims: Claims,
    first_write_problem: OnceLock<Error>,
}

impl Store {
    pub fn new(codegen: &Codegen) -> Self {
        let folder = match &codegen.cache {
            Cache::Folder(folder) => Some(folder.clone()),
            Cache::Off => None,
            Cache::User => user_cache(),
        };
        let folder = folder.map(Folder);
        let read_only = codegen.read_only_caches.iter().map(|path| (Folder(path.clone()), OnceLock::new()));
        Self {
            limit: folder.as_ref().map_or(codegen.cache_bytes, |folder| folder.cap(codegen)),
            is_limit_given: codegen.given_cache_bytes().is_some(),
            folder,
            first_read_problem: OnceLock::new(),
            read_only_folders: read_only.collect(),
            added_bytes: AtomicU64::new(0),
            used: Mutex::default(),
            making_room: Mutex::default(),
            claims: Claims::default(),
            first_write_problem: OnceLock::new(),
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.folder.is_some() || !self.read_only_folders.is_empty()
    }

    fn used(&self) -> MutexGuard<'_, HashMap<Hash, u64>> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &Hash) -> Option<Vec<u8>> {
        if let Some(folder) = &self.folder {
            match folder.read(key) {
                Ok(Some(entry)) => {
                    folder.mark_as_used(key, &entry);
                    self.used().insert(*key, folder::entry_size(&entry.contents));
                    return Some(entry.contents);
                }
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                    _ = self.first_read_problem.set(cause)
                }
                _ => {}
            }
        }
        for (folder, problem) in &self.read_only_folders {
            match folder.read(key) {
                Ok(Some(entry)) => return Some(entry.contents),
                Ok(None) => {}
                Err(cause) => _ = problem.set(cause),
            }
        }
        None
    }

    pub fn get_value<T: DeserializeOwned>(&self, key: &Hash) -> Option<T> {
        postcard::from_bytes(&self.get(key)?).ok()
    }

    /// A link goes on without its cache, and `finish` says so.
    pub fn put(&self, key: &Hash, contents: &[u8]) {
        let Some(folder) = &self.folder else { return };
        let size = folder::entry_size(contents);
        self.added_bytes.fetch_add(size, Relaxed);
        self.used().insert(*key, size);

        let mut written = folder.write(key, contents);
        if is_disk_full(&written) && self.first_write_problem.get().is_none() {
            written = self.write_to_full_disk(folder, key, contents);
        }
        if let Err(cause) = written {
            self.first_write_problem.get_or_init(|| Error::io("write to", &folder.0, cause));
        }
    }

    /// Removing entries need not free anything: a snapshot may hold them, or the disk may be far over its limit. So
    /// at first only this entry's worth goes, and more only once that has helped.
    fn write_to_full_disk(&self, folder: &Folder, key: &Hash, contents: &[u8]) -> io::Result<()> {
        let _alone = self.making_room.lock();
        // Another thread may have made room meanwhile, or given up.
        let mut written = folder.write(key, contents);
        if !is_disk_full(&written) || self.first_write_problem.get().is_some() {
            return written;
        }
        let mut entries = oldest_first(folder);
        // Other users' entries don't count towards our quota.
        if written.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::QuotaExceeded) {
            entries.retain(|entry| entry.is_ours);
        }
        let size = folder::entry_size(contents);
        let total = total_size(&entries);
        if total < size {
            return written;
        }
        let mut entries = entries.into_iter();
        for _ in 0..TRIES_WHEN_FULL {
            self.remove(folder, &mut entries, size);
            written = folder.write(key, contents);
            if written.is_ok() {
                self.remove(folder, &mut entries, total / SHARE_FREED_WHEN_FULL);
                break;
            }
        }
        written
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
        if let Some(value) = self.get_value(key) {
            return Ok(value);
        }
        let value = compute()?;
        self.put_value(key, &value);
        Ok(value)
    }

    /// Tells other links that this one is computing the entry, until the claim is dropped. `None` if another link
    /// is computing it now.
    pub fn claim(&self, key: &Hash) -> Option<Claim<'_>> {
        match &self.folder {
            Some(folder) => self.claims.take(&folder.0, key),
            None => Some(Claim::needless()),
        }
    }

    /// As `memoise`, for a value that takes long. `None` if another link is computing it now, so that it is better
    /// to do something else and ask again.
    pub fn memoise_shared<T: Serialize + DeserializeOwned, E>(
        &self,
        key: &Hash,
        compute: impl FnOnce() -> Result<T, E>,
    ) -> Option<Result<T, E>> {
        if let Some(value) = self.get_value(key) {
            return Some(Ok(value));
        }
        let _claim = self.claim(key)?;
        // The last holder of the claim may have stored the value since we looked.
        Some(self.memoise(key, compute))
    }

    /// Trims the cache now and then. Warns of the folders that could not be used.
    pub fn finish(&self, diagnostics: &Diagnostics) {
        if let Some(folder) = &self.folder {
            if self.is_limit_given {
                folder.note_cap(self.limit);
            }
            let chance = RandomState::new().hash_one(()) % (self.limit / TRIMS_PER_CAP).max(1);
            if chance < self.added_bytes.load(Relaxed) {
                let entries = oldest_first(folder);
                let excess = total_size(&entries).saturating_sub(self.limit);
                self.remove(folder, &mut entries.into_iter(), excess);
            }
        }

        for (folder, problem) in &self.read_only_folders {
            if let Some(cause) = problem.get() {
                diagnostics.warn(format!(
                    "cannot read the cache {}: {cause}; the link goes on without it, so check its path and permissions",
                    folder.0.display()
                ));
            }
        }
        let needed: u64 = self.used().values().sum();
        if let Some(problem) = self.first_write_problem.get() {
            diagnostics.warn(format!(
                "{problem}; the next link will compile the same bitcode again, unless --codegen-cache names a usable folder"
            ));
        } else if let (Some(folder), Some(cause)) = (&self.folder, self.first_read_problem.get()) {
            diagnostics.warn(format!(
                "cannot read entries of the cache {}: {cause}; they were compiled again, so all who write that \
                 folder need a umask that lets the others read",
                folder.0.display()
            ));
        } else if needed > self.limit {
            diagnostics.warn(format!(
                "this link needs {needed} bytes of the cache, which is capped at {}; they are kept until another link \
                 removes them, so raise --codegen-cache-size",
                self.limit
            ));
        }
    }

    /// Removes the next of the entries until `bytes` are gone, but none that this link has used.
    fn remove(&self, folder: &Folder, entries: &mut impl Iterator<Item = ListedEntry>, bytes: u64) {
        let mut freed = 0;
        while freed < bytes {
            let Some(entry) = entries.next() else { return };
            if !self.used().contains_key(&entry.key) && folder.remove(&entry.key) {
                freed += entry.size;
            }
        }
    }
}

/// By their last use. Also clears away what killed links have left.
fn oldest_first(folder: &Folder) -> Vec<ListedEntry> {
    folder.remove_abandoned_files();
    let mut entries = folder.list().unwrap_or_default();
    entries.sort_by_key(|entry| entry.last_use);
    entries
}

fn total_size(entries: &[ListedEntry]) -> u64 {
    entries.iter().map(|entry| entry.size).sum()
}

fn is_disk_full(written: &io::Result<()>) -> bool {
    written
        .as_ref()
        .is_err_and(|cause| matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

//! One folder of the cache, which other users and machines may be reading and writing at the same time.

use crate::base::codegen::{Codegen, DEFAULT_CACHE_BYTES};
use crate::base::files::{self, TEMPORARY_PREFIX};
use blake3::Hash;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read as _};
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const EXTENSION: &str = ".v1";
/// Holds a number of bytes, as text.
const CAP_FILE: &str = "wild-amdgpu-cap";
/// A temporary file this old was left by a link that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// Another user's entry is written again to mark it as used, but no more often than this.
const REWRITTEN_AFTER: Duration = Duration::from_secs(3600);

pub struct Folder(pub PathBuf);

pub struct OpenEntry {
    file: File,
    pub contents: Vec<u8>,
}

pub struct ListedEntry {
    pub key: Hash,
    pub size: u64,
    pub last_use: SystemTime,
    pub is_ours: bool,
}

impl Folder {
    fn path_of(&self, key: &Hash) -> PathBuf {
        self.0.join(format!("{key}{EXTENSION}"))
    }

    /// `None` if the entry is missing or damaged. It is an error if the folder is missing.
    pub fn read(&self, key: &Hash) -> io::Result<Option<OpenEntry>> {
        let mut file = match File::open(self.path_of(key)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && self.0.is_dir() => return Ok(None),
            opened => opened?,
        };
        let mut contents = Vec::new();
        match file.read_to_end(&mut contents) {
            // Another machine has removed it since we opened it.
            Err(cause) if cause.kind() == ErrorKind::StaleNetworkFileHandle => return Ok(None),
            read => read?,
        };
        let Some(length) = contents.len().checked_sub(blake3::OUT_LEN) else { return Ok(None) };
        let stored_checksum = contents.split_off(length);
        Ok((checksum(key, &contents) == *stored_checksum).then_some(OpenEntry { file, contents }))
    }

    pub fn write(&self, key: &Hash, contents: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        files::stream_with_mode(&self.path_of(key), files::PLAIN, |file| {
            file.write_all(contents)?;
            file.write_all(checksum(key, contents).as_bytes())
        })
    }

    /// Failure is no problem: a cache that we may not write is still worth reading.
    pub fn mark_as_used(&self, key: &Hash, entry: &OpenEntry) {
        // Only its owner may give a file a chosen time, but whoever may write it may give it the present one.
        // SAFETY: the descriptor is open, and a null pointer stands for the present time.
        let is_marked = unsafe { libc::futimens(entry.file.as_raw_fd(), std::ptr::null()) } == 0;
        if !is_marked && entry.file.metadata().is_ok_and(|file| is_older(&file, REWRITTEN_AFTER)) {
            let _ = self.write(key, &entry.contents);
        }
    }

    /// Files that aren't entries are left out.
    pub fn list(&self) -> io::Result<Vec<ListedEntry>> {
        // SAFETY: the call cannot fail.
        let user = unsafe { libc::geteuid() };
        let mut entries = Vec::new();
        for file in fs::read_dir(&self.0)?.flatten() {
            let name = file.file_name();
            let stem = name.to_str().and_then(|name| name.strip_suffix(EXTENSION));
            if let Some(Ok(key)) = stem.map(Hash::from_hex)
                && let Ok(metadata) = file.metadata()
            {
                // Those who only read the folder leave no trace but the access time.
                let last_use = metadata.modified()?.max(metadata.accessed()?);
                entries.push(ListedEntry {
                    key,
                    size: metadata.len(),
                    last_use,
                    is_ours: metadata.uid() == user,
                });
            }
        }
        Ok(entries)
    }

    /// Whether the entry is gone. Another link may have been quicker.
    pub fn remove(&self, key: &Hash) -> bool {
        match fs::remove_file(self.path_of(key)) {
            Ok(()) => true,
            Err(cause) => cause.kind() == ErrorKind::NotFound,
        }
    }

    /// The cap that the folder was last given, if that was above the default.
    fn raised_cap(&self) -> Option<u64> {
        fs::read_to_string(self.0.join(CAP_FILE)).ok()?.trim().parse().ok()
    }

    /// A link that is given no cap must not cut down a cache that others have made larger.
    pub fn cap(&self, codegen: &Codegen) -> u64 {
        codegen.given_cache_bytes().unwrap_or_else(|| self.raised_cap().unwrap_or(0).max(DEFAULT_CACHE_BYTES))
    }

    pub fn note_cap(&self, bytes: u64) {
        let raised = (bytes > DEFAULT_CACHE_BYTES).then_some(bytes);
        if raised != self.raised_cap() {
            let path = self.0.join(CAP_FILE);
            let _ = match raised {
                Some(bytes) => files::write_with_mode(&path, format!("{bytes}\n").as_bytes(), files::PLAIN),
                None => fs::remove_file(path),
            };
        }
    }

    pub fn remove_abandoned_files(&self) {
        for file in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if file.file_name().as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
                && file.metadata().is_ok_and(|file| is_older(&file, ABANDONED_AFTER))
            {
                let _ = fs::remove_file(file.path());
            }
        }
    }
}

pub fn entry_size(contents: &[u8]) -> u64 {
    (contents.len() + blake3::OUT_LEN) as u64
}

fn is_older(file: &fs::Metadata, age: Duration) -> bool {
    file.modified().is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
}

fn checksum(key: &Hash, contents: &[u8]) -> Hash {
    blake3::keyed_hash(key.as_bytes(), contents)
}

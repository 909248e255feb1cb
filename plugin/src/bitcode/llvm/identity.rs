//! What identifies a libLLVM: its contents, so that a cache or a worker on another machine can have it
//! at any path. Hashing 100 MB takes a while, so the cache remembers the hash under the file's stamp.

use std::fs::File;
use std::io::{self, Read as _};
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

const CHUNK_BYTES: usize = 1 << 20;

pub fn of_contents(library: &Path) -> io::Result<[u8; blake3::OUT_LEN]> {
    let mut file = File::open(library)?;
    let mut hasher = blake3::Hasher::new();
    let mut chunk = vec![0; CHUNK_BYTES];
    while let size @ 1.. = file.read(&mut chunk)? {
        hasher.update(&chunk[..size]);
    }
    Ok(*hasher.finalize().as_bytes())
}

/// Changes whenever the file at this path does.
pub fn stamp(library: &Path) -> io::Result<String> {
    let file = library.metadata()?;
    Ok(format!("{:?}", (library, file.ino(), file.len(), file.mtime(), file.ctime(), file.ctime_nsec())))
}

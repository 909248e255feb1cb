//! What identifies a libLLVM: its contents, so that a cache or a worker on another machine can have it
//! at any path. Hashing 100 MB takes a while, so the cache remembers the hash under the file's stamp.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

pub fn of_contents(library: &Path) -> io::Result<[u8; blake3::OUT_LEN]> {
    // SAFETY: a library that is written while it is in use would crash its users anyway.
    let contents = unsafe { memmap2::Mmap::map(&File::open(library)?)? };
    Ok(*blake3::hash(&contents).as_bytes())
}

/// Changes whenever the file at this path does.
pub fn stamp(library: &Path) -> io::Result<String> {
    let file = library.metadata()?;
    Ok(format!("{:?}", (library, file.ino(), file.len(), file.mtime(), file.ctime(), file.ctime_nsec())))
}

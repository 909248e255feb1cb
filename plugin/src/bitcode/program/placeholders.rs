//! Stand-ins for what changes in a module although its code does not: clang's `cuid`, which is a hash
//! of the path and the command line, and the MD5 of each source file in the debug information.
//!
//! A unit is compiled and cached with placeholders, which are made from its module's tag. Every link then
//! writes the real values over them, so a warm link equals a clean one. Clang drops a `cuid`'s leading
//! zeros, so one in sixteen is shorter than its placeholder.
//!
//! All placeholders of one kind share a mark, so that one search finds those of every module.

use super::graph::stable_hash;
use super::summary::{FileId, Md5};
use memchr::memmem;
use std::ops::Range;

pub const CUID_DIGITS: usize = 16;
/// A string table stores a name such as `f1` as the end of a longer one if it can, so the placeholder ends as
/// no other name does.
const CUID_MARK: &str = ".$";
const CHECKSUM_MARK: [u8; 4] = *b"\xf3md5";

pub fn for_cuid(tag: u64) -> Vec<u8> {
    // The tag itself is in the names of promoted locals, which must stay as they are.
    format!("{:014x}{CUID_MARK}", !tag >> 8).into_bytes()
}

/// The places that could hold what [`for_cuid`] gives.
pub fn find_cuids(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let ends = memmem::find_iter(bytes, CUID_MARK).map(|mark| mark + CUID_MARK.len());
    ends.filter_map(|end| Some(end.checked_sub(CUID_DIGITS)?..end))
}

pub fn for_checksum(tag: u64, file: FileId) -> Md5 {
    let bytes = [&CHECKSUM_MARK[..], &tag.to_be_bytes(), &file.to_be_bytes()].concat();
    bytes.try_into().expect("the parts have 16 bytes")
}

/// The places that could hold what [`for_checksum`] gives, each with its tag and its file.
pub fn find_checksums(bytes: &[u8]) -> Vec<(usize, u64, FileId)> {
    let read = |start: usize| {
        let (tag, rest) = bytes[start + CHECKSUM_MARK.len()..].split_first_chunk()?;
        Some((start, u64::from_be_bytes(*tag), FileId::from_be_bytes(*rest.first_chunk()?)))
    };
    memmem::find_iter(bytes, &CHECKSUM_MARK).filter_map(read).collect()
}

/// Stands for the address of an LDS variable in AMD's forms of debug information, until a worker makes a
/// relocation of it. It has 56 bits, so that LEB128 gives it the 8 bytes of an address.
pub fn for_lds_address(name: &[u8]) -> u64 {
    stable_hash(&[name]) >> 8 | 1 << 55
}

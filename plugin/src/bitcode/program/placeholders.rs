//! Stand-ins for what changes in a module although its code does not: clang's `cuid`, which is a hash
//! of the path and the command line, and the MD5 of each source file in the debug information.
//!
//! A unit is compiled and cached with placeholders, which are made from its module's tag. Every link then
//! writes the real values over them, so a warm link equals a clean one. Clang drops a `cuid`'s leading
//! zeros, so one in sixteen is shorter than its placeholder.

use crate::elf::rename::shorten_names;
use bstr::ByteSlice as _;
use memchr::memmem;

pub const CUID_DIGITS: usize = 16;

pub fn for_cuid(tag: u64) -> Vec<u8> {
    // The tag itself is in the names of promoted locals, which must stay as they are. A string table stores a
    // name such as `f1` as the end of a longer one if it can, so the placeholder ends as no other name does.
    format!("{:014x}.$", !tag >> 8).into_bytes()
}

/// `file` is the hash of the file's name.
pub fn for_checksum(file: [u8; 8], tag: u64) -> [u8; 16] {
    (u128::from(tag) << 64 | u128::from(u64::from_be_bytes(file))).to_be_bytes()
}

/// In a name, a message or assembly.
pub fn restore_cuid(text: &mut Vec<u8>, cuid: &str, tag: u64) {
    *text = text.replace(for_cuid(tag), cuid);
}

pub fn restore_cuid_in_object(object: &mut Vec<u8>, cuid: &str, tag: u64) {
    if memmem::find(object, &for_cuid(tag)).is_none() {
        return;
    }
    if cuid.len() < CUID_DIGITS {
        shorten_names(object, &for_cuid(tag), cuid.as_bytes()).expect("LLVM wrote the object");
    }
    // A name that is inline in the debug information has to keep its length, and gets its zeros back.
    restore_cuid(object, &format!("{cuid:0>CUID_DIGITS$}"), tag);
}

pub fn restore_checksums(object: &mut [u8], checksums: &[([u8; 8], [u8; 16])], tag: u64) {
    if checksums.is_empty() {
        return;
    }
    for start in memmem::find_iter(object, &tag.to_be_bytes()).collect::<Vec<_>>() {
        let Some(place) = object[start..].first_chunk_mut() else { continue };
        if let Some((_, real)) = checksums.iter().find(|(file, _)| for_checksum(*file, tag) == *place) {
            *place = *real;
        }
    }
}

//! Stand-ins for what changes in a module although its code does not: clang's `cuid`, which is a hash
//! of the path and the command line, and the MD5 of each source file in the debug information.
//!
//! A unit is compiled and cached with placeholders, each as long as the real value and made from its
//! module's tag. Every link then writes the real values over them, so a warm link equals a clean one.

use memchr::memmem;

/// Writes `new` over each `old`. They have the same length.
pub fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    for start in memmem::find_iter(bytes, old).collect::<Vec<_>>() {
        bytes[start..start + new.len()].copy_from_slice(new);
    }
}

pub fn for_cuid(cuid: &str, tag: u64) -> Vec<u8> {
    // The tag itself is in the names of promoted locals, which must stay as they are. A string table stores a
    // name such as `f1` as the end of a longer one if it can, so the placeholder ends as no other name does.
    let digits = format!("{:016x}", !tag).into_bytes();
    [&digits[..cuid.len().saturating_sub(2)], b".$"].concat()
}

/// `file` is the hash of the file's name.
pub fn for_checksum(file: [u8; 8], tag: u64) -> [u8; 16] {
    (u128::from(tag) << 64 | u128::from(u64::from_be_bytes(file))).to_be_bytes()
}

pub fn restore_cuid(bytes: &mut [u8], cuid: &str, tag: u64) {
    replace(bytes, &for_cuid(cuid, tag), cuid.as_bytes());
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

//! Finds the code objects in a host object, library or program, or in an offload bundle.
//!
//! Bundles, offload binaries, archives and arrays in a program all hold a code object as it is, so a search for
//! ELF headers finds it without knowing any of them. Only a compressed bundle has to be unpacked first.
//! <https://clang.llvm.org/docs/ClangOffloadBundler.html#compression-and-decompression>

use crate::elf::file::FileHeader;
use memchr::memmem;
use object::read::elf::FileHeader as _;
use object::{LittleEndian as LE, elf};
use std::io::{self, Read as _};

const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// Each reaches from a code object's header to the end of `contents`.
pub fn code_objects(contents: &[u8]) -> Vec<&[u8]> {
    let mut found = Vec::new();
    for start in memmem::find_iter(contents, &elf::ELFMAG) {
        let Ok(header) = FileHeader::parse(&contents[start..]) else { continue };
        // An object inside something else has yet to be linked.
        if header.e_machine(LE) == elf::EM_AMDGPU && (start == 0 || header.e_type(LE) == elf::ET_DYN) {
            found.push(&contents[start..]);
        }
    }
    found
}

/// The contents of each compressed bundle.
pub fn unpacked_bundles(contents: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let mut bundles = Vec::new();
    for start in memmem::find_iter(contents, COMPRESSED_MAGIC) {
        // The version and the method have two bytes each. Sizes and a hash follow, of the version's widths.
        let [version @ 1..=3, 0, method @ (0 | 1), 0, ..] = contents[start + COMPRESSED_MAGIC.len()..] else {
            continue;
        };
        let header_bytes = [20, 24, 32][usize::from(version) - 1];
        let packed = contents.get(start + header_bytes..).unwrap_or_default();
        let mut bundle = Vec::new();
        if method == 0 {
            flate2::bufread::ZlibDecoder::new(packed).read_to_end(&mut bundle)?;
        } else {
            let mut decoder = zstd::Decoder::with_buffer(packed)?.single_frame();
            // Clang asks for long-distance matching, so that one GPU's code can refer to another's.
            decoder.window_log_max(31)?;
            decoder.read_to_end(&mut bundle)?;
        }
        bundles.push(bundle);
    }
    Ok(bundles)
}

//! The `--build-id` that is a hash of the output. Wild's own has one length, and ld.lld's styles have three,
//! so wild writes zeros of the right length, and they are filled in here.

use object::Object as _;
use object::read::elf::ElfFile64;

/// Leaves an output as it is if a linker script has discarded the note.
pub fn fill_in(output: &mut [u8]) {
    let file = ElfFile64::<object::LittleEndian>::parse(&*output).expect("wild writes ELF");
    let Ok(Some(zeros)) = file.build_id() else { return };
    let start = zeros.as_ptr().addr() - output.as_ptr().addr();
    let id = start..start + zeros.len();
    let mut hash = blake3::Hasher::new().update_rayon(output).finalize_xof();
    hash.fill(&mut output[id]);
}

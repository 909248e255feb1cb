//! ELF notes: three words, a name and a descriptor, each padded to four bytes.
//! <https://llvm.org/docs/AMDGPUUsage.html#code-object-v3-and-above-note-records>

use super::Parsed;

const METADATA_NAME: &[u8] = b"AMDGPU\0";
const METADATA_TYPE: u32 = 32;

pub struct Note<'data> {
    pub bytes: &'data [u8],
    /// The MessagePack document, if this is a metadata note.
    pub metadata: Option<&'data [u8]>,
}

/// Splits the first note off a section's contents.
pub fn take<'data>(rest: &mut &'data [u8]) -> Parsed<Note<'data>> {
    let mut split = || {
        let word = |index: usize| Some(u32::from_le_bytes(*rest.get(index * 4..)?.first_chunk()?));
        let name_size = word(0)? as usize;
        let size = word(1)? as usize;
        let kind = word(2)?;
        let start = 12 + name_size.next_multiple_of(4);
        let name = rest.get(12..12 + name_size)?;
        let payload = rest.get(start..start + size)?;
        // The last note may lack its padding.
        let bytes = rest.split_off(..(start + size).next_multiple_of(4).min(rest.len()))?;
        let metadata = (name == METADATA_NAME && kind == METADATA_TYPE).then_some(payload);
        Some(Note { bytes, metadata })
    };
    split().ok_or_else(|| "a note is cut short".into())
}

/// What goes before a metadata document of `size` bytes.
pub fn metadata_header(size: u32) -> Vec<u8> {
    let words = [METADATA_NAME.len() as u32, size, METADATA_TYPE].map(u32::to_le_bytes);
    [words.as_flattened(), METADATA_NAME, padding(METADATA_NAME.len())].concat()
}

pub fn padding(size: usize) -> &'static [u8] {
    &[0; 3][..size.next_multiple_of(4) - size]
}

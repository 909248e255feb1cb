//! Replaces a part of the names in one of LLVM's objects with a shorter one, and moves no section.
//!
//! Names are in three places. A string table and the metadata close up, and end in zeros. A string of debug
//! information keeps its start, since relocations point at it, and is followed by empty strings.

use super::file::ObjectFile;
use super::msgpack::{Reader, Writer};
use super::{Parsed, note};
use crate::base::ids::{Id as _, SectionId};
use bstr::ByteSlice as _;
use object::{LittleEndian as LE, U32, elf};
use rmp::Marker;

/// What is anywhere else stays as it is.
pub fn shorten_names(object: &mut [u8], old: &[u8], new: &[u8]) -> Parsed<()> {
    let original = object.to_vec();
    let file = ObjectFile::open(&original).map_err(|error| error.to_string())?;
    let mut overwrite = |place: &[u8], bytes: &[u8]| {
        let start = place.as_ptr().addr() - original.as_ptr().addr();
        let (used, rest) = object[start..][..place.len()].split_at_mut(bytes.len());
        used.copy_from_slice(bytes);
        rest.fill(0);
    };
    for (id, section) in file.all_sections().filter(|(it, _)| file.contents(*it).contains_str(old)) {
        let mut contents = file.contents(id);
        if section.sh_type.get(LE) == elf::SHT_STRTAB {
            let places: Vec<_> = contents.find_iter(old).collect();
            for field in offsets_into(&file, id) {
                let offset = field.get(LE) as usize;
                let saved = places.partition_point(|&it| it < offset) * (old.len() - new.len());
                overwrite(object::bytes_of(field), &((offset - saved) as u32).to_le_bytes());
            }
            overwrite(contents, &contents.replace(old, new));
        } else if section.sh_type.get(LE) == elf::SHT_NOTE {
            while !contents.is_empty() {
                let Some(document) = note::take(&mut contents)?.metadata else { continue };
                let mut shortened = Vec::new();
                copy_value(&mut Reader { rest: document }, &mut shortened, old, new)?;
                overwrite(document, &shortened);
            }
        } else if file.has_flag(id, elf::SHF_STRINGS) {
            for string in contents.split(|&byte| byte == 0) {
                overwrite(string, &string.replace(old, new));
            }
        }
    }
    Ok(())
}

/// The names of the symbols and of the sections, if they are in this table. LLVM has one table for both.
fn offsets_into<'data>(file: &ObjectFile<'data>, table: SectionId) -> Vec<&'data U32<LE>> {
    let mut offsets = Vec::new();
    if file.symbol_table.string_section().0 == table.index() {
        offsets.extend(file.symbols.iter().map(|it| &it.st_name));
    }
    if file.section_names() == Some(table) {
        offsets.extend(file.sections.iter().map(|it| &it.sh_name));
    }
    offsets
}

/// LLVM's metadata nests only five deep.
fn copy_value(reader: &mut Reader, out: &mut Vec<u8>, old: &[u8], new: &[u8]) -> Parsed<()> {
    let mut children = 0;
    match reader.rest.first().copied().map(Marker::from_u8) {
        Some(Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32) => {
            Writer(out).string(&reader.string()?.replace(old, new))
        }
        Some(Marker::FixArray(_) | Marker::Array16 | Marker::Array32) => {
            children = reader.array_length()?;
            Writer(out).array(children);
        }
        Some(Marker::FixMap(_) | Marker::Map16 | Marker::Map32) => {
            children = reader.map_length()? * 2;
            Writer(out).map(children / 2);
        }
        _ => out.extend(reader.value()?),
    }
    (0..children).try_for_each(|_| copy_value(reader, out, old, new))
}

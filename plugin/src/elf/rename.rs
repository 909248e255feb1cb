//! Replaces parts of the names in one of LLVM's objects with ones that are no longer, and moves no section.
//!
//! Names are in three places. A string table and the metadata close up, and end in zeros. A string of debug
//! information keeps its start, since relocations point at it, and is followed by empty strings.

use super::file::ObjectFile;
use super::msgpack::{Reader, Writer};
use super::{Parsed, note};
use crate::base::ids::{Id as _, SectionId};
use object::{LittleEndian as LE, U32, elf};
use rmp::Marker;
use std::ops::Range;

/// A part of some bytes, and what is to stand there instead.
pub type Replacement<'a> = (Range<usize>, &'a [u8]);

/// The replacements are in order.
pub fn replace(bytes: &[u8], replacements: &[Replacement]) -> Vec<u8> {
    let mut result = Vec::with_capacity(bytes.len());
    let mut copied = 0;
    for (old, new) in replacements {
        result.extend_from_slice(&bytes[copied..old.start]);
        result.extend_from_slice(new);
        copied = old.end;
    }
    result.extend_from_slice(&bytes[copied..]);
    result
}

/// `find` gives the replacements for some bytes, in order. What is not in a name stays as it is.
pub fn shorten_names<'a>(object: &mut [u8], find: impl Fn(&[u8]) -> Vec<Replacement<'a>>) -> Parsed<()> {
    let original = object.to_vec();
    let file = ObjectFile::open(&original).map_err(|error| error.to_string())?;
    let shorten = |name: &[u8]| replace(name, &find(name));
    let mut overwrite = |place: &[u8], bytes: &[u8]| {
        let start = place.as_ptr().addr() - original.as_ptr().addr();
        let (used, rest) = object[start..][..place.len()].split_at_mut(bytes.len());
        used.copy_from_slice(bytes);
        rest.fill(0);
    };
    for (id, section) in file.all_sections() {
        let mut contents = file.contents(id);
        let replacements = find(contents);
        if replacements.is_empty() {
            continue;
        }
        if section.sh_type.get(LE) == elf::SHT_STRTAB {
            // By number of replacements: the bytes that those save.
            let mut savings = vec![0];
            for (index, (old, new)) in replacements.iter().enumerate() {
                savings.push(savings[index] + old.len() - new.len());
            }
            for field in offsets_into(&file, id) {
                let offset = field.get(LE) as usize;
                let saved = savings[replacements.partition_point(|(old, _)| old.start < offset)];
                overwrite(object::bytes_of(field), &((offset - saved) as u32).to_le_bytes());
            }
            overwrite(contents, &replace(contents, &replacements));
        } else if section.sh_type.get(LE) == elf::SHT_NOTE {
            while !contents.is_empty() {
                let Some(document) = note::take(&mut contents)?.metadata else { continue };
                let mut shortened = Vec::new();
                copy_value(&mut Reader { rest: document }, &mut shortened, &shorten)?;
                overwrite(document, &shortened);
            }
        } else if file.has_flag(id, elf::SHF_STRINGS) {
            for string in contents.split(|&byte| byte == 0) {
                overwrite(string, &shorten(string));
            }
        }
    }
    Ok(())
}

/// The names of the symbols and of the sections, if they are in this table. LLVM has one table for both.
fn offsets_into<'data>(file: &ObjectFile<'data>, table: SectionId) -> Vec<&'data U32<LE>> {
    let mut offsets = Vec::new();
    if file.symbol_table.string_section().0 == table.index() {
        offsets.extend(file.symbols.iter().map(|symbol| &symbol.st_name));
    }
    if file.section_names() == Some(table) {
        offsets.extend(file.sections.iter().map(|section| &section.sh_name));
    }
    offsets
}

/// LLVM's metadata nests only five deep.
fn copy_value(reader: &mut Reader, out: &mut Vec<u8>, shorten: &impl Fn(&[u8]) -> Vec<u8>) -> Parsed<()> {
    let mut children = 0;
    match reader.rest.first().copied().map(Marker::from_u8) {
        Some(Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32) => {
            Writer(out).string(&shorten(reader.string()?))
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
    (0..children).try_for_each(|_| copy_value(reader, out, shorten))
}

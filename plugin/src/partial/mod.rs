//! `-r`: joins objects into one that a final link treats just as it would have treated them.
//!
//! Wild resolves the symbols and picks the archive members, but its own `-r` drops COMDAT groups
//! and records. Here every section stays a section of its own, so no offset in code or data moves.

mod calls;
mod records;
mod symbols;

use crate::analysis::kernels::{self, Owner};
use crate::analysis::merged_note;
use crate::analysis::objects::Objects;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{Id as _, IdVec, ObjectId, SectionId, SymbolId};
use crate::base::phase;
use crate::elf::file::{ObjectFile, TYPE_IDS_SECTION};
use crate::elf::metadata::Values;
use crate::elf::pieces::Pieces;
use crate::elf::records::Writer;
use crate::elf::relocation::{self, RelocationExt as _};
use crate::elf::writer::{self, FIRST_FREE_SECTION, NewSection, SYMBOL_TABLE};
use crate::elf::{Parsed, require, text};
use libwild::hook::Relocation;
use object::read::elf::SectionHeader as _;
use object::{LittleEndian as LE, elf};
use symbols::Symbols;

/// The index in the output of each section of each object that stays.
type SectionNumbers = IdVec<ObjectId, IdVec<SectionId, Option<u32>>>;

pub fn link(objects: &Objects) -> Result<Vec<u8>> {
    phase!("Partial link");
    calls::check(objects)?;
    let owners = objects.map(|object| Ok(kernels::find(objects, object)?.1))?;
    let numbers = number_sections(objects);
    let symbols = Symbols::merge(objects, &numbers)?;

    let mut sections = Vec::new();
    let mut joined = Writer::default();
    for (object, numbers) in numbers.with_ids() {
        let in_file = |problem| {
            Error::new(ErrorKind::InvalidInput, format!("{}: {problem}", objects.file_name(object)))
        };
        for (section, _) in numbers.with_ids().filter(|(_, number)| number.is_some()) {
            sections.push(
                copy_section(objects, object, section, numbers, &symbols.numbers[object]).map_err(in_file)?,
            );
        }
        records::join(&mut joined, objects, &symbols, object).map_err(in_file)?;
    }
    sections.extend(note_section(objects, &owners)?);
    sections.extend(joined.into_sections(FIRST_FREE_SECTION + sections.len() as u32));

    Ok(writer::write(objects.target.header, &sections, &symbols.list, symbols.local_count))
}

fn number_sections(objects: &Objects) -> SectionNumbers {
    let mut next = FIRST_FREE_SECTION..;
    let number = |object: ObjectId| {
        let file = objects.file(object);
        let is_content = |section: SectionId| {
            let header = file.section(section);
            let name = file.section_name(section);
            let notes = &objects.summaries[object].metadata.sections;
            let is_rewritten = file.record_sections.contains(&section)
                || name == TYPE_IDS_SECTION
                || notes.iter().any(|(note, others)| *note == section && others.is_empty());
            // Whatever else links to the symbol table holds indexes into it, which are about to change.
            let is_table = matches!(header.sh_type(LE), elf::SHT_NULL | elf::SHT_SYMTAB | elf::SHT_STRTAB)
                || header.sh_link(LE) != 0 && header.sh_link(LE) as usize == file.symbol_table.section().0;
            let is_stripped = objects.options.wild.strip_debug && name.starts_with(b".debug_");
            !is_rewritten && !is_table && !is_stripped && !objects.is_dropped(object, section)
        };
        let mut stays: IdVec<SectionId, _> =
            file.all_sections().map(|(section, _)| is_content(section)).collect();
        for (section, header) in
            file.all_sections().filter(|(_, header)| relocation::is_relocation_section(header))
        {
            stays[section] = stays[SectionId::new(header.sh_info(LE) as usize)];
        }
        for group in &file.groups {
            stays[group.section] = group.members().any(|member| stays[member]);
        }
        stays.raw.into_iter().map(|stays| if stays { next.next() } else { None }).collect()
    };
    objects.summaries.ids().map(number).collect()
}

/// `sections` and `symbols` give the object's new indexes.
fn copy_section<'data>(
    objects: &Objects<'_, 'data>,
    object: ObjectId,
    section: SectionId,
    sections: &IdVec<SectionId, Option<u32>>,
    symbols: &IdVec<SymbolId, Option<SymbolId>>,
) -> Parsed<NewSection<'data>> {
    let file = objects.file(object);
    let header = *file.section(section);
    let renumber = |old: u32| sections.get(SectionId::new(old as usize)).copied().flatten().unwrap_or(0);
    let mut new = NewSection {
        name: file.section_name(section).into(),
        header,
        contents: file.contents(section).into(),
    };

    if relocation::is_relocation_section(&header) {
        let target = SectionId::new(header.sh_info(LE) as usize);
        let relocations = copy_relocations(file, target, symbols)?;
        let table =
            NewSection::relocations(file.section_name(target), renumber(header.sh_info(LE)), &relocations);
        return Ok(table.flags(header.sh_flags(LE)));
    }
    if let Ok(position) = file.groups.binary_search_by_key(&section, |group| group.section) {
        let group = &file.groups[position];
        let words = std::iter::once(group.is_comdat.into())
            .chain(group.members().filter_map(|member| sections[member]));
        new.contents = words.flat_map(u32::to_le_bytes).collect();
        return Ok(new.table(
            4,
            SYMBOL_TABLE,
            symbols[group.signature_symbol].map_or(0, |symbol| symbol.index() as u32),
        ));
    }
    if let Some((_, other_notes)) =
        objects.summaries[object].metadata.sections.iter().find(|(note, _)| *note == section)
    {
        new.contents = other_notes.concat().into();
    }
    new.header.sh_link.set(LE, renumber(header.sh_link(LE)));
    Ok(new)
}

fn copy_relocations(
    file: &ObjectFile,
    section: SectionId,
    symbols: &IdVec<SymbolId, Option<SymbolId>>,
) -> Parsed<Vec<Relocation>> {
    let name = file.section_name(section);
    let mut copies = Vec::new();
    for old in file.relocations_of(section) {
        match symbols[old.symbol()] {
            Some(symbol) => copies.push(relocation::new(old.offset(), symbol, old.kind(), old.addend())),
            // Debug information may refer to what was dropped. Without the relocation it reads zero.
            None => require!(
                !file.has_flag(section, elf::SHF_ALLOC) || name == b".eh_frame",
                "section {} refers to '{}', whose own section is not part of the output",
                text(name),
                text(file.symbol_name(old.symbol()))
            ),
        }
    }
    Ok(copies)
}

fn note_section<'data>(
    objects: &Objects<'_, 'data>,
    owners: &IdVec<ObjectId, Vec<Owner>>,
) -> Result<Option<NewSection<'data>>> {
    if objects.summaries.iter().all(|summary| summary.metadata.note_count == 0) {
        return Ok(None);
    }
    let mut entries = Pieces::default();
    let mut count = 0;
    for (object, summary) in objects.summaries.with_ids() {
        for (entry, &owner) in summary.metadata.entries.iter().zip(&owners[object]) {
            if owner != Owner::Superseded {
                entry.write(&Values::default(), &mut entries);
                count += 1;
            }
        }
    }
    let note =
        merged_note::wrap(objects, count, entries.finish(|bytes| objects.link.keep(bytes)).into_iter())?;
    Ok(Some(NewSection::new(&b".note"[..], elf::SHT_NOTE, 4, note.concat()).flags(elf::SHF_ALLOC)))
}

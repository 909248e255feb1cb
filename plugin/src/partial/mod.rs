//! `-r`: joins objects into one that a final link treats just as it would have treated them.
//!
//! Wild resolves the symbols and picks the archive members, but its own `-r` drops COMDAT groups
//! and records. Here every section stays a section of its own, so no offset in code or data moves.

mod records;
mod symbols;
mod writer;

use crate::elf::file::{FileHeader, RECORDS_SECTION, TYPE_IDS_SECTION};
use crate::elf::metadata::Values;
use crate::elf::pieces::Pieces;
use crate::elf::relocation::{self, RelocationExt as _};
use crate::error::{Error, ErrorKind, Result};
use crate::pass::directory::Directory;
use crate::pass::inputs::Inputs;
use crate::pass::kernels::Owner;
use crate::pass::{merged_note, phase};
use libwild::hook::Relocation;
use object::read::elf::SectionHeader as _;
use object::{LittleEndian as LE, elf};
use symbols::Symbols;
use writer::{FIRST_FREE_SECTION, NewSection, SYMBOL_TABLE};

/// By object, then old index: the new index of each section that stays.
type SectionNumbers = Vec<Vec<Option<u32>>>;

pub fn link(inputs: &Inputs) -> Result<Vec<u8>> {
    phase!("Partial link");
    let directory = Directory::read(inputs)?;
    let numbers = number_sections(inputs, &directory);
    let symbols = Symbols::merge(inputs, &numbers)?;

    let mut sections = Vec::new();
    let mut joined = records::Joined::default();
    for (object, numbers) in (0..).zip(&numbers) {
        let kept = (0..).zip(numbers).filter(|(_, number)| number.is_some());
        sections.extend(kept.map(|(section, _)| {
            copy_section(inputs, &directory, object, section, numbers, &symbols.numbers[object as usize])
        }));
        let in_file =
            |problem| Error::new(ErrorKind::InvalidInput, format!("{}: {problem}", inputs.file_name(object)));
        joined.add(inputs, &directory, &symbols, object).map_err(in_file)?;
    }
    sections.extend(note_section(inputs, &directory)?);
    if !joined.records.is_empty() {
        let number = FIRST_FREE_SECTION + sections.len() as u32;
        sections.push(
            NewSection::new(RECORDS_SECTION, elf::SHT_PROGBITS, 1, joined.records).flags(elf::SHF_EXCLUDE),
        );
        sections
            .push(relocation_section(RECORDS_SECTION, number, &joined.relocations).flags(elf::SHF_INFO_LINK));
        sections.push(
            NewSection::new(TYPE_IDS_SECTION, elf::SHT_STRTAB, 1, joined.strings).flags(elf::SHF_EXCLUDE),
        );
    }

    let (&(mut header), _) =
        object::from_bytes::<FileHeader>(inputs.file(0).data).expect("the file was parsed");
    header.e_flags.set(LE, elf::FileFlags(inputs.target.header.flags));
    Ok(writer::write(header, sections, &symbols.list, symbols.local_count))
}

fn number_sections(inputs: &Inputs, directory: &Directory) -> SectionNumbers {
    let mut next = FIRST_FREE_SECTION..;
    let number = |(object, file): (u32, &crate::elf::file::ObjectFile)| {
        let is_content = |section: u32| {
            let (header, name) = (&file.sections[section as usize], file.section_name(section));
            let notes = &directory.kernels[object as usize].metadata.sections;
            let is_rewritten = file.record_sections.contains(&section)
                || name == TYPE_IDS_SECTION
                || notes.iter().any(|(it, others)| *it == section && others.is_empty());
            // Whatever else links to the symbol table holds indexes into it, which are about to change.
            let is_table = matches!(header.sh_type(LE), elf::SHT_NULL | elf::SHT_SYMTAB | elf::SHT_STRTAB)
                || header.sh_link(LE) != 0 && header.sh_link(LE) as usize == file.symbol_table.section().0;
            let is_stripped = inputs.options.strip_debug && name.starts_with(b".debug_");
            !is_rewritten && !is_table && !is_stripped && !inputs.is_dropped(object, section)
        };
        let mut stays: Vec<_> = (0..file.sections.len() as u32).map(is_content).collect();
        for (section, header) in
            file.sections.iter().enumerate().filter(|(_, it)| relocation::is_relocation_section(it))
        {
            stays[section] = stays[header.sh_info(LE) as usize];
        }
        for group in &file.groups {
            stays[group.section as usize] = group.members().any(|member| stays[member as usize]);
        }
        stays.into_iter().map(|stays| if stays { next.next() } else { None }).collect()
    };
    (0..).zip(&inputs.files).map(number).collect()
}

/// `sections` and `symbols` give the object's new indexes.
fn copy_section<'data>(
    inputs: &Inputs<'_, 'data>,
    directory: &Directory,
    object: u32,
    section: u32,
    sections: &[Option<u32>],
    symbols: &[Option<u32>],
) -> NewSection<'data> {
    let file = inputs.file(object);
    let header = file.sections[section as usize];
    let renumber = |old: u32| sections.get(old as usize).copied().flatten().unwrap_or(0);
    let mut new = NewSection {
        name: file.section_name(section).into(),
        header,
        contents: file.contents(section).into(),
    };

    if relocation::is_relocation_section(&header) {
        let target = header.sh_info(LE);
        // Only debug information can refer to what was dropped. Without the relocation it reads zero.
        let relocations = file.relocations_of(target).iter();
        let relocations: Vec<_> = relocations
            .filter_map(|old| {
                Some(relocation::new(old.offset(), symbols[old.symbol() as usize]?, old.kind(), old.addend()))
            })
            .collect();
        return relocation_section(file.section_name(target), renumber(target), &relocations)
            .flags(header.sh_flags(LE));
    }
    if let Ok(position) = file.groups.binary_search_by_key(&section, |group| group.section) {
        let group = &file.groups[position];
        let words = std::iter::once(group.is_comdat.into())
            .chain(group.members().filter_map(|member| sections[member as usize]));
        new.contents = words.flat_map(u32::to_le_bytes).collect();
        return new.table(4, SYMBOL_TABLE, symbols[group.signature_symbol as usize].unwrap_or(0));
    }
    if let Some((_, other_notes)) =
        directory.kernels[object as usize].metadata.sections.iter().find(|(it, _)| *it == section)
    {
        new.contents = other_notes.concat().into();
    }
    new.header.sh_link.set(LE, renumber(header.sh_link(LE)));
    new
}

fn relocation_section<'data>(
    target_name: &[u8],
    target: u32,
    relocations: &[Relocation],
) -> NewSection<'data> {
    let contents = object::bytes_of_slice(relocations).to_vec();
    NewSection::new([b".rela", target_name].concat(), elf::SHT_RELA, 8, contents).table(
        size_of::<Relocation>(),
        SYMBOL_TABLE,
        target,
    )
}

fn note_section<'data>(
    inputs: &Inputs<'_, 'data>,
    directory: &Directory<'data>,
) -> Result<Option<NewSection<'data>>> {
    if directory.kernels.iter().all(|it| it.metadata.note_count == 0) {
        return Ok(None);
    }
    let (mut entries, mut count) = (Pieces::default(), 0);
    for kernels in &directory.kernels {
        for (entry, _) in kernels
            .metadata
            .entries
            .iter()
            .zip(&kernels.owners)
            .filter(|(_, owner)| **owner != Owner::Superseded)
        {
            entry.write(&Values::default(), &mut entries);
            count += 1;
        }
    }
    let note = merged_note::wrap(
        inputs,
        &directory.kernels,
        count,
        entries.finish(|bytes| inputs.link.keep(bytes)).into_iter(),
    )?;
    Ok(Some(NewSection::new(&b".note"[..], elf::SHT_NOTE, 4, note.concat()).flags(elf::SHF_ALLOC)))
}

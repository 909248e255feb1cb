//! Writes LLVM's object again, without the scaffolding and with what object linking needs.
//!
//! The scaffolding's code has a section of its own. But a witness's descriptor is among those of the real
//! kernels, its metadata is in their note, and its call frame information is among that of the real
//! functions, so these are cut out. A call to a stand-in becomes a call to an undefined symbol again.

use super::scaffold::{SCAFFOLD, STAND_IN, WITNESS};
use crate::base::ids::{Id as _, IdVec, SectionId, SymbolId};
use crate::elf::file::ObjectFile;
use crate::elf::metadata::KERNELS;
use crate::elf::msgpack::{Reader, Writer};
use crate::elf::relocation::{self, RelocationExt as _};
use crate::elf::symbol::{SHN_AMDGPU_LDS, SymbolExt as _};
use crate::elf::writer::{self, FIRST_FREE_SECTION, NewSection, NewSymbol, SYMBOL_TABLE};
use crate::elf::{Parsed, descriptor, note, records, require, text};
use hashbrown::HashMap;
use libwild::hook::{Header, Symbol};
use memchr::memmem;
use object::read::elf::SectionHeader as _;
use object::{LittleEndian as LE, elf};
use std::collections::BTreeSet;
use std::ops::Range;

pub struct Rewriter<'a> {
    header: Header,
    sections: Vec<NewSection<'a>>,
    symbols: Vec<NewSymbol<'a>>,
    local_count: u32,
    by_name: HashMap<&'a [u8], SymbolId>,
}

/// The ranges that are cut out of one section, in order.
#[derive(Default, Clone)]
struct Gaps {
    ranges: Vec<Range<u64>>,
    /// Then nothing moves.
    are_only_cleared: bool,
}

impl Gaps {
    fn contain(&self, offset: u64) -> bool {
        self.ranges.iter().any(|range| range.contains(&offset))
    }

    fn moved(&self, offset: u64) -> u64 {
        let before = self.ranges.iter().filter(|range| !self.are_only_cleared && range.end <= offset);
        offset - before.map(|range| range.end - range.start).sum::<u64>()
    }

    fn cut(&self, contents: &[u8]) -> Vec<u8> {
        let mut kept = Vec::new();
        let mut done = 0;
        for range in &self.ranges {
            kept.extend(&contents[done..range.start as usize]);
            done = range.end as usize;
            if self.are_only_cleared {
                kept.resize(done, 0);
            }
        }
        kept.extend(&contents[done..]);
        kept
    }
}

impl<'a> Rewriter<'a> {
    pub fn without_scaffolding(file: &ObjectFile<'a>, has_module_assembly: bool) -> Parsed<Self> {
        let mut sections = file.all_sections().map(|(section, _)| section);
        let scaffold = sections.find(|&section| file.section_name(section) == SCAFFOLD);
        let numbers = number_sections(file, scaffold);
        let gaps = find_gaps(file, scaffold, has_module_assembly);
        let mut rewriter = Self {
            header: file.header,
            sections: Vec::new(),
            symbols: vec![NewSymbol::default()],
            local_count: 1,
            by_name: HashMap::new(),
        };
        let symbols = rewriter.copy_symbols(file, &numbers, &gaps);

        let renumber = |old: u32| numbers[SectionId::new(old as usize)].unwrap_or(0);
        for (section, header) in file.all_sections().filter(|(section, _)| numbers[*section].is_some()) {
            let name = file.section_name(section);
            let contents = gaps[section].cut(file.contents(section));
            let mut new = NewSection { name: name.into(), header: *header, contents: contents.into() };
            new.header.sh_link.set(LE, renumber(header.sh_link(LE)));

            // Some kinds of section refer to what has moved or gone.
            if relocation::is_relocation_section(header) {
                let target = SectionId::new(header.sh_info(LE) as usize);
                let relocations = copy_relocations(file, target, &symbols, &gaps)?;
                new = NewSection::relocations(
                    file.section_name(target),
                    renumber(header.sh_info(LE)),
                    &relocations,
                );
                new = new.flags(header.sh_flags(LE));
            } else if let Some(group) = file.groups.iter().find(|group| group.section == section) {
                let mut words = vec![u32::from(group.is_comdat)];
                words.extend(group.members().filter_map(|member| numbers[member]));
                new.contents = words.into_iter().flat_map(u32::to_le_bytes).collect();
                let signature = symbols[group.signature_symbol].map_or(0, |symbol| symbol.index() as u32);
                new = new.table(4, SYMBOL_TABLE, signature);
            } else if header.sh_type(LE) == elf::SHT_NOTE && scaffold.is_some() {
                new.contents = notes_without_witnesses(file.contents(section))?.into();
            } else if name == b".eh_frame" {
                repoint_frames(file.contents(section), &gaps[section], new.contents.to_mut());
            }
            rewriter.sections.push(new);
        }
        Ok(rewriter)
    }

    /// Returns each symbol's new id. LLVM has put the locals first.
    fn copy_symbols(
        &mut self,
        file: &ObjectFile<'a>,
        sections: &IdVec<SectionId, Option<u32>>,
        gaps: &IdVec<SectionId, Gaps>,
    ) -> IdVec<SymbolId, Option<SymbolId>> {
        let mut numbers = IdVec::filled(file.symbols.len(), None);
        numbers.raw[0] = Some(SymbolId::new(0));
        let mut stand_ins = Vec::new();
        for (index, &(mut entry)) in file.all_symbols().filter(|(index, _)| index.index() != 0) {
            let name = file.symbol_name(index);
            let old_section = file.section_of(index);
            if let Some(real_name) = name.strip_prefix(STAND_IN).filter(|_| entry.is_function()) {
                stand_ins.push((index, real_name));
            }
            let section = old_section.and_then(|old| sections[old]);
            if name.starts_with(SCAFFOLD) || old_section.is_some() && section.is_none() {
                continue;
            }
            if let Some(old) = old_section {
                entry.st_value.set(LE, gaps[old].moved(entry.value()));
            }
            numbers[index] = Some(self.push(NewSymbol {
                name: if entry.is_section() { b"" } else { name },
                entry,
                section,
            }));
            self.local_count += u32::from(entry.is_local());
        }
        // LLVM lists a declaration that is weak or not of default visibility, even if nothing uses it.
        for (index, name) in stand_ins {
            numbers[index] = Some(self.symbol(name).unwrap_or_else(|| {
                let st_info = elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_NOTYPE);
                self.push(NewSymbol { name, entry: Symbol { st_info, ..Symbol::default() }, section: None })
            }));
        }
        numbers
    }

    fn push(&mut self, symbol: NewSymbol<'a>) -> SymbolId {
        let id = SymbolId::new(self.symbols.len());
        self.by_name.insert(symbol.name, id);
        self.symbols.push(symbol);
        id
    }

    pub fn symbol(&self, name: &[u8]) -> Option<SymbolId> {
        self.by_name.get(name).copied()
    }

    pub fn define_lds(&mut self, name: &'a [u8], size: u64, alignment: u64) {
        let id = self.symbol(name).unwrap_or_else(|| self.push(NewSymbol { name, ..NewSymbol::default() }));
        let entry = &mut self.symbols[id.index()].entry;
        entry.st_info = elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_OBJECT);
        entry.st_shndx.set(LE, elf::SymbolSection(SHN_AMDGPU_LDS));
        entry.st_value.set(LE, alignment);
        entry.st_size.set(LE, size);
    }

    pub fn add_records(&mut self, records: records::Writer) {
        let number = FIRST_FREE_SECTION + self.sections.len() as u32;
        self.sections.extend(records.into_sections(number));
    }

    pub fn finish(self) -> Vec<u8> {
        writer::write(self.header, &self.sections, &self.symbols, self.local_count)
    }
}

/// Each section's new number. The scaffolding has none, and nor have the tables that the writer makes anew.
fn number_sections(file: &ObjectFile, scaffold: Option<SectionId>) -> IdVec<SectionId, Option<u32>> {
    let mut free_numbers = FIRST_FREE_SECTION..;
    let mut numbers = IdVec::default();
    for (section, header) in file.all_sections() {
        let is_table = matches!(
            header.sh_type(LE),
            elf::SHT_NULL | elf::SHT_SYMTAB | elf::SHT_STRTAB | elf::SHT_SYMTAB_SHNDX
        );
        let subject = if relocation::is_relocation_section(header) {
            SectionId::new(header.sh_info(LE) as usize)
        } else {
            section
        };
        numbers.push(if is_table || Some(subject) == scaffold { None } else { free_numbers.next() });
    }
    numbers
}

fn find_gaps(
    file: &ObjectFile,
    scaffold: Option<SectionId>,
    has_module_assembly: bool,
) -> IdVec<SectionId, Gaps> {
    let mut gaps = IdVec::filled(file.sections.len(), Gaps::default());
    if scaffold.is_none() {
        return gaps;
    }

    // The witnesses' descriptors.
    for (symbol, entry) in file.all_symbols() {
        let name = file.symbol_name(symbol);
        if name.starts_with(WITNESS)
            && name.ends_with(descriptor::SUFFIX)
            && let Some(section) = file.section_of(symbol).filter(|&section| Some(section) != scaffold)
        {
            let size = descriptor::SIZE as u64;
            gaps[section].ranges.push(entry.value()..entry.value() + size);
            gaps[section].are_only_cleared =
                has_module_assembly || file.section(section).sh_addralign(LE) > size;
        }
    }

    // The call frame information of the scaffolding's functions.
    for (section, _) in file.all_sections() {
        if !matches!(file.section_name(section), b".debug_frame" | b".eh_frame") {
            continue;
        }
        let mut places = BTreeSet::new();
        for relocation in file.relocations_of(section) {
            if file.section_of(relocation.symbol()) == scaffold {
                places.insert(relocation.offset());
            }
        }
        let entries = frame_entries(file.contents(section));
        gaps[section].ranges = entries.filter(|entry| places.range(entry.clone()).next().is_some()).collect();
    }
    for in_section in gaps.iter_mut() {
        in_section.ranges.sort_by_key(|range| range.start);
    }
    gaps
}

/// Each entry of call frame information starts with its length.
fn frame_entries(contents: &[u8]) -> impl Iterator<Item = Range<u64>> {
    let entry_at = move |start: u64| {
        let length = u32::from_le_bytes(*contents.get(start as usize..)?.first_chunk()?);
        Some(start..start + 4 + u64::from(length))
    };
    std::iter::successors(entry_at(0), move |previous| entry_at(previous.end))
}

/// In `.eh_frame`, a function's entry has the distance back to its common entry.
fn repoint_frames(old: &[u8], gaps: &Gaps, new: &mut [u8]) {
    for entry in frame_entries(old).filter(|entry| !gaps.contain(entry.start)) {
        let field = entry.start + 4;
        let Some(&distance) = old[field as usize..].first_chunk() else { continue };
        let new_distance = gaps.moved(field) - gaps.moved(field - u64::from(u32::from_le_bytes(distance)));
        new[gaps.moved(field) as usize..][..4].copy_from_slice(&(new_distance as u32).to_le_bytes());
    }
}

fn copy_relocations(
    file: &ObjectFile,
    section: SectionId,
    symbols: &IdVec<SymbolId, Option<SymbolId>>,
    gaps: &IdVec<SectionId, Gaps>,
) -> Parsed<Vec<libwild::hook::Relocation>> {
    let mut copies = Vec::new();
    for old in file.relocations_of(section).iter().filter(|old| !gaps[section].contain(old.offset())) {
        let mut addend = old.addend();
        if let Some(target) = file.section_of(old.symbol()).filter(|_| file.symbol(old.symbol()).is_section())
        {
            // Code may address a constant from before its start. But constants come after all descriptors.
            let is_constants =
                file.has_flag(target, elf::SHF_ALLOC) && file.section_name(target) != b".eh_frame";
            let offset = if is_constants { file.contents(target).len() as u64 } else { addend as u64 };
            addend -= (offset - gaps[target].moved(offset)) as i64;
        }
        // What only describes the scaffolding may lose its relocations, but code and data may not.
        let Some(symbol) = symbols[old.symbol()] else {
            require!(
                !file.has_flag(section, elf::SHF_ALLOC),
                "section {} refers to '{}', which is not to be linked",
                text(file.section_name(section)),
                text(file.symbol_name(old.symbol()))
            );
            continue;
        };
        copies.push(relocation::new(gaps[section].moved(old.offset()), symbol, old.kind(), addend));
    }
    Ok(copies)
}

fn notes_without_witnesses(mut rest: &[u8]) -> Parsed<Vec<u8>> {
    let mut notes = Vec::new();
    while !rest.is_empty() {
        let note = note::take(&mut rest)?;
        let Some(old) = note.metadata else {
            notes.extend(note.bytes);
            continue;
        };
        let mut reader = Reader { rest: old };
        let mut document = Vec::new();
        let count = reader.map_length()?;
        Writer(&mut document).map(count);
        for _ in 0..count {
            let key = reader.string()?;
            Writer(&mut document).string(key);
            if key != KERNELS {
                document.extend(reader.value()?);
                continue;
            }
            let mut kernels =
                (0..reader.array_length()?).map(|_| reader.value()).collect::<Parsed<Vec<_>>>()?;
            kernels.retain(|entry| memmem::find(entry, WITNESS).is_none());
            Writer(&mut document).array(kernels.len() as u32);
            document.extend(kernels.concat());
        }
        notes.extend(
            [&note::metadata_header(document.len() as u32), &document, note::padding(document.len())]
                .concat(),
        );
    }
    Ok(notes)
}

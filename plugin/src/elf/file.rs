//! A relocatable object: its sections, symbols, groups and relocations.
//! <https://llvm.org/docs/AMDGPUUsage.html#elf-code-object>

use super::relocation::{self, RelocationExt as _};
use super::symbol::SymbolExt as _;
use super::{Parsed, require, text};
use crate::base::ids::{Id as _, SectionId, SymbolId};
use libwild::hook::{Header, Relocation, Symbol};
use object::read::elf::{Crel, FileHeader as _, SectionHeader as _, SectionTable, SymbolTable};
use object::{LittleEndian as LE, SymbolIndex, U32, elf};
use std::borrow::Cow;

pub type FileHeader = elf::FileHeader64<LE>;
pub type Section = elf::SectionHeader64<LE>;

pub const RECORDS_SECTION: &[u8] = b".amdgpu.info";
pub const TYPE_IDS_SECTION: &[u8] = b".amdgpu.strtab";

/// A place in an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub section: SectionId,
    pub offset: u64,
}

pub struct Group<'data> {
    pub section: SectionId,
    pub signature_symbol: SymbolId,
    pub signature: &'data [u8],
    pub is_comdat: bool,
    members: &'data [U32<LE>],
}

impl Group<'_> {
    pub fn members(&self) -> impl Iterator<Item = SectionId> + '_ {
        self.members.iter().map(|member| SectionId::new(member.get(LE) as usize))
    }
}

/// Indexes that come from the file itself have been checked, by `screen` or by `parse`.
pub struct ObjectFile<'data> {
    pub data: &'data [u8],
    pub header: Header,
    pub sections: &'data [Section],
    pub symbols: &'data [Symbol],
    pub groups: Vec<Group<'data>>,
    pub record_sections: Vec<SectionId>,
    pub type_ids: Option<&'data [u8]>,
    /// With the section that they apply to, and sorted by it.
    pub relocations: Vec<(SectionId, Cow<'data, [Relocation]>)>,
    pub section_table: SectionTable<'data, FileHeader>,
    pub symbol_table: SymbolTable<'data, FileHeader>,
}

impl<'data> ObjectFile<'data> {
    /// Finds the tables, without looking at what is in them.
    pub fn open(data: &'data [u8]) -> object::Result<Self> {
        let header = FileHeader::parse(data)?;
        let section_table = header.sections(LE, data)?;
        let symbol_table = section_table.symbols(LE, data, elf::SHT_SYMTAB)?;
        Ok(Self {
            data,
            header: Header {
                os_abi: header.e_ident.os_abi.0,
                abi_version: header.e_ident.abi_version,
                flags: header.e_flags(LE).0,
            },
            sections: section_table.iter().as_slice(),
            symbols: symbol_table.symbols(),
            groups: Vec::new(),
            record_sections: Vec::new(),
            type_ids: None,
            relocations: Vec::new(),
            section_table,
            symbol_table,
        })
    }

    /// `data` must have passed `screen`, or come from a compiler that we ran.
    pub fn parse(data: &'data [u8]) -> Parsed<Self> {
        Self::open(data).map_err(|error| error.to_string())?.with_tables()
    }

    /// Reads the groups and the relocations, and finds the records.
    pub fn with_tables(self) -> Parsed<Self> {
        let mut file = self;
        for (index, section) in file.all_sections() {
            if relocation::is_relocation_section(section) {
                file.add_relocations(section).map_err(|problem| file.in_section(index, problem))?;
            } else if section.sh_type(LE) == elf::SHT_GROUP {
                file.add_group(index, section).map_err(|problem| file.in_section(index, problem))?;
            } else if !file.has_flag(index, elf::SHF_ALLOC) {
                match file.section_name(index) {
                    RECORDS_SECTION => file.record_sections.push(index),
                    TYPE_IDS_SECTION => {
                        let earlier = file.type_ids.replace(file.contents(index));
                        require!(earlier.is_none(), "there is more than one .amdgpu.strtab section");
                    }
                    _ => {}
                }
            }
        }
        file.relocations.sort_by_key(|(target, _)| *target);
        if let Some(pair) = file.relocations.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(file.in_section(pair[0].0, "it has two tables of relocations".into()));
        }
        // Records are matched with their relocations in one pass.
        for (target, relocations) in &mut file.relocations {
            if file.record_sections.contains(target)
                && !relocations.is_sorted_by_key(|relocation| relocation.offset())
            {
                relocations.to_mut().sort_by_key(|relocation| relocation.offset());
            }
        }
        Ok(file)
    }

    fn add_relocations(&mut self, section: &Section) -> Parsed<()> {
        let target = SectionId::new(section.sh_info(LE) as usize);
        let relocations = read_relocations(self, section, target)?;
        self.relocations.push((target, relocations));
        Ok(())
    }

    fn add_group(&mut self, index: SectionId, section: &'data Section) -> Parsed<()> {
        let words = section.data_as_array::<U32<LE>, _>(LE, self.data).map_err(|error| error.to_string())?;
        let (flags, members) = words.split_first().ok_or("the group is empty")?;
        let signature_symbol = SymbolId::new(section.sh_info(LE) as usize);
        require!(signature_symbol.index() < self.symbols.len(), "the group's signature does not exist");
        require!(
            members.iter().all(|member| (1..self.sections.len()).contains(&(member.get(LE) as usize))),
            "a member of the group does not exist"
        );
        self.groups.push(Group {
            section: index,
            signature_symbol,
            signature: self.symbol_name(signature_symbol),
            is_comdat: flags.get(LE) & elf::GRP_COMDAT.0 != 0,
            members,
        });
        Ok(())
    }

    #[inline]
    pub fn section(&self, section: SectionId) -> &'data Section {
        &self.sections[section.index()]
    }

    #[inline]
    pub fn symbol(&self, symbol: SymbolId) -> &'data Symbol {
        &self.symbols[symbol.index()]
    }

    pub fn all_sections(&self) -> impl Iterator<Item = (SectionId, &'data Section)> + Clone + use<'data> {
        SectionId::up_to(self.sections.len()).zip(self.sections)
    }

    /// Without the null symbol.
    pub fn all_symbols(&self) -> impl Iterator<Item = (SymbolId, &'data Symbol)> + Clone + use<'data> {
        SymbolId::up_to(self.symbols.len()).zip(self.symbols).skip(1)
    }

    pub fn in_section(&self, section: SectionId, problem: String) -> String {
        format!("section {}: {problem}", text(self.section_name(section)))
    }

    /// The string table that has the sections' names.
    pub fn section_names(&self) -> Option<SectionId> {
        let index = FileHeader::parse(self.data).ok()?.section_strings_index(LE, self.data);
        Some(SectionId::new(index.ok()?.0))
    }

    pub fn section_name(&self, section: SectionId) -> &'data [u8] {
        (self.section_table.section_name(LE, self.section(section))).unwrap_or_default()
    }

    #[inline]
    pub fn has_flag(&self, section: SectionId, flag: elf::SectionFlags) -> bool {
        self.section(section).sh_flags(LE).contains(flag)
    }

    pub fn is_compressed(&self, section: SectionId) -> bool {
        self.has_flag(section, elf::SHF_COMPRESSED)
    }

    #[inline]
    pub fn contents(&self, section: SectionId) -> &'data [u8] {
        self.section(section).data(LE, self.data).unwrap_or_default()
    }

    /// The bytes that relocations can apply to.
    pub fn uncompressed_size(&self, section: SectionId) -> Parsed<u64> {
        let compression = self.section(section).compression(LE, self.data);
        Ok(match compression.map_err(|error| error.to_string())? {
            Some((header, ..)) => header.ch_size.get(LE),
            None => self.contents(section).len() as u64,
        })
    }

    pub fn relocations_of(&self, section: SectionId) -> &[Relocation] {
        match self.relocations.binary_search_by_key(&section, |(target, _)| *target) {
            Ok(position) => &self.relocations[position].1,
            Err(_) => &[],
        }
    }

    /// A section symbol is named after its section.
    pub fn symbol_name(&self, index: SymbolId) -> &'data [u8] {
        let symbol = self.symbol(index);
        match self.section_of(index) {
            Some(section) if symbol.is_section() => self.section_name(section),
            _ => self.symbol_table.symbol_name(LE, symbol).unwrap_or_default(),
        }
    }

    #[inline]
    pub fn section_of(&self, symbol: SymbolId) -> Option<SectionId> {
        let entry = self.symbol(symbol);
        let section = self.symbol_table.symbol_section(LE, entry, SymbolIndex(symbol.index()));
        Some(SectionId::new(section.ok()??.0))
    }

    /// Where this file's own definition of a symbol is, whether or not it wins.
    #[inline]
    pub fn address_of(&self, symbol: SymbolId, addend: i64) -> Option<Address> {
        let offset = self.symbol(symbol).value().wrapping_add_signed(addend);
        Some(Address { section: self.section_of(symbol)?, offset })
    }
}

/// Reads and checks the relocations in `section`, which apply to `target`. REL and CREL are turned into
/// RELA, so that the rest of the linker sees one form.
fn read_relocations<'data>(
    file: &ObjectFile<'data>,
    section: &Section,
    target: SectionId,
) -> Parsed<Cow<'data, [Relocation]>> {
    let unreadable = |error: object::Error| error.to_string();
    let size = file.uncompressed_size(target)?;
    let check = |relocation: &Relocation| -> Parsed<u64> {
        let offset = relocation.offset();
        let symbol = relocation.symbol().index();
        let kind = relocation.kind();
        require!(
            symbol < file.symbols.len(),
            "the one at {offset:#x} names symbol {symbol}, which does not exist"
        );
        let width = match relocation::describe(kind) {
            Some(known) => known.bytes.into(),
            None if kind == relocation::NONE => 0,
            None => return Err(format!("the one at {offset:#x} has unsupported type {kind}")),
        };
        require!(
            offset.saturating_add(width) <= size,
            "the one at {offset:#x} is past the end of the section"
        );
        Ok(width)
    };
    let convert = |entry: Crel, has_addend: bool| -> Parsed<Relocation> {
        let mut relocation = relocation::new(
            entry.r_offset,
            SymbolId::new(entry.r_sym as usize),
            entry.r_type.0,
            entry.r_addend,
        );
        let width = check(&relocation)? as usize;
        if !has_addend && width != 0 {
            require!(!file.is_compressed(target), "a compressed section needs explicit addends");
            let mut stored = [0; 8];
            stored[8 - width..].copy_from_slice(&file.contents(target)[entry.r_offset as usize..][..width]);
            relocation.r_addend.set(LE, i64::from_le_bytes(stored) >> (64 - 8 * width));
        }
        Ok(relocation)
    };

    if let Some((relocations, _)) = section.rela(LE, file.data).map_err(unreadable)? {
        relocations.iter().try_for_each(|relocation| check(relocation).map(drop))?;
        Ok(Cow::Borrowed(relocations))
    } else if let Some((entries, _)) = section.rel(LE, file.data).map_err(unreadable)? {
        entries.iter().map(|entry| convert(Crel::from_rel(entry, LE), false)).collect()
    } else if let Some((entries, _)) = section.crel(LE, file.data).map_err(unreadable)? {
        require!(entries.len() as u64 <= section.sh_size(LE), "there are fewer than the header says");
        let has_addend = entries.is_rela();
        entries.map(|entry| convert(entry.map_err(unreadable)?, has_addend)).collect()
    } else {
        Ok(Cow::Borrowed(&[]))
    }
}

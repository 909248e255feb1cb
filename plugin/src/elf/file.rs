//! A relocatable object: its sections, symbols, groups and relocations.

use super::relocation::{self, RelocationExt as _};
use super::symbol::SymbolExt as _;
use super::{Parsed, require, text};
use libwild::hook::{Header, Relocation, Symbol};
use libwild::prefetch::prefetch;
use object::read::elf::{FileHeader as _, SectionHeader as _, SectionTable, SymbolTable};
use object::{LittleEndian as LE, SymbolIndex, U32, elf};
use std::borrow::Cow;

pub type FileHeader = elf::FileHeader64<LE>;
pub type Section = elf::SectionHeader64<LE>;

pub const RECORDS_SECTION: &[u8] = b".amdgpu.info";
pub const TYPE_IDS_SECTION: &[u8] = b".amdgpu.strtab";

/// A place in an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub section: u32,
    pub offset: u64,
}

pub struct Group<'data> {
    pub section: u32,
    pub signature_symbol: u32,
    pub signature: &'data [u8],
    pub is_comdat: bool,
    members: &'data [U32<LE>],
}

impl Group<'_> {
    pub fn members(&self) -> impl Iterator<Item = u32> + '_ {
        self.members.iter().map(|member| member.get(LE))
    }
}

/// Indexes that come from the file itself have been checked, by `screen` or by `parse`.
pub struct ObjectFile<'data> {
    pub data: &'data [u8],
    pub header: Header,
    pub sections: &'data [Section],
    pub symbols: &'data [Symbol],
    pub groups: Vec<Group<'data>>,
    pub record_sections: Vec<u32>,
    pub type_ids: Option<&'data [u8]>,
    /// With the section that they apply to, and sorted by it.
    pub relocations: Vec<(u32, Cow<'data, [Relocation]>)>,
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

    /// `data` must have passed `screen`.
    pub fn parse(data: &'data [u8]) -> Parsed<Self> {
        let mut file = Self::open(data).map_err(|error| error.to_string())?;
        for (index, section) in (0..).zip(file.sections) {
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
            if file.record_sections.contains(target) && !relocations.is_sorted_by_key(|it| it.offset()) {
                relocations.to_mut().sort_by_key(|it| it.offset());
            }
        }
        Ok(file)
    }

    fn add_relocations(&mut self, section: &Section) -> Parsed<()> {
        let target = section.sh_info(LE);
        let relocations = relocation::read(self, section, target)?;
        self.relocations.push((target, relocations));
        Ok(())
    }

    fn add_group(&mut self, index: u32, section: &'data Section) -> Parsed<()> {
        let words = section.data_as_array::<U32<LE>, _>(LE, self.data).map_err(|error| error.to_string())?;
        let (flags, members) = words.split_first().ok_or("the group is empty")?;
        let signature_symbol = section.sh_info(LE);
        require!((signature_symbol as usize) < self.symbols.len(), "the group's signature does not exist");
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

    /// Starts loading what the pass reads most into the processor's cache.
    pub fn prefetch(&self) {
        prefetch(self.sections);
        prefetch(self.symbols);
        self.relocations.iter().for_each(|(_, relocations)| prefetch(&**relocations));
        self.record_sections.iter().for_each(|&section| prefetch(self.contents(section)));
    }

    pub fn in_section(&self, section: u32, problem: String) -> String {
        format!("section {}: {problem}", text(self.section_name(section)))
    }

    pub fn section_name(&self, section: u32) -> &'data [u8] {
        (self.section_table.section_name(LE, &self.sections[section as usize])).unwrap_or_default()
    }

    #[inline]
    pub fn has_flag(&self, section: u32, flag: elf::SectionFlags) -> bool {
        self.sections[section as usize].sh_flags(LE).contains(flag)
    }

    pub fn is_compressed(&self, section: u32) -> bool {
        self.has_flag(section, elf::SHF_COMPRESSED)
    }

    #[inline]
    pub fn contents(&self, section: u32) -> &'data [u8] {
        self.sections[section as usize].data(LE, self.data).unwrap_or_default()
    }

    /// The bytes that relocations can apply to.
    pub fn uncompressed_size(&self, section: u32) -> Parsed<u64> {
        let compression = self.sections[section as usize].compression(LE, self.data);
        Ok(match compression.map_err(|error| error.to_string())? {
            Some((header, ..)) => header.ch_size.get(LE),
            None => self.contents(section).len() as u64,
        })
    }

    pub fn relocations_of(&self, section: u32) -> &[Relocation] {
        match self.relocations.binary_search_by_key(&section, |(target, _)| *target) {
            Ok(position) => &self.relocations[position].1,
            Err(_) => &[],
        }
    }

    /// A section symbol is named after its section.
    pub fn symbol_name(&self, index: u32) -> &'data [u8] {
        let symbol = &self.symbols[index as usize];
        match self.section_of(index) {
            Some(section) if symbol.is_section() => self.section_name(section),
            _ => self.symbol_table.symbol_name(LE, symbol).unwrap_or_default(),
        }
    }

    #[inline]
    pub fn section_of(&self, symbol: u32) -> Option<u32> {
        let entry = &self.symbols[symbol as usize];
        let section = self.symbol_table.symbol_section(LE, entry, SymbolIndex(symbol as usize));
        Some(section.ok()??.0 as u32)
    }

    /// Where this file's own definition of a symbol is, whether or not it wins.
    #[inline]
    pub fn address_of(&self, symbol: u32, addend: i64) -> Option<Address> {
        let offset = self.symbols[symbol as usize].value().wrapping_add_signed(addend);
        Some(Address { section: self.section_of(symbol)?, offset })
    }
}

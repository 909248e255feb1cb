//! Writes a relocatable ELF file from finished sections and symbols.

use crate::elf::file::{FileHeader, Section};
use libwild::hook::Symbol;
use object::{LittleEndian as LE, U16, U32, U64, elf};
use std::borrow::Cow;

/// The tables come first, so that other sections can name them before the rest is known.
pub const SYMBOL_TABLE: u32 = 1;
const STRING_TABLE: u32 = 2;
pub const FIRST_FREE_SECTION: u32 = 3;

pub struct NewSection<'data> {
    pub name: Cow<'data, [u8]>,
    /// The name, offset and size are filled in later, except for the size of `SHT_NOBITS`.
    pub header: Section,
    pub contents: Cow<'data, [u8]>,
}

impl<'data> NewSection<'data> {
    pub fn new(
        name: impl Into<Cow<'data, [u8]>>,
        kind: elf::SectionType,
        alignment: u64,
        contents: Vec<u8>,
    ) -> Self {
        let mut header = null_section();
        header.sh_type.set(LE, kind);
        header.sh_addralign.set(LE, alignment);
        Self { name: name.into(), header, contents: contents.into() }
    }

    pub fn flags(mut self, flags: elf::SectionFlags) -> Self {
        self.header.sh_flags.set(LE, flags);
        self
    }

    pub fn table(mut self, entry_size: usize, link: u32, info: u32) -> Self {
        self.header.sh_entsize.set(LE, entry_size as u64);
        self.header.sh_link.set(LE, link);
        self.header.sh_info.set(LE, info);
        self
    }
}

#[derive(Clone, Copy, Default)]
pub struct NewSymbol<'data> {
    pub name: &'data [u8],
    pub entry: Symbol,
    /// Replaces the entry's section index, unless that is a special one.
    pub section: Option<u32>,
}

fn null_section() -> Section {
    *object::from_bytes(&[0; size_of::<Section>()]).expect("a section header has no invalid values").0
}

/// `symbols` starts with the null symbol and `local_count - 1` other locals.
pub fn write(
    mut header: FileHeader,
    sections: Vec<NewSection>,
    symbols: &[NewSymbol],
    local_count: u32,
) -> Vec<u8> {
    let mut strings = vec![0];
    let mut intern = |name: &[u8]| {
        let offset = if name.is_empty() { 0 } else { strings.len() as u32 };
        strings.extend(name.iter().chain((!name.is_empty()).then_some(&0)));
        U32::new(LE, offset)
    };

    let (mut entries, mut large_indexes) = (Vec::new(), Vec::new());
    for symbol in symbols {
        let st_shndx =
            symbol.section.map_or(symbol.entry.st_shndx, |it| U16::new(LE, elf::SymbolSection::new(it)));
        entries.extend(object::bytes_of(&Symbol { st_name: intern(symbol.name), st_shndx, ..symbol.entry }));
        large_indexes.extend(
            symbol.section.filter(|_| st_shndx.get(LE) == elf::SHN_XINDEX).unwrap_or(0).to_le_bytes(),
        );
    }
    let mut all = vec![
        NewSection::new(&b""[..], elf::SHT_NULL, 0, Vec::new()),
        NewSection::new(&b".symtab"[..], elf::SHT_SYMTAB, 8, entries).table(
            size_of::<Symbol>(),
            STRING_TABLE,
            local_count,
        ),
        NewSection::new(&b".strtab"[..], elf::SHT_STRTAB, 1, Vec::new()),
    ];
    all.extend(sections);
    let is_extended = all.len() >= elf::SHN_LORESERVE.into();
    if is_extended {
        all.push(NewSection::new(&b".symtab_shndx"[..], elf::SHT_SYMTAB_SHNDX, 4, large_indexes).table(
            4,
            SYMBOL_TABLE,
            0,
        ));
    }
    all.iter_mut().for_each(|section| section.header.sh_name = intern(&section.name));
    all[STRING_TABLE as usize].contents = strings.into();

    let mut file = vec![0; size_of::<FileHeader>()];
    for NewSection { header, contents, .. } in &mut all[1..] {
        file.resize(file.len().next_multiple_of(header.sh_addralign.get(LE).max(1) as usize), 0);
        header.sh_offset.set(LE, file.len() as u64);
        if header.sh_type.get(LE) != elf::SHT_NOBITS {
            header.sh_size.set(LE, contents.len() as u64);
        }
        file.extend_from_slice(contents);
    }
    file.resize(file.len().next_multiple_of(8), 0);
    header.e_shoff = U64::new(LE, file.len() as u64);
    header.e_shstrndx.set(LE, elf::SymbolSection::new(STRING_TABLE));
    let count = all.len();
    header.e_shnum.set(LE, if is_extended { 0 } else { count as u16 });
    all[0].header.sh_size.set(LE, if is_extended { count as u64 } else { 0 });
    file.extend(all.iter().flat_map(|section| object::bytes_of(&section.header)));
    file[..size_of::<FileHeader>()].copy_from_slice(object::bytes_of(&header));
    file
}

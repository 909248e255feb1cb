//! Writes a relocatable ELF file from finished sections and symbols.

use crate::elf::file::Section;
use libwild::hook::{Header, Relocation, Symbol};
use object::write::elf::{FileHeader, SectionHeader, SectionIndex, Sym, Writer};
use object::{Endianness, LittleEndian as LE, elf};
use std::borrow::Cow;

/// The tables come first, so that other sections can name them before the rest is known.
pub const SYMBOL_TABLE: u32 = 1;
pub const FIRST_FREE_SECTION: u32 = 4;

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

    /// For the section of this name, which has the index `target`.
    pub fn relocations(target_name: &[u8], target: u32, relocations: &[Relocation]) -> Self {
        let name = [b".rela", target_name].concat();
        let contents = object::bytes_of_slice(relocations).to_vec();
        Self::new(name, elf::SHT_RELA, 8, contents).table(size_of::<Relocation>(), SYMBOL_TABLE, target)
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
pub fn write(header: Header, sections: &[NewSection], symbols: &[NewSymbol], local_count: u32) -> Vec<u8> {
    let mut file = Vec::new();
    write_to(Writer::new(Endianness::Little, true, &mut file), header, sections, &symbols[1..], local_count)
        .expect("the names came from ELF files or from LLVM, so they hold no zero byte");
    file
}

fn write_to<'a>(
    mut writer: Writer<'a>,
    header: Header,
    sections: &'a [NewSection],
    symbols: &'a [NewSymbol],
    local_count: u32,
) -> object::write::Result<()> {
    writer.reserve_file_header();
    writer.reserve_symtab_section_index();
    writer.reserve_strtab_section_index();
    writer.reserve_shstrtab_section_index();
    let mut places = Vec::new();
    for NewSection { name, header, contents } in sections {
        writer.reserve_section_index();
        let name = (!name.is_empty()).then(|| writer.add_section_name(name));
        places.push((name, writer.reserve(contents.len() as u64, header.sh_addralign.get(LE).max(1))));
    }
    writer.reserve_null_symbol_index();
    let mut names = Vec::new();
    for symbol in symbols {
        writer.reserve_symbol_index(symbol.section.map(SectionIndex));
        names.push((!symbol.name.is_empty()).then(|| writer.add_string(symbol.name)));
    }
    if writer.symtab_shndx_needed() {
        writer.reserve_symtab_shndx_section_index();
    }
    writer.require_strtab();
    writer.reserve_symtab();
    writer.reserve_symtab_shndx();
    writer.reserve_strtab()?;
    writer.reserve_shstrtab()?;
    writer.reserve_section_headers();

    writer.write_file_header(&FileHeader {
        os_abi: elf::OsAbi(header.os_abi),
        abi_version: header.abi_version,
        e_type: elf::ET_REL,
        e_machine: elf::EM_AMDGPU,
        e_entry: 0,
        e_flags: elf::FileFlags(header.flags),
    })?;
    for (section, &(_, offset)) in sections.iter().zip(&places) {
        writer.pad_until(offset);
        writer.write(&section.contents);
    }
    writer.write_null_symbol();
    for (NewSymbol { entry, section, .. }, name) in symbols.iter().zip(names) {
        writer.write_symbol(&Sym {
            section: *section,
            st_name: writer.string_offset(name),
            st_info: entry.st_info,
            st_other: entry.st_other,
            st_shndx: entry.st_shndx.get(LE),
            st_value: entry.st_value.get(LE),
            st_size: entry.st_size.get(LE),
        });
    }
    writer.write_symtab_shndx();
    writer.write_strtab();
    writer.write_shstrtab();
    writer.write_null_section_header();
    writer.write_symtab_section_header(local_count);
    writer.write_strtab_section_header();
    writer.write_shstrtab_section_header();
    for (NewSection { header, contents, .. }, (name, sh_offset)) in sections.iter().zip(places) {
        let sh_type = header.sh_type.get(LE);
        writer.write_section_header(&SectionHeader {
            sh_name: writer.section_name_offset(name),
            sh_type,
            sh_flags: header.sh_flags.get(LE),
            sh_addr: header.sh_addr.get(LE),
            sh_offset,
            sh_size: if sh_type == elf::SHT_NOBITS { header.sh_size.get(LE) } else { contents.len() as u64 },
            sh_link: header.sh_link.get(LE),
            sh_info: header.sh_info.get(LE),
            sh_addralign: header.sh_addralign.get(LE),
            sh_entsize: header.sh_entsize.get(LE),
        });
    }
    writer.write_symtab_shndx_section_header();
    Ok(())
}

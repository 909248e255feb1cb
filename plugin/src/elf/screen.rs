//! Checks an input before wild sees it. Wild trusts the sizes and indexes in a file.

use super::file::{FileHeader, ObjectFile, Section};
use super::relocation::is_relocation_section;
use super::symbol::SymbolExt as _;
use super::{Parsed, require, text};
use crate::base::ids::{Id as _, SectionId, SymbolId};
use libwild::hook::Symbol;
use object::read::elf::SectionHeader as _;
use object::{LittleEndian as LE, SymbolIndex, elf};

const MAX_ALIGNMENT: u64 = 1 << 16;
const MAX_ZEROED_BYTES: u64 = 1 << 40;
const MAX_LDS_BYTES: u64 = u32::MAX as u64;
const MAX_COMPRESSION_RATIO: u64 = 4096;

pub const BITCODE_MAGIC: &[u8] = b"BC\xc0\xde";
const BUNDLE_MAGICS: &[&[u8]] = &[b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"];
const RECOMPILE: &str = "the file is damaged or unsupported: compile it again";

pub enum Format<'data> {
    Object(Box<ObjectFile<'data>>),
    SharedLibrary,
    Archive,
    Bitcode,
    Script,
}

/// The error says what to do.
pub fn screen(data: &[u8]) -> Parsed<Format<'_>> {
    require!(!data.is_empty(), "the file is empty: compile it again");
    require!(
        !BUNDLE_MAGICS.iter().any(|magic| data.starts_with(magic)),
        "this is an offload bundle; compile with --no-gpu-bundle-output, or unbundle it with clang-offload-bundler"
    );
    if !data.starts_with(&elf::ELFMAG) {
        return match data {
            _ if is_archive(data) => Ok(Format::Archive),
            _ if data.starts_with(BITCODE_MAGIC) => Ok(Format::Bitcode),
            _ if is_text(data) => Ok(Format::Script),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(crate::base::text::NOT_UTF_8.into()),
            _ => Err("not an ELF object, an archive, LLVM bitcode or a linker script".into()),
        };
    }
    let Ok((header, _)) = object::from_bytes::<FileHeader>(data) else {
        return Err(format!("the ELF header is cut short; {RECOMPILE}"));
    };
    require!(
        !is_for_other_machine(data),
        "not an AMDGPU object (ELF machine {}); wild-amdgpu links device code only, so give host code to ld.lld",
        header.e_machine.get(LE).0
    );
    check_tables(header, data).map_err(|problem| format!("{problem}; {RECOMPILE}"))
}

fn is_archive(data: &[u8]) -> bool {
    data.starts_with(b"!<arch>\n") || data.starts_with(b"!<thin>\n")
}

/// Whether this can only be a script. Names and comments in one can be in any encoding.
fn is_text(data: &[u8]) -> bool {
    let has_word = data.iter().any(u8::is_ascii_graphic) || data.iter().all(u8::is_ascii_whitespace);
    has_word && data.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

/// Whether a member of an archive is code of some kind, as opposed to a file that was stored with it.
pub fn is_code(data: &[u8]) -> bool {
    [&elf::ELFMAG[..], BITCODE_MAGIC].iter().chain(BUNDLE_MAGICS).any(|magic| data.starts_with(magic))
}

/// Whether this is the start of an ELF file that is not for AMDGPU.
pub fn is_for_other_machine(data: &[u8]) -> bool {
    data.starts_with(&elf::ELFMAG)
        && data.get(18..20).is_some_and(|machine| machine != elf::EM_AMDGPU.0.to_le_bytes())
}

fn check_tables<'data>(header: &FileHeader, data: &'data [u8]) -> Parsed<Format<'data>> {
    require!(header.e_ident.data == elf::ELFDATA2LSB, "it is not little-endian");
    let file = ObjectFile::open(data).map_err(|error| error.to_string())?;
    match header.e_type.get(LE) {
        elf::ET_REL => {}
        elf::ET_DYN if header.e_phnum.get(LE) != 0 => return Ok(Format::SharedLibrary),
        _ => return Err("it is neither a relocatable object nor a shared library".into()),
    }
    require!(!file.sections.is_empty(), "it has no sections");
    for (index, section) in file.all_sections() {
        let name = file.section_table.section_name(LE, section);
        let name = name.map_err(|_| format!("section {} has no readable name", index.index()))?;
        check_section(&file, index, section, name).map_err(|problem| file.in_section(index, problem))?;
    }
    if file.symbols.is_empty() {
        return Ok(Format::Object(file.into()));
    }
    let names = file.contents(SectionId::new(file.symbol_table.string_section().0));
    require!(names.last() == Some(&0), "the symbol names are cut short");
    require!(object::bytes_of(&file.symbols[0]) == [0; 24], "the first symbol is not null");
    for (index, symbol) in file.all_symbols() {
        require!(
            (symbol.st_name.get(LE) as usize) < names.len(),
            "symbol {} has no readable name",
            index.index()
        );
        check_symbol(&file, index, symbol).map_err(|problem| {
            let name = file.symbol_table.symbol_name(LE, symbol).unwrap_or_default();
            format!("symbol '{}' {problem}", text(name))
        })?;
    }
    Ok(Format::Object(file.into()))
}

fn check_section(file: &ObjectFile, index: SectionId, section: &Section, name: &[u8]) -> Parsed<()> {
    let kind = section.sh_type(LE);
    let size = section.sh_size(LE);
    require!(section.data(LE, file.data).is_ok(), "it extends past the end of the file");
    require!(
        !has_misleading_name(file, index, name, kind),
        "its name means something else to the linker, so it needs another"
    );
    require!(!file.has_flag(index, elf::SHF_TLS), "AMDGPU has no thread-local storage");
    check_alignment(section.sh_addralign(LE).max(1), MAX_ALIGNMENT)
        .map_err(|problem| format!("it {problem}"))?;
    if let Some((header, ..)) = section.compression(LE, file.data).map_err(|error| error.to_string())? {
        require!(name.starts_with(b".debug"), "only debug sections can be compressed");
        require!(
            header.ch_size.get(LE) / MAX_COMPRESSION_RATIO <= size,
            "it claims to expand more than {MAX_COMPRESSION_RATIO} times"
        );
        check_alignment(header.ch_addralign.get(LE).max(1), MAX_ALIGNMENT)
            .map_err(|problem| format!("it {problem}"))?;
    }
    if file.has_flag(index, elf::SHF_MERGE | elf::SHF_STRINGS) && !file.is_compressed(index) {
        require!(file.contents(index).last().is_none_or(|&last| last == 0), "its last string is cut short");
    }
    match kind {
        elf::SHT_NULL => require!(index.index() == 0 || size == 0, "it has no type"),
        elf::SHT_SYMTAB => {
            require!(index.index() == file.symbol_table.section().0, "it is a second symbol table")
        }
        elf::SHT_NOBITS => {
            let has_contents = [&b".text"[..], b".rodata", b".data", b".note", b".init", b".fini"];
            require!(
                file.has_flag(index, elf::SHF_ALLOC)
                    && !has_contents.iter().any(|prefix| name.starts_with(prefix)),
                "it has no contents"
            );
            require!(size <= MAX_ZEROED_BYTES, "its size, {size}, is over the limit of {MAX_ZEROED_BYTES}");
        }
        _ if is_relocation_section(section) => {
            require!(
                section.sh_link(LE) as usize == file.symbol_table.section().0,
                "it does not use the symbol table"
            );
            let target = file.sections.get(section.sh_info(LE) as usize).filter(|_| section.sh_info(LE) != 0);
            require!(target.is_some_and(|target| !is_relocation_section(target)), "it applies to no section");
        }
        _ => {}
    }
    Ok(())
}

/// Wild would go by the name, and lose the contents or mix them with its own.
fn has_misleading_name(file: &ObjectFile, index: SectionId, name: &[u8], kind: elf::SectionType) -> bool {
    let is_loaded = file.has_flag(index, elf::SHF_ALLOC);
    match name {
        b".dynamic" | b".dynstr" | b".dynsym" | b".eh_frame_hdr" | b".gdb_index" | b".gnu.hash" => true,
        b".gnu.version" | b".gnu.version_d" | b".gnu.version_r" | b".got" | b".hash" | b".interp" => true,
        b".phdr" | b".plt" | b".plt.got" | b".relr.dyn" | b".relro_padding" | b".sframe" | b".shdr" => true,
        b".comment" | b".group" | b".note.GNU-stack" | b".shstrtab" | b".strtab" | b".symtab" => is_loaded,
        b".symtab_shndx" => kind != elf::SHT_SYMTAB_SHNDX,
        _ if name.starts_with(b".bss") => file.contents(index).iter().any(|&byte| byte != 0),
        _ => is_loaded && [b".rela", b".crel", b".tbss"].iter().any(|prefix| name.starts_with(*prefix)),
    }
}

fn check_symbol(file: &ObjectFile, index: SymbolId, symbol: &Symbol) -> Parsed<()> {
    let kind = symbol.st_type();
    require!(kind != elf::STT_TLS && kind != elf::STT_GNU_IFUNC, "has type {}, which AMDGPU lacks", kind.0);
    if symbol.is_lds() {
        check_alignment(symbol.value(), MAX_LDS_BYTES).map_err(|problem| format!("in LDS {problem}"))?;
        require!(
            symbol.size() <= MAX_LDS_BYTES,
            "has {} bytes of LDS, over the limit of {MAX_LDS_BYTES}",
            symbol.size()
        );
    } else if symbol.is_common() {
        check_alignment(symbol.value(), MAX_ALIGNMENT)?;
        require!(
            symbol.size() <= MAX_ZEROED_BYTES,
            "has {} bytes, over the limit of {MAX_ZEROED_BYTES}",
            symbol.size()
        );
    } else if symbol.is_undefined() {
        require!(!symbol.is_local(), "is local but undefined");
    } else if symbol.st_shndx.get(LE) != elf::SHN_ABS {
        let section = file.symbol_table.symbol_section(LE, symbol, SymbolIndex(index.index()));
        let section = section.ok().flatten().and_then(|section| file.sections.get(section.0));
        let section = section.ok_or("is in a section that does not exist")?;
        let is_compressed = section.sh_flags(LE).contains(elf::SHF_COMPRESSED);
        require!(symbol.value() <= section.sh_size(LE) || is_compressed, "is past the end of its section");
    }
    Ok(())
}

fn check_alignment(alignment: u64, limit: u64) -> Parsed<()> {
    require!(alignment.is_power_of_two(), "has non-power-of-two alignment {alignment}");
    require!(alignment <= limit, "has alignment {alignment}, over the limit of {limit}");
    Ok(())
}

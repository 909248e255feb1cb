//! An object with a module's global symbols and no contents. Wild resolves these stubs along with
//! the real objects, so that archives, weak symbols and options mean the same for both.

use super::summary::{Kind, Linkage, ModuleSummary, Symbol, Visibility};
use crate::elf::symbol::SHN_AMDGPU_LDS;
use crate::elf::writer::{self, FIRST_FREE_SECTION, NewSection, NewSymbol};
use object::{LittleEndian as LE, elf};

/// The stub's symbols are the null symbol, then those of the summary that aren't local, in order.
pub fn write(summary: &ModuleSummary) -> Vec<u8> {
    let globals = summary.symbols.iter().filter(|symbol| !symbol.is_local()).map(entry);
    let symbols: Vec<_> = std::iter::once(NewSymbol::default()).chain(globals).collect();
    // Wild allows several strong definitions if each is in a section of a group.
    let sections = [elf::SHF_ALLOC, elf::SHF_ALLOC | elf::SHF_GROUP]
        .map(|flags| NewSection::new(&b".text"[..], elf::SHT_PROGBITS, 1, Vec::new()).flags(flags));
    writer::write(Default::default(), &sections, &symbols, 1)
}

fn entry(symbol: &Symbol) -> NewSymbol<'_> {
    let mut new = NewSymbol { name: &symbol.name, ..NewSymbol::default() };
    let is_weak = matches!(symbol.linkage, Linkage::Weak | Linkage::WeakOdr | Linkage::LinkOnceOdr);
    let binding = if is_weak { elf::STB_WEAK } else { elf::STB_GLOBAL };
    new.entry.st_info = elf::SymbolInfo::new(binding, elf::STT_NOTYPE);
    new.entry.st_other.0 = match symbol.visibility {
        Visibility::Default => elf::STV_DEFAULT.0,
        Visibility::Hidden => elf::STV_HIDDEN.0,
        Visibility::Protected => elf::STV_PROTECTED.0,
    };
    let Some(body) = symbol.body.as_ref().filter(|_| symbol.is_defined()) else { return new };
    if symbol.kind == Kind::Lds || symbol.linkage == Linkage::Common {
        let section =
            if symbol.kind == Kind::Lds { elf::SymbolSection(SHN_AMDGPU_LDS) } else { elf::SHN_COMMON };
        new.entry.st_shndx.set(LE, section);
        new.entry.st_size.set(LE, body.size);
        new.entry.st_value.set(LE, body.alignment.max(1));
    } else {
        new.section = Some(FIRST_FREE_SECTION + u32::from(symbol.is_in_comdat));
    }
    new
}

//! The symbols of one object that may be kernel descriptors.

use super::Summary;
use crate::base::ids::SymbolId;
use crate::elf::descriptor;
use crate::elf::file::Address;
use crate::elf::records::Reference;
use crate::elf::relocation::{REL64, RelocationExt as _};
use crate::elf::symbol::SymbolExt as _;
use object::elf;

/// A defined symbol whose name ends in `.kd`. It is a kernel's if there is code to go with it.
pub struct Descriptor<'data> {
    pub symbol: SymbolId,
    /// The symbol's name, with the suffix.
    pub full_name: &'data [u8],
    pub address: Address,
    /// As the compiler wrote it. Absent unless the symbol is 64 bytes of a loaded section.
    pub contents: Option<descriptor::Descriptor>,
    /// The code that the hardware will start, if a relocation says so.
    pub entry: Option<Reference>,
}

impl<'data> Descriptor<'data> {
    pub fn kernel_name(&self) -> &'data [u8] {
        &self.full_name[..self.full_name.len() - descriptor::SUFFIX.len()]
    }
}

pub fn read(summary: &mut Summary) {
    let file = &summary.file;
    let describe = |(symbol, entry): (SymbolId, &libwild::hook::Symbol)| {
        let address = file.address_of(symbol, 0)?;
        let full_name = Some(file.symbol_name(symbol)).filter(|it| it.ends_with(descriptor::SUFFIX))?;
        let is_loaded =
            file.has_flag(address.section, elf::SHF_ALLOC) && !file.has_flag(address.section, elf::SHF_MERGE);
        let contents = (file.contents(address.section).get(address.offset as usize..))
            .and_then(|rest| rest.first_chunk().copied().map(descriptor::Descriptor))
            .filter(|_| is_loaded && [0, descriptor::SIZE as u64].contains(&entry.size()));
        let relocations = file.relocations_of(address.section);
        let position =
            relocations.binary_search_by_key(&(address.offset + descriptor::ENTRY_OFFSET), |it| it.offset());
        let entry =
            (position.ok().map(|it| &relocations[it]).filter(|it| it.kind() == REL64)).map(|it| Reference {
                symbol: it.symbol(),
                addend: it.addend().wrapping_sub(descriptor::ENTRY_OFFSET as i64),
            });
        Some(Descriptor { symbol, full_name, address, contents, entry })
    };
    let mut found = Vec::with_capacity(summary.metadata.entries.len());
    found.extend(
        file.all_symbols().filter(|(_, it)| !it.is_function() && !it.is_section()).filter_map(describe),
    );
    found.sort_unstable_by_key(|it| (it.address, it.symbol));

    for entry in found.iter().filter_map(|it| it.entry) {
        if let Some(function) =
            summary.file.address_of(entry.symbol, entry.addend).and_then(|it| summary.function_at(it))
        {
            summary.functions[function].is_kernel = true;
        }
    }
    let names = found
        .iter()
        .map(|it| (it.entry.is_some() && !summary.symbols[it.symbol].is_local).then_some(it.full_name));
    summary.has_entries_in_order = names.eq(summary.metadata.entries.iter().map(|it| Some(it.symbol)));
    summary.descriptors = found;
}

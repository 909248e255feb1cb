//! The symbols of one object that may be kernel descriptors.

use super::Summary;
use crate::base::ids::SymbolId;
use crate::elf::descriptor;
use crate::elf::file::{Address, ObjectFile};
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
    let mut found = Vec::with_capacity(summary.metadata.entries.len());
    for (symbol, entry) in file.all_symbols() {
        if entry.is_function() || entry.is_section() {
            continue;
        }
        let Some(address) = file.address_of(symbol, 0) else { continue };
        let full_name = file.symbol_name(symbol);
        if full_name.ends_with(descriptor::SUFFIX) {
            let contents = contents_at(file, address, entry.size());
            found.push(Descriptor {
                symbol,
                full_name,
                address,
                contents,
                entry: entry_point(file, address),
            });
        }
    }
    found.sort_unstable_by_key(|descriptor| (descriptor.address, descriptor.symbol));

    for descriptor in &found {
        if let Some(entry) = descriptor.entry
            && let Some(address) = summary.file.address_of(entry.symbol, entry.addend)
            && let Some(function) = summary.function_at(address)
        {
            summary.functions[function].is_kernel = true;
        }
    }
    let entries = &summary.metadata.entries;
    summary.has_entries_in_order = found.len() == entries.len()
        && found.iter().zip(entries).all(|(descriptor, entry)| {
            descriptor.entry.is_some()
                && !summary.symbols[descriptor.symbol].is_local
                && descriptor.full_name == entry.symbol
        });
    summary.descriptors = found;
}

fn contents_at(file: &ObjectFile, address: Address, size: u64) -> Option<descriptor::Descriptor> {
    let is_loaded =
        file.has_flag(address.section, elf::SHF_ALLOC) && !file.has_flag(address.section, elf::SHF_MERGE);
    if !is_loaded || size != 0 && size != descriptor::SIZE as u64 {
        return None;
    }
    let bytes = file.contents(address.section).get(address.offset as usize..)?;
    Some(descriptor::Descriptor(*bytes.first_chunk()?))
}

fn entry_point(file: &ObjectFile, address: Address) -> Option<Reference> {
    let relocations = file.relocations_of(address.section);
    let field = address.offset + descriptor::ENTRY_OFFSET;
    let position = relocations.binary_search_by_key(&field, |relocation| relocation.offset()).ok()?;
    let relocation = &relocations[position];
    let addend = relocation.addend().wrapping_sub(descriptor::ENTRY_OFFSET as i64);
    (relocation.kind() == REL64).then_some(Reference { symbol: relocation.symbol(), addend })
}

//! The kernels of one object: each a descriptor, the code that it starts, and its metadata entry.

use super::inputs::Inputs;
use crate::elf::descriptor::{self, Descriptor};
use crate::elf::file::Address;
use crate::elf::metadata::Metadata;
use crate::elf::relocation::{REL64, RelocationExt as _};
use crate::elf::symbol::SymbolExt as _;
use crate::elf::{Parsed, require, text};
use crate::gpu::Mode;
use libwild::hook::{Definition, SymbolRef};
use object::elf;

pub struct Kernel<'data> {
    pub name: &'data [u8],
    pub descriptor_symbol: SymbolRef,
    pub descriptor_address: Address,
    descriptor: [u8; descriptor::SIZE],
    pub is_local: bool,
    /// The winning definition of its code, with an offset if that is a section.
    pub code: Option<(SymbolRef, i64)>,
}

/// The descriptor that a metadata entry names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// An index into the same object's kernels.
    Kernel(u32),
    /// A copy that lost, or one that an earlier entry describes.
    Superseded,
    NotInThisObject,
}

pub struct Kernels<'data> {
    /// The ones that won, in the order of their descriptors.
    pub list: Vec<Kernel<'data>>,
    pub metadata: Metadata<'data>,
    /// By metadata entry.
    pub owners: Vec<Owner>,
}

impl Kernel<'_> {
    /// As the compiler wrote it.
    pub fn descriptor(&self) -> Descriptor {
        Descriptor(self.descriptor)
    }

    pub fn mode(&self, inputs: &Inputs) -> Mode {
        let incoming = self.descriptor();
        inputs.target.mode(incoming.get(descriptor::WAVE32) == 1, incoming.get(descriptor::WGP_MODE) == 0)
    }
}

impl<'data> Kernels<'data> {
    pub fn read(inputs: &Inputs<'_, 'data>, object: u32) -> Parsed<Self> {
        // Other runtimes have no descriptors, and another kind of document in their notes.
        if !inputs.target.is_hsa() {
            return Ok(Self { list: Vec::new(), metadata: Metadata::default(), owners: Vec::new() });
        }
        let file = inputs.file(object);
        let mut candidates: Vec<_> = ((0..).zip(file.symbols))
            .filter(|(_, symbol)| !symbol.is_function() && !symbol.is_section())
            .filter_map(|(index, _)| Some((file.address_of(index, 0)?, index, file.symbol_name(index))))
            .filter(|(.., name)| name.ends_with(descriptor::SUFFIX))
            .collect();
        candidates.sort_unstable();

        let mut list = Vec::with_capacity(candidates.len());
        let mut by_name = Vec::with_capacity(candidates.len());
        for (address, index, name) in candidates {
            if !inputs.wins(object, index) || !inputs.is_linked(object, address.section) {
                by_name.push((name, Owner::Superseded));
            } else if let Some(kernel) = read_kernel(inputs, SymbolRef { object, index }, address, name)? {
                by_name.push((name, Owner::Kernel(list.len() as u32)));
                list.push(kernel);
            }
        }
        for pair in list.windows(2) {
            let (first, second) = (pair[0].descriptor_address, pair[1].descriptor_address);
            let distance = second.offset.wrapping_sub(first.offset);
            require!(
                first.section != second.section || distance == 0 || distance >= descriptor::SIZE as u64,
                "the descriptors of '{}' and '{}' overlap",
                text(pair[0].name),
                text(pair[1].name)
            );
        }

        // After a partial link, local kernels can share a name. They are in their entries' order.
        by_name.sort_by_key(|(name, _)| *name);
        let metadata = Metadata::read(file)?;
        let owners = (metadata.entries.iter())
            .map(|entry| {
                let first = by_name.partition_point(|(name, _)| *name < entry.symbol);
                let mut owner = Owner::NotInThisObject;
                for (_, unclaimed) in
                    by_name[first..].iter_mut().take_while(|(name, _)| *name == entry.symbol)
                {
                    owner = std::mem::replace(unclaimed, Owner::Superseded);
                    if owner != Owner::Superseded {
                        break;
                    }
                }
                owner
            })
            .collect();
        Ok(Self { list, metadata, owners })
    }
}

/// `None` if the symbol is a variable that only happens to end in `.kd`.
fn read_kernel<'data>(
    inputs: &Inputs<'_, 'data>,
    symbol: SymbolRef,
    address: Address,
    full_name: &'data [u8],
) -> Parsed<Option<Kernel<'data>>> {
    let (object, file) = (symbol.object, inputs.file(symbol.object));
    let name = &full_name[..full_name.len() - descriptor::SUFFIX.len()];
    let Some((index, addend)) = find_code(inputs, object, address, name) else {
        return Ok(None);
    };
    let code = match inputs.link.definition(index) {
        Definition::Object(code) => Some((code, addend)),
        Definition::Undefined(_) | Definition::Elsewhere => None,
    };
    if let Some((code, _)) = code.filter(|(code, _)| code.object != object && index.object == object) {
        require!(
            inputs.link.symbol(index).is_undefined(),
            "kernel '{}' keeps its descriptor, but its code is replaced by a function in {}; rename one of them",
            inputs.options.readable(name),
            inputs.file_name(code.object)
        );
    }
    let size = file.symbols[symbol.index as usize].size();
    let descriptor = (file.contents(address.section).get(address.offset as usize..))
        .and_then(|rest| rest.first_chunk().copied())
        .filter(|_| size == 0 || size == descriptor::SIZE as u64)
        .filter(|_| {
            file.has_flag(address.section, elf::SHF_ALLOC) && !file.has_flag(address.section, elf::SHF_MERGE)
        })
        .ok_or_else(|| {
            format!("'{}' is not a 64-byte kernel descriptor in a loaded section", text(full_name))
        })?;
    let is_local = file.symbols[symbol.index as usize].is_local();
    Ok(Some(Kernel {
        name,
        descriptor_symbol: symbol,
        descriptor_address: address,
        descriptor,
        is_local,
        code,
    }))
}

/// Follows the descriptor's entry point, as the hardware will. Failing that, goes by name.
fn find_code(inputs: &Inputs, object: u32, descriptor: Address, name: &[u8]) -> Option<(SymbolRef, i64)> {
    let file = inputs.file(object);
    let relocations = file.relocations_of(descriptor.section);
    let entry =
        relocations.binary_search_by_key(&(descriptor.offset + descriptor::ENTRY_OFFSET), |it| it.offset());
    if let Some(entry) = entry.ok().map(|position| &relocations[position]).filter(|it| it.kind() == REL64) {
        let addend = entry.addend().wrapping_sub(descriptor::ENTRY_OFFSET as i64);
        return Some((SymbolRef { object, index: entry.symbol() }, addend));
    }
    let is_code = |symbol: SymbolRef| {
        let file = inputs.file(symbol.object);
        file.section_of(symbol.index).is_some_and(|section| file.has_flag(section, elf::SHF_EXECINSTR))
    };
    let global = match inputs.link.lookup(name) {
        Some(Definition::Object(symbol)) if is_code(symbol) => Some(symbol),
        _ => None,
    };
    let own = || {
        let mut symbols = (1..file.symbols.len() as u32).map(|index| SymbolRef { object, index });
        symbols.find(|&symbol| is_code(symbol) && inputs.symbol_name(symbol) == name)
    };
    Some((global.filter(|symbol| symbol.object == object).or_else(own).or(global)?, 0))
}

//! The kernels that prevail: each a descriptor, the code that it starts, and its metadata entry.

use super::objects::Objects;
use super::summary::{self, Class, FunctionId};
use crate::base::ids::{ObjectId, SymbolRef};
use crate::elf::descriptor::{self, Descriptor};
use crate::elf::metadata::Entry;
use crate::elf::records::Reference;
use crate::elf::{Parsed, require, text};
use crate::gpu::Mode;
use libwild::hook::Definition;
use object::elf;

#[derive(Clone, Copy)]
pub struct Kernel {
    /// The object with its descriptor, and the position in that summary's `descriptors`.
    pub object: ObjectId,
    position: u32,
    /// The prevailing definition of its code.
    pub code_symbol: Option<SymbolRef>,
    /// The function there, in the object of `code_symbol`.
    pub function: Option<FunctionId>,
    /// The object with its metadata entry, and the entry's position there.
    pub entry: Option<(ObjectId, u32)>,
    /// The descriptor's LDS size, which is wanted for all kernels at once.
    pub reserved_lds: u32,
    pub is_local: bool,
    /// Whether its code has more than one symbol.
    pub has_aliases: bool,
}

/// The descriptor that a metadata entry names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// A position among the same object's kernels.
    Kernel(u32),
    /// A copy that did not prevail, or one that an earlier entry describes.
    Superseded,
    NotInThisObject,
}

impl Kernel {
    pub fn symbol<'a, 'data>(&self, objects: &'a Objects<'_, 'data>) -> &'a summary::Descriptor<'data> {
        &objects.summaries[self.object].descriptors[self.position as usize]
    }

    /// As the compiler wrote it.
    pub fn descriptor(&self, objects: &Objects) -> Descriptor {
        self.symbol(objects).contents.expect("only a valid descriptor makes a kernel")
    }

    pub fn metadata<'a, 'data>(&self, objects: &'a Objects<'_, 'data>) -> Option<&'a Entry<'data>> {
        self.entry.map(|(object, position)| &objects.summaries[object].metadata.entries[position as usize])
    }

    pub fn mode(&self, objects: &Objects) -> Mode {
        self.descriptor(objects).mode(&objects.target)
    }

    /// The kernel and its file, for messages.
    pub fn label(&self, objects: &Objects) -> String {
        let name = self.symbol(objects).kernel_name();
        format!("kernel '{}' ({})", objects.options.short_name(name), objects.origin(self.object, name))
    }
}

/// An object's kernels in the order of their descriptors, and the owner of each of its metadata entries.
pub fn find(objects: &Objects, object: ObjectId) -> Parsed<(Vec<Kernel>, Vec<Owner>)> {
    let summary = &objects.summaries[object];
    let mut kernels = Vec::with_capacity(summary.descriptors.len());
    let mut by_name = Vec::with_capacity(summary.descriptors.len());
    for (position, candidate) in (0..).zip(&summary.descriptors) {
        if !objects.prevails(object, candidate.symbol)
            || !objects.is_linked(object, candidate.address.section)
        {
            by_name.push((candidate.full_name, Owner::Superseded));
        } else if let Some(kernel) = kernel(objects, object, position)? {
            by_name.push((candidate.full_name, Owner::Kernel(kernels.len() as u32)));
            kernels.push(kernel);
        }
    }
    for pair in kernels.windows(2) {
        let first = pair[0].symbol(objects);
        let second = pair[1].symbol(objects);
        let distance = second.address.offset.wrapping_sub(first.address.offset);
        require!(
            first.address.section != second.address.section
                || distance == 0
                || distance >= descriptor::SIZE as u64,
            "the descriptors of '{}' and '{}' overlap",
            text(first.kernel_name()),
            text(second.kernel_name())
        );
    }

    let owners: Vec<_> = if summary.has_entries_in_order {
        by_name.iter().map(|(_, owner)| *owner).collect()
    } else {
        owners_by_name(by_name, &summary.metadata.entries)
    };
    for (position, owner) in (0..).zip(&owners) {
        if let Owner::Kernel(kernel) = *owner {
            kernels[kernel as usize].entry = Some((object, position));
        }
    }
    Ok((kernels, owners))
}

/// After a partial link, local kernels can share a name. They are in the order of their entries.
fn owners_by_name(mut by_name: Vec<(&[u8], Owner)>, entries: &[Entry]) -> Vec<Owner> {
    by_name.sort_by_key(|(name, _)| *name);
    let owner = |entry: &Entry| {
        let first = by_name.partition_point(|(name, _)| *name < entry.symbol);
        let mut owner = Owner::NotInThisObject;
        for (_, unclaimed) in by_name[first..].iter_mut().take_while(|(name, _)| *name == entry.symbol) {
            owner = std::mem::replace(unclaimed, Owner::Superseded);
            if owner != Owner::Superseded {
                break;
            }
        }
        owner
    };
    entries.iter().map(owner).collect()
}

/// `None` if the symbol is a variable that only happens to end in `.kd`.
fn kernel(objects: &Objects, object: ObjectId, position: u32) -> Parsed<Option<Kernel>> {
    let summary = &objects.summaries[object];
    let candidate = &summary.descriptors[position as usize];
    let by_relocation =
        candidate.entry.map(|Reference { symbol, addend }| (SymbolRef { object, index: symbol }, addend));
    let Some((named, addend)) =
        by_relocation.or_else(|| Some((code_by_name(objects, object, candidate.kernel_name())?, 0)))
    else {
        return Ok(None);
    };
    let code_symbol = objects
        .link
        .winner(named)
        .filter(|code| objects.summaries[code.object].symbols[code.index].class != Class::Undefined);
    if let Some(code) = code_symbol.filter(|code| code.object != object && named.object == object) {
        require!(
            summary.symbols[named.index].class == Class::Undefined,
            "kernel '{}' keeps its descriptor, but its code is replaced by a function in {}; rename one of them",
            objects.options.readable(candidate.kernel_name()),
            objects.file_name(code.object)
        );
    }
    let Some(contents) = candidate.contents else {
        return Err(format!(
            "'{}' is not a 64-byte kernel descriptor in a loaded section",
            text(candidate.full_name)
        ));
    };
    let function = code_symbol.and_then(|code| {
        let owner = &objects.summaries[code.object];
        let named = owner.symbols[code.index]
            .function
            .filter(|&id| addend == 0 && owner.functions[id].symbol == Some(code.index));
        named.or_else(|| owner.function_at(owner.file.address_of(code.index, addend)?))
    });
    let has_aliases = code_symbol
        .zip(function)
        .is_some_and(|(code, id)| objects.summaries[code.object].functions[id].has_aliases);
    Ok(Some(Kernel {
        object,
        position,
        code_symbol,
        function,
        entry: None,
        reserved_lds: contents.get(descriptor::LDS_BYTES),
        is_local: summary.symbols[candidate.symbol].is_local,
        has_aliases,
    }))
}

/// For a descriptor whose entry point has no relocation.
fn code_by_name(objects: &Objects, object: ObjectId, name: &[u8]) -> Option<SymbolRef> {
    let is_code = |symbol: SymbolRef| {
        let file = objects.file(symbol.object);
        file.section_of(symbol.index).is_some_and(|section| file.has_flag(section, elf::SHF_EXECINSTR))
    };
    let global = match objects.link.lookup(name) {
        Some(Definition::Object(symbol)) if is_code(symbol) => Some(symbol),
        _ => None,
    };
    let own = || {
        let mut symbols = objects.file(object).all_symbols().map(|(index, _)| SymbolRef { object, index });
        symbols.find(|&symbol| is_code(symbol) && objects.symbol_name(symbol) == name)
    };
    global.filter(|symbol| symbol.object == object).or_else(own).or(global)
}

//! All that the link needs from one object, read in one go while the object is in the processor's
//! cache. A summary knows nothing of other objects, so it is made before symbols are resolved.

mod descriptors;
mod functions;
mod groups;
mod mentions;
mod unit;

pub use descriptors::Descriptor;
pub use functions::{Edge, Function, FunctionId};
pub use groups::{Anchor, Comdat};
pub use mentions::{Explained, Mention};

use super::input::CompiledUnit;
use crate::base::ids::{Id as _, IdVec, SectionId, SymbolId};
use crate::base::options::Options;
use crate::elf::code::Code;
use crate::elf::file::{Address, ObjectFile};
use crate::elf::metadata::Metadata;
use crate::elf::records::IF_PRELINKED;
use crate::elf::relocation::is_relocation_section;
use crate::elf::symbol::{NAMED_BARRIER_PREFIX, SymbolExt as _, is_file_local_lds};
use crate::elf::{Parsed, require};
use crate::gpu::Target;
use object::{LittleEndian as LE, elf};

pub struct Summary<'data> {
    pub file: ObjectFile<'data>,
    pub symbols: IdVec<SymbolId, Symbol>,
    /// One for each symbol of class `Lds`, in their order.
    pub lds: Vec<LdsSymbol<'data>>,
    /// Sorted by address.
    pub functions: IdVec<FunctionId, Function>,
    /// What the records, or the facts of a closed unit, say that functions call and use.
    pub edges: Vec<Edge>,
    /// The distinct type ids, which `edges` refer to by position.
    pub type_ids: Vec<&'data [u8]>,
    /// The relocations that could concern code, LDS or an undefined symbol.
    pub mentions: Vec<Mention>,
    /// Sorted by address.
    pub descriptors: Vec<Descriptor<'data>>,
    pub metadata: Metadata<'data>,
    /// Whether entry N of the metadata names descriptor N, each of which has an entry point. Compilers
    /// write them so.
    pub has_entries_in_order: bool,
    pub comdats: Vec<Comdat<'data>>,
    /// The tables and records, which are for the linker and not for the output.
    pub linker_sections: Vec<SectionId>,
    /// The size of its code and data.
    pub loaded_bytes: u64,
    pub is_closed_unit: bool,
    /// In a closed unit: the most that realigning the stack adds to a frame, for the functions where it may.
    pub frame_padding: Vec<(FunctionId, u64)>,
    gpu_major: u8,
}

/// The few bits of a symbol table entry that later stages look at for every symbol.
#[derive(Clone, Copy)]
pub struct Symbol {
    pub class: Class,
    pub is_local: bool,
    pub is_weak: bool,
    /// The function that this object's own definition is in.
    pub function: Option<FunctionId>,
}

/// A declaration of an LDS variable or a named barrier.
pub struct LdsSymbol<'data> {
    pub name: &'data [u8],
    pub size: u64,
    pub alignment: u64,
    pub is_barrier: bool,
    pub is_file_local: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Undefined,
    /// `SHN_AMDGPU_LDS`
    Lds,
    Common,
    Defined,
}

impl<'data> Summary<'data> {
    /// `file` must have passed `screen`.
    pub fn read(file: ObjectFile<'data>, unit: Option<&CompiledUnit>, options: &Options) -> Parsed<Self> {
        let file = file.with_tables()?;
        let is_for_linker = |(id, section): &(SectionId, &crate::elf::file::Section)| {
            is_relocation_section(section)
                || matches!(section.sh_type.get(LE), elf::SHT_GROUP | elf::SHT_SYMTAB | elf::SHT_STRTAB)
                || file.record_sections.contains(id)
        };
        let loaded = file.all_sections().filter(|(id, section)| {
            section.sh_type.get(LE) == elf::SHT_PROGBITS && file.has_flag(*id, elf::SHF_ALLOC)
        });
        let mut summary = Self {
            symbols: file.symbols.iter().map(Symbol::new).collect(),
            lds: LdsSymbol::all_of(&file),
            functions: IdVec::default(),
            edges: Vec::new(),
            type_ids: Vec::new(),
            mentions: Vec::new(),
            descriptors: Vec::new(),
            metadata: Metadata::default(),
            has_entries_in_order: false,
            comdats: groups::read(&file),
            linker_sections: file.all_sections().filter(is_for_linker).map(|(id, _)| id).collect(),
            loaded_bytes: loaded.map(|(_, section)| section.sh_size.get(LE)).sum(),
            is_closed_unit: unit.is_some_and(|unit| unit.is_closed),
            frame_padding: Vec::new(),
            gpu_major: 0,
            file,
        };
        // An unknown GPU is reported when the objects' targets are compared.
        let Ok(target) = Target::of(summary.file.header) else { return Ok(summary) };
        summary.gpu_major = target.gpu.major as u8;
        functions::read(&mut summary, &target, options)?;
        if let Some(unit) = unit {
            unit::add_facts(&mut summary, unit, &target.gpu)?;
        }
        // Other runtimes have no descriptors, and another kind of document in their notes.
        if target.is_hsa() {
            summary.metadata = Metadata::read(&summary.file)?;
            descriptors::read(&mut summary);
        }
        // Joined tables of strings look valid, but all offsets past the first table's are wrong.
        require!(
            summary.metadata.note_count < 2 || summary.type_ids.is_empty(),
            "it was joined from several objects, and its type ids may not have been renumbered{IF_PRELINKED}"
        );
        summary.mentions = mentions::read(&summary);
        Ok(summary)
    }

    /// The function that starts at an address.
    pub fn function_at(&self, address: Address) -> Option<FunctionId> {
        self.functions.binary_search_by_key(&address, |function| function.address).ok().map(FunctionId::new)
    }

    /// The last function to start at or before an address, in its section.
    pub fn function_around(&self, address: Address) -> Option<FunctionId> {
        let function = FunctionId::new(
            self.functions.partition_point(|function| function.address <= address).checked_sub(1)?,
        );
        (self.functions[function].address.section == address.section).then_some(function)
    }

    /// The symbols at the start of a function.
    pub fn names(&self, function: FunctionId) -> impl Iterator<Item = SymbolId> + '_ {
        let Function { address, symbol, has_aliases, .. } = self.functions[function];
        let is_alias = move |&other: &SymbolId| {
            Some(other) != symbol
                && self.symbols[other].function == Some(function)
                && self.file.address_of(other, 0) == Some(address)
        };
        symbol
            .into_iter()
            .chain(self.symbols.ids().take(if has_aliases { usize::MAX } else { 0 }).filter(is_alias))
    }

    /// A function's instructions, up to the next function if it has no size.
    pub fn code(&self, function: FunctionId) -> Code<'data> {
        let Function { address, size, .. } = self.functions[function];
        let rest = self.file.contents(address.section).get(address.offset as usize..).unwrap_or_default();
        let next =
            self.functions.get(function.plus(1)).filter(|next| next.address.section == address.section);
        let size = if size != 0 {
            size.into()
        } else {
            next.map_or(u64::MAX, |next| next.address.offset - address.offset)
        };
        Code { bytes: &rest[..rest.len().min(size as usize)], major: self.gpu_major }
    }
}

impl<'data> LdsSymbol<'data> {
    fn all_of(file: &ObjectFile<'data>) -> Vec<Self> {
        let declared = file.all_symbols().filter(|(_, entry)| entry.is_lds());
        let mut all = Vec::with_capacity(declared.clone().count());
        for (index, entry) in declared {
            let name = file.symbol_name(index);
            all.push(Self {
                name,
                size: entry.size(),
                alignment: entry.value(),
                is_barrier: name.starts_with(NAMED_BARRIER_PREFIX),
                is_file_local: is_file_local_lds(name),
            });
        }
        all
    }
}

impl Symbol {
    fn new(entry: &libwild::hook::Symbol) -> Self {
        let class = match entry {
            _ if entry.is_undefined() => Class::Undefined,
            _ if entry.is_lds() => Class::Lds,
            _ if entry.is_common() => Class::Common,
            _ => Class::Defined,
        };
        Self { class, is_local: entry.is_local(), is_weak: entry.is_weak(), function: None }
    }
}

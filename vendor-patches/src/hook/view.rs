//! What the hook can read.

use super::Symbol;
use crate::elf::Elf64;
use crate::platform::{Args as _, Symbol as _};
use crate::resolution::{ResolvedFile, ResolvedGroup, ResolvedObject, SectionSlot};
use crate::symbol::UnversionedSymbolName;
use crate::symbol_db::{SymbolDb, SymbolId};
use crate::value_flags::{FlagsForSymbol as _, PerSymbolFlags};
use std::fmt::Display;

/// An entry in the symbol table of a loaded object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SymbolRef {
    pub object: u32,
    pub index: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Definition {
    /// The definition that won.
    Object(SymbolRef),
    /// Nothing defines the name. One of the references to it stands for all of them.
    Undefined(SymbolRef),
    /// The linker, a script or a shared library defines it.
    Elsewhere,
}

/// A link after symbol resolution. Its objects are numbered in command-line order, leaving out
/// archive members that nothing needs.
pub struct Link<'link, 'data> {
    symbol_db: &'link SymbolDb<'data, Elf64>,
    flags: &'link PerSymbolFlags,
    objects: Vec<&'link ResolvedObject<'data, Elf64>>,
    /// Indexed by wild's group, then its file.
    object_numbers: Vec<Vec<Option<u32>>>,
}

impl<'link, 'data> Link<'link, 'data> {
    pub(super) fn new(
        symbol_db: &'link SymbolDb<'data, Elf64>,
        flags: &'link PerSymbolFlags,
        groups: &'link [ResolvedGroup<'data, Elf64>],
    ) -> Self {
        let mut objects = Vec::new();
        let mut number = |file: &'link ResolvedFile<'data, Elf64>| match file {
            ResolvedFile::Object(object) => {
                objects.push(object);
                Some(objects.len() as u32 - 1)
            }
            _ => None,
        };
        let object_numbers =
            (groups.iter()).map(|group| group.files.iter().map(&mut number).collect()).collect();
        Self { symbol_db, flags, objects, object_numbers }
    }

    pub fn object_count(&self) -> u32 {
        self.objects.len() as u32
    }

    pub fn object_name(&self, object: u32) -> &'link (dyn Display + Sync) {
        self.objects[object as usize]
    }

    /// The whole file, as it was read.
    #[inline]
    pub fn object_data(&self, object: u32) -> &'data [u8] {
        self.objects[object as usize].common.object.data
    }

    #[inline]
    pub fn symbol(&self, symbol: SymbolRef) -> &'data Symbol {
        let file = self.objects[symbol.object as usize].common.object;
        &file.symbols.symbols()[symbol.index as usize]
    }

    #[inline]
    pub fn definition(&self, symbol: SymbolRef) -> Definition {
        self.resolve(self.id(symbol))
    }

    pub fn lookup(&self, name: &[u8]) -> Option<Definition> {
        let name = UnversionedSymbolName::prehashed(name);
        Some(self.resolve(self.symbol_db.get_unversioned(&name)?))
    }

    /// Whether a definition will be in the dynamic symbol table of a shared output.
    pub fn is_exported(&self, definition: SymbolRef) -> bool {
        let symbol = self.symbol(definition);
        let input = self.objects[definition.object as usize].common.input;
        let flags = self.flags.flags_for_symbol(self.id(definition));
        let args = self.symbol_db.args;
        self.symbol_db.output_kind.is_shared_object()
            && !flags.is_symtab_local(symbol)
            && !symbol.is_hidden()
            && (!input.has_archive_semantics() || args.should_export_dynamic(input.lib_name()))
    }

    /// Whether wild, by a rule of its own or a linker script's, leaves a section out.
    #[inline]
    pub fn is_discarded(&self, object: u32, section: u32) -> bool {
        let slot = self.objects[object as usize].sections.get(section as usize);
        matches!(slot, None | Some(SectionSlot::Discard))
    }

    /// Copies bytes to memory that lasts as long as the link.
    pub fn keep(&self, bytes: &[u8]) -> &'data [u8] {
        self.symbol_db.herd.get().alloc_slice_copy(bytes)
    }

    #[inline]
    fn id(&self, symbol: SymbolRef) -> SymbolId {
        let range = self.objects[symbol.object as usize].common.symbol_id_range;
        range.offset_to_id(symbol.index as usize)
    }

    #[inline]
    fn resolve(&self, id: SymbolId) -> Definition {
        let id = self.symbol_db.definition(id);
        let file = self.symbol_db.file_id_for_symbol(id);
        let Some(object) = self.object_numbers[file.group()][file.file()] else {
            return Definition::Elsewhere;
        };
        let range = self.objects[object as usize].common.symbol_id_range;
        let index = range.id_to_offset(id) as u32;
        let symbol = SymbolRef { object, index };
        if self.symbol(symbol).is_undefined() {
            Definition::Undefined(symbol)
        } else {
            Definition::Object(symbol)
        }
    }
}

//! What the hook can read.

use super::Symbol;
use crate::elf::Elf64;
use crate::platform::{Args as _, ObjectFile as _, Symbol as _};
use crate::resolution::{ResolvedFile, ResolvedGroup, ResolvedObject, SectionSlot};
use crate::symbol::UnversionedSymbolName;
use crate::symbol_db::{SymbolDb, SymbolId, SymbolIdRange};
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
    /// By object. They are in `objects` too, but slower to reach there.
    id_ranges: Vec<SymbolIdRange>,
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
        let id_ranges = objects.iter().map(|object| object.common.symbol_id_range).collect();
        Self { symbol_db, flags, objects, id_ranges, object_numbers }
    }

    pub fn object_count(&self) -> u32 {
        self.objects.len() as u32
    }

    pub fn object_name(&self, object: u32) -> &'link (dyn Display + Sync) {
        self.objects[object as usize]
    }

    /// Starts loading an object's tables into the processor's cache, if there is such an object.
    pub fn prefetch_object(&self, object: u32) {
        self.objects.get(object as usize).inspect(|it| it.common.object.prefetch());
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

    /// The entry that a name resolved to, defined or not, if that is in an object. Unlike
    /// `definition`, this reads no symbol table.
    #[inline]
    pub fn winner(&self, symbol: SymbolRef) -> Option<SymbolRef> {
        let id = self.id(symbol);
        if self.symbol_db.is_canonical(id) { Some(symbol) } else { self.winner_of(id) }
    }

    /// More than any `symbol_number`.
    pub fn symbol_count(&self) -> usize {
        self.symbol_db.num_symbols()
    }

    #[inline]
    pub fn symbol_number(&self, symbol: SymbolRef) -> usize {
        self.id(symbol).as_usize()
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
        self.id_ranges[symbol.object as usize].offset_to_id(symbol.index as usize)
    }

    #[inline]
    fn winner_of(&self, id: SymbolId) -> Option<SymbolRef> {
        let id = self.symbol_db.definition(id);
        let file = self.symbol_db.file_id_for_symbol(id);
        let object = self.object_numbers[file.group()][file.file()]?;
        Some(SymbolRef { object, index: self.id_ranges[object as usize].id_to_offset(id) as u32 })
    }

    #[inline]
    fn resolve(&self, id: SymbolId) -> Definition {
        match self.winner_of(id) {
            Some(symbol) if self.symbol(symbol).is_undefined() => Definition::Undefined(symbol),
            Some(symbol) => Definition::Object(symbol),
            None => Definition::Elsewhere,
        }
    }
}

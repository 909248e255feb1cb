//! What the hook can read.

use super::Symbol;
use crate::elf::Elf64;
use crate::grouping::Group;
use crate::ids::{Id, IdVec};
use crate::platform::{Args as _, Symbol as _};
use crate::prefetch;
use crate::resolution::{ResolvedFile, ResolvedGroup, ResolvedObject, SectionSlot};
use crate::symbol::UnversionedSymbolName;
use crate::symbol_db::{SymbolDb, SymbolId as LinkWideId, SymbolIdRange};
use crate::value_flags::{FlagsForSymbol as _, PerSymbolFlags};
use std::fmt::Display;

crate::ids! {
    /// A position among a job's inputs.
    pub struct InputId;
    /// An object of the link. They are numbered in command-line order, leaving out archive members
    /// that nothing needs.
    pub struct ObjectId;
    /// An index into an object's section header table.
    pub struct SectionId;
    /// An index into an object's symbol table.
    pub struct SymbolId;
}

/// An entry in the symbol table of a loaded object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SymbolRef {
    pub object: ObjectId,
    pub index: SymbolId,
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

/// A link after symbol resolution.
pub struct Link<'link, 'data> {
    pub(super) symbol_db: &'link SymbolDb<'data, Elf64>,
    flags: &'link PerSymbolFlags,
    objects: IdVec<ObjectId, &'link ResolvedObject<'data, Elf64>>,
    /// They are in `objects` too, but slower to reach there.
    id_ranges: IdVec<ObjectId, SymbolIdRange>,
    inputs: IdVec<ObjectId, InputId>,
    /// Indexed by wild's group, then its file.
    object_numbers: Vec<Vec<Option<ObjectId>>>,
}

impl<'link, 'data> Link<'link, 'data> {
    pub(super) fn new(
        symbol_db: &'link SymbolDb<'data, Elf64>,
        flags: &'link PerSymbolFlags,
        groups: &'link [ResolvedGroup<'data, Elf64>],
    ) -> Self {
        let mut objects = IdVec::default();
        let mut number = |file: &'link ResolvedFile<'data, Elf64>| match file {
            ResolvedFile::Object(object) => Some(objects.push(object)),
            _ => None,
        };
        let object_numbers: Vec<Vec<_>> =
            (groups.iter()).map(|group| group.files.iter().map(&mut number).collect()).collect();
        let id_ranges = objects.iter().map(|object| object.common.symbol_id_range).collect();
        let given = symbol_db.groups.iter().flat_map(|group| match group {
            Group::Objects(objects) => *objects,
            _ => &[],
        });
        let mut inputs = IdVec::default();
        for (position, input) in given.enumerate() {
            if object_numbers[input.file_id.group()][input.file_id.file()].is_some() {
                inputs.push(InputId::new(position));
            }
        }
        Self { symbol_db, flags, objects, id_ranges, inputs, object_numbers }
    }

    #[inline]
    pub fn input(&self, object: ObjectId) -> InputId {
        self.inputs[object]
    }

    pub fn objects(&self) -> impl ExactSizeIterator<Item = ObjectId> + Clone + use<> {
        ObjectId::up_to(self.objects.len())
    }

    pub fn object_name(&self, object: ObjectId) -> &'link (dyn Display + Sync) {
        self.objects[object]
    }

    /// Whether it was linked only because something needed it.
    pub fn is_optional(&self, object: ObjectId) -> bool {
        let input = self.objects[object].common.input;
        input.has_archive_semantics() && !input.file.modifiers.whole_archive
    }

    /// The whole file, as it was read.
    #[inline]
    pub fn object_data(&self, object: ObjectId) -> &'data [u8] {
        self.objects[object].common.object.data
    }

    #[inline]
    pub fn symbol(&self, symbol: SymbolRef) -> &'data Symbol {
        let file = self.objects[symbol.object].common.object;
        &file.symbols.symbols()[symbol.index.index()]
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

    /// Whether an entry is its own `winner`. This reads nothing about other objects.
    #[inline]
    pub fn stands_for_its_name(&self, symbol: SymbolRef) -> bool {
        let id = self.id(symbol);
        self.symbol_db.is_canonical(id) || self.symbol_db.definition(id) == id
    }

    /// Prefetches what `winner` will read for an object's symbols, and their winners' entries in a table that
    /// goes by `symbol_number`.
    #[inline]
    pub fn prefetch_winners<T>(&self, object: ObjectId, table: &[T]) {
        for id in self.id_ranges[object].into_iter().take(prefetch::MOST_SYMBOLS) {
            let winner = self.symbol_db.definition(id).as_usize();
            prefetch::item(&self.symbol_db.symbol_file_ids[winner]);
            prefetch::item(&table[winner]);
        }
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
        let input = self.objects[definition.object].common.input;
        let flags = self.flags.flags_for_symbol(self.id(definition));
        let args = self.symbol_db.args;
        self.symbol_db.output_kind.is_shared_object()
            && !flags.is_symtab_local(symbol)
            && !symbol.is_hidden()
            && (!input.has_archive_semantics() || args.should_export_dynamic(input.lib_name()))
    }

    /// Whether a version script, or hidden visibility, keeps a global definition from being exported.
    #[inline]
    pub fn is_made_local(&self, definition: SymbolRef) -> bool {
        self.flags.flags_for_symbol(self.id(definition)).is_downgraded_to_local()
    }

    /// Whether `--wrap` redirects references to this name.
    pub fn is_wrapped(&self, name: &[u8]) -> bool {
        self.symbol_db.args.symbol_names_to_wrap().iter().any(|wrapped| wrapped.as_bytes() == name)
    }

    /// Whether wild, by a rule of its own or a linker script's, leaves a section out.
    #[inline]
    pub fn is_discarded(&self, object: ObjectId, section: SectionId) -> bool {
        let slot = self.objects[object].sections.get(section.index());
        matches!(slot, None | Some(SectionSlot::Discard))
    }

    /// Copies bytes to memory that lasts as long as the link.
    pub fn keep(&self, bytes: &[u8]) -> &'data [u8] {
        self.symbol_db.herd.get().alloc_slice_copy(bytes)
    }

    #[inline]
    pub(super) fn id(&self, symbol: SymbolRef) -> LinkWideId {
        self.id_ranges[symbol.object].offset_to_id(symbol.index.index())
    }

    #[inline]
    fn winner_of(&self, id: LinkWideId) -> Option<SymbolRef> {
        let id = self.symbol_db.definition(id);
        let file = self.symbol_db.file_id_for_symbol(id);
        let object = self.object_numbers[file.group()][file.file()]?;
        Some(SymbolRef { object, index: SymbolId::new(self.id_ranges[object].id_to_offset(id)) })
    }

    #[inline]
    pub(super) fn resolve(&self, id: LinkWideId) -> Definition {
        match self.winner_of(id) {
            Some(symbol) if self.symbol(symbol).is_undefined() => Definition::Undefined(symbol),
            Some(symbol) => Definition::Object(symbol),
            None => Definition::Elsewhere,
        }
    }
}

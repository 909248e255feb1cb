//! Asks the processor for what a step of the link is about to read.
//!
//! A link sweeps over its objects many times. With thousands of them, an object's tables have left the cache
//! since the last sweep, and a symbol's definition is in another object, several pointers away. A step that
//! meets those misses one by one waits for each. So a short loop asks for them all first, and they overlap.

use crate::elf::{Elf, ElfClass, File, Rela, RelocationList};
use crate::grouping::SequencedInput;
use crate::hash::{PreHashed, hash_bytes};
use crate::layout::{DynamicSymbolDefinition, FileLayout, GraphResources, Layout};
use crate::layout::{ObjectLayout, ObjectLayoutState};
use crate::platform::{ObjectFile as _, Platform};
use crate::resolution::{ResolvedFile, SectionSlot};
use crate::symbol_db::{SymbolDb, SymbolId};
use crate::value_flags::AtomicPerSymbolFlags;
use object::read::elf::Rela as _;
use object::{LittleEndian, SectionIndex};

const LINE_BYTES: usize = 64;
/// More of one table would push its start out of the cache, and is read quickly enough in order.
const MOST_BYTES: usize = 4096;
pub(crate) const MOST_SYMBOLS: usize = 256;

/// The start of a table.
#[inline]
fn table<T>(table: &[T]) {
    item(&table[..table.len().min(MOST_BYTES / size_of::<T>())]);
}

/// An object's section headers, symbols and names.
pub(crate) fn tables<C: ElfClass>(file: &File<C>) {
    table(file.sections.iter().as_slice());
    table(file.edited_symbols());
    if let Ok(header) = file.section(file.symbols.string_section()) {
        table(file.raw_section_data(header).unwrap_or_default());
    }
}

/// Finds an entry of the symbol map without reading its name.
#[derive(Hash)]
pub(crate) struct AnyWithHash(pub(crate) u64);

impl<Name> hashbrown::Equivalent<PreHashed<Name>> for AnyWithHash {
    #[inline]
    fn equivalent(&self, key: &PreHashed<Name>) -> bool {
        key.hash() == self.0
    }
}

/// What resolving an object's undefined symbols will read. `definitions` starts at symbol `first`.
pub(crate) fn lookups<'data, P: Platform>(
    file: &P::File<'data>,
    first: usize,
    definitions: &[SymbolId],
    symbol_db: &SymbolDb<'data, P>,
    flags: &AtomicPerSymbolFlags,
) {
    file.prefetch_tables();
    let mut hashes = [0; MOST_SYMBOLS];
    let mut count = 0;
    for (symbol, definition) in file.symbols_iter().skip(first).zip(definitions).take(MOST_SYMBOLS) {
        if definition.is_undefined()
            && let Ok(name) = file.symbol_name(symbol)
        {
            hashes[count] = hash_bytes(name);
            count += 1;
        }
    }
    for &hash in &hashes[..count] {
        if let Some((name, id)) = symbol_db.any_with_hash(hash) {
            item(name);
            item(flags.get_atomic(id));
            if let SequencedInput::Object(definer) = symbol_db.file(symbol_db.file_id_for_symbol(id)) {
                item(&definer.parsed.object);
            }
        }
    }
}

/// One thread looks up all of these names.
pub(crate) fn custom_section_names<P: Platform>(files: &[ResolvedFile<P>]) {
    for file in files {
        if let ResolvedFile::Object(object) = file {
            for section in &object.custom_sections {
                item(section.identity.section_name().0);
            }
        }
    }
}

/// What scanning a section's relocations will read about their symbols.
#[inline]
pub(crate) fn scanned_relocations<'data, C: ElfClass>(
    relocations: &[Rela<C>],
    object: &ObjectLayoutState<'data, Elf<C>>,
    resources: &GraphResources<'data, '_, Elf<C>>,
) {
    table(relocations);
    for relocation in relocations.iter().take(MOST_SYMBOLS) {
        let index = relocation.r_sym(LittleEndian, false) as usize;
        if index < object.symbol_id_range.len() {
            let id = resources.symbol_db.definition(object.symbol_id_range.offset_to_id(index));
            item(resources.per_symbol_flags.get_atomic(id));
            item(&resources.symbol_db.symbol_file_ids[id.as_usize()]);
        }
    }
}

/// An object's tables and relocations, and the addresses of the symbols that it names.
pub(crate) fn object_to_write<'data, C: ElfClass>(
    object: &ObjectLayout<'data, Elf<C>>,
    layout: &Layout<'data, Elf<C>>,
) {
    table(&object.sections);
    table(&object.section_resolutions);
    tables(object.object);
    for (index, slot) in object.sections.iter().enumerate().take(MOST_SYMBOLS) {
        if matches!(slot, SectionSlot::Loaded(_))
            && let Ok(RelocationList::Rela(relocations)) = object.relocations(SectionIndex(index))
        {
            table(relocations);
        }
    }
    for own in object.symbol_id_range.into_iter().take(MOST_SYMBOLS) {
        let id = layout.symbol_db.definition(own).as_usize();
        item(&layout.symbol_resolutions.resolutions[id]);
        item(&layout.per_symbol_flags.flags[id]);
    }
}

/// Dynamic symbols are in the order of their hashes, so each is in another file than the last. One more
/// pointer of a symbol is followed each time that it comes four places nearer. `coming` starts with the symbol
/// that is written next.
#[inline]
pub(crate) fn dynamic_symbols<'data, C: ElfClass>(
    coming: &[DynamicSymbolDefinition<'data, Elf<C>>],
    layout: &Layout<'data, Elf<C>>,
) {
    let symbol_db = &layout.symbol_db;
    let file_at = |distance: usize| {
        let id = coming.get(distance)?.symbol_id;
        Some((id, layout.file_layout(symbol_db.file_id_for_symbol(id))))
    };
    if let Some(symbol) = coming.get(20) {
        item(symbol.name);
        item(&symbol_db.symbol_file_ids[symbol.symbol_id.as_usize()]);
        item(&layout.symbol_resolutions.resolutions[symbol.symbol_id.as_usize()]);
    }
    if let Some((_, file)) = file_at(16) {
        item(file);
    }
    if let Some((_, FileLayout::Object(object))) = file_at(12) {
        item(object.object);
    }
    if let Some((id, FileLayout::Object(object))) = file_at(8)
        && let Ok(entry) = object.object.symbol(id.to_input(object.symbol_id_range))
    {
        item(entry);
        object.sections.first().inspect(|it| item(*it));
        symbol_db.section_part_ids[object.section_id_range.as_usize()].first().inspect(|it| item(*it));
    }
}

/// This is only a hint, and does nothing on other processors than x86-64.
#[inline]
pub fn item<T: ?Sized>(item: &T) {
    for _offset in (0..size_of_val(item)).step_by(LINE_BYTES) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every such processor has the instruction, and it cannot fault.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(item).cast::<i8>().add(_offset));
        }
    }
}

//! Asks the processor for what writing `.dynsym` is about to read.
//!
//! Dynamic symbols are in the order of their hashes, so each is in another file than the last, and several
//! pointers away. In a link of thousands of files each of those is a cache miss. So one more pointer of a
//! symbol is followed each time that it comes four places nearer, and the misses overlap.

use crate::elf::{Elf, ElfClass};
use crate::layout::{DynamicSymbolDefinition, FileLayout, Layout};
use crate::platform::ObjectFile as _;

const LINE_BYTES: usize = 64;

/// `coming` starts with the symbol that is written next.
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
pub(crate) fn item<T: ?Sized>(item: &T) {
    for _offset in (0..size_of_val(item)).step_by(LINE_BYTES) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every such processor has the instruction, and it cannot fault.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(item).cast::<i8>().add(_offset));
        }
    }
}

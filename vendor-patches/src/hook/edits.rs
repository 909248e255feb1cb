//! What the hook can change, and how wild's state takes the changes.

use super::{ObjectId, Relocation, SectionId, Symbol, SymbolId};
use crate::elf::{Class64, Elf64, ElfClass, Rela, SymtabEntry};
use crate::error::Result;
use crate::ids::{Id as _, IdVec};
use crate::platform::ObjectFile as _;
use crate::resolution::{ResolvedObject, SectionSlot};
use crate::symbol_db::SymbolDb;
use crate::value_flags::{AtomicPerSymbolFlags, AtomicValueFlags, ValueFlags};
use crate::writable_elf::WritableSymbol as _;
use crate::{bail, ensure};
use object::{LittleEndian, SectionIndex, elf};
use rayon::prelude::*;

pub struct Edits<'data> {
    pub header: Header,
    pub objects: IdVec<ObjectId, ObjectEdits<'data>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Header {
    pub os_abi: u8,
    pub abi_version: u8,
    pub flags: u32,
}

/// An edited symbol must be the one that its name resolved to.
#[derive(Default)]
pub struct ObjectEdits<'data> {
    pub symbols: Vec<(SymbolId, SymbolEdit)>,
    pub sections: Vec<(SectionId, SectionEdit<'data>)>,
}

pub enum SymbolEdit {
    /// Makes a symbol, defined or not, a typeless constant that is never exported.
    Absolute { value: u64, size: u64, hidden: bool },
    /// Sets the alignment of a common symbol.
    Align(u64),
    /// Resolves an undefined symbol to zero now, instead of leaving it to the loader.
    Null,
    /// Exports a symbol that a version script made local.
    Export,
}

pub enum SectionEdit<'data> {
    Discard,
    /// Protects the section from garbage collection.
    Keep,
    /// New contents of any size, in pieces that are joined only in the output.
    Contents(Vec<&'data [u8]>),
    /// New relocations for this section.
    Relocations(Vec<Relocation>),
}

/// What wild reads in place of parts of a file. The lists are sorted by section index.
pub(crate) struct FileEdits<'data, C: ElfClass> {
    pub(crate) symbols: &'data [SymtabEntry<C>],
    contents: &'data [(usize, Pieces<'data>)],
    relocations: &'data [(usize, &'data [Rela<C>])],
}

impl<'data, C: ElfClass> FileEdits<'data, C> {
    #[inline]
    pub(crate) fn contents(&self, section: usize) -> Option<Pieces<'data>> {
        find(self.contents, section)
    }

    #[inline]
    pub(crate) fn relocations(&self, section: SectionIndex) -> Option<&'data [Rela<C>]> {
        find(self.relocations, section.0)
    }
}

#[inline]
fn find<T: Copy>(entries: &[(usize, T)], section: usize) -> Option<T> {
    let position = entries.binary_search_by_key(&section, |entry| entry.0);
    Some(entries[position.ok()?].1)
}

#[derive(Clone, Copy)]
pub(crate) struct Pieces<'data> {
    pieces: &'data [&'data [u8]],
    pub(crate) size: u64,
}

impl Pieces<'_> {
    pub(crate) fn copy_to(self, out: &mut [u8]) {
        copy_pieces(self.pieces, out);
    }
}

fn copy_pieces(pieces: &[&[u8]], mut out: &mut [u8]) {
    const PIECES_PER_TASK: usize = 1024;
    if pieces.len() > PIECES_PER_TASK {
        let (first, second) = pieces.split_at(pieces.len() / 2);
        let (first_out, second_out) = out.split_at_mut(total_size(first));
        rayon::join(|| copy_pieces(first, first_out), || copy_pieces(second, second_out));
        return;
    }
    for piece in pieces {
        let (head, rest) = out.split_at_mut(piece.len());
        head.copy_from_slice(piece);
        out = rest;
    }
}

fn total_size(pieces: &[&[u8]]) -> usize {
    pieces.iter().map(|piece| piece.len()).sum()
}

pub(super) fn apply<'data>(
    objects: Vec<&mut ResolvedObject<'data, Elf64>>,
    edits: Vec<ObjectEdits<'data>>,
    symbol_db: &SymbolDb<'data, Elf64>,
    flags: &AtomicPerSymbolFlags,
) -> Result {
    let work = objects.into_par_iter().zip_eq(edits);
    work.try_for_each_init(
        || symbol_db.herd.get(),
        |arena, (object, edits)| {
            let range = object.common.symbol_id_range;
            let mut symbols = object.common.object.symbols.symbols();
            if !edits.symbols.is_empty() {
                let copy = arena.alloc_slice_copy(symbols);
                for (index, edit) in edits.symbols {
                    let flags = flags.get_atomic(range.offset_to_id(index.index()));
                    edit_symbol(&mut copy[index.index()], flags, &edit)?;
                }
                symbols = copy;
            }
            ensure_all_claimed(object, symbols, symbol_db)?;
            let (contents, relocations) = edit_sections(object, edits.sections, arena)?;
            (object.common.object.edits).get_or_init(|| FileEdits::<Class64> {
                symbols,
                contents: arena.alloc_slice_copy(&contents),
                relocations: arena.alloc_slice_copy(&relocations),
            });
            Ok(())
        },
    )
}

fn edit_symbol(symbol: &mut Symbol, flags: &AtomicValueFlags, edit: &SymbolEdit) -> Result {
    match *edit {
        SymbolEdit::Absolute { value, size, hidden } => {
            symbol.set_section(elf::SHN_ABS);
            symbol.set_binding_and_type(symbol.st_bind(), elf::STT_NOTYPE);
            symbol.set_visibility(elf::STV_HIDDEN);
            symbol.set_value(value)?;
            symbol.set_size(size)?;
            flags.remove(ValueFlags::DYNAMIC | ValueFlags::DOWNGRADE_TO_LOCAL);
            flags.or_assign(ValueFlags::ABSOLUTE | ValueFlags::NON_INTERPOSABLE);
            if hidden {
                flags.or_assign(ValueFlags::DOWNGRADE_TO_LOCAL);
            }
        }
        SymbolEdit::Align(alignment) => symbol.set_value(alignment)?,
        SymbolEdit::Null => {
            symbol.set_value(0)?;
            flags.remove(ValueFlags::DYNAMIC);
            flags.or_assign(ValueFlags::NON_INTERPOSABLE);
        }
        SymbolEdit::Export => flags.remove(ValueFlags::DOWNGRADE_TO_LOCAL),
    }
    Ok(())
}

/// Wild would take the value of a symbol with a processor-specific section index for its address.
fn ensure_all_claimed(
    object: &ResolvedObject<Elf64>,
    symbols: &[Symbol],
    symbol_db: &SymbolDb<Elf64>,
) -> Result {
    for (symbol, id) in symbols.iter().zip(object.common.symbol_id_range) {
        let section = symbol.st_shndx.get(LittleEndian).0;
        ensure!(
            !(0xff00..=0xff1f).contains(&section) || !symbol_db.is_canonical(id),
            "{object}: symbol '{}' has section index {section:#x} and was given no address",
            symbol_db.symbol_name_for_display(id)
        );
    }
    Ok(())
}

type BySection<T> = Vec<(usize, T)>;

fn edit_sections<'data>(
    object: &mut ResolvedObject<'data, Elf64>,
    mut edits: Vec<(SectionId, SectionEdit<'data>)>,
    arena: &bumpalo_herd::Member<'data>,
) -> Result<(BySection<Pieces<'data>>, BySection<&'data [Relocation]>)> {
    let (mut contents, mut relocations) = (Vec::new(), Vec::new());
    edits.sort_by_key(|(section, _)| *section);
    for (section, edit) in edits {
        let section = section.index();
        let slot = &mut object.sections[section];
        match edit {
            SectionEdit::Discard => {
                *slot = SectionSlot::Discard;
                (object.string_merge_extras).retain(|strings| strings.index.0 != section);
            }
            SectionEdit::Keep => {
                if let SectionSlot::Unloaded(unloaded) = *slot {
                    *slot = SectionSlot::MustLoad(unloaded);
                }
            }
            SectionEdit::Contents(pieces) => {
                if slot.unloaded_mut().is_none() {
                    let file = object.common.object;
                    let name = file.section_display_name(SectionIndex(section));
                    bail!("{object}: section {name} is merged or discarded, and cannot be edited");
                }
                let size = total_size(&pieces) as u64;
                let pieces = &*arena.alloc_slice_copy(&pieces);
                contents.push((section, Pieces { pieces, size }));
            }
            SectionEdit::Relocations(new) => {
                relocations.push((section, &*arena.alloc_slice_copy(&new)));
            }
        }
    }
    Ok((contents, relocations))
}

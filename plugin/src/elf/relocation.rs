//! Relocations. REL and CREL are turned into RELA, so that the rest of the linker sees one form.

use super::file::{ObjectFile, Section};
use super::{Parsed, require};
use crate::base::ids::{Id as _, SectionId, SymbolId};
use libwild::hook::Relocation;
pub use libwild::relocation_types::*;
use object::read::elf::{Crel, SectionHeader as _};
use object::{I64, LittleEndian as LE, U64, elf};
use std::borrow::Cow;

pub trait RelocationExt {
    fn offset(&self) -> u64;
    fn symbol(&self) -> SymbolId;
    fn kind(&self) -> u32;
    fn addend(&self) -> i64;
}

impl RelocationExt for Relocation {
    fn offset(&self) -> u64 {
        self.r_offset.get(LE)
    }

    fn symbol(&self) -> SymbolId {
        SymbolId::new((self.r_info.get(LE) >> 32) as usize)
    }

    fn kind(&self) -> u32 {
        self.r_info.get(LE) as u32
    }

    fn addend(&self) -> i64 {
        self.r_addend.get(LE)
    }
}

pub fn new(offset: u64, symbol: SymbolId, kind: u32, addend: i64) -> Relocation {
    Relocation {
        r_offset: U64::new(LE, offset),
        r_info: U64::new(LE, (symbol.index() as u64) << 32 | u64::from(kind)),
        r_addend: I64::new(LE, addend),
    }
}

pub fn is_relocation_section(section: &Section) -> bool {
    matches!(section.sh_type(LE), elf::SHT_RELA | elf::SHT_REL | elf::SHT_CREL)
}

/// Reads and checks the relocations in `section`, which apply to `target`.
pub fn read<'data>(
    file: &ObjectFile<'data>,
    section: &Section,
    target: SectionId,
) -> Parsed<Cow<'data, [Relocation]>> {
    let unreadable = |error: object::Error| error.to_string();
    let size = file.uncompressed_size(target)?;
    let check = |relocation: &Relocation| -> Parsed<u64> {
        let (offset, symbol, kind) = (relocation.offset(), relocation.symbol().index(), relocation.kind());
        require!(
            symbol < file.symbols.len(),
            "the one at {offset:#x} names symbol {symbol}, which does not exist"
        );
        let width = match describe(kind) {
            Some(known) => known.bytes.into(),
            None if kind == NONE => 0,
            None => return Err(format!("the one at {offset:#x} has unsupported type {kind}")),
        };
        require!(
            offset.saturating_add(width) <= size,
            "the one at {offset:#x} is past the end of the section"
        );
        Ok(width)
    };
    let convert = |entry: Crel, has_addend: bool| -> Parsed<Relocation> {
        let mut relocation =
            new(entry.r_offset, SymbolId::new(entry.r_sym as usize), entry.r_type.0, entry.r_addend);
        let width = check(&relocation)? as usize;
        if !has_addend && width != 0 {
            require!(!file.is_compressed(target), "a compressed section needs explicit addends");
            let mut stored = [0; 8];
            stored[8 - width..].copy_from_slice(&file.contents(target)[entry.r_offset as usize..][..width]);
            relocation.r_addend.set(LE, i64::from_le_bytes(stored) >> (64 - 8 * width));
        }
        Ok(relocation)
    };

    if let Some((relocations, _)) = section.rela(LE, file.data).map_err(unreadable)? {
        relocations.iter().try_for_each(|relocation| check(relocation).map(drop))?;
        Ok(Cow::Borrowed(relocations))
    } else if let Some((entries, _)) = section.rel(LE, file.data).map_err(unreadable)? {
        entries.iter().map(|entry| convert(Crel::from_rel(entry, LE), false)).collect()
    } else if let Some((entries, _)) = section.crel(LE, file.data).map_err(unreadable)? {
        require!(entries.len() as u64 <= section.sh_size(LE), "there are fewer than the header says");
        let has_addend = entries.is_rela();
        entries.map(|entry| convert(entry.map_err(unreadable)?, has_addend)).collect()
    } else {
        Ok(Cow::Borrowed(&[]))
    }
}

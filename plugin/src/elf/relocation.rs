//! Relocations. REL and CREL are turned into RELA, so that the rest of the linker sees one form.

use super::file::{ObjectFile, Section};
use super::{Parsed, require};
use libwild::hook::Relocation;
use object::read::elf::{Crel, SectionHeader as _};
use object::{I64, LittleEndian as LE, U64, elf};
use std::borrow::Cow;

pub const NONE: u32 = 0;
pub const ABS64: u32 = 3;
pub const REL64: u32 = 5;

/// What a relocation makes of its symbol's address.
#[derive(PartialEq, Eq)]
pub enum Meaning {
    Absolute,
    Relative,
    GotSlot,
}

/// The meaning and the width in bytes of each type that an object may hold, other than `NONE`.
#[inline]
fn describe(kind: u32) -> Option<(Meaning, u64)> {
    Some(match kind {
        1 | 2 | 6 => (Meaning::Absolute, 4),
        ABS64 => (Meaning::Absolute, 8),
        4 | 10 | 11 => (Meaning::Relative, 4),
        REL64 => (Meaning::Relative, 8),
        14 => (Meaning::Relative, 2),
        7..=9 => (Meaning::GotSlot, 4),
        _ => return None,
    })
}

pub trait RelocationExt {
    fn offset(&self) -> u64;
    fn symbol(&self) -> u32;
    fn kind(&self) -> u32;
    fn addend(&self) -> i64;

    fn meaning(&self) -> Option<Meaning> {
        Some(describe(self.kind())?.0)
    }
}

impl RelocationExt for Relocation {
    fn offset(&self) -> u64 {
        self.r_offset.get(LE)
    }

    fn symbol(&self) -> u32 {
        (self.r_info.get(LE) >> 32) as u32
    }

    fn kind(&self) -> u32 {
        self.r_info.get(LE) as u32
    }

    fn addend(&self) -> i64 {
        self.r_addend.get(LE)
    }
}

pub fn new(offset: u64, symbol: u32, kind: u32, addend: i64) -> Relocation {
    Relocation {
        r_offset: U64::new(LE, offset),
        r_info: U64::new(LE, u64::from(symbol) << 32 | u64::from(kind)),
        r_addend: I64::new(LE, addend),
    }
}

pub fn is_relocation_section(section: &Section) -> bool {
    matches!(section.sh_type(LE), elf::SHT_RELA | elf::SHT_REL | elf::SHT_CREL)
}

/// Reads and checks the relocations in `section`, which apply to section number `target`.
pub fn read<'data>(
    file: &ObjectFile<'data>,
    section: &Section,
    target: u32,
) -> Parsed<Cow<'data, [Relocation]>> {
    let unreadable = |error: object::Error| error.to_string();
    let size = file.uncompressed_size(target)?;
    let check = |relocation: &Relocation| -> Parsed<u64> {
        let (offset, symbol, kind) = (relocation.offset(), relocation.symbol(), relocation.kind());
        require!(
            (symbol as usize) < file.symbols.len(),
            "the one at {offset:#x} names symbol {symbol}, which does not exist"
        );
        let width = match describe(kind) {
            Some((_, width)) => width,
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
        let mut relocation = new(entry.r_offset, entry.r_sym, entry.r_type.0, entry.r_addend);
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

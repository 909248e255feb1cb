//! One relocation, in the form of RELA.

use crate::base::ids::{Id as _, SymbolId};
use libwild::hook::Relocation;
pub use libwild::relocation_types::*;
use object::read::elf::SectionHeader as _;
use object::{I64, LittleEndian as LE, U64, elf};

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

pub fn is_relocation_section(section: &elf::SectionHeader64<LE>) -> bool {
    matches!(section.sh_type(LE), elf::SHT_RELA | elf::SHT_REL | elf::SHT_CREL)
}

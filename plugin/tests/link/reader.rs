//! Reads a linked file with the `object` and `rmpv` crates.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object as _, ObjectSection as _, ObjectSymbol as _};
use rmpv::Value;

pub struct Output<'data>(pub ElfFile64<'data, LittleEndian>);

impl<'data> Output<'data> {
    pub fn new(bytes: &'data [u8]) -> Self {
        Self(ElfFile64::parse(bytes).unwrap())
    }

    #[track_caller]
    pub fn address(&self, name: &str) -> u64 {
        self.0.symbol_by_name(name).expect(name).address()
    }

    /// A little-endian number in the image.
    pub fn read(&self, address: u64, bytes: u64) -> u64 {
        let data = self.0.sections().find_map(|section| section.data_range(address, bytes).unwrap());
        data.unwrap().iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// A word of a kernel's descriptor.
    pub fn descriptor(&self, kernel: &str, offset: u64) -> u64 {
        self.read(self.address(&format!("{kernel}.kd")) + offset, 4)
    }

    pub fn lds(&self, kernel: &str) -> u64 {
        self.descriptor(kernel, 0)
    }

    pub fn scratch(&self, kernel: &str) -> u64 {
        self.descriptor(kernel, 4)
    }

    pub fn entries(&self) -> Vec<Value> {
        let note = self.0.section_by_name(".note").unwrap().data().unwrap();
        rmpv::decode::read_value(&mut &note[20..]).unwrap()["amdhsa.kernels"].as_array().unwrap().clone()
    }

    pub fn vgprs(&self, kernel: &str) -> u64 {
        let entry = self.entries().into_iter().find(|entry| entry[".name"] == kernel.into());
        entry.unwrap()[".vgpr_count"].as_u64().unwrap()
    }

    /// Place, type, symbol and addend.
    pub fn dynamic_relocations(&self) -> Vec<(u64, u32, &'data str, i64)> {
        let table = self.0.section_by_name(".rela.dyn").map_or(&[][..], |it| it.data().unwrap());
        let describe = |entry: &[u8]| {
            let [place, info, addend] =
                [0, 8, 16].map(|at| u64::from_le_bytes(*entry[at..].first_chunk().unwrap()));
            let symbol = self.0.dynamic_symbols().find(|it| it.index().0 as u64 == info >> 32);
            (place, info as u32, symbol.map_or("", |it| it.name().unwrap()), addend as i64)
        };
        table.chunks(24).map(describe).collect()
    }
}

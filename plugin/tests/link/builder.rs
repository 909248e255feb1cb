//! Writes AMDGPU objects byte by byte, from the format's description and not with the linker's code.

use rmpv::Value;
use std::collections::HashMap;

pub const GFX900: u32 = 0x12c;
pub const GFX950: u32 = 0x54f;
pub const GFX1030: u32 = 0x36;

pub const TEXT: u16 = 1;
pub const RODATA: u16 = 2;
pub const DATA: u16 = 3;
pub const NOTE: u16 = 4;
pub const INFO: u16 = 5;
const TYPE_IDS: u16 = 6;
pub const LDS: u16 = 0xff00;
pub const COMMON: u16 = 0xfff2;

/// Name, type, flags and alignment, in the order of the numbers above.
const SECTIONS: [(&str, u32, u64, u64); 6] = [
    (".text", 1, 6, 256),
    (".rodata", 1, 2, 64),
    (".data", 1, 3, 8),
    (".note", 7, 2, 4),
    (".amdgpu.info", 1, 0x8000_0000, 1),
    (".amdgpu.strtab", 3, 0x8000_0000, 1),
];

#[derive(Clone, Copy)]
pub enum Record<'a> {
    Flags(u32),
    Sgprs(u32),
    Vgprs(u32),
    Frame(u32),
    Uses(&'a str),
    Calls(&'a str),
    CallsType(&'a str),
    HasType(&'a str),
    Occupancy(u32),
    WaveSize(u32),
    Raw(&'a [u8]),
}

#[derive(Clone, Copy, Default)]
pub enum RelocationForm {
    #[default]
    Rela,
    /// These two have no addends here.
    Rel,
    Crel,
}

#[derive(Clone, Default)]
pub struct Symbol {
    name: String,
    pub section: u16,
    pub value: u64,
    pub size: u64,
    pub is_function: bool,
    pub is_weak: bool,
    pub is_preemptible: bool,
}

#[derive(Clone, Default)]
pub struct Object {
    pub flags: u32,
    pub os_abi: u8,
    pub form: RelocationForm,
    /// Another name, type and flags for the `DATA` section.
    pub data_as: Option<(&'static str, u32, u64)>,
    contents: [Vec<u8>; SECTIONS.len()],
    /// Offset, symbol, type and addend.
    relocations: [Vec<(u64, u32, u32, i64)>; SECTIONS.len()],
    symbols: Vec<Symbol>,
    numbers: HashMap<String, u32>,
    pub entries: Vec<Vec<(Value, Value)>>,
}

impl Object {
    pub fn new(flags: u32) -> Self {
        Self { flags, os_abi: 64, ..Self::default() }
    }

    pub fn contents(&mut self, section: u16) -> &mut Vec<u8> {
        &mut self.contents[usize::from(section) - 1]
    }

    /// A name that is new starts out undefined.
    pub fn symbol(&mut self, name: &str) -> &mut Symbol {
        let number = *self.numbers.entry(name.into()).or_insert_with(|| {
            self.symbols.push(Symbol { name: name.into(), ..Symbol::default() });
            self.symbols.len() as u32
        });
        &mut self.symbols[number as usize - 1]
    }

    pub fn define(&mut self, name: &str, section: u16, bytes: &[u8]) -> &mut Self {
        let value = self.contents(section).len() as u64;
        self.contents(section).extend(bytes);
        let symbol = self.symbol(name);
        (symbol.section, symbol.value, symbol.size) = (section, value, bytes.len() as u64);
        symbol.is_function = section == TEXT;
        self
    }

    /// Declares an LDS variable or a common.
    pub fn declare(&mut self, name: &str, section: u16, size: u64, alignment: u64) -> &mut Self {
        let symbol = self.symbol(name);
        (symbol.section, symbol.size, symbol.value) = (section, size, alignment);
        self
    }

    /// Relocates the bytes that start `back` before the end of the section.
    pub fn relocate(&mut self, section: u16, back: u64, kind: u32, name: &str, addend: i64) -> &mut Self {
        self.symbol(name);
        let offset = self.contents(section).len() as u64 - back;
        self.relocations[usize::from(section) - 1].push((offset, self.numbers[name], kind, addend));
        self
    }

    pub fn function(&mut self, name: &str, records: &[Record]) -> &mut Self {
        self.define(name, TEXT, &[0; 4]).describe(name, &[&[Record::Flags(0)], records].concat())
    }

    pub fn describe(&mut self, name: &str, records: &[Record]) -> &mut Self {
        self.symbol_record(1, name);
        for record in records {
            match *record {
                Record::Flags(flags) => self.number_record(2, flags),
                Record::Sgprs(count) => self.number_record(3, count),
                Record::Vgprs(count) => self.number_record(4, count),
                Record::Frame(bytes) => self.number_record(6, bytes),
                Record::Uses(name) => self.symbol_record(7, name),
                Record::Calls(name) => self.symbol_record(8, name),
                Record::CallsType(type_id) => self.string_record(9, type_id),
                Record::HasType(type_id) => self.string_record(10, type_id),
                Record::Occupancy(waves) => self.number_record(11, waves),
                Record::WaveSize(size) => self.number_record(12, size),
                Record::Raw(bytes) => self.contents(INFO).extend(bytes),
            }
        }
        self
    }

    /// Its descriptor says wave32 and WGP mode, on a GPU that has those.
    pub fn kernel(&mut self, name: &str, records: &[Record]) -> &mut Self {
        let mut descriptor = [0; 64];
        if self.flags == GFX1030 {
            (descriptor[51], descriptor[57]) = (0x20, 0x04);
        }
        let symbol = format!("{name}.kd");
        self.entries.push(vec![
            (".name".into(), name.into()),
            (".symbol".into(), symbol.as_str().into()),
            (".vgpr_count".into(), 0.into()),
        ]);
        self.function(name, records).define(&symbol, RODATA, &descriptor).relocate(RODATA, 48, 5, name, 16)
    }

    fn number_record(&mut self, kind: u8, number: u32) {
        self.contents(INFO).extend([kind, 4].into_iter().chain(number.to_le_bytes()));
    }

    fn symbol_record(&mut self, kind: u8, name: &str) {
        self.contents(INFO).extend([kind, 8, 0, 0, 0, 0, 0, 0, 0, 0]);
        self.relocate(INFO, 8, 3, name, 0);
    }

    /// The last string has no NUL.
    fn string_record(&mut self, kind: u8, string: &str) {
        let offset = self.contents(TYPE_IDS).len() as u32 + 1;
        self.contents(TYPE_IDS).extend([0].into_iter().chain(string.bytes()));
        self.number_record(kind, offset);
    }

    pub fn add_note(&mut self, document: &[u8]) -> &mut Self {
        let header = [7, document.len() as u32, 32].map(u32::to_le_bytes);
        let note = self.contents(NOTE);
        note.extend([header.as_flattened(), b"AMDGPU\0\0", document].concat());
        note.resize(note.len().next_multiple_of(4), 0);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut object = self.clone();
        if !self.entries.is_empty() {
            let kernels = self.entries.iter().cloned().map(Value::Map).collect();
            let mut document = Vec::new();
            rmpv::encode::write_value(&mut document, &Value::Map(vec![("amdhsa.kernels".into(), kernels)]))
                .unwrap();
            object.add_note(&document);
        }
        object.write()
    }

    fn write(&self) -> Vec<u8> {
        const SYMTAB: u32 = SECTIONS.len() as u32 + 1;
        let mut file = File { bytes: vec![0; 64], headers: vec![0; 64], names: vec![0] };
        for ((name, kind, flags, alignment), contents) in SECTIONS.into_iter().zip(&self.contents) {
            let (name, kind, flags) = self.data_as.filter(|_| name == ".data").unwrap_or((name, kind, flags));
            let name = if contents.is_empty() && flags & 2 == 0 { ".unused" } else { name };
            file.section(name, kind, flags, contents, [0, 0], [alignment, 0]);
        }
        let mut table = vec![0; 24];
        for symbol in &self.symbols {
            let kind = if symbol.section == 0 { 0 } else { 1 + u8::from(symbol.is_function) };
            let visibility = if symbol.is_preemptible || symbol.section == 0 { 0 } else { 3 };
            table.extend(file.name(&symbol.name).to_le_bytes());
            table.extend([(1 + u8::from(symbol.is_weak)) << 4 | kind, visibility]);
            table.extend(symbol.section.to_le_bytes());
            table.extend([symbol.value, symbol.size].map(u64::to_le_bytes).as_flattened());
        }
        file.section(".symtab", 2, 0, &table, [SYMTAB + 1, 1], [8, 24]);
        // The names are complete once this one, which all the later sections share, is among them.
        let relocations_name = file.name(".rela");
        let names = [&file.names[..], b".strtab\0"].concat();
        file.section(".strtab", 3, 0, &names, [0, 0], [1, 0]);
        for (target, relocations) in (1..).zip(&self.relocations).filter(|(_, it)| !it.is_empty()) {
            let form = if target == u32::from(INFO) { self.form } else { RelocationForm::Rela };
            let (kind, size, contents) = encode(form, relocations);
            file.named_section(relocations_name, kind, 0x40, &contents, [SYMTAB, target], [8, size]);
        }

        file.bytes.resize(file.bytes.len().next_multiple_of(8), 0);
        let sizes = [64, 0, 0, 64, (file.headers.len() / 64) as u16, SYMTAB as u16 + 1];
        let header = [
            &[0x7f, b'E', b'L', b'F', 2, 1, 1, self.os_abi, 4, 0, 0, 0, 0, 0, 0, 0, 1, 0, 224, 0, 1, 0, 0, 0]
                [..],
            [0, 0, file.bytes.len() as u64].map(u64::to_le_bytes).as_flattened(),
            &self.flags.to_le_bytes(),
            sizes.map(u16::to_le_bytes).as_flattened(),
        ]
        .concat();
        [&header, &file.bytes[64..], &file.headers].concat()
    }
}

/// The section's type, entry size and contents.
fn encode(form: RelocationForm, relocations: &[(u64, u32, u32, i64)]) -> (u32, u64, Vec<u8>) {
    let fixed = |words: usize| {
        let entries = relocations.iter().flat_map(|&(offset, symbol, kind, addend)| {
            [offset, u64::from(symbol) << 32 | u64::from(kind), addend as u64].into_iter().take(words)
        });
        entries.flat_map(u64::to_le_bytes).collect()
    };
    match form {
        RelocationForm::Rela => (4, 24, fixed(3)),
        RelocationForm::Rel => (9, 16, fixed(2)),
        // Differences from the previous entry. They are small enough here to take fixed widths.
        RelocationForm::Crel => {
            let (mut bytes, mut last) = (vec![relocations.len() as u8 * 8], (0, 0, 0));
            for &(offset, symbol, kind, _) in relocations {
                let step = (offset - last.0) << 2 | 3;
                let signed = |new: u32, old: u32| new.wrapping_sub(old) as u8 & 0x7f;
                bytes.extend([
                    step as u8 | 0x80,
                    (step >> 7) as u8,
                    signed(symbol, last.1),
                    signed(kind, last.2),
                ]);
                last = (offset, symbol, kind);
            }
            (0x4000_0014, 1, bytes)
        }
    }
}

struct File {
    bytes: Vec<u8>,
    headers: Vec<u8>,
    names: Vec<u8>,
}

impl File {
    fn name(&mut self, name: &str) -> u32 {
        self.names.extend(name.bytes().chain([0]));
        (self.names.len() - name.len() - 1) as u32
    }

    fn section(
        &mut self,
        name: &str,
        kind: u32,
        flags: u64,
        contents: &[u8],
        links: [u32; 2],
        sizes: [u64; 2],
    ) {
        let name = self.name(name);
        self.named_section(name, kind, flags, contents, links, sizes);
    }

    fn named_section(
        &mut self,
        name: u32,
        kind: u32,
        flags: u64,
        contents: &[u8],
        links: [u32; 2],
        sizes: [u64; 2],
    ) {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        let place = [flags, 0, self.bytes.len() as u64, contents.len() as u64];
        self.headers.extend([name, kind].map(u32::to_le_bytes).as_flattened());
        self.headers.extend(place.map(u64::to_le_bytes).as_flattened());
        self.headers.extend(links.map(u32::to_le_bytes).as_flattened());
        self.headers.extend(sizes.map(u64::to_le_bytes).as_flattened());
        self.bytes.extend(contents);
    }
}

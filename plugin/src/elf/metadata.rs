//! The HSA metadata document: what the runtime, as opposed to the hardware, knows of kernels.
//! <https://llvm.org/docs/AMDGPUUsage.html#code-object-v3-metadata>, with the additions of v4 and v5.

use super::file::ObjectFile;
use super::msgpack::{Reader, Writer};
use super::pieces::Pieces;
use super::{Parsed, note, require, text};
use crate::base::ids::SectionId;
use object::read::elf::SectionHeader as _;
use object::{LittleEndian as LE, elf};

pub const KERNELS: &[u8] = b"amdhsa.kernels";
pub const PRINTF: &[u8] = b"amdhsa.printf";
pub const TARGET: &[u8] = b"amdhsa.target";

/// The keys of a kernel's entry that the linker owns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Agprs,
    Arguments,
    Lds,
    MaxWorkgroupSize,
    Scratch,
    Sgprs,
    DynamicStack,
    Vgprs,
}

/// In the order of `Key`, which is also the order that compilers write them in.
const KEY_NAMES: [&[u8]; 8] = [
    b".agpr_count",
    b".args",
    b".group_segment_fixed_size",
    b".max_flat_workgroup_size",
    b".private_segment_fixed_size",
    b".sgpr_count",
    b".uses_dynamic_stack",
    b".vgpr_count",
];

pub enum Value {
    Number(u64),
    Boolean(bool),
    Encoded(Vec<u8>),
}

/// New values for an entry.
#[derive(Default)]
pub struct Values([Option<Value>; KEY_NAMES.len()]);

impl Values {
    pub fn set(&mut self, key: Key, value: Value) {
        self.0[key as usize] = Some(value);
    }
}

/// All the metadata of one object.
#[derive(Default)]
pub struct Metadata<'data> {
    pub entries: Vec<Entry<'data>>,
    pub printf: Vec<&'data [u8]>,
    pub target: Option<&'data [u8]>,
    /// The remaining top-level keys, with their encoded values.
    pub others: Vec<(&'data [u8], &'data [u8])>,
    /// The sections that hold metadata, each with its notes of other kinds.
    pub sections: Vec<(SectionId, Vec<&'data [u8]>)>,
    pub note_count: usize,
}

pub struct Entry<'data> {
    /// The name of the kernel's descriptor.
    pub symbol: &'data [u8],
    /// The product of `.reqd_workgroup_size`, or zero.
    pub required_workgroup_size: u32,
    pair_count: u32,
    pairs: &'data [u8],
    /// By `Key`: where its value starts and ends in `pairs`. No value starts at zero.
    spans: [(u32, u32); KEY_NAMES.len()],
    /// By `Key`, for those that are numbers.
    numbers: [u32; KEY_NAMES.len()],
}

impl<'data> Metadata<'data> {
    pub fn read(file: &ObjectFile<'data>) -> Parsed<Self> {
        let mut metadata = Self::default();
        for (index, section) in file.all_sections() {
            if section.sh_type(LE) == elf::SHT_NOTE && !file.section_name(index).starts_with(b".note.gnu") {
                metadata.read_section(file, index).map_err(|problem| file.in_section(index, problem))?;
            }
        }
        Ok(metadata)
    }

    fn read_section(&mut self, file: &ObjectFile<'data>, section: SectionId) -> Parsed<()> {
        let mut rest = file.contents(section);
        let mut other_notes = Vec::new();
        let notes_before = self.note_count;
        while !rest.is_empty() {
            let note = note::take(&mut rest)?;
            match note.metadata {
                Some(document) => {
                    self.read_document(document).map_err(|problem| format!("invalid metadata: {problem}"))?
                }
                None => other_notes.extend([note.bytes, note::padding(note.bytes.len())]),
            }
        }
        if self.note_count > notes_before {
            require!(file.relocations_of(section).is_empty(), "metadata cannot have relocations");
            self.sections.push((section, other_notes));
        }
        Ok(())
    }

    pub fn read_document(&mut self, document: &'data [u8]) -> Parsed<()> {
        self.note_count += 1;
        let mut reader = Reader { rest: document };
        for _ in 0..reader.map_length()? {
            match reader.string()? {
                KERNELS => {
                    let count = reader.array_length()?;
                    self.entries.reserve((count as usize).min(reader.rest.len() / size_of::<Entry>()));
                    for _ in 0..count {
                        let earlier_arguments = self.entries.last().and_then(Entry::arguments);
                        self.entries.push(Entry::read(&mut reader, earlier_arguments)?);
                    }
                }
                PRINTF => {
                    for _ in 0..reader.array_length()? {
                        self.printf.push(reader.string()?);
                    }
                }
                TARGET => self.target = Some(reader.string()?),
                key => self.others.push((key, reader.value()?)),
            }
        }
        require!(reader.rest.iter().all(|&byte| byte == 0), "something follows the document");
        Ok(())
    }
}

impl<'data> Entry<'data> {
    /// Kernels of one signature have the same list of arguments, which is quicker to compare than to walk.
    fn read(reader: &mut Reader<'data>, earlier_arguments: Option<&[u8]>) -> Parsed<Self> {
        let pair_count = reader.map_length()?;
        let start = reader.rest;
        let position = |reader: &Reader| (start.len() - reader.rest.len()) as u32;
        let mut spans = [(0, 0); KEY_NAMES.len()];
        let mut numbers = [0; KEY_NAMES.len()];
        let mut symbol = None;
        let mut required_workgroup_size = 0;
        for _ in 0..pair_count {
            let name = reader.string()?;
            let in_key = |problem: String| format!("{}: {problem}", text(name));
            if let Some(key) = KEY_NAMES.iter().position(|known| *known == name) {
                require!(spans[key].0 == 0, "a kernel has {} twice", text(name));
                spans[key].0 = position(reader);
                let is_repeat =
                    |earlier: &&[u8]| key == Key::Arguments as usize && reader.rest.starts_with(earlier);
                if let Some(repeated) = earlier_arguments.filter(is_repeat) {
                    reader.rest = &reader.rest[repeated.len()..];
                } else if key == Key::DynamicStack as usize || key == Key::Arguments as usize {
                    reader.value().map_err(in_key)?;
                } else {
                    numbers[key] = reader.number().map_err(in_key)?;
                }
                spans[key].1 = position(reader);
            } else if name == b".symbol" {
                symbol = Some(reader.string().map_err(in_key)?);
            } else if name == b".reqd_workgroup_size" {
                required_workgroup_size = (0..reader.array_length().map_err(in_key)?)
                    .try_fold(1u32, |product, _| Ok(product.saturating_mul(reader.number()?)))
                    .map_err(in_key)?;
            } else {
                reader.value().map_err(in_key)?;
            }
        }
        Ok(Self {
            symbol: symbol.ok_or("a kernel has no .symbol")?,
            required_workgroup_size,
            pair_count,
            pairs: &start[..position(reader) as usize],
            spans,
            numbers,
        })
    }

    pub fn has(&self, key: Key) -> bool {
        self.spans[key as usize].0 != 0
    }

    pub fn number(&self, key: Key) -> Option<u32> {
        self.has(key).then_some(self.numbers[key as usize])
    }

    /// The value of a key that only the report reads.
    pub fn other_number(&self, key: &[u8]) -> Option<u32> {
        let mut reader = Reader { rest: self.pairs };
        while reader.string().ok()? != key {
            reader.value().ok()?;
        }
        reader.number().ok()
    }

    /// The encoded list of arguments.
    pub fn arguments(&self) -> Option<&'data [u8]> {
        let (start, end) = self.spans[Key::Arguments as usize];
        (start != 0).then(|| &self.pairs[start as usize..end as usize])
    }

    /// Writes the entry with some values replaced, or added if it lacks their keys.
    pub fn write(&self, values: &Values, out: &mut Pieces<'data>) {
        let write_value = |value: &Value, out: &mut Pieces| match value {
            Value::Number(number) => Writer(&mut out.new).number(*number),
            Value::Boolean(truth) => Writer(&mut out.new).boolean(*truth),
            Value::Encoded(bytes) => out.new.extend_from_slice(bytes),
        };
        let mut keys: [usize; KEY_NAMES.len()] = std::array::from_fn(|key| key);
        keys.sort_unstable_by_key(|&key| (self.spans[key].0, key));
        let changes = keys.iter().filter_map(|&key| Some((key, self.spans[key], values.0[key].as_ref()?)));
        let added = changes.clone().filter(|(_, span, _)| span.0 == 0);

        Writer(&mut out.new).map(self.pair_count + added.clone().count() as u32);
        let mut done = 0;
        for (_, (start, end), value) in changes.filter(|(_, span, _)| span.0 != 0) {
            out.copy(&self.pairs[done..start as usize]);
            write_value(value, out);
            done = end as usize;
        }
        out.copy(&self.pairs[done..]);
        for (key, _, value) in added {
            Writer(&mut out.new).string(KEY_NAMES[key]);
            write_value(value, out);
        }
    }
}

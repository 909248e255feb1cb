//! `.amdgpu.info`: a run of records, each a kind byte, a length byte and a payload. The
//! compiler writes them under `-amdgpu-enable-object-linking`:
//! <https://llvm.org/docs/AMDGPUUsage.html#amdgpu-info>.

use super::file::{ObjectFile, RECORDS_SECTION, TYPE_IDS_SECTION};
use super::relocation::{self, ABS64, RelocationExt as _};
use super::writer::NewSection;
use super::{Parsed, require};
use crate::base::ids::{Id as _, SymbolId};
use hashbrown::HashMap;
use libwild::hook::Relocation;
use object::elf;

const KIND_FUNCTION: u8 = 1;

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy)]
    pub struct Flags: u32 {
        const VCC = 1;
        const FLAT_SCRATCH = 2;
        const DYNAMIC_STACK = 4;
        const FULL_SIMD_MODE = 8;
        const WAVE32 = 0x10;
    }
}

/// The relocation by which a record names something. A local function is a section plus an addend.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub symbol: SymbolId,
    pub addend: i64,
}

#[derive(Debug, Clone, Copy)]
pub enum Record<'data> {
    /// The records that follow describe this function.
    Function(Reference),
    Flags(Flags),
    Sgprs(u32),
    Vgprs(u32),
    Agprs(u32),
    /// Its own stack frame, in bytes.
    Frame(u32),
    /// An LDS variable or a named barrier.
    Uses(Reference),
    Calls(Reference),
    /// This and the next hold a type id.
    CallsIndirectly(&'data [u8]),
    AddressTaken(&'data [u8]),
    Occupancy(u32),
    WaveSize(u32),
    Unknown,
}

/// A record with its encoding, for copying it.
pub struct Encoded<'file, 'data> {
    pub record: Record<'data>,
    pub offset: usize,
    pub bytes: &'data [u8],
    pub relocations: &'file [Relocation],
}

/// Calls `visit` with each of the file's records. The first of a section is always a `Function`,
/// unless it is of a kind that we don't know.
#[inline]
pub fn for_each<'file, 'data>(
    file: &'file ObjectFile<'data>,
    mut visit: impl FnMut(Encoded<'file, 'data>) -> Parsed<()>,
) -> Parsed<()> {
    for &section in &file.record_sections {
        let mut reader = Reader {
            data: file.contents(section),
            offset: 0,
            relocations: file.relocations_of(section),
            type_ids: file.type_ids,
            has_function: false,
        };
        while reader.offset < reader.data.len() {
            let offset = reader.offset;
            (reader.next().and_then(&mut visit))
                .map_err(|problem| format!(".amdgpu.info record at offset {offset:#x}: {problem}"))?;
        }
    }
    Ok(())
}

struct Reader<'file, 'data> {
    data: &'data [u8],
    offset: usize,
    /// Those not yet passed, in order.
    relocations: &'file [Relocation],
    type_ids: Option<&'data [u8]>,
    has_function: bool,
}

impl<'file, 'data> Reader<'file, 'data> {
    #[inline(always)]
    fn next(&mut self) -> Parsed<Encoded<'file, 'data>> {
        let offset = self.offset;
        let rest = &self.data[offset..];
        let bytes =
            (rest.get(1)).and_then(|&length| rest.get(..2 + usize::from(length))).ok_or("it is cut short")?;
        let kind = bytes[0];
        let payload = &bytes[2..];
        self.offset += bytes.len();
        let count =
            self.relocations.iter().take_while(|relocation| relocation.offset() < self.offset as u64).count();
        let relocations;
        (relocations, self.relocations) = self.relocations.split_at(count);

        let number = || -> Parsed<u32> {
            require!(relocations.is_empty(), "kind {kind} holds a number, but has a relocation");
            let payload =
                payload.try_into().map_err(|_| format!("kind {kind} has {} bytes, not 4", payload.len()))?;
            Ok(u32::from_le_bytes(payload))
        };
        let reference = || -> Parsed<Reference> {
            require!(payload.len() == 8, "kind {kind} has {} bytes, not 8", payload.len());
            match relocations {
                [relocation]
                    if relocation.offset() == offset as u64 + 2
                        && relocation.kind() == ABS64
                        && relocation.symbol().index() != 0 =>
                {
                    Ok(Reference { symbol: relocation.symbol(), addend: relocation.addend() })
                }
                _ => Err(format!("kind {kind} names no symbol{IF_PRELINKED}")),
            }
        };
        let type_id = || -> Parsed<&'data [u8]> {
            let strings = self
                .type_ids
                .ok_or_else(|| format!("it names a type id, but .amdgpu.strtab is missing{IF_PRELINKED}"))?;
            let rest = strings.get(number()? as usize..).filter(|rest| !rest.is_empty());
            let rest = rest.ok_or("its type id is past the end of .amdgpu.strtab")?;
            Ok(rest.split(|&byte| byte == 0).next().unwrap_or_default())
        };
        let record = match kind {
            KIND_FUNCTION => Record::Function(reference()?),
            2 => Record::Flags(Flags::from_bits_retain(number()?)),
            3 => Record::Sgprs(number()?),
            4 => Record::Vgprs(number()?),
            5 => Record::Agprs(number()?),
            6 => Record::Frame(number()?),
            7 => Record::Uses(reference()?),
            8 => Record::Calls(reference()?),
            9 => Record::CallsIndirectly(type_id()?),
            10 => Record::AddressTaken(type_id()?),
            11 => Record::Occupancy(number()?),
            12 => Record::WaveSize(number()?),
            _ => Record::Unknown,
        };
        self.has_function |= kind == KIND_FUNCTION;
        require!(
            self.has_function || matches!(record, Record::Unknown),
            "kind {kind} belongs to no function"
        );
        Ok(Encoded { record, offset, bytes, relocations })
    }
}

/// Makes the sections of an object's records.
#[derive(Default)]
pub struct Writer {
    records: Vec<u8>,
    relocations: Vec<Relocation>,
    type_ids: Vec<u8>,
    offsets: HashMap<Vec<u8>, u32>,
}

impl Writer {
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Function(function) => self.reference(KIND_FUNCTION, function),
            Record::Flags(flags) => self.number(2, flags.bits()),
            Record::Sgprs(count) => self.number(3, count),
            Record::Vgprs(count) => self.number(4, count),
            Record::Agprs(count) => self.number(5, count),
            Record::Frame(bytes) => self.number(6, bytes),
            Record::Uses(variable) => self.reference(7, variable),
            Record::Calls(callee) => self.reference(8, callee),
            Record::CallsIndirectly(type_id) => self.type_id(9, type_id),
            Record::AddressTaken(type_id) => self.type_id(10, type_id),
            Record::Occupancy(waves) => self.number(11, waves),
            Record::WaveSize(size) => self.number(12, size),
            Record::Unknown => {}
        }
    }

    /// Copies a record, even of a kind that we don't know. `renumber` gives its symbols' new ids.
    pub fn copy(&mut self, encoded: &Encoded, renumber: impl Fn(SymbolId) -> SymbolId) {
        if let Record::CallsIndirectly(_) | Record::AddressTaken(_) = encoded.record {
            return self.add(encoded.record);
        }
        for old in encoded.relocations {
            let offset = old.offset() - encoded.offset as u64 + self.records.len() as u64;
            self.relocations.push(relocation::new(offset, renumber(old.symbol()), old.kind(), old.addend()));
        }
        self.records.extend(encoded.bytes);
    }

    fn number(&mut self, kind: u8, number: u32) {
        self.records.extend([kind, 4].into_iter().chain(number.to_le_bytes()));
    }

    fn reference(&mut self, kind: u8, Reference { symbol, addend }: Reference) {
        self.relocations.push(relocation::new(self.records.len() as u64 + 2, symbol, ABS64, addend));
        self.records.extend([kind, 8].into_iter().chain([0; 8]));
    }

    fn type_id(&mut self, kind: u8, type_id: &[u8]) {
        let offset = *self.offsets.entry(type_id.to_vec()).or_insert_with(|| {
            // Offset 0 is the empty string, as in the compiler's tables.
            let offset = self.type_ids.len().max(1);
            self.type_ids.resize(offset, 0);
            self.type_ids.extend(type_id.iter().chain(&[0]));
            offset as u32
        });
        self.number(kind, offset);
    }

    /// The first of them is to get the index `number`. There are none if there is no record.
    pub fn into_sections(self, number: u32) -> Vec<NewSection<'static>> {
        if self.records.is_empty() {
            return Vec::new();
        }
        vec![
            NewSection::new(RECORDS_SECTION, elf::SHT_PROGBITS, 1, self.records).flags(elf::SHF_EXCLUDE),
            NewSection::relocations(RECORDS_SECTION, number, &self.relocations).flags(elf::SHF_INFO_LINK),
            NewSection::new(TYPE_IDS_SECTION, elf::SHT_STRTAB, 1, self.type_ids).flags(elf::SHF_EXCLUDE),
        ]
    }
}

/// Added to the errors that a partial link by a linker that doesn't know these records causes.
pub const IF_PRELINKED: &str = " (ld.lld -r causes this; prelink with wild-amdgpu -r)";

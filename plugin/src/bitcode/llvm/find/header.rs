//! Reads who wrote a bitcode file, and for which target, without LLVM.
//!
//! Bitcode is a stream of bits in nested blocks: <https://llvm.org/docs/BitCodeFormat.html>. Each
//! block states its length, so everything but the first records of two blocks can be skipped.

use crate::elf::screen::BITCODE_MAGIC;

const MODULE_BLOCK: u64 = 8;
const IDENTIFICATION_BLOCK: u64 = 13;
const STRING_TABLE_BLOCK: u64 = 23;
const PRODUCER_RECORD: u64 = 1;
const TRIPLE_RECORD: u64 = 2;

const ENTER_SUBBLOCK: u64 = 1;
const DEFINE_ABBREV: u64 = 2;
const UNABBREV_RECORD: u64 = 3;
const TOP_LEVEL_WIDTH: u64 = 2;
const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

#[derive(Default)]
pub struct Header {
    /// Such as `LLVM22.1.8`.
    pub producer: Option<String>,
    pub triple: Option<String>,
}

/// Of a producer such as `LLVM22.1.8`.
pub fn major_version(producer: &str) -> Option<u32> {
    producer.strip_prefix("LLVM")?.split('.').next()?.parse().ok()
}

/// `None` if the file is cut short or damaged.
pub fn read(data: &[u8]) -> Option<Header> {
    let mut bits = Bits { data: data.strip_prefix(BITCODE_MAGIC)?, position: 0 };
    let mut header = Header::default();
    let mut has_module = false;
    let mut has_names = false;
    // An archive can pad a member, so a last few bytes mean nothing.
    while bits.position / 8 + 8 < bits.data.len() && bits.fixed(TOP_LEVEL_WIDTH)? == ENTER_SUBBLOCK {
        let (id, width, contents) = bits.block()?;
        match id {
            IDENTIFICATION_BLOCK => header.producer = contents.string_record(width, PRODUCER_RECORD),
            MODULE_BLOCK => {
                header.triple = contents.string_record(width, TRIPLE_RECORD);
                has_module = true;
            }
            STRING_TABLE_BLOCK => has_names = true,
            _ => {}
        }
    }
    (has_module && has_names).then_some(header)
}

#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u64),
    Vbr(u64),
    /// The next operand describes the elements.
    Array,
    Char6,
}

struct Bits<'data> {
    data: &'data [u8],
    position: usize,
}

impl Bits<'_> {
    fn fixed(&mut self, width: u64) -> Option<u64> {
        let mut value = 0;
        for bit in 0..width {
            let byte = u64::from(*self.data.get(self.position / 8)? >> (self.position % 8));
            self.position += 1;
            value |= (byte & 1).checked_shl(bit as u32)?;
        }
        Some(value)
    }

    /// A number in chunks, each of whose top bit says that another follows.
    fn vbr(&mut self, width: u64) -> Option<u64> {
        let payload = width.checked_sub(1)?;
        let mut value = 0;
        let mut shift = 0;
        loop {
            value |= self.fixed(payload)?.checked_shl(shift)?;
            shift += payload as u32;
            if self.fixed(1)? == 0 {
                return Some(value);
            }
        }
    }

    /// Steps over a block. Returns its id, the width of its abbreviation ids, and its contents.
    fn block(&mut self) -> Option<(u64, u64, Self)> {
        let id = self.vbr(8)?;
        let width = self.vbr(4)?;
        self.position = self.position.next_multiple_of(32);
        let size = self.fixed(32)? as usize * 4;
        let data = self.data.get(self.position / 8..)?.get(..size)?;
        self.position += size * 8;
        Some((id, width, Self { data, position: 0 }))
    }

    /// The first record of a block that has this code, as text.
    fn string_record(mut self, width: u64, code: u64) -> Option<String> {
        let mut abbreviations = Vec::new();
        loop {
            let record = match self.fixed(width)? {
                ENTER_SUBBLOCK => self.block().map(|_| Vec::new())?,
                DEFINE_ABBREV => {
                    abbreviations
                        .push((0..self.vbr(5)?).map(|_| self.operand()).collect::<Option<Vec<_>>>()?);
                    continue;
                }
                UNABBREV_RECORD => self.record(&[Operand::Vbr(6), Operand::Array, Operand::Vbr(6)])?,
                id => self.record(abbreviations.get(id.checked_sub(UNABBREV_RECORD + 1)? as usize)?)?,
            };
            if let Some(characters) = record.strip_prefix(&[code]) {
                return Some(characters.iter().map(|&code| char::from(code as u8)).collect());
            }
        }
    }

    fn operand(&mut self) -> Option<Operand> {
        if self.fixed(1)? == 1 {
            return self.vbr(8).map(Operand::Literal);
        }
        match self.fixed(3)? {
            1 => self.vbr(5).map(Operand::Fixed),
            2 => self.vbr(5).map(Operand::Vbr),
            3 => Some(Operand::Array),
            4 => Some(Operand::Char6),
            _ => None,
        }
    }

    fn record(&mut self, operands: &[Operand]) -> Option<Vec<u64>> {
        let mut values = Vec::new();
        let mut operands = operands.iter().copied();
        while let Some(operand) = operands.next() {
            let (count, element) = match operand {
                Operand::Array => (self.vbr(6).filter(|&count| count < 1 << 16)?, operands.next()?),
                _ => (1, operand),
            };
            for _ in 0..count {
                values.push(match element {
                    Operand::Literal(value) => value,
                    Operand::Fixed(width) => self.fixed(width)?,
                    Operand::Vbr(width) => self.vbr(width)?,
                    Operand::Char6 => CHAR6[self.fixed(6)? as usize].into(),
                    Operand::Array => return None,
                });
            }
        }
        Some(values)
    }
}

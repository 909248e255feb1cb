//! Steps through MessagePack without building a tree: most of a note is `.args`, which we copy.
//!
//! `rmp`'s own `MessageLen` panics on an extension type, which a damaged note can hold.

use super::{Parsed, require};
use rmp::{Marker, decode, encode};

/// Real metadata nests five deep.
pub const MAX_DEPTH: usize = 64;

const CUT_SHORT: &str = "it is cut short";

pub struct Reader<'data> {
    pub rest: &'data [u8],
}

impl<'data> Reader<'data> {
    pub fn map_length(&mut self) -> Parsed<u32> {
        decode::read_map_len(&mut self.rest).map_err(|_| "a map was expected".into())
    }

    pub fn array_length(&mut self) -> Parsed<u32> {
        decode::read_array_len(&mut self.rest).map_err(|_| "a list was expected".into())
    }

    pub fn number(&mut self) -> Parsed<u32> {
        decode::read_int(&mut self.rest).map_err(|_| "a 32-bit number was expected".into())
    }

    #[inline]
    pub fn string(&mut self) -> Parsed<&'data [u8]> {
        let length = decode::read_str_len(&mut self.rest).map_err(|_| "a string was expected")?;
        self.take(length as usize)
    }

    /// Passes over one value and returns its encoding.
    #[inline]
    pub fn value(&mut self) -> Parsed<&'data [u8]> {
        let start = self.rest;
        let children = self.step()?;
        if children != 0 {
            self.skip_children(children)?;
        }
        Ok(&start[..start.len() - self.rest.len()])
    }

    fn skip_children(&mut self, mut remaining: u64) -> Parsed<()> {
        let mut outer = [0u64; MAX_DEPTH];
        let mut depth = 0;
        loop {
            while remaining == 0 {
                if depth == 0 {
                    return Ok(());
                }
                depth -= 1;
                remaining = outer[depth];
            }
            remaining -= 1;
            let children = self.step()?;
            if children != 0 {
                require!(depth + 1 < MAX_DEPTH, "it nests deeper than the limit of {MAX_DEPTH}");
                outer[depth] = remaining;
                depth += 1;
                remaining = children;
            }
        }
    }

    /// Passes over a scalar, or the head of a container. Returns the number of values inside.
    #[inline(always)]
    fn step(&mut self) -> Parsed<u64> {
        let marker = *self.rest.split_off_first().ok_or(CUT_SHORT)?;
        let payload = match marker {
            0xa0..=0xbf => usize::from(marker & 0x1f),
            0x00..=0x7f => return Ok(0),
            0x80..=0x8f => return Ok(u64::from(marker & 0xf) * 2),
            _ => return self.step_rare(Marker::from_u8(marker)),
        };
        self.take(payload).map(|_| 0)
    }

    fn step_rare(&mut self, marker: Marker) -> Parsed<u64> {
        use Marker::*;
        let payload = match marker {
            FixPos(_) | FixNeg(_) | Null | True | False => 0,
            FixStr(length) => length.into(),
            FixArray(length) => return Ok(length.into()),
            FixMap(length) => return Ok(u64::from(length) * 2),
            Array16 => return self.length(2),
            Array32 => return self.length(4),
            Map16 => return Ok(self.length(2)? * 2),
            Map32 => return Ok(self.length(4)? * 2),
            U8 | I8 => 1,
            U16 | I16 | FixExt1 => 2,
            FixExt2 => 3,
            U32 | I32 | F32 => 4,
            FixExt4 => 5,
            U64 | I64 | F64 => 8,
            FixExt8 => 9,
            FixExt16 => 17,
            Str8 | Bin8 => self.length(1)?,
            Str16 | Bin16 => self.length(2)?,
            Str32 | Bin32 => self.length(4)?,
            Ext8 => self.length(1)? + 1,
            Ext16 => self.length(2)? + 1,
            Ext32 => self.length(4)? + 1,
            Reserved => return Err("it is not MessagePack".into()),
        };
        self.take(payload as usize).map(|_| 0)
    }

    fn length(&mut self, bytes: usize) -> Parsed<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |length, &byte| length << 8 | u64::from(byte)))
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> Parsed<&'data [u8]> {
        Ok(self.rest.split_off(..length).ok_or(CUT_SHORT)?)
    }
}

/// Writing to a vector cannot fail.
pub struct Writer<'out>(pub &'out mut Vec<u8>);

impl Writer<'_> {
    pub fn map(&mut self, length: u32) {
        let _ = encode::write_map_len(self.0, length);
    }

    pub fn array(&mut self, length: u32) {
        let _ = encode::write_array_len(self.0, length);
    }

    pub fn number(&mut self, value: u64) {
        let _ = encode::write_uint(self.0, value);
    }

    pub fn boolean(&mut self, value: bool) {
        let _ = encode::write_bool(self.0, value);
    }

    pub fn string(&mut self, value: &[u8]) {
        let _ = encode::write_str_len(self.0, value.len() as u32);
        self.0.extend_from_slice(value);
    }
}

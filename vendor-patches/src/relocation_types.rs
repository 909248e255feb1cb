//! The types of relocation that an AMDGPU object can hold:
//! <https://llvm.org/docs/AMDGPUUsage.html#relocation-records>.

/// What a relocation makes of its symbol's address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// S + A
    Absolute,
    /// S + A - P
    Relative,
    /// G + A - P
    GotSlot,
}

/// Which part of the value is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// All of it, which has to fit.
    Whole,
    Low,
    High,
    /// The number of words from the next instruction, as a branch counts them.
    Words,
}

#[derive(Clone, Copy)]
pub struct RelocationType {
    pub name: &'static str,
    pub meaning: Meaning,
    pub bytes: u8,
    pub part: Part,
}

pub const NONE: u32 = 0;
/// Only the linker writes this one, for the loader.
pub const RELATIVE64: u32 = 13;

macro_rules! table {
    ($($name:ident = $number:literal: $meaning:ident, $bytes:literal, $part:ident;)*) => {
        $(pub const $name: u32 = $number;)*

        /// Describes every type but `NONE` and `RELATIVE64`.
        #[inline(always)]
        pub fn describe(r_type: u32) -> Option<RelocationType> {
            match r_type {
                $($name => Some(RelocationType {
                    name: concat!("R_AMDGPU_", stringify!($name)),
                    meaning: Meaning::$meaning,
                    bytes: $bytes,
                    part: Part::$part,
                }),)*
                _ => None,
            }
        }
    };
}

table! {
    ABS32_LO = 1: Absolute, 4, Low;
    ABS32_HI = 2: Absolute, 4, High;
    ABS64 = 3: Absolute, 8, Whole;
    REL32 = 4: Relative, 4, Whole;
    REL64 = 5: Relative, 8, Whole;
    ABS32 = 6: Absolute, 4, Whole;
    GOTPCREL = 7: GotSlot, 4, Whole;
    GOTPCREL32_LO = 8: GotSlot, 4, Low;
    GOTPCREL32_HI = 9: GotSlot, 4, High;
    REL32_LO = 10: Relative, 4, Low;
    REL32_HI = 11: Relative, 4, High;
    REL16 = 14: Relative, 2, Words;
}

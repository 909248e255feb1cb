//! The 64-byte kernel descriptor, which the hardware reads at launch:
//! <https://llvm.org/docs/AMDGPUUsage.html#kernel-descriptor>.

use crate::gpu::{Mode, Target};

pub const SIZE: usize = 64;
pub const SUFFIX: &[u8] = b".kd";
/// Where the offset from the descriptor to the kernel's code is.
pub const ENTRY_OFFSET: u64 = 16;

/// Some bits of the little-endian word at a byte offset.
#[derive(Clone, Copy)]
pub struct Field {
    offset: usize,
    shift: u32,
    bits: u32,
}

const fn field(offset: usize, shift: u32, bits: u32) -> Field {
    Field { offset, shift, bits }
}

pub const LDS_BYTES: Field = field(0, 0, 32);
pub const SCRATCH_BYTES: Field = field(4, 0, 32);
pub const ACCUM_OFFSET: Field = field(44, 0, 6);
pub const BARRIER_BLOCKS: Field = field(44, 14, 3);
pub const VGPR_BLOCKS: Field = field(48, 0, 6);
pub const SGPR_BLOCKS: Field = field(48, 6, 4);
pub const WGP_MODE: Field = field(48, 29, 1);
pub const SCRATCH_ENABLED: Field = field(52, 0, 1);
pub const FLAT_SCRATCH_INIT: Field = field(56, 5, 1);
pub const WAVE32: Field = field(56, 10, 1);
pub const DYNAMIC_STACK: Field = field(56, 11, 1);

pub const SGPRS_PER_BLOCK: u32 = 8;
pub const BARRIERS_PER_BLOCK: u32 = 4;

#[derive(Debug, Clone, Copy)]
pub struct Descriptor(pub [u8; SIZE]);

impl Descriptor {
    pub fn get(&self, field: Field) -> u32 {
        self.word(field) >> field.shift & field.max()
    }

    /// The checks on a kernel's resources come first, so a value that doesn't fit is our bug.
    pub fn set(&mut self, field: Field, value: u64) {
        assert!(value <= field.max().into(), "{value} overflows a descriptor field");
        let word = self.word(field) & !(field.max() << field.shift) | (value as u32) << field.shift;
        self.0[field.offset..][..4].copy_from_slice(&word.to_le_bytes());
    }

    pub fn mode(&self, target: &Target) -> Mode {
        target.mode(self.get(WAVE32) == 1, self.get(WGP_MODE) == 0)
    }

    pub fn raise(&mut self, field: Field, value: u32) {
        self.set(field, value.max(self.get(field)).into());
    }

    fn word(&self, field: Field) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|byte| self.0[field.offset + byte]))
    }
}

impl Field {
    fn max(self) -> u32 {
        u32::MAX >> (32 - self.bits)
    }
}

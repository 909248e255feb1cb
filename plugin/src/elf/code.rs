//! The little that the linker reads of machine code, to tell a call from a taken address where no
//! record does. The encodings are in AMD's ISA manuals, under SOP1 and SMEM:
//! <https://llvm.org/docs/AMDGPUUsage.html#additional-documentation>.
//!
//! A direct call is `s_getpc_b64`, two additions with a relocation each, perhaps a load from the GOT,
//! and then `s_swappc_b64` or `s_setpc_b64` on the same pair of registers. Words are matched without
//! decoding what lies between them, so a literal can pass for one of these. That only adds calls.

/// SOP1, whatever its destination, opcode and source.
const SOP1: u32 = 0xbe80_0000;
const SOP1_MASK: u32 = 0xff80_0000;
/// SOP2 with its operands, whatever its opcode, and the operand that stands for the next word.
const SOP2: u32 = 0x8000_0000;
const SOP2_MASK: u32 = 0xf07f_ffff;
const LITERAL: u32 = 0xff;
/// Only waits and an extension of the sign come between `s_getpc_b64` and its additions.
const FARTHEST_ADDITION_WORDS: usize = 8;
/// A function returns by jumping to the address in this pair.
const RETURN_ADDRESS: u32 = 30;
/// Between an address and its call come only the arguments.
const FARTHEST_CALL_WORDS: usize = 1024;

/// Some code, with the GPU's major version.
#[derive(Clone, Copy)]
pub struct Code<'data> {
    pub bytes: &'data [u8],
    pub major: u8,
}

#[derive(PartialEq)]
enum Instruction {
    /// Each holds the first register of a pair.
    GetPc(u32),
    Call(u32),
    Other,
}

impl Code<'_> {
    pub fn has_call(self) -> bool {
        self.words(0).any(|word| matches!(self.decode(word), Instruction::Call(_)))
    }

    /// How far the literal at `offset` is from the address that `s_getpc_b64` gave. A relocation's
    /// addend includes that distance.
    pub fn distance_from_pc(self, offset: usize) -> u8 {
        let is_get_pc = |back| {
            offset
                .checked_sub(back)
                .and_then(|start| self.words(start).next())
                .is_some_and(|word| matches!(self.decode(word), Instruction::GetPc(_)))
        };
        // On gfx12, an instruction that extends the address comes in between.
        if !is_get_pc(8) && is_get_pc(12) { 8 } else { 4 }
    }

    /// Whether the address that the literal at `offset` goes into is then called.
    pub fn calls_address(self, offset: usize, is_got_slot: bool) -> bool {
        let mut words = self.words(offset.saturating_sub(4)).take(FARTHEST_CALL_WORDS);
        let mut pair = words.next().map(|addition| addition >> 16 & 0x7f);
        if is_got_slot {
            pair = pair.and_then(|slot| words.find_map(|word| self.load_from(word, slot)));
        }
        let Some(pair) = pair else { return false };
        let next_use = words
            .map(|word| self.decode(word))
            .find(|instruction| [Instruction::GetPc(pair), Instruction::Call(pair)].contains(instruction));
        next_use == Some(Instruction::Call(pair))
    }

    /// The words of a function at `address`, with zeros for each address outside it, and those addresses.
    pub fn without_addresses(self, address: u64) -> (Vec<u32>, Vec<u64>) {
        let (mut words, mut targets): (Vec<_>, _) = (self.words(0).collect(), Vec::new());
        for position in 0..words.len() {
            let Instruction::GetPc(pair) = self.decode(words[position]) else { continue };
            let literal_added_to = |register: u32| {
                let is_addition =
                    |word: u32| word & SOP2_MASK == SOP2 | register << 16 | LITERAL << 8 | register;
                (position + 1..words.len() - 1)
                    .take(FARTHEST_ADDITION_WORDS)
                    .find(|&addition| is_addition(words[addition]))
                    .map(|addition| addition + 1)
            };
            let (Some(low), Some(high)) = (literal_added_to(pair), literal_added_to(pair + 1)) else {
                continue;
            };
            let target =
                (address + 4 * (position as u64 + 1)).wrapping_add_signed((words[low] as i32).into());
            // A long branch has this form too.
            if target <= address || target - address >= self.bytes.len() as u64 {
                (words[low], words[high]) = (0, 0);
                targets.push(target);
            }
        }
        (words, targets)
    }

    fn words(self, offset: usize) -> impl Iterator<Item = u32> {
        self.bytes
            .get(offset..)
            .unwrap_or_default()
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word))
    }

    fn decode(self, word: u32) -> Instruction {
        // `s_setpc_b64` and `s_swappc_b64` have the next two opcodes.
        let get_pc = match self.major {
            8 | 9 => 0x1c,
            11.. => 0x47,
            _ => 0x1f,
        };
        let destination = word >> 16 & 0x7f;
        let source = word & 0xff;
        match (word >> 8 & 0xff).wrapping_sub(get_pc) {
            _ if word & SOP1_MASK != SOP1 => Instruction::Other,
            0 => Instruction::GetPc(destination),
            1 if source != RETURN_ADDRESS => Instruction::Call(source),
            2 => Instruction::Call(source),
            _ => Instruction::Other,
        }
    }

    /// The destination, if this is a scalar load from the address in `pair`.
    fn load_from(self, word: u32, pair: u32) -> Option<u32> {
        let (is_load, base, destination) = match self.major {
            ..8 => (word >> 27 == 0x18, word >> 9, word >> 15),
            8 | 9 => (word >> 26 == 0x30, word, word >> 6),
            _ => (word >> 26 == 0x3d, word, word >> 6),
        };
        (is_load && (base & 0x3f) * 2 == pair).then_some(destination & 0x7f)
    }
}

//! Finds the registers that each function of a closed unit names itself. LLVM states only each kernel's
//! total, so this reads the disassembly. It serves the report, and no descriptor depends on it.

use super::ffi::{Disassembler, Module};
use crate::bitcode::llvm::protocol::{FunctionFacts, Machine};
use crate::elf::file::ObjectFile;
use crate::elf::symbol::SymbolExt as _;
use crate::gpu;
use hashbrown::HashMap;

/// LLVM cannot disassemble the code of older GPUs.
const FIRST_MAJOR: u32 = 8;
const WORD_BYTES: usize = 4;

pub fn count(module: &Module, machine: &Machine, file: &ObjectFile, functions: &mut [FunctionFacts]) {
    if gpu::by_name(&machine.gpu).is_none_or(|it| it.major < FIRST_MAJOR) {
        return;
    }
    let Some(mut disassembler) = Disassembler::new(module, machine) else { return };
    let symbols = file.all_symbols().filter(|(_, it)| it.is_function());
    let bodies: HashMap<_, _> =
        symbols.map(|(index, _)| (file.symbol_name(index), file.bytes_of(index))).collect();
    for function in functions {
        let mut code = bodies.get(&function.name[..]).copied().flatten().unwrap_or_default();
        while code.len() >= WORD_BYTES {
            let (size, line) = disassembler.decode(code).unwrap_or_default();
            note_operands(line, &mut function.registers);
            code = &code[size.clamp(WORD_BYTES, code.len())..];
        }
    }
}

/// An operand looks like `v7`, `v7.l` or `s[4:5]`.
fn note_operands(line: &[u8], counts: &mut [u32; 3]) {
    for word in line.split(|it| !it.is_ascii_alphanumeric() && !b"_[:".contains(it)) {
        let Some((letter, number)) = word.split_first() else { continue };
        let Some(kind) = b"vas".iter().position(|it| it == letter) else { continue };
        let last = match number.strip_prefix(b"[") {
            Some(range) => range.rsplit(|&it| it == b':').next().unwrap_or_default(),
            None => number,
        };
        if let Some(last) = str::from_utf8(last).ok().and_then(|it| it.parse::<u16>().ok()) {
            counts[kind] = counts[kind].max(u32::from(last) + 1);
        }
    }
}

//! Finds the registers that each function of a closed unit names itself. LLVM states only each kernel's
//! total, so this reads the disassembly, and the constraints of inline assembly. That tells whom to blame,
//! and finds what LLVM has not counted: a function in the module's assembly, or one that inline assembly calls.

use super::facts;
use super::ffi::{Disassembler, Function, Module};
use crate::bitcode::llvm::protocol::{FunctionFacts, Machine};
use crate::elf::file::ObjectFile;
use crate::elf::symbol::SymbolExt as _;
use crate::gpu;
use hashbrown::HashMap;
use object::elf::SHF_EXECINSTR;
use std::collections::BTreeSet;

/// LLVM cannot disassemble the code of older GPUs.
const FIRST_MAJOR: u32 = 8;
const WORD_BYTES: usize = 4;

/// `described` is what `facts::describe` has given for this module.
pub fn count(module: &Module, machine: &Machine, file: &ObjectFile, described: &mut [FunctionFacts]) {
    // The total of a kernel that calls nothing is its own count.
    let is_wanted =
        |facts: &FunctionFacts| !facts.is_kernel || !facts.callees.is_empty() || facts.calls_by_pointer;
    if !described.iter().any(is_wanted)
        || gpu::by_name(&machine.gpu).is_none_or(|gpu| gpu.major < FIRST_MAJOR)
    {
        return;
    }
    let Some(mut disassembler) = Disassembler::new(module, machine) else { return };
    let bodies = bodies(file);
    for (function, facts) in facts::functions(module).into_iter().zip(described) {
        if !is_wanted(facts) {
            continue;
        }
        let mut code = bodies.get(&facts.name[..]).copied().unwrap_or_default();
        while code.len() >= WORD_BYTES {
            let (size, line) = disassembler.decode(code).unwrap_or_default();
            note_operands(line, &mut facts.registers);
            code = &code[size.clamp(WORD_BYTES, code.len())..];
        }
        note_constraints(function, &mut facts.registers);
    }
}

/// The code of each symbol, by name. Assembly need not give a size, so then it lasts until a symbol that has one.
fn bodies<'data>(file: &ObjectFile<'data>) -> HashMap<&'data [u8], &'data [u8]> {
    let mut in_code = Vec::new();
    for (symbol, entry) in file.all_symbols() {
        if let Some(address) = file.address_of(symbol, 0)
            && file.has_flag(address.section, SHF_EXECINSTR)
        {
            in_code.push((address, symbol, entry.size()));
        }
    }
    let sized: BTreeSet<_> =
        in_code.iter().filter(|(_, _, size)| *size != 0).map(|(address, ..)| *address).collect();

    let mut bodies = HashMap::new();
    for (address, symbol, size) in in_code {
        let rest = file.contents(address.section).get(address.offset as usize..).unwrap_or_default();
        let next = sized.range(address..).next().filter(|next| next.section == address.section);
        let size = if size != 0 { size } else { next.map_or(u64::MAX, |next| next.offset - address.offset) };
        bodies.insert(file.symbol_name(symbol), &rest[..rest.len().min(size as usize)]);
    }
    bodies
}

/// Inline assembly can claim a register that no instruction names.
fn note_constraints(function: Function, counts: &mut [u32; 3]) {
    for call in function.instructions().filter_map(|instruction| instruction.as_call()) {
        if call.callee().is_inline_assembly() {
            // It is printed as `asm "CODE", "CONSTRAINTS"`.
            let printed = call.callee().to_text();
            note_operands(printed.rsplit(|&byte| byte == b'"').nth(1).unwrap_or_default(), counts);
        }
    }
}

/// An operand looks like `v7`, `v7.l` or `s[4:5]`.
fn note_operands(line: &[u8], counts: &mut [u32; 3]) {
    for word in line.split(|byte| !byte.is_ascii_alphanumeric() && !b"_[:".contains(byte)) {
        let Some((letter, number)) = word.split_first() else { continue };
        let Some(kind) = b"vas".iter().position(|known| known == letter) else { continue };
        let last = match number.strip_prefix(b"[") {
            Some(range) => range.rsplit(|&byte| byte == b':').next().unwrap_or_default(),
            None => number,
        };
        if let Some(last) = str::from_utf8(last).ok().and_then(|digits| digits.parse::<u16>().ok()) {
            counts[kind] = counts[kind].max(u32::from(last) + 1);
        }
    }
}

//! Finds the registers that each function of a closed unit names itself. LLVM states only each kernel's
//! total, so this reads the disassembly. It serves the report, and no descriptor depends on it.
//!
//! SAFETY, for every block here: the disassembler is alive, and the buffers have the sizes that are passed.

use super::api as llvm;
use super::module::{Module, c_string};
use crate::bitcode::llvm::protocol::{FunctionFacts, Machine};
use crate::elf::file::ObjectFile;
use crate::elf::symbol::SymbolExt as _;
use crate::gpu;
use hashbrown::HashMap;
use std::ffi::CStr;
use std::ptr::null_mut;

/// LLVM cannot disassemble the code of older GPUs.
const FIRST_MAJOR: u32 = 8;
const WORD_BYTES: usize = 4;

pub fn count(module: &Module, machine: &Machine, file: &ObjectFile, functions: &mut [FunctionFacts]) {
    if gpu::by_name(&machine.gpu).is_none_or(|it| it.major < FIRST_MAJOR) {
        return;
    }
    let (gpu, features) = (c_string(&*machine.gpu), c_string(&*machine.features));
    let disassembler = unsafe {
        let triple = llvm::GetTarget(module.raw);
        llvm::CreateDisasmCPUFeatures(
            triple,
            gpu.as_ptr(),
            features.as_ptr(),
            null_mut(),
            0,
            null_mut(),
            null_mut(),
        )
    };
    if disassembler.is_null() {
        return;
    }
    let symbols = file.all_symbols().filter(|(_, it)| it.is_function());
    let bodies: HashMap<_, _> =
        symbols.map(|(index, _)| (file.symbol_name(index), file.bytes_of(index))).collect();
    let mut line = [0u8; 512];
    for function in functions {
        let mut code = bodies.get(&function.name[..]).copied().flatten().unwrap_or_default();
        while code.len() >= WORD_BYTES {
            let size = unsafe {
                llvm::DisasmInstruction(
                    disassembler,
                    code.as_ptr(),
                    code.len() as u64,
                    0,
                    line.as_mut_ptr().cast(),
                    line.len(),
                )
            };
            if size != 0 {
                note_operands(
                    CStr::from_bytes_until_nul(&line).unwrap_or_default().to_bytes(),
                    &mut function.registers,
                );
            }
            code = &code[size.clamp(WORD_BYTES, code.len())..];
        }
    }
    unsafe { llvm::DisasmDispose(disassembler) };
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

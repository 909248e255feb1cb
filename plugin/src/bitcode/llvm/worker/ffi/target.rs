//! LLVM's options, its code generator and its disassembler.

use super::api::{self as llvm, Ref};
use super::{Module, Outcome, c_string, non_null, take_buffer, take_text};
use crate::base::codegen::Tuning;
use crate::bitcode::llvm::protocol::Machine;
use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};

const HSA_TRIPLE: &str = "amdgcn-amd-amdhsa";
/// `LLVMRelocPIC`
const POSITION_INDEPENDENT: c_int = 2;
/// `LLVMCodeGenLevelAggressive`
const HIGHEST_LEVEL: u8 = 3;
const LONGEST_INSTRUCTION_TEXT: usize = 512;

/// They hold for the whole process, and LLVM ignores an unknown one in silence.
pub fn set_options(options: &[impl AsRef<str>]) {
    let mut words = vec![c"LLVM".as_ptr()];
    for option in options {
        // LLVM can keep pointers into the words.
        words.push(c_string(option.as_ref()).into_raw().cast_const());
    }
    unsafe { llvm::ParseCommandLineOptions(words.len() as c_int, words.as_ptr(), c"".as_ptr()) }
}

pub struct TargetMachine(Ref);

impl Drop for TargetMachine {
    fn drop(&mut self) {
        unsafe { llvm::DisposeTargetMachine(self.0) }
    }
}

impl TargetMachine {
    /// Gives the module the target's architecture and data layout, and the HSA triple if it has none.
    pub fn new(module: &Module, machine: &Machine) -> Outcome<Self> {
        let gpu = c_string(&*machine.gpu);
        let features = c_string(&*machine.features);
        let level = machine.backend_level.min(HIGHEST_LEVEL).into();
        if module.triple().is_empty() {
            module.set_triple(HSA_TRIPLE);
        }
        if let Some((_, rest)) = module.triple().split_once('-').filter(|_| !machine.architecture.is_empty())
        {
            module.set_triple(&format!("{}-{rest}", machine.architecture));
        }
        unsafe {
            let triple = llvm::GetTarget(module.raw);
            let mut target = null_mut();
            let mut message = null();
            if llvm::GetTargetFromTriple(triple, &raw mut target, &raw mut message) != 0 {
                return Err(take_text(message));
            }
            let raw = llvm::CreateTargetMachine(
                target,
                triple,
                gpu.as_ptr(),
                features.as_ptr(),
                level,
                POSITION_INDEPENDENT,
                0,
            );
            llvm::SetTargetMachineAsmVerbosity(raw, 1);
            let layout = llvm::CreateTargetDataLayout(raw);
            llvm::SetModuleDataLayout(module.raw, layout);
            llvm::DisposeTargetData(layout);
            Ok(Self(raw))
        }
    }

    /// For single passes, which no tuning affects.
    pub fn run_passes(&self, module: &mut Module, passes: &str) -> Outcome<()> {
        self.optimise(module, passes, Tuning::for_level(0))
    }

    pub fn optimise(&self, module: &mut Module, passes: &str, tuning: Tuning) -> Outcome<()> {
        unsafe { module.run_passes(passes, self.0, tuning) }
    }

    /// Gives an object, or assembly.
    pub fn emit(&self, module: &mut Module, as_assembly: bool) -> Outcome<Vec<u8>> {
        let file_type = c_int::from(!as_assembly);
        let mut message = null();
        let mut buffer = null_mut();
        unsafe {
            match llvm::TargetMachineEmitToMemoryBuffer(
                self.0,
                module.raw,
                file_type,
                &raw mut message,
                &raw mut buffer,
            ) {
                0 => Ok(take_buffer(buffer)),
                _ => Err(take_text(message)),
            }
        }
    }
}

pub struct Disassembler {
    raw: Ref,
    text: [u8; LONGEST_INSTRUCTION_TEXT],
}

impl Drop for Disassembler {
    fn drop(&mut self) {
        unsafe { llvm::DisasmDispose(self.raw) }
    }
}

impl Disassembler {
    /// For the code that is generated from `module`.
    pub fn new(module: &Module, machine: &Machine) -> Option<Self> {
        let gpu = c_string(&*machine.gpu);
        let features = c_string(&*machine.features);
        let raw = unsafe {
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
        Some(Self { raw: non_null(raw)?, text: [0; LONGEST_INSTRUCTION_TEXT] })
    }

    /// The size and the text of the instruction that `code` starts with, if it is one.
    pub fn decode(&mut self, code: &[u8]) -> Option<(usize, &[u8])> {
        let text = self.text.as_mut_ptr().cast();
        let room = self.text.len();
        let size =
            unsafe { llvm::DisasmInstruction(self.raw, code.as_ptr(), code.len() as u64, 0, text, room) };
        (size != 0).then(|| (size, CStr::from_bytes_until_nul(&self.text).unwrap_or_default().to_bytes()))
    }
}

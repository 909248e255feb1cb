//! Finds out what a library can do by trying it, since a vendor's version number doesn't tell.

use super::compile::{Compiler, TRIAL_GPU, TRIAL_MODULE};
use super::ffi::{Module, Outcome};
use super::frames;
use super::lds_blocks::LDS_SIZE;
use super::switches::Step;
use crate::bitcode::llvm::find::header;
use crate::bitcode::llvm::protocol::{Abilities, Machine, ObjectLinking, Probe, Probed, TryOptions};
use crate::elf::file::ObjectFile;
use crate::elf::require;

/// The call through the pointer is two calls below the kernel, and the use of LDS is one below its target.
const LDS_BEHIND_POINTER: &[u8] = b"
    @lds = internal addrspace(3) global i32 undef
    @pointer = addrspace(1) global ptr @target
    define amdgpu_kernel void @kernel(ptr %callee) { call void @outer(ptr %callee) ret void }
    define void @outer(ptr %callee) { call void @inner(ptr %callee) ret void }
    define void @inner(ptr %callee) { call void %callee() ret void }
    define void @target() { call void @user() ret void }
    define void @user() { store i32 0, ptr addrspace(3) @lds ret void }
";

const WITH_FRAME: &[u8] = b"
    define void @with_frame(i32 %index) {
      %array = alloca [1000 x i32], addrspace(5)
      %element = getelementptr i32, ptr addrspace(5) %array, i32 %index
      store volatile i32 0, ptr addrspace(5) %element
      ret void
    }
";

pub fn abilities(compiler: &mut Compiler, _: Probe) -> Outcome<Probed> {
    require!(
        names_frames(compiler)?,
        "it does not tell the sizes of stack frames, so no stack could be added up"
    );
    let producer = header::read(&Module::empty().to_bitcode()).and_then(|header| header.producer);
    let abilities = Abilities {
        has_object_linking: has_object_linking(compiler)?,
        finds_lds_behind_pointers: finds_lds_behind_pointers(compiler)?,
    };
    Ok(Probed { producer: producer.unwrap_or_default(), abilities })
}

pub fn unknown_options(compiler: &mut Compiler, _: TryOptions) -> Outcome<Vec<String>> {
    Ok(compiler.switches.find_unknown(&mut compiler.printed))
}

fn trial_machine(object_linking: ObjectLinking) -> Machine {
    Machine { gpu: TRIAL_GPU.into(), object_linking, ..Machine::default() }
}

/// Otherwise every frame would pass for empty, and LLVM's totals don't show that of a pointer's target.
fn names_frames(compiler: &mut Compiler) -> Outcome<bool> {
    let mut module = Module::parse(WITH_FRAME)?;
    let target = compiler.target(&module, &trial_machine(ObjectLinking::Off), Step::Generate)?;
    let question = frames::ask(&module);
    target.emit(&mut module, false)?;
    Ok(question.read_answer(&module, &mut compiler.printed)?.of(b"with_frame")?.bytes != 0)
}

fn has_object_linking(compiler: &mut Compiler) -> Outcome<bool> {
    let mut module = Module::parse(TRIAL_MODULE)?;
    let target = compiler.target(&module, &trial_machine(ObjectLinking::Native), Step::Generate)?;
    let object = target.emit(&mut module, false)?;
    Ok(!ObjectFile::parse(&object)?.record_sections.is_empty())
}

fn finds_lds_behind_pointers(compiler: &mut Compiler) -> Outcome<bool> {
    let mut module = Module::parse(LDS_BEHIND_POINTER)?;
    let target = compiler.target(&module, &trial_machine(ObjectLinking::Off), Step::Generate)?;
    target.run_passes(&mut module, "amdgpu-lower-module-lds")?;
    Ok(module
        .functions()
        .any(|function| function.is_kernel() && function.string_attribute(LDS_SIZE).is_some()))
}

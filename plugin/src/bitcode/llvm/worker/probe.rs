//! Finds out what a library can do by trying it, since a vendor's version number doesn't tell.

use super::compile::{Compiler, TRIAL_GPU, TRIAL_MODULE};
use super::lds_blocks::LDS_SIZE;
use super::module::Outcome;
use super::switches::Step;
use crate::bitcode::llvm::protocol::{Abilities, Machine, ObjectLinking};
use crate::elf::file::ObjectFile;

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

pub fn run(compiler: &mut Compiler) -> Outcome<Abilities> {
    let machine = |object_linking| Machine { gpu: TRIAL_GPU.into(), object_linking, ..Machine::default() };
    let module = compiler.context.parse(TRIAL_MODULE)?;
    let object =
        compiler.target(&module, &machine(ObjectLinking::Native), Step::Generate)?.emit(&module, false)?;
    let has_object_linking = !ObjectFile::parse(&object)?.record_sections.is_empty();

    let module = compiler.context.parse(LDS_BEHIND_POINTER)?;
    let target = compiler.target(&module, &machine(ObjectLinking::Off), Step::Generate)?;
    target.run_passes(&module, "amdgpu-lower-module-lds", false)?;
    let mut attributes = module.functions().filter(|it| it.is_kernel()).flat_map(|it| it.string_attributes());
    Ok(Abilities {
        has_object_linking,
        finds_lds_behind_pointers: attributes.any(|(key, _)| key == LDS_SIZE),
    })
}

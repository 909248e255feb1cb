//! Generates a closed unit's code, with the facts that stand in for records.

use super::ffi::{Module, Outcome, TargetMachine};
use super::printed::Printed;
use super::{facts, frames, recursion, registers};
use crate::base::text::text;
use crate::bitcode::llvm::protocol::{FunctionFacts, Generated, Machine};
use crate::elf::file::ObjectFile;
use memchr::memmem;

/// LLVM warns `in function NAME TYPE` and then this.
const LDS_TRAP_WARNING: &[u8] = b": local memory global used by non-kernel function";
const IN_FUNCTION: &[u8] = b"in function ";

pub fn emit(
    module: &mut Module,
    target: &TargetMachine,
    machine: &Machine,
    printed: &mut Printed,
    as_assembly: bool,
) -> Outcome<Generated> {
    recursion::admit(module);
    let question = frames::ask(module);
    let code = target.emit(module, as_assembly);
    let frames = question.read_answer(module, printed);
    let code = code?;
    let frames = frames?;

    // Code generation has passes of its own that inline, replace and remove functions.
    let mut functions = facts::describe(module);
    facts::note_modes(module, machine, &mut functions);
    for function in functions.iter_mut().filter(|function| function.is_defined) {
        let frame = frames.of(&function.name)?;
        function.frame_bytes = frame.bytes;
        function.frame_padding = frame.most_padding;
    }
    let output = printed.take();
    printed.put_back(&output);
    note_lds_traps(&output, &mut functions)?;
    if !as_assembly {
        registers::count(module, machine, &ObjectFile::parse(&code)?, &mut functions);
    }
    Ok(Generated { code, functions })
}

fn note_lds_traps(output: &[u8], functions: &mut [FunctionFacts]) -> Outcome<()> {
    for end in memmem::find_iter(output, LDS_TRAP_WARNING) {
        let start =
            memmem::rfind(&output[..end], IN_FUNCTION).map_or(0, |position| position + IN_FUNCTION.len());
        let name_and_type = &output[start..end];
        let name_and_type = name_and_type.strip_prefix(b"\x01").unwrap_or(name_and_type);
        let is_named = |function: &&mut FunctionFacts| {
            name_and_type.strip_prefix(&function.name[..]).is_some_and(|rest| rest.starts_with(b" "))
        };
        // A name can have spaces, so the longest that fits is meant.
        let Some(function) = functions.iter_mut().filter(is_named).max_by_key(|function| function.name.len())
        else {
            return Err(format!("it has compiled a use of LDS to a trap, in {}", text(name_and_type)));
        };
        function.has_lds_trap = true;
    }
    Ok(())
}

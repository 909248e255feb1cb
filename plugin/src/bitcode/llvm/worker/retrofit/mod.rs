//! Makes an LLVM that lacks object linking, which is any before 23, write the same kind of object.
//!
//! Such an object leaves LDS addresses to the linker, and has records of what each function needs and
//! calls. LLVM is told not to lay out LDS, and `lds` turns each use of a variable into a relocation. Calls
//! and uses are read from the module, and `frames` gives the stack frames. LLVM states register counts
//! only for kernels, so `scaffold` gives each function a *witness*: a kernel that does nothing but call it.
//! At last `object` takes all that scaffolding out of the object, and `records` puts the records in.
//!
//! A witness's counts include the function's callees in the unit, and if it calls through a pointer, all
//! the unit's functions. So a record may overstate, but never understates.

mod lds;
mod object;
mod records;
mod scaffold;

use super::ffi::{Module, Outcome, TargetMachine};
use super::frames;
use super::printed::Printed;
use crate::elf::file::ObjectFile;

pub fn emit(
    module: &mut Module,
    target: &TargetMachine,
    printed: &mut Printed,
    as_assembly: bool,
) -> Outcome<Vec<u8>> {
    let variables = lds::relocate(module)?;
    // Assembly is for people to read, and has no records.
    if as_assembly {
        drop(variables);
        return target.emit(module, true);
    }
    let functions = records::describe(module, &variables);
    let variables: Vec<_> = variables.into_iter().map(|(variable, _)| variable).collect();
    scaffold::add(module);
    let question = frames::ask(module);
    let code = target.emit(module, false);
    let frames = question.read_answer(module, printed);
    scaffold::hide_from_diagnostics(printed);

    let code = code?;
    let frames = frames?;
    let file = ObjectFile::parse(&code)?;
    let mut object = object::Rewriter::without_scaffolding(&file, !module.assembly().is_empty())?;
    for variable in &variables {
        object.define_lds(&variable.name, variable.size, variable.alignment);
    }
    records::add(&mut object, &file, &functions, &variables, &frames)?;
    Ok(object.finish())
}

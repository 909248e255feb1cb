//! Gives the LDS of an open unit what `AMDGPULowerModuleLDS` adds under LTO, besides addresses.
//!
//! That is alignment for wide accesses, and alias scopes that tell the variables apart. From LLVM 22,
//! `SIInsertWaitcnts` also uses scopes to find the copies into LDS that a read has to wait for. If the read has any
//! aliasing information, it overlooks a copy with no scope, and takes copies with one scope to have one destination.
//! So in a function with such copies, each gets a scope of its own, and reads lose their information and wait for all.

use super::ffi::{Function, Instruction, Module, Outcome, TargetMachine, Value, Variable, linkage};
use super::uses::sources;
use super::walk::copies_to_lds;
use crate::bitcode::program::summary::Visibility;

/// The widest access to LDS.
const MOST_ALIGNMENT: u64 = 16;
/// Each access lists the scopes of all other variables, so their number has to be bounded.
const MOST_SCOPES: usize = 64;
const ALIASING_INFORMATION: [&str; 5] =
    ["alias.scope", "noalias", "noalias.addrspace", "tbaa", "tbaa.struct"];

pub fn prepare(module: &mut Module, target: &TargetMachine, optimises: bool) -> Outcome<()> {
    let mut variables = Vec::new();
    for variable in module.variables().filter(|variable| variable.is_lds()) {
        // The optimiser has had the LDS that no other unit uses to itself, and may have split it up.
        if variable.is_local() {
            variable.set_linkage(linkage::EXTERNAL);
            variable.set_visibility(Visibility::Hidden);
        }
        // All dynamic variables are at one address.
        let bytes = module.size_of(variable);
        if bytes != 0 && !variable.is_declaration() && !variable.is_named_barrier() {
            variable.set_alignment(
                module.alignment_of(variable).max(bytes.next_power_of_two().min(MOST_ALIGNMENT)),
            );
            variables.push(variable);
        }
    }
    let has_variables = !variables.is_empty();
    variables.truncate(MOST_SCOPES);
    let scopes: Vec<_> = (0..variables.len()).map(|number| format!("lds.{number}")).collect();
    for function in module.functions() {
        if function.instructions().any(is_copy_to_lds) {
            wait_for_all_copies(function);
        } else {
            function.instructions().for_each(|instruction| add_scopes(instruction, &variables, &scopes));
        }
    }
    if has_variables && optimises {
        target.run_passes(module, "function(infer-alignment)")?;
    }
    Ok(())
}

fn is_copy_to_lds(instruction: Instruction) -> bool {
    instruction
        .as_call()
        .is_some_and(|call| call.callee().is_function() && copies_to_lds(&call.callee().name()))
}

fn wait_for_all_copies(function: Function) {
    for (number, instruction) in function.instructions().enumerate() {
        for kind in ALIASING_INFORMATION {
            instruction.remove_metadata(kind);
        }
        // The code generator adds information again for a kernel's `restrict` parameters.
        if is_copy_to_lds(instruction) {
            instruction.set_scopes("alias.scope", &[&format!("lds.copy.{number}")]);
        }
    }
}

/// An instruction that has scopes from the inliner keeps those.
fn add_scopes(instruction: Instruction, variables: &[Variable], scopes: &[String]) {
    if variables.len() < 2 || instruction.has_metadata("alias.scope") || instruction.has_metadata("noalias") {
        return;
    }
    let Some(base) = instruction.accessed_pointer().and_then(only_source) else { return };
    if let Some(own) = variables.iter().position(|variable| variable.value() == base) {
        let mut others: Vec<_> = scopes.iter().map(String::as_str).collect();
        instruction.set_scopes("alias.scope", &[others.remove(own)]);
        instruction.set_scopes("noalias", &others);
    }
}

/// The one pointer from which this is derived.
fn only_source(pointer: Value) -> Option<Value> {
    let sources = sources(pointer);
    sources.first().copied().filter(|_| sources.len() == 1)
}

//! Tells an optimised unit what the other units have turned out to do, before its code is generated.

use super::ffi::{Builder, Function, Module, Outcome, TargetMachine, linkage};
use crate::bitcode::program::uses::Briefing;
use hashbrown::HashMap;

/// The code generator takes a kernel's LDS from this attribute when it decides how many waves to aim for.
const LDS_SIZE: &str = "amdgpu-lds-size";

pub fn apply(module: &mut Module, target: &TargetMachine, briefing: &Briefing) -> Outcome<()> {
    let globals: HashMap<_, _> = module.globals().map(|global| (global.name(), global)).collect();
    let function = |name: &Vec<u8>| globals.get(name).and_then(|global| global.as_function());
    for dead in briefing.dead.iter().filter_map(|name| globals.get(name)) {
        dead.set_linkage(linkage::INTERNAL);
    }
    let mut has_new_dead_ends = false;
    for (name, attributes) in &briefing.inferred {
        let Some(callee) = function(name) else { continue };
        for (attribute, value) in attributes {
            has_new_dead_ends |= attribute == "noreturn" && !callee.has_attribute(attribute);
            callee.set_attribute_value(attribute, *value);
        }
    }
    for (name, parameter, space) in &briefing.address_spaces {
        if let Some(callee) = function(name) {
            narrow_parameter(callee, *parameter, *space);
        }
    }
    for (name, bytes) in &briefing.lds_bytes {
        if let Some(kernel) = function(name) {
            kernel.set_attribute(LDS_SIZE, &bytes.to_string());
        }
    }
    drop(globals);

    if has_new_dead_ends {
        target.run_passes(module, "function(simplifycfg)", false)?;
    }
    if has_new_dead_ends || !briefing.dead.is_empty() {
        target.run_passes(module, "globaldce", false)?;
    }
    Ok(())
}

/// Casts a generic parameter to an address space and back, from which `InferAddressSpaces` rewrites its accesses.
fn narrow_parameter(function: Function, position: u32, space: u32) {
    let (Some(parameter), Some(first)) =
        (function.parameters().nth(position as usize), function.instructions().next())
    else {
        return;
    };
    let users: Vec<_> = parameter.users().filter_map(|user| user.as_instruction()).collect();
    let builder = Builder::before(first);
    let narrow = builder.cast_to_space(parameter, space);
    let generic = builder.cast_to_space(narrow, super::uses::GENERIC_SPACE);
    for user in users {
        for (index, _) in user.operands().enumerate().filter(|(_, operand)| *operand == parameter) {
            user.set_operand(index, generic);
        }
    }
}

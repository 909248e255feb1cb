//! Tells an optimised unit what the other units have turned out to do, before its code is generated.

use super::ffi::{Builder, Function, Module, Outcome, TargetMachine, linkage};
use crate::bitcode::program::uses::Briefing;
use crate::elf::descriptor::{self, Descriptor};
use crate::elf::file::ObjectFile;
use hashbrown::HashMap;
use object::LittleEndian;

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

    // Any other pass would take the pair of casts for no change, and remove it.
    if !briefing.address_spaces.is_empty() {
        target.run_passes(module, "function(infer-address-spaces)")?;
    }
    if has_new_dead_ends {
        target.run_passes(module, "function(simplifycfg)")?;
    }
    if has_new_dead_ends || !briefing.dead.is_empty() {
        target.run_passes(module, "globaldce")?;
    }
    Ok(())
}

/// LLVM states the LDS that it was told of as if it had placed that itself, and the pass would add the variables again.
pub fn take_back_lds(object: &mut [u8], briefing: &Briefing) -> Outcome<()> {
    let told: HashMap<_, _> =
        briefing.lds_bytes.iter().map(|(kernel, bytes)| (&kernel[..], *bytes)).collect();
    if told.is_empty() {
        return Ok(());
    }
    let file = ObjectFile::parse(object)?;
    let mut descriptors = Vec::new();
    for (symbol, _) in file.all_symbols() {
        let bytes =
            file.symbol_name(symbol).strip_suffix(descriptor::SUFFIX).and_then(|kernel| told.get(kernel));
        if let (Some(&bytes), Some(address)) = (bytes, file.address_of(symbol, 0)) {
            let offset = file.section(address.section).sh_offset.get(LittleEndian) + address.offset;
            descriptors.push((offset as usize, bytes));
        }
    }
    for (offset, told_bytes) in descriptors {
        let contents = object
            .get_mut(offset..)
            .and_then(|rest| rest.first_chunk_mut())
            .ok_or("a descriptor is cut short")?;
        let mut stated = Descriptor(*contents);
        // Any other size means that LLVM has placed something, which then has to stay reserved.
        if u64::from(stated.get(descriptor::LDS_BYTES)) == told_bytes {
            stated.set(descriptor::LDS_BYTES, 0);
            *contents = stated.0;
        }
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

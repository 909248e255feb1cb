//! Tells an optimised unit what the other units have turned out to do, before its code is generated.

use super::ffi::{Builder, Function, Module, Outcome, TargetMachine, linkage};
use super::uses;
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
    for spaces in briefing.address_spaces.chunk_by(|(first, ..), (second, ..)| first == second) {
        if let Some(callee) = function(&spaces[0].0) {
            narrow_accesses(callee, spaces);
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

/// Casts the pointer of each access through these parameters to their address space and back, from which
/// `InferAddressSpaces` rewrites the access. Any other use stays generic: the address just below LDS is its null.
fn narrow_accesses(function: Function, spaces: &[(Vec<u8>, u32, u32)]) {
    let parameters: Vec<_> = function.parameters().collect();
    let space_of = |source| {
        let known =
            spaces.iter().find(|(_, position, _)| parameters.get(*position as usize) == Some(&source));
        known.map(|(_, _, space)| *space)
    };
    for access in function.instructions().collect::<Vec<_>>() {
        let Some(pointer) = access.accessed_pointer() else { continue };
        let mut spaces = uses::sources(pointer).into_iter().map(space_of);
        let Some(space) = spaces.next().flatten() else { continue };
        if spaces.all(|other| other == Some(space)) {
            let builder = Builder::before(access);
            let generic = builder.cast_to_space(builder.cast_to_space(pointer, space), uses::GENERIC_SPACE);
            // A store can also have the pointer as its value, which comes first.
            let index = if access.is_void() { 1 } else { 0 };
            access.set_operand(index, generic);
        }
    }
}

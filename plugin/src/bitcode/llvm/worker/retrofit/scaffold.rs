//! Adds the functions whose only purpose is to make LLVM state each function's registers.
//!
//! A *witness* is a kernel that calls one function. A *stand-in* is an empty body for a function of another
//! unit: for a call to a declaration, LLVM would count the registers of every function in the unit. Since a
//! stand-in is weak, LLVM draws no other conclusion from its body.

use crate::bitcode::llvm::worker::facts;
use crate::bitcode::llvm::worker::ffi::{Builder, Function, Module, linkage};
use crate::bitcode::llvm::worker::printed::Printed;
use memchr::memmem;

/// The section of all the scaffolding, and the start of all its names.
pub const SCAFFOLD: &[u8] = b"__wild_amdgpu_scaffold";
/// These come before the name of the function.
pub const WITNESS: &[u8] = b"__wild_amdgpu_scaffold.witness.";
pub const STAND_IN: &[u8] = b"__wild_amdgpu_scaffold.stand_in.";

pub fn add(module: &Module) {
    let (declared, defined): (Vec<_>, Vec<_>) =
        facts::functions(module).into_iter().partition(|function| function.is_declaration());
    let device_functions: Vec<_> = defined.iter().filter(|function| !function.is_kernel()).collect();
    // Otherwise the unit's highest counts are the caller's own.
    if defined.len() > 1 && !device_functions.is_empty() {
        for function in declared {
            add_stand_in(module, function);
        }
    }
    for &function in device_functions {
        add_witness(module, function);
    }
}

fn copy_string_attributes(from: Function, to: Function) {
    for (key, value) in from.string_attributes() {
        to.set_attribute(&key, &value);
    }
}

fn leave_unoptimised(function: Function) {
    function.add_attribute("noinline");
    function.add_attribute("optnone");
}

fn add_stand_in<'module>(module: &'module Module, function: Function<'module>) {
    let calls = function.users().filter_map(|user| user.as_call());
    let calls: Vec<_> = calls.filter(|call| call.callee() == function.value()).collect();
    // An `alwaysinline` body would be inlined, however weak.
    if calls.is_empty() || function.has_attribute("alwaysinline") {
        return;
    }
    let stand_in = module.declare_like(function.global()).as_function().expect("it is like a function");
    stand_in.set_name(&[STAND_IN, &function.name()].concat());
    stand_in.set_linkage(linkage::WEAK_ANY);
    stand_in.set_section(SCAFFOLD);
    copy_string_attributes(function, stand_in);
    // LLVM then spends the least time on it.
    if !function.has_attribute("optsize") && !function.has_attribute("minsize") {
        leave_unoptimised(stand_in);
    }
    Builder::in_new_block(stand_in).unreachable();
    for call in calls {
        call.set_callee(stand_in);
    }
}

fn add_witness<'module>(module: &'module Module, function: Function<'module>) {
    let witness = module.declare_procedure(&[WITNESS, &function.name()].concat());
    witness.make_kernel();
    witness.set_section(SCAFFOLD);
    // The function's launch bounds, features and promises hold for its witness too.
    copy_string_attributes(function, witness);
    // Otherwise a call with no effect would be dropped.
    leave_unoptimised(witness);

    let body = Builder::in_new_block(witness);
    body.call_with_poison(function).add_attribute("noinline");
    // The count of SGPRs includes VCC if that is used, so we have to know that it is.
    body.clobber("vcc");
    body.return_void();
}

/// An error about a witness is one about its function. Its warnings and remarks would only mislead.
pub fn hide_from_diagnostics(printed: &mut Printed) {
    let text = printed.take();
    let mut is_in_witness_remarks = false;
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let is_about_scaffolding = memmem::find(line, SCAFFOLD).is_some();
        if memmem::find(line, b"Function Name: ").is_some() || !line.starts_with(b"remark:") {
            is_in_witness_remarks = is_about_scaffolding && line.starts_with(b"remark:");
        }
        match memmem::find(line, WITNESS) {
            Some(start) if line.starts_with(b"error:") => {
                printed.put_back(&[&line[..start], &line[start + WITNESS.len()..]].concat())
            }
            _ if is_about_scaffolding && !line.starts_with(b"error:") || is_in_witness_remarks => {}
            _ => printed.put_back(line),
        }
    }
}

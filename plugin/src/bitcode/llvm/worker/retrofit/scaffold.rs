//! Adds the functions whose only purpose is to make LLVM state each function's registers.
//!
//! A *witness* is a kernel that calls one function. A *stand-in* is an empty body for a function of another
//! unit: for a call to a declaration, LLVM would count the registers of every function in the unit. Since a
//! stand-in is weak, LLVM draws no other conclusion from its body.
//!
//! SAFETY, for every block here: the references come from LLVM and their context is alive.

use crate::bitcode::llvm::worker::api::{self as llvm, Ref};
use crate::bitcode::llvm::worker::facts;
use crate::bitcode::llvm::worker::module::{Module, c_string};
use crate::bitcode::llvm::worker::printed::Printed;
use crate::bitcode::llvm::worker::value::{FUNCTION_ATTRIBUTES, KERNEL_CONVENTION, Value, linkage};
use memchr::memmem;
use std::ffi::c_uint;

/// The section of all the scaffolding, and the start of all its names.
pub const SCAFFOLD: &[u8] = b"__wild_amdgpu_scaffold";
/// These come before the name of the function.
pub const WITNESS: &[u8] = b"__wild_amdgpu_scaffold.witness.";
pub const STAND_IN: &[u8] = b"__wild_amdgpu_scaffold.stand_in.";
const CLOBBER_VCC: &str = "~{vcc}";

pub fn add(module: &Module) {
    let (declared, defined): (Vec<_>, Vec<_>) =
        facts::functions(module).into_iter().partition(|it| it.is_declaration());
    let builder = unsafe { llvm::CreateBuilderInContext(module.context.0) };
    let device_functions: Vec<_> = defined.iter().filter(|it| !it.is_kernel()).collect();
    // Otherwise the unit's highest counts are the caller's own.
    if defined.len() > 1 && !device_functions.is_empty() {
        declared.into_iter().for_each(|function| add_stand_in(module, builder, function));
    }
    device_functions.into_iter().for_each(|&function| add_witness(module, builder, function));
    unsafe { llvm::DisposeBuilder(builder) };
}

/// Starts the body of a new function in the scaffolding's section.
fn start_body(module: &Module, builder: Ref, function: Value) {
    unsafe {
        llvm::SetSection(function.0, c_string(SCAFFOLD).as_ptr());
        llvm::PositionBuilderAtEnd(
            builder,
            llvm::AppendBasicBlockInContext(module.context.0, function.0, c"".as_ptr()),
        );
    }
}

fn attribute(module: &Module, name: &str) -> Ref {
    unsafe {
        llvm::CreateEnumAttribute(
            module.context.0,
            llvm::GetEnumAttributeKindForName(name.as_ptr().cast(), name.len()),
            0,
        )
    }
}

fn add_stand_in(module: &Module, builder: Ref, function: Value) {
    let calls: Vec<_> =
        function.users().filter(|it| it.is_instruction() && it.callee() == Some(function)).collect();
    // An `alwaysinline` body would be inlined, however weak.
    if calls.is_empty() || function.has_attribute("alwaysinline") {
        return;
    }
    let stand_in = module.declare_like(function);
    stand_in.set_name(&[STAND_IN, &function.name()].concat());
    stand_in.set_linkage(linkage::WEAK_ANY);
    function.string_attributes().for_each(|(key, value)| module.set_attribute(stand_in, &key, &value));
    // LLVM then spends the least time on it.
    if !["optsize", "minsize"].iter().any(|it| function.has_attribute(it)) {
        ["noinline", "optnone"].iter().for_each(|it| stand_in.add_function_attribute(attribute(module, it)));
    }
    start_body(module, builder, stand_in);
    unsafe { llvm::BuildUnreachable(builder) };
    for call in calls {
        call.set_operand(call.operands().count() - 1, stand_in);
    }
}

fn add_witness(module: &Module, builder: Ref, function: Value) {
    let witness = module.declare_procedure(&[WITNESS, &function.name()].concat());
    // The function's launch bounds, features and promises hold for its witness too.
    function.string_attributes().for_each(|(key, value)| module.set_attribute(witness, &key, &value));
    // Otherwise a call with no effect would be dropped.
    ["noinline", "optnone"].iter().for_each(|it| witness.add_function_attribute(attribute(module, it)));
    start_body(module, builder, witness);
    unsafe {
        llvm::SetFunctionCallConv(witness.0, KERNEL_CONVENTION);
        let arguments: Vec<_> = function.parameters().map(|it| llvm::GetPoison(llvm::TypeOf(it.0))).collect();
        let kind = llvm::GlobalGetValueType(function.0);
        let call = llvm::BuildCall2(
            builder,
            kind,
            function.0,
            arguments.as_ptr(),
            arguments.len() as c_uint,
            c"".as_ptr(),
        );
        llvm::SetInstructionCallConv(call, llvm::GetFunctionCallConv(function.0));
        llvm::AddCallSiteAttribute(call, FUNCTION_ATTRIBUTES, attribute(module, "noinline"));
        // The count of SGPRs includes VCC if that is used, so we have to know that it is.
        let procedure = llvm::GlobalGetValueType(witness.0);
        let clobber = llvm::GetInlineAsm(
            procedure,
            c"".as_ptr(),
            0,
            CLOBBER_VCC.as_ptr().cast(),
            CLOBBER_VCC.len(),
            1,
            0,
            0,
            0,
        );
        llvm::BuildCall2(builder, procedure, clobber, std::ptr::null(), 0, c"".as_ptr());
        llvm::BuildRetVoid(builder);
    }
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

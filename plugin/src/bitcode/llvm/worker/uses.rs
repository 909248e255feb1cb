//! Reads what each symbol of an optimised unit still uses.

use super::facts::direct_callee;
use super::ffi::{Alloca, Call, Function, Global, Module, Value};
use super::walk::WORKGROUP_SIZE;
use crate::bitcode::program::uses::{Origin, PointerArgument, SymbolUses, UseIndex};
use crate::gpu::occupancy::MAX_WORKGROUP_SIZE;
use crate::model::walk::reachable;
use hashbrown::HashMap;

pub const GENERIC_SPACE: u32 = 0;
const GLOBAL_SPACE: u32 = 1;
const LDS_SPACE: u32 = 3;
const CONSTANT_SPACE: u32 = 4;
const PRIVATE_SPACE: u32 = 5;
/// The attributes that LLVM infers from a function's body, and that the code generator can use in its callers.
const INFERRED: [&str; 6] = ["memory", "nofree", "noreturn", "nosync", "nounwind", "willreturn"];
/// Where LLVM, once it has laid out LDS, has a function look up the start of dynamic LDS.
const DYNAMIC_LDS_TABLE: &[u8] = b"llvm.amdgcn.dynlds.offset.table";

type Indexes<'module> = HashMap<Value<'module>, UseIndex>;

pub fn describe(module: &Module) -> Vec<SymbolUses> {
    let globals: Vec<_> = module.globals().filter(|global| !global.is_intrinsic()).collect();
    let indexes: Indexes = globals.iter().map(|global| global.value()).zip(0..).collect();
    globals.into_iter().map(|global| describe_one(module, global, &indexes)).collect()
}

fn describe_one<'module>(module: &Module, global: Global<'module>, indexes: &Indexes<'module>) -> SymbolUses {
    let mut uses = SymbolUses {
        name: global.name(),
        is_defined: !global.is_declaration(),
        is_local: global.is_local() && !global.is_llvms_array(),
        is_kernel: global.is_kernel(),
        is_function: global.has_function_type() && !global.is_kernel(),
        ..SymbolUses::default()
    };
    let mut constants = Vec::new();
    if let Some(function) = global.as_function() {
        for instruction in function.instructions() {
            match instruction.as_call() {
                Some(call) => note_call(call, indexes, &mut uses, &mut constants),
                None => {
                    constants.extend(instruction.operands().filter(|operand| operand.is_constant_value()))
                }
            }
        }
        if uses.is_function && uses.is_defined && !uses.is_local {
            for name in INFERRED {
                uses.inferred.extend(function.attribute_value(name).map(|value| (name.to_owned(), value)));
            }
        }
        uses.promotable_bytes = promotable_bytes(module, function);
    } else if let Some(variable) = global.as_variable() {
        constants.extend(variable.initializer());
        if variable.is_lds() {
            uses.lds_bytes = Some(module.size_of(variable));
        } else if uses.name == DYNAMIC_LDS_TABLE {
            uses.lds_bytes = Some(0);
        }
    } else {
        constants.extend(global.as_alias().map(|alias| alias.aliasee()));
    }

    let parts = |constant: Value<'module>| {
        let is_leaf = constant.is_global();
        constant.operands().filter(move |part| !is_leaf && part.is_constant_value())
    };
    for constant in reachable(constants, parts).nodes {
        uses.addresses.extend(indexes.get(&constant));
    }
    uses.callees.sort_unstable();
    uses.callees.dedup();
    uses.pointer_arguments.sort_unstable();
    uses.pointer_arguments.dedup();
    uses
}

fn note_call<'module>(
    call: Call<'module>,
    indexes: &Indexes<'module>,
    uses: &mut SymbolUses,
    constants: &mut Vec<Value<'module>>,
) {
    constants.extend(call.arguments().filter(|argument| argument.is_constant_value()));
    if call.callee().is_inline_assembly() {
        return;
    }
    let Some(function) = direct_callee(call) else {
        uses.calls_by_pointer = true;
        constants.extend(Some(call.callee()).filter(|callee| callee.is_constant_value()));
        return;
    };
    let Some(&callee) = indexes.get(&call.callee()) else { return };
    uses.callees.push(callee);
    // Under another signature, nothing is known about the arguments, as if the address had been passed on.
    if call.called_type() != function.function_type() {
        constants.push(call.callee());
    }
    for (parameter, argument) in (0..).zip(call.arguments()) {
        if argument.type_of().address_space() == Some(GENERIC_SPACE) {
            let origins = origins(call.function(), argument);
            uses.pointer_arguments.extend(origins.map(|origin| PointerArgument {
                callee,
                parameter,
                origin,
            }));
        }
    }
}

/// The pointers from which one comes by offsets and choices alone.
pub fn sources(pointer: Value) -> Vec<Value> {
    let mut sources = reachable([pointer], derived_from).nodes;
    sources.retain(|&source| derived_from(source).is_empty());
    sources
}

fn derived_from(pointer: Value) -> Vec<Value> {
    if pointer.is_offset_pointer() {
        pointer.operands().take(1).collect()
    } else if pointer.is_select() || pointer.as_phi().is_some() {
        pointer.operands().filter(|operand| operand.is_pointer()).collect()
    } else {
        Vec::new()
    }
}

/// These are the rules of LLVM's `AAAddressSpace` and `getAssumedAddrSpace`.
fn origins<'module>(caller: Function<'module>, pointer: Value<'module>) -> impl Iterator<Item = Origin> {
    sources(pointer).into_iter().map(move |source| {
        let space_of_operand = source.operands().next().and_then(|operand| operand.type_of().address_space());
        let parameter = caller.parameters().position(|parameter| parameter == source);
        match (parameter, space_of_operand) {
            (Some(_), _) if caller.is_kernel() => Origin::AddressSpace(GLOBAL_SPACE),
            (Some(position), _) => Origin::Parameter(position as u32),
            (None, Some(CONSTANT_SPACE)) if source.is_load() => Origin::AddressSpace(GLOBAL_SPACE),
            (None, Some(space @ (GLOBAL_SPACE | LDS_SPACE | CONSTANT_SPACE | PRIVATE_SPACE)))
                if source.is_address_space_cast() =>
            {
                Origin::AddressSpace(space)
            }
            _ => Origin::Unknown,
        }
    })
}

/// `AMDGPUPromoteAlloca` gives each work-item of the largest workgroup its own copy of an array in LDS.
fn promotable_bytes(module: &Module, function: Function) -> Option<u64> {
    if !function.is_kernel() || function.has_attribute("optnone") {
        return None;
    }
    let stated =
        function.string_attribute(WORKGROUP_SIZE).and_then(|range| range.rsplit(',').next()?.parse().ok());
    let work_items: u64 = stated.unwrap_or(MAX_WORKGROUP_SIZE.into());
    let allocas = function
        .blocks()
        .take(1)
        .flat_map(|entry| entry.instructions())
        .filter_map(|first| first.as_alloca());
    let bytes =
        |alloca: Alloca| Some(module.size_of_type(alloca.allocated_type()).saturating_mul(alloca.count()?));
    let smallest = allocas.filter(|&alloca| !is_passed_to_callee(alloca)).filter_map(bytes).min()?;
    Some(smallest.saturating_mul(work_items))
}

fn is_passed_to_callee(alloca: Alloca) -> bool {
    fn derived(pointer: Value) -> impl Iterator<Item = Value> {
        pointer.users().filter(|user| user.is_pointer() && !user.is_load())
    }
    let pointers = reachable([alloca.value()], derived).nodes;
    let mut calls = pointers.into_iter().flat_map(Value::users).filter_map(Value::as_call);
    calls.any(|call| !direct_callee(call).is_some_and(|callee| callee.is_intrinsic()))
}

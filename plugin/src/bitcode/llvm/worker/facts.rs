//! Reads a unit's call graph as the optimiser has left it.

use super::ffi::{Call, Function, Module};
use crate::bitcode::llvm::protocol::FunctionFacts;
use hashbrown::{HashMap, HashSet};

/// The functions that `describe` lists, in its order.
pub fn functions(module: &Module) -> Vec<Function<'_>> {
    module.functions().filter(|function| !function.is_intrinsic()).collect()
}

/// The function that a call goes to, unless it goes through a pointer.
pub fn direct_callee(call: Call) -> Option<Function> {
    let (callee, is_plain) = call.callee().as_global()?.base()?;
    callee.as_function().filter(|_| is_plain)
}

pub fn is_pointer_call(call: Call) -> bool {
    !call.callee().is_inline_assembly() && direct_callee(call).is_none()
}

pub fn describe(module: &Module) -> Vec<FunctionFacts> {
    let functions = functions(module);
    let positions: HashMap<_, _> = functions.iter().copied().zip(0..).collect();
    let mut all = Vec::new();
    for function in functions {
        let mut facts = FunctionFacts {
            name: function.name(),
            is_defined: !function.is_declaration(),
            is_local: function.is_local(),
            is_kernel: function.is_kernel(),
            ..FunctionFacts::default()
        };
        let entry = function.blocks().next();
        for instruction in function.instructions() {
            if let Some(alloca) = instruction.as_alloca() {
                facts.has_dynamic_frame |= Some(alloca.block()) != entry || alloca.count().is_none();
            } else if let Some(call) = instruction.as_call() {
                facts.calls_by_pointer |= is_pointer_call(call);
                facts.callees.extend(direct_callee(call).and_then(|callee| positions.get(&callee)));
            }
        }
        facts.callees.sort_unstable();
        facts.callees.dedup();
        note_uses(function, &mut facts);
        all.push(facts);
    }
    all
}

fn note_uses(function: Function, facts: &mut FunctionFacts) {
    let mut pending = vec![function.value()];
    let mut seen = HashSet::new();
    while let Some(used) = pending.pop() {
        for user in used.users() {
            if user.is_instruction() {
                let only_calls_it = |call| {
                    direct_callee(call) == Some(function) && call.arguments().all(|argument| argument != used)
                };
                facts.is_address_taken |= !user.as_call().is_some_and(only_calls_it);
            } else if let Some(global) = user.as_global().filter(|global| !global.is_alias()) {
                if global.is_llvms_array() {
                    facts.is_listed = true;
                } else {
                    facts.is_address_taken = true;
                }
            } else if seen.insert(user) {
                pending.push(user);
            }
        }
    }
}

//! Reads a unit's call graph as the optimiser has left it.

use super::module::Module;
use super::value::Value;
use crate::bitcode::llvm::protocol::FunctionFacts;
use hashbrown::{HashMap, HashSet};

/// The functions that `describe` lists, in its order.
pub fn functions<'context>(module: &Module<'context>) -> Vec<Value<'context>> {
    module.functions().filter(|it| !it.is_intrinsic()).collect()
}

/// The function that a call goes to, unless it goes through a pointer.
pub fn direct_callee(call: Value) -> Option<Value> {
    let (callee, is_plain) = call.callee().filter(|it| it.is_global())?.base()?;
    (is_plain && callee.is_function()).then_some(callee)
}

pub fn is_pointer_call(instruction: Value) -> bool {
    instruction.callee().is_some_and(|it| !it.is_inline_assembly()) && direct_callee(instruction).is_none()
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
            let is_fixed = || {
                Some(instruction.block()) == entry && instruction.operands().all(|it| it.number().is_some())
            };
            facts.has_dynamic_frame |= instruction.is_alloca() && !is_fixed();
            facts.calls_by_pointer |= is_pointer_call(instruction);
            facts.callees.extend(direct_callee(instruction).and_then(|it| positions.get(&it)));
        }
        facts.callees.sort_unstable();
        facts.callees.dedup();
        note_uses(function, &mut facts);
        all.push(facts);
    }
    all
}

fn note_uses(function: Value, facts: &mut FunctionFacts) {
    let (mut pending, mut seen) = (vec![function], HashSet::new());
    while let Some(used) = pending.pop() {
        for user in used.users() {
            if user.is_instruction() {
                let is_call = direct_callee(user) == Some(function)
                    && user.operands().rev().skip(1).all(|it| it != used);
                facts.is_address_taken |= !is_call;
            } else if user.is_global() && !user.is_alias() {
                *(if user.is_llvms_array() { &mut facts.is_listed } else { &mut facts.is_address_taken }) =
                    true;
            } else if seen.insert(user) {
                pending.push(user);
            }
        }
    }
}

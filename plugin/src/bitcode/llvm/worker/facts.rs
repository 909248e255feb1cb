//! Reads the facts of a unit's functions from its module: their calls, their modes, and who has their address.

use super::ffi::{Call, Function, Module, Value, linkage};
use crate::bitcode::llvm::protocol::{FunctionFacts, Machine};
use crate::model::walk;
use hashbrown::HashMap;

/// The functions that `describe` lists, in its order.
pub fn functions(module: &Module) -> Vec<Function<'_>> {
    module.functions().filter(|function| !function.is_intrinsic()).collect()
}

/// The functions that get code.
pub fn definitions(module: &Module) -> impl Iterator<Item = Function<'_>> {
    module.functions().filter(|function| !function.is_declaration())
}

/// Facts are joined with code by symbols, which LLVM leaves out for some functions. This changes no code.
pub fn give_symbols(module: &Module) {
    for function in definitions(module) {
        if function.linkage() == linkage::PRIVATE {
            function.set_linkage(linkage::INTERNAL);
        }
        let name = function.name();
        if name.is_empty() || function.is_local() && name.starts_with(b".L") {
            function.set_name(b"anon");
        }
    }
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

/// `described` is what `describe` has given for this module.
pub fn note_modes(module: &Module, machine: &Machine, described: &mut [FunctionFacts]) {
    for (function, facts) in functions(module).into_iter().zip(described) {
        // A function's own features replace the machine's, and the last mention of one counts.
        let features =
            function.string_attribute("target-features").unwrap_or_else(|| machine.features.clone());
        let is_on = |name: &str| {
            let last = features.rsplit(',').find(|feature| feature.get(1..) == Some(name));
            last.is_some_and(|feature| feature.starts_with('+'))
        };
        facts.asks_for_wave64 = is_on("wavefrontsize64");
        facts.asks_for_cu_mode = is_on("cumode");
    }
}

fn note_uses(function: Function, facts: &mut FunctionFacts) {
    // Aliases and constant expressions only pass the address on.
    let passes_on =
        |user: &Value| !user.is_instruction() && user.as_global().is_none_or(|global| global.is_alias());
    for used in walk::reachable([function.value()], |used| used.users().filter(passes_on)).nodes {
        for user in used.users().filter(|user| !passes_on(user)) {
            let only_calls_it = |call| {
                direct_callee(call) == Some(function) && call.arguments().all(|argument| argument != used)
            };
            if user.as_global().is_some_and(|global| global.is_llvms_array()) {
                facts.is_listed = true;
            } else if !user.as_call().is_some_and(only_calls_it) {
                facts.is_address_taken = true;
            }
        }
    }
}

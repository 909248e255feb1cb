//! Carries the order of each local value's uses through a unit's text.
//!
//! Clang's `-fgpu-rdc` writes that order into its bitcode, LTO keeps it, and code generation depends on it: without
//! it, two thirds of one ggml file's kernels differ from ld.lld's. The C API cannot print it. So a function gets
//! it as a string attribute before it is printed, and loses that once its unit has been read.
//!
//! The uses of a function's parameters, blocks and instructions are numbered in the order of the code. LLVM puts
//! a new use first, so a value's list usually counts down. The attribute has the other lists, as in `7 9 4,12 15`.

use super::ffi::{Function, Module, Outcome, Use, Value};
use hashbrown::HashMap;
use std::fmt::Write as _;

const ATTRIBUTE: &str = "wild-amdgpu-use-order";

fn local_uses(function: Function) -> Vec<Use> {
    let is_local = |value: Value| value.is_instruction() || value.is_argument() || value.is_block();
    let uses = function.instructions().flat_map(|instruction| instruction.operand_uses());
    uses.filter(|used| is_local(used.value())).collect()
}

/// Gives the attribute to each function that needs it.
pub fn record(module: &Module) {
    for function in module.functions().filter(|function| !function.is_declaration()) {
        let uses = local_uses(function);
        let numbers: HashMap<_, u32> = uses.iter().map(|used| used.id()).zip(0..).collect();
        let mut lists = String::new();
        // Each list is visited once, from its head.
        for head in uses.iter().filter(|used| used.value().use_ids().next() == Some(used.id())) {
            let list: Vec<_> = head.value().use_ids().filter_map(|id| numbers.get(&id)).collect();
            if !list.is_sorted_by(|earlier, later| earlier > later) {
                for number in list {
                    let _ = write!(lists, "{number} ");
                }
                lists.pop();
                lists.push(',');
            }
        }
        if lists.pop().is_some() {
            function.set_attribute(ATTRIBUTE, &lists);
        }
    }
}

/// Puts the uses of each function in order, and removes the attribute.
pub fn restore(module: &Module) -> Outcome<()> {
    for function in module.functions() {
        let lists = function.string_attribute(ATTRIBUTE).unwrap_or_default();
        function.remove_string_attribute(ATTRIBUTE);
        let uses = local_uses(function);
        for used in &uses {
            used.move_to_front();
        }
        for number in lists.rsplit([' ', ',']).filter(|number| !number.is_empty()) {
            let used = number.parse().ok().and_then(|number: usize| uses.get(number));
            used.ok_or("a function has other uses than when it was summarised")?.move_to_front();
        }
    }
    Ok(())
}

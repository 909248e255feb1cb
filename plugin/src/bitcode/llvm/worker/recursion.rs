//! Takes `norecurse` off the functions that the optimiser has made recursive.
//!
//! OpenMP's runtime starts a parallel region through a pointer, and has the attribute. If one region is inside
//! another, LTO inlines both into that function, which then calls itself. Code generation believes the attribute.
//! It lets the function overwrite the registers that a callee must save, and so its own call destroys its values.

use super::facts;
use super::ffi::Module;
use crate::base::ids::Id as _;
use crate::model::graph::Components;
use crate::model::{Callees, Node};
use hashbrown::HashSet;

pub fn admit(module: &Module) {
    if module.flag("openmp-device").is_none() {
        return;
    }
    let functions = facts::describe(module);
    let mut callees = Callees::default();
    for function in &functions {
        callees.push(function.callees.iter().map(|&callee| Node::new(callee as usize)));
    }
    let components = Components::find(&callees, Node::up_to(functions.len()));
    let mut recursive = HashSet::new();
    for (caller, function) in Node::up_to(functions.len()).zip(&functions) {
        if callees.row(caller).iter().any(|&callee| components.of(callee) == components.of(caller)) {
            recursive.insert(&function.name);
        }
    }
    for function in module.functions().filter(|function| recursive.contains(&function.name())) {
        function.remove_named_attribute("norecurse");
    }
}

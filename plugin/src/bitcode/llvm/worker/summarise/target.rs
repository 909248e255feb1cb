//! What a module says about the GPU that it is for.

use crate::bitcode::llvm::worker::ffi::{Function, Module};
use crate::bitcode::program::target::{GPU, MODES};
use hashbrown::HashSet;

pub fn target_facts(module: &Module) -> Vec<(String, String)> {
    let mut facts = HashSet::new();
    for (key, value) in
        module.functions().filter(|it| !it.is_declaration()).flat_map(Function::string_attributes)
    {
        if key == "target-cpu" && value.starts_with("gfx") {
            facts.insert((GPU.to_owned(), value));
        } else if key == "target-features" {
            for (sign, mode) in value.split(',').filter_map(|it| it.split_at_checked(1)) {
                if MODES.contains(&mode) {
                    facts.insert((mode.to_owned(), if sign == "+" { "on" } else { "off" }.to_owned()));
                }
            }
        }
    }
    let mut facts: Vec<_> = facts.into_iter().collect();
    facts.sort_unstable();
    facts
}

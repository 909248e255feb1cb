//! What a module says about the GPU that it is for.

use crate::bitcode::llvm::worker::ffi::Module;
use crate::bitcode::program::target::{ARCHITECTURE, GPU, MODES};
use std::collections::BTreeSet;

/// Names and values, in order.
pub fn target_facts(module: &Module) -> Vec<(String, String)> {
    let mut facts = BTreeSet::new();
    let mut add = |name: &str, value: &str| facts.insert((name.to_owned(), value.to_owned()));
    if let Some((architecture, _)) = module.triple().split_once('-') {
        add(ARCHITECTURE, architecture);
    }
    for function in module.functions().filter(|function| !function.is_declaration()) {
        for (key, value) in function.string_attributes() {
            if key == "target-cpu" && value.starts_with("gfx") {
                add(GPU, &value);
            } else if key == "target-features" {
                for (sign, feature) in value.split(',').filter_map(|feature| feature.split_at_checked(1)) {
                    if MODES.contains(&feature) {
                        add(feature, if sign == "+" { "on" } else { "off" });
                    }
                }
            }
        }
    }
    facts.into_iter().collect()
}

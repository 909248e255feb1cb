//! Writes the real values over the placeholders in what a unit was compiled to.

use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::{Graph, ModuleId};
use crate::bitcode::program::placeholders;

/// The real values of all the placeholders that one unit can hold.
pub struct RealValues<'a> {
    graph: &'a Graph<'a>,
    /// The modules whose names can be in the unit.
    modules: Vec<ModuleId>,
}

impl<'a> RealValues<'a> {
    pub fn of_unit(graph: &'a Graph<'a>, unit: &Unit) -> Self {
        let mut modules = unit.modules.clone();
        for entry in &unit.entries {
            if let Some(definition) = graph.nodes[entry.node].referent.node() {
                modules.push(graph.nodes[definition].module);
            }
        }
        modules.sort_unstable();
        modules.dedup();
        Self { graph, modules }
    }

    pub fn restore_object(&self, object: &mut Vec<u8>) {
        for &module in &self.modules {
            let summary = &self.graph.modules[module].summary;
            placeholders::restore_checksums(object, &summary.checksums, self.graph.tag(module));
            if let Some(cuid) = &summary.cuid {
                placeholders::restore_cuid_in_object(object, cuid, self.graph.tag(module));
            }
        }
    }

    /// In a name or in assembly.
    pub fn restore_text(&self, text: &mut Vec<u8>) {
        for &module in &self.modules {
            if let Some(cuid) = &self.graph.modules[module].summary.cuid {
                placeholders::restore_cuid(text, cuid, self.graph.tag(module));
            }
        }
    }

    pub fn restore_message(&self, message: &mut String) {
        let mut bytes = std::mem::take(message).into_bytes();
        self.restore_text(&mut bytes);
        *message = String::from_utf8(bytes).expect("placeholders and their values are ASCII");
    }
}

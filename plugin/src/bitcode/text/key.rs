//! What a unit's text adds to its cache key.

use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::Graph;
use serde::Serialize;

/// Covers all that `write` puts into the unit's text, without needing that text.
pub fn of_unit<'a>(graph: &'a Graph, unit: &'a Unit, is_final: bool) -> impl Serialize + 'a {
    let mut modules = Vec::new();
    for &module in &unit.modules {
        let summary = &graph.modules[module].summary;
        modules.push((graph.tag(module), summary.context_hash, is_final.then_some(&summary.checksums)));
    }
    let mut entries = Vec::new();
    for entry in &unit.entries {
        let node = &graph.nodes[entry.node];
        let hash =
            if entry.bindings.is_some() { graph.body(entry.node).hash } else { node.symbol.declaration_hash };
        entries.push((graph.tag(node.module), hash, &entry.bindings));
    }
    let debug_info: Vec<_> =
        unit.debug_info.iter().map(|&it| (graph.tag(graph.nodes[it].module), graph.body(it).hash)).collect();
    (modules, entries, debug_info)
}

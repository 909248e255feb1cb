//! What a unit's text adds to its cache key.
//!
//! The key has to cover all that `write` puts into the text, without needing that text: a link with nothing to
//! compile reads only summaries. So each part of it is a hash that `hash` has put into a summary. A module is
//! known by its tag, and never by its path or its position.

use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::Graph;
use serde::Serialize;

/// `is_final` says whether the text has the real checksums, and not placeholders.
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
            if entry.is_definition() { graph.body(entry.node).hash } else { node.symbol.declaration_hash };
        entries.push((graph.tag(node.module), hash, &entry.bindings));
    }
    (modules, entries, of_debug_information(graph, unit))
}

/// Covers what the unit has besides its definitions and their own debug information.
pub fn of_debug_information<'a>(graph: &'a Graph, unit: &'a Unit) -> impl Serialize + 'a {
    let debug_of = |module| &graph.modules[module].summary.debug;
    let mut homes = Vec::new();
    for &node in &unit.debug_info {
        homes.push((graph.tag(graph.nodes[node].module), graph.body(node).hash));
    }
    let mut scopes = Vec::new();
    for &module in &unit.described.scopes {
        scopes.push((graph.tag(module), debug_of(module).scope_hash));
    }
    let mut variables = Vec::new();
    for variable in &unit.described.variables {
        let hash = debug_of(variable.module).variables[variable.index as usize].hash;
        variables.push((graph.tag(variable.module), hash, &variable.storage));
    }
    let mut classes = Vec::new();
    for &(module, index) in &unit.described.classes {
        classes.push((graph.tag(module), debug_of(module).classes[index as usize].hash));
    }
    let mut types = Vec::new();
    for &(module, index) in &unit.described.types {
        types.push((graph.tag(module), debug_of(module).types[index as usize].hash));
    }
    (homes, scopes, variables, classes, types, &unit.described.aliases)
}

/// False if the unit's assembly reads files, which no key covers.
pub fn covers(graph: &Graph, unit: &Unit) -> bool {
    !unit.definitions().any(|node| graph.body(node).reads_files)
        && !unit.modules.iter().any(|&module| graph.modules[module].summary.assembly_reads_files)
}

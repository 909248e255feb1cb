//! What the pass and the report need to know of a unit, and cannot read from its object.

use super::{Built, causes};
use crate::analysis::input::CompiledUnit;
use crate::base::options::Options;
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::Graph;
use crate::bitcode::program::summary::Keep;
use crate::bitcode::text::restore::RealValues;

pub fn describe(graph: &Graph, unit: &Unit, built: &Built, options: &Options) -> CompiledUnit {
    let is_retained = unit.recipe.symbols.iter().any(|symbol| symbol.keep == Some(Keep::Linker));
    let mut described = CompiledUnit { is_closed: !built.is_open, is_retained, ..CompiledUnit::default() };
    let real = RealValues::of_unit(graph, unit);
    let open_reason = unit.linking.reason().filter(|_| built.is_open);
    described.open_reason = open_reason.map(|reason| reason.describe(graph, options));
    let own_source = unit.source(graph);
    for entry in &unit.entries {
        let node = &graph.nodes[entry.node];
        if entry.is_definition() && graph.source(entry.node) != own_source {
            let mut unique_name = graph.unique_name(entry.node);
            real.restore_text(&mut unique_name);
            for name in [unique_name, node.symbol.name.clone()] {
                described.sources.insert(name, graph.source(entry.node).to_owned());
            }
        }
    }
    described.kernels = causes::of_kernels(graph, unit, built, &real, options);
    described.functions.clone_from(&built.functions);
    described
}

//! What the pass and the report need to know of a unit, and cannot read from its object.

use super::closed::ClosedGraph;
use super::{Built, reach};
use crate::analysis::input::{ClosedKernel, CompiledUnit};
use crate::base::options::Options;
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::{Graph, Referent};
use crate::bitcode::program::placeholders;
use crate::bitcode::program::summary::Kind;
use crate::model::Node;
use crate::schema::{Chain, Declaration, Function};
use hashbrown::HashMap;

pub fn describe(graph: &Graph, unit: &Unit, built: &Built, options: &Options) -> CompiledUnit {
    let mut described = CompiledUnit { is_closed: !built.is_open, ..CompiledUnit::default() };
    let own_source = unit.source(graph);
    for entry in &unit.entries {
        let node = &graph.nodes[entry.node];
        if entry.bindings.is_none() {
            if let (Referent::Outside(outside), false) = (node.referent, node.symbol.kind == Kind::Function) {
                described.outside_variables.push(graph.outside[outside].name.clone());
            }
        } else if graph.source(entry.node) != own_source {
            let mut unique_name = graph.unique_name(entry.node);
            if let Some(cuid) = &graph.modules[node.module].summary.cuid {
                placeholders::restore_cuid(&mut unique_name, cuid, graph.tag(node.module));
            }
            for name in [unique_name, node.symbol.name.clone()] {
                described.sources.insert(name, graph.source(entry.node).to_owned());
            }
        }
    }
    if !built.is_open {
        described.kernels = closed_kernels(graph, unit, built, &described, options);
    }
    described
}

fn closed_kernels(
    graph: &Graph,
    unit: &Unit,
    built: &Built,
    described: &CompiledUnit,
    options: &Options,
) -> HashMap<Vec<u8>, ClosedKernel> {
    let mut kernels = HashMap::<_, ClosedKernel>::new();
    if built.functions.iter().any(|it| it.calls_by_pointer) {
        let calls = ClosedGraph::new(&built.functions);
        let source_of =
            |name: &[u8]| described.sources.get(name).map_or(unit.source(graph), String::as_str).to_owned();
        for (node, kernel) in calls.kernels() {
            if calls.path_to(node, |it| calls.function(it).is_none()).is_some() {
                let deepest = chain(&calls, &calls.deepest_path(node), source_of, options);
                kernels.entry(kernel.name.clone()).or_default().stack_through_pointers =
                    Some((calls.stack(node), deepest));
            }
        }
    }
    // The compiler merges a closed kernel's LDS into one nameless block, so the names come from the graph.
    if options.report.is_wanted() && unit.definitions().any(|it| graph.kind(it) == Kind::Lds) {
        let targets = reach::pointer_targets(graph, unit);
        for kernel in unit.definitions().filter(|&it| graph.kind(it) == Kind::Kernel) {
            let variables = reach::from_kernel(graph, kernel, &targets)
                .nodes
                .into_iter()
                .filter(|&it| graph.kind(it) == Kind::Lds);
            let declare = |it| Declaration {
                name: options.readable(&graph.nodes[it].symbol.name),
                object: graph.source(it).into(),
                size: graph.body(it).size,
            };
            let mut declared: Vec<_> = variables.map(declare).collect();
            declared.sort_by(|a, b| (b.size, &a.name).cmp(&(a.size, &b.name)));
            kernels.entry(graph.nodes[kernel].symbol.name.clone()).or_default().declared_lds = declared;
        }
    }
    kernels
}

fn chain(
    calls: &ClosedGraph,
    path: &[Node],
    source_of: impl Fn(&[u8]) -> String,
    options: &Options,
) -> Chain {
    let (mut functions, mut indirect) = (Vec::new(), false);
    for &node in path {
        if let Some(function) = calls.function(node) {
            let (name, object) = (options.readable(&function.name), source_of(&function.name));
            functions.push(Function { name, object, indirect, frame_bytes: function.frame_bytes });
        }
        indirect = calls.function(node).is_none();
    }
    Chain { functions, omitted: 0 }
}

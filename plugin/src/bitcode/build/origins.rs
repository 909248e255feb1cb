//! What the pass and the report need to know of a unit, and cannot read from its object.

use crate::analysis::input::CompiledUnit;
use crate::base::options::Options;
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::{Graph, NodeId, Target};
use crate::bitcode::program::summary::{Kind, Linkage};
use crate::schema::Declaration;
use hashbrown::{HashMap, HashSet};

pub fn describe(graph: &Graph, unit: &Unit, options: &Options) -> CompiledUnit {
    let imported = unit.parts.iter().filter(|(module, _)| graph.modules[*module].source() != unit.source);
    let nodes = imported
        .flat_map(|(_, nodes)| nodes)
        .filter(|&&it| matches!(graph.kind(it), Kind::Function | Kind::Kernel | Kind::Lds));
    let names = nodes.flat_map(|&node| {
        let symbol = graph.nodes[node].symbol;
        let promoted = (symbol.linkage == Linkage::Local).then(|| graph.unique_name(node));
        std::iter::once(symbol.name.clone())
            .chain(promoted)
            .map(move |name| (name, graph.source(node).to_owned()))
    });
    let edges = unit.parts.iter().flat_map(|(_, nodes)| nodes).flat_map(|&node| graph.edges(node));
    let outside_variables = edges.filter_map(|(_, own, target)| match target {
        Target::Outside(name) if graph.kind(own) != Kind::Function => Some(graph.outside[name].name.clone()),
        _ => None,
    });
    CompiledUnit {
        is_closed: !unit.is_open(),
        declared_lds: if options.report.is_wanted() && !unit.is_open() {
            declared_lds(graph, unit, options)
        } else {
            HashMap::new()
        },
        outside_variables: outside_variables.collect(),
        sources: names.collect(),
    }
}

/// The compiler merges a closed kernel's LDS into one nameless block, so the names come from the graph.
fn declared_lds(graph: &Graph, unit: &Unit, options: &Options) -> HashMap<Vec<u8>, Vec<Declaration>> {
    let nodes = || unit.parts.iter().flat_map(|(_, nodes)| nodes).copied();
    if !nodes().any(|it| graph.kind(it) == Kind::Lds) {
        return HashMap::new();
    }
    let referred = |node: NodeId| {
        graph.edges(node).filter_map(|(reference, _, target)| Some((reference, target.node()?)))
    };
    let is_taken = |(reference, node): &(crate::bitcode::program::summary::Reference, NodeId)| {
        reference.takes_address && graph.kind(*node) == Kind::Function
    };
    let taken: Vec<_> = nodes().flat_map(referred).filter(is_taken).map(|(_, node)| node).collect();
    let reached_from = |kernel: NodeId| {
        let (mut seen, mut pending, mut found) = (HashSet::new(), vec![kernel], Vec::new());
        let mut by_pointer = Some(&taken);
        while let Some(node) = pending.pop() {
            let (symbol, body) = (graph.nodes[node].symbol, graph.body(node));
            if symbol.kind == Kind::Lds {
                found.push(Declaration {
                    name: options.readable(&symbol.name),
                    object: graph.source(node).into(),
                    size: body.size,
                });
            }
            let direct = referred(node)
                .filter(|(reference, it)| reference.calls != 0 || graph.kind(*it) == Kind::Lds)
                .map(|(_, it)| it);
            let indirect = by_pointer.take_if(|_| body.calls_by_pointer).into_iter().flatten().copied();
            pending.extend(direct.chain(indirect).filter(|&it| seen.insert(it)));
        }
        found.sort_by(|a, b| (b.size, &a.name).cmp(&(a.size, &b.name)));
        found
    };
    nodes()
        .filter(|&it| graph.kind(it) == Kind::Kernel)
        .map(|it| (graph.nodes[it].symbol.name.clone(), reached_from(it)))
        .collect()
}

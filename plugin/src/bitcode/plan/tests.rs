//! Random programs are planned under every policy, and checked against plain graph searches.

use super::{Policy, Unit, make};
use crate::base::codegen::Imports;
use crate::bitcode::program::graph::{Graph, Module, NodeId, Target, stable_hash};
use crate::bitcode::program::summary::{Body, Inlining, Kind, Reference, Summary, Symbol};
use std::collections::BTreeSet;

const MODULES: u64 = 6;
const SYMBOLS: u64 = 30;

/// Every module declares every symbol, and one module defines it.
fn random_modules(seed: u64) -> Vec<Module> {
    let mut count = 0_u64;
    let mut below = |limit: u64| {
        count += 1;
        stable_hash(&[&seed.to_le_bytes(), &count.to_le_bytes()]) % limit
    };
    let kinds = [Kind::Kernel, Kind::Function, Kind::Function, Kind::Function, Kind::Variable, Kind::Lds];
    let kind_of = |index: u64| kinds[index as usize % kinds.len()];
    let mut summaries: Vec<_> =
        (0..MODULES).map(|it| Summary { source: format!("{it}.hip"), ..Summary::default() }).collect();
    for index in 0..SYMBOLS {
        let is_code = matches!(kind_of(index), Kind::Kernel | Kind::Function);
        let targets: BTreeSet<_> = (0..below(4))
            .map(|_| below(SYMBOLS))
            .filter(|&it| is_code && kind_of(it) != Kind::Kernel)
            .collect();
        let references = targets.into_iter().map(|target| {
            let is_call = kind_of(target) == Kind::Function && below(8) != 0;
            Reference { symbol: target as u32, calls: is_call.into(), takes_address: !is_call }
        });
        let mut body = Some(Body {
            references: references.collect(),
            size: [10, 500, 9000][below(3) as usize],
            calls_by_pointer: is_code && below(12) == 0,
            inlining: if below(4) == 0 { Inlining::Never } else { Inlining::Allowed },
            ..Body::default()
        });
        let home = below(MODULES);
        for (module, summary) in (0..).zip(&mut summaries) {
            let body = body.take_if(|_| module == home);
            summary.symbols.push(Symbol {
                name: format!("s{index}").into(),
                kind: kind_of(index),
                body,
                ..Symbol::default()
            });
        }
    }
    let module = |(member, summary): (usize, Summary)| {
        let hash = blake3::hash(summary.source.as_bytes());
        Module {
            input: summary.source.clone(),
            id: crate::base::ids::Id::new(member),
            bitcode: Vec::new(),
            hash,
            summary,
        }
    };
    summaries.into_iter().enumerate().map(module).collect()
}

fn resolved(modules: &[Module]) -> Graph<'_> {
    let mut graph = Graph::new(modules.iter().collect(), false);
    let definitions: Vec<_> = graph
        .nodes
        .with_ids()
        .filter(|(_, it)| it.symbol.is_defined())
        .map(|(id, it)| (it.index, id))
        .collect();
    for (index, winner) in definitions {
        graph.nodes[winner].prevails = true;
        graph
            .nodes
            .raw
            .iter_mut()
            .filter(|it| it.index == index)
            .for_each(|it| it.target = Target::Node(winner));
    }
    graph
}

fn reached(
    graph: &Graph,
    roots: impl Iterator<Item = NodeId>,
    follows: impl Fn(Reference, NodeId) -> bool,
) -> BTreeSet<NodeId> {
    let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(roots));
    while let Some(node) = pending.pop() {
        if found.insert(node) {
            pending.extend(
                graph
                    .edges(node)
                    .filter_map(|(reference, _, target)| target.node().filter(|&it| follows(reference, it))),
            );
        }
    }
    found
}

fn contents(unit: &Unit) -> BTreeSet<NodeId> {
    unit.parts.iter().flat_map(|(_, nodes)| nodes).copied().collect()
}

#[test]
fn units_hold_what_is_live_and_closed_ones_hold_all_that_they_can_run() {
    let (mut closed, mut open) = (0, 0);
    for seed in 0..300 {
        let modules = random_modules(seed);
        let graph = resolved(&modules);
        let kernels =
            || graph.nodes.ids().filter(|&it| graph.nodes[it].prevails && graph.kind(it) == Kind::Kernel);
        let live = reached(&graph, kernels(), |_, _| true);
        let edges = live.iter().flat_map(|&it| graph.edges(it)).filter(|it| it.0.takes_address);
        let taken: BTreeSet<_> =
            edges.filter_map(|it| it.2.node()).filter(|&it| graph.kind(it) == Kind::Function).collect();

        for (imports, merges) in [(Imports::Auto, true), (Imports::Auto, false), (Imports::None, false)] {
            let units = make(&graph, Policy { imports, merges, is_whole: false, inlines_all: false });
            let held: Vec<_> = units.iter().map(contents).collect();
            assert_eq!(held.iter().flatten().copied().collect::<BTreeSet<_>>(), live, "seed {seed}");
            for &node in live.iter().filter(|&&it| matches!(graph.kind(it), Kind::Kernel | Kind::Variable)) {
                assert_eq!(held.iter().filter(|it| it.contains(&node)).count(), 1, "seed {seed}");
            }
            for (unit, held) in units.iter().zip(&held) {
                assert!(!(merges && unit.is_open()), "seed {seed}");
                *(if unit.is_open() { &mut open } else { &mut closed }) += 1;
                let follows =
                    |reference: Reference, node| reference.calls != 0 || graph.kind(node) == Kind::Lds;
                let mut needed = reached(&graph, held.iter().copied(), follows);
                if needed.iter().any(|&it| graph.body(it).calls_by_pointer) {
                    needed.extend(&taken);
                }
                assert!(unit.is_open() || needed.is_subset(held), "seed {seed}");
            }
        }
    }
    assert!(closed > 1000 && open > 1000);
}

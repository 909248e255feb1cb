//! What a kernel's source code reaches, before LLVM has inlined or removed anything.

use crate::analysis::limits;
use crate::base::options::Options;
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::summary::Kind;
use crate::gpu;
use crate::model::walk::{self, Reached};
use hashbrown::HashSet;
use std::cmp::Reverse;

const CULPRITS_SHOWN: usize = 5;

/// The functions of a unit whose address it takes.
pub fn pointer_targets(graph: &Graph, unit: &Unit) -> Vec<NodeId> {
    let mut taken = HashSet::new();
    for (used, node) in unit.definitions().flat_map(|user| graph.used_nodes(user)) {
        if used.reference.takes_address {
            taken.insert(node);
        }
    }
    unit.definitions().filter(|node| graph.kind(*node) == Kind::Function && taken.contains(node)).collect()
}

/// The functions and LDS variables that a kernel reaches, the nearest first.
pub fn from_kernel(graph: &Graph, kernel: NodeId, pointer_targets: &[NodeId]) -> Reached<NodeId> {
    let mut unvisited_targets = pointer_targets;
    walk::reachable([kernel], |user| {
        let mut successors: Vec<NodeId> = direct_successors(graph, user).collect();
        if graph.nodes[user].symbol.body.as_ref().is_some_and(|body| body.calls_by_pointer) {
            successors.extend(std::mem::take(&mut unvisited_targets));
        }
        successors
    })
}

/// What a function calls directly, and the LDS that it uses.
fn direct_successors<'a>(graph: &'a Graph, user: NodeId) -> impl Iterator<Item = NodeId> + 'a {
    // A dynamic array is only declared.
    let uses = graph.nodes[user].symbol.body.is_some().then(|| graph.uses(user));
    uses.into_iter().flatten().filter_map(|used| match used.referent.node() {
        Some(callee) if used.reference.calls != 0 => Some(callee),
        node => Some(node.unwrap_or(used.own)).filter(|&variable| graph.kind(variable) == Kind::Lds),
    })
}

/// Whether the search has come to a node through a pointer.
pub fn is_reached_by_pointer(graph: &Graph, reached: &Reached<NodeId>, node: NodeId) -> bool {
    reached.predecessor(node).is_some_and(|user| direct_successors(graph, user).all(|other| other != node))
}

pub struct LikelyExcess {
    pub times_limit: f64,
    /// It has several lines.
    pub explanation: String,
}

/// For a unit that LLVM has refused, and that so never comes to the pass. LLVM names a kernel that needs too
/// much LDS or stack, but not the causes. These sums are of the source, so they only explain, and refuse nothing.
/// The one that is furthest over its limit comes first.
pub fn likely_excesses(graph: &Graph, unit: &Unit, gpu_name: &str, options: &Options) -> Vec<LikelyExcess> {
    let Some(gpu) = gpu::by_name(gpu_name) else { return Vec::new() };
    let lds_limit = gpu.full_mode.lds_addressable;
    let scratch_limit = gpu.max_scratch_per_wave / if gpu.wave32.is_some() { 32 } else { 64 };
    let name = |node: NodeId| options.short_name(&graph.nodes[node].symbol.name);
    let targets = pointer_targets(graph, unit);

    let mut excesses = Vec::new();
    for &(root, _) in &unit.roots {
        if !matches!(graph.kind(root), Kind::Kernel | Kind::Function) {
            continue;
        }
        // Add up the variables and the frames, each with its owner.
        let reached = from_kernel(graph, root, &targets);
        let mut variables = Vec::new();
        let mut frames = Vec::new();
        for &node in &reached.nodes {
            match &graph.nodes[node].symbol.body {
                Some(body) if graph.kind(node) == Kind::Lds => variables.push((body.size, node)),
                Some(body) if body.local_bytes != 0 => frames.push((body.local_bytes, node)),
                _ => {}
            }
        }
        let sum =
            |parts: &[(u64, NodeId)]| parts.iter().fold(0, |sum: u64, (bytes, _)| sum.saturating_add(*bytes));
        let lds = sum(&variables);
        let scratch = sum(&frames);

        let explain = |excess: String, mut culprits: Vec<(u64, NodeId)>, way_out: &str| {
            let mut lines = format!("as written, '{}' {excess}; {way_out}", name(root));
            culprits.sort_by_key(|(bytes, _)| Reverse(*bytes));
            for &(bytes, node) in culprits.iter().take(CULPRITS_SHOWN) {
                let chain: Vec<_> = reached.path_to(node).into_iter().map(name).collect();
                lines += &format!("\n    {bytes} bytes: {} ({})", chain.join(" -> "), graph.source(node));
            }
            lines
        };
        if lds > lds_limit {
            let excess = limits::too_much_lds(lds, lds_limit, gpu_name);
            excesses.push(LikelyExcess {
                times_limit: lds as f64 / lds_limit as f64,
                explanation: explain(excess, variables, limits::LESS_LDS),
            });
        }
        if scratch > scratch_limit {
            let excess = limits::too_much_scratch(scratch, scratch_limit, gpu_name);
            excesses.push(LikelyExcess {
                times_limit: scratch as f64 / scratch_limit as f64,
                explanation: explain(excess, frames, limits::LESS_SCRATCH),
            });
        }
    }
    excesses.sort_by(|a, b| b.times_limit.total_cmp(&a.times_limit));
    excesses
}

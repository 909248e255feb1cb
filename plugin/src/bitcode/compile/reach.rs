//! What a kernel's source code reaches, before LLVM has inlined or removed anything.

use crate::base::options::Options;
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::summary::Kind;
use crate::gpu;
use hashbrown::HashMap;
use std::cmp::Reverse;

const CULPRITS_SHOWN: usize = 5;

/// The functions and LDS variables that a kernel reaches, the nearest first.
pub struct Reached {
    pub nodes: Vec<NodeId>,
    /// The function that leads to each, and whether it does so through a pointer.
    pub users: HashMap<NodeId, (NodeId, bool)>,
}

/// What a call through a pointer can reach in a closed unit.
pub fn pointer_targets(graph: &Graph, unit: &Unit) -> Vec<NodeId> {
    let symbols = unit.definitions().filter(|&it| graph.kind(it) == Kind::Function);
    let is_any_taken = unit.definitions().any(|it| graph.body(it).calls_by_pointer);
    let homes: hashbrown::HashSet<_> = unit.roots.iter().map(|(root, _)| *root).collect();
    symbols.filter(|it| is_any_taken && homes.contains(it)).collect()
}

pub fn from_kernel(graph: &Graph, kernel: NodeId, pointer_targets: &[NodeId]) -> Reached {
    let (mut reached, mut next) = (Reached { nodes: vec![kernel], users: HashMap::new() }, 0);
    let mut unvisited_targets = pointer_targets;
    while let Some(&user) = reached.nodes.get(next) {
        next += 1;
        // A dynamic array is only declared.
        let Some(body) = &graph.nodes[user].symbol.body else { continue };
        let direct = graph.uses(user).filter_map(|used| match used.referent.node() {
            Some(node) if used.reference.calls != 0 => Some(node),
            node => Some(node.unwrap_or(used.own)).filter(|&it| graph.kind(it) == Kind::Lds),
        });
        let indirect = if body.calls_by_pointer { std::mem::take(&mut unvisited_targets) } else { &[] };
        for (node, is_indirect) in direct.map(|it| (it, false)).chain(indirect.iter().map(|&it| (it, true))) {
            if node != kernel && !reached.users.contains_key(&node) {
                reached.users.insert(node, (user, is_indirect));
                reached.nodes.push(node);
            }
        }
    }
    reached
}

impl Reached {
    /// From the kernel to a node.
    pub fn path_to(&self, node: NodeId) -> Vec<NodeId> {
        let mut path: Vec<_> = std::iter::successors(Some(node), |it| Some(self.users.get(it)?.0)).collect();
        path.reverse();
        path
    }
}

/// For a unit that LLVM has refused. LLVM names a kernel that needs too much LDS or stack, but not the causes.
pub fn likely_excesses(graph: &Graph, unit: &Unit, gpu: &str, options: &Options) -> Vec<String> {
    let Some(gpu) = gpu::by_name(gpu) else { return Vec::new() };
    let name = |node: NodeId| options.short_name(&graph.nodes[node].symbol.name);
    let (targets, mut lines) = (pointer_targets(graph, unit), Vec::new());
    for &(root, _) in
        unit.roots.iter().filter(|(root, _)| matches!(graph.kind(*root), Kind::Kernel | Kind::Function))
    {
        let reached = from_kernel(graph, root, &targets);
        let mut explain = |what: &str, limit: u64, bytes_of: &dyn Fn(NodeId) -> u64, way_out: &str| {
            let mut culprits: Vec<_> = reached
                .nodes
                .iter()
                .copied()
                .filter(|&it| graph.nodes[it].symbol.body.is_some() && bytes_of(it) != 0)
                .collect();
            let total = culprits.iter().fold(0, |sum: u64, &it| sum.saturating_add(bytes_of(it)));
            if total <= limit {
                return;
            }
            culprits.sort_by_key(|&it| Reverse(bytes_of(it)));
            lines.push(format!(
                "'{}' reaches {total} bytes of {what}, and the limit is {limit}; {way_out}",
                name(root)
            ));
            for &node in culprits.iter().take(CULPRITS_SHOWN) {
                let chain: Vec<_> = reached.path_to(node).into_iter().map(name).collect();
                lines.push(format!(
                    "  {} bytes: {} ({})",
                    bytes_of(node),
                    chain.join(" -> "),
                    graph.source(node)
                ));
            }
        };
        let lds_bytes = |it| if graph.kind(it) == Kind::Lds { graph.body(it).size } else { 0 };
        explain(
            "LDS",
            gpu.full_mode.lds_addressable,
            &lds_bytes,
            "shrink these variables, or split the kernel",
        );
        let limit = gpu.max_scratch_per_wave / if gpu.wave32.is_some() { 32 } else { 64 };
        explain(
            "local variables",
            limit,
            &|it| graph.body(it).local_bytes,
            "move large arrays to global memory",
        );
    }
    lines
}

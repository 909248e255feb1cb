//! What is live, and what each live definition would cost and become under LTO.

use super::policy::Policy;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Graph, NodeId, Referent};
use crate::bitcode::program::summary::{Bounds, Inlining, Kind, Reference};
use crate::model::graph::Components;
use crate::model::rows::Rows;

/// For AMDGPU, LLVM inlines a function of up to about this many instructions at every call.
const ALWAYS_INLINED_WORK: u64 = 600;
/// With its hints and bonuses, and since some instructions cost it nothing, it may inline one of this many.
const SOMETIMES_INLINED_WORK: u64 = 2000;
/// The same, where that lets it keep a local array in registers.
const INLINED_FOR_LOCALS_WORK: u64 = 10_000;
/// If a function doesn't shrink after all, it is compiled up to this many times.
const MOST_CALLS_TO_SPECIALISE: u32 = 4;
/// What a function costs LLVM before its first instruction.
const WORK_OF_ANY_FUNCTION: u64 = 20;
/// Nested `always_inline` calls can multiply without end. This keeps sums from overflowing.
const MOST_WORK: u64 = 1 << 28;
/// The bytes of the largest constant whose value each of its users gets to fold.
const LARGEST_IMPORTED_CONSTANT: u64 = 64 << 10;

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub is_live: bool,
    /// It is a function, and something but a call uses its address. These are what a call through a
    /// pointer can reach.
    pub is_address_taken: bool,
    /// It is an array that something indexes at run time.
    pub is_indexed: bool,
    /// LTO would inline it everywhere, so that a clone costs nothing more.
    pub is_inlined: bool,
    /// Its instructions, with those of the callees that would be inlined into it.
    pub work: u64,
    /// The same, without the large callees that are inlined only because it is their one caller.
    pub own_work: u64,
    /// What the kernels that reach it have in common. Absent if none does.
    pub bounds: Option<Bounds>,
    /// The calls and other uses of it.
    uses: u32,
    /// Whether one of those is not a call whose constant arguments can fold most of it away.
    is_needed_whole: bool,
}

impl Estimate {
    /// LTO would inline it, or may cut it down to what its few callers need, which LLVM does only to a private copy.
    pub fn is_cheap_to_clone(&self) -> bool {
        self.is_inlined || !self.is_needed_whole && self.uses <= MOST_CALLS_TO_SPECIALISE
    }
}

/// An entry of `llvm.global_ctors` or `llvm.global_dtors` that counts.
#[derive(Clone, Copy)]
pub struct LiveStructor {
    pub is_destructor: bool,
    pub priority: u32,
    /// Its own module's symbol.
    pub function: NodeId,
}

pub struct Estimates {
    pub nodes: IdVec<NodeId, Estimate>,
    pub live: Vec<NodeId>,
    /// The definitions that are live whatever refers to them.
    pub demanded: Vec<NodeId>,
    pub structors: Vec<LiveStructor>,
    /// The direct calls between live functions, and the cycles in them.
    pub callees: Rows<NodeId, NodeId>,
    pub components: Components<NodeId>,
    pub total_work: u64,
}

impl Estimates {
    pub fn new(graph: &Graph, policy: &Policy) -> Self {
        let structors = live_structors(graph);
        let mut demanded: Vec<_> = graph.nodes.ids().filter(|&node| is_demanded(graph, node)).collect();
        demanded.extend(structors.iter().filter_map(|it| graph.nodes[it.function].referent.node()));
        let mut nodes = IdVec::filled(graph.nodes.len(), Estimate::default());
        let live = mark_live(graph, &demanded, &mut nodes);

        let mut calls = Vec::new();
        for &caller in &live {
            for (used, callee) in graph.used_nodes(caller) {
                if used.reference.calls != 0 && graph.kind(callee) == Kind::Function {
                    calls.push((caller, callee));
                }
            }
        }
        let callees = Rows::from_pairs(nodes.len(), calls.into_iter());
        let components = Components::find(&callees, live.iter().copied().filter(|&it| is_code(graph, it)));
        let mut estimates = Self { nodes, live, demanded, structors, callees, components, total_work: 0 };
        estimates.measure(graph, policy);
        estimates.spread_bounds(graph);
        estimates
    }

    /// Whether LLVM might inline a call. Constant arguments can fold most of a callee away.
    pub fn may_be_inlined(&self, graph: &Graph, call: Reference, callee: NodeId) -> bool {
        let (body, estimate) = (graph.body(callee), &self.nodes[callee]);
        if is_never_inlined(graph, callee) || graph.is_interposable(callee) {
            return false;
        }
        let limit = if call.passes_local { INLINED_FOR_LOCALS_WORK } else { SOMETIMES_INLINED_WORK };
        let folds = call.constant_arguments & body.branch_parameters != 0;
        estimate.is_inlined || estimate.work <= limit || folds && body.unconditional_size <= limit
    }

    /// Goes from callees to callers, as LLVM's inliner does.
    fn measure(&mut self, graph: &Graph, policy: &Policy) {
        for (component, members) in self.components.members.iter() {
            let is_recursive = self.components.called_by(component, &self.callees).any(|it| it == component);
            for &function in members {
                let body = graph.body(function);
                let (mut work, mut own_work) = (body.size, body.size);
                for (used, callee) in graph.used_nodes(function) {
                    let (estimate, calls) = (&self.nodes[callee], u64::from(used.reference.calls));
                    if estimate.is_inlined {
                        work += (estimate.work * calls).min(MOST_WORK);
                        own_work += (estimate.own_work * calls).min(MOST_WORK);
                    } else if calls == 1 && estimate.uses == 1 && !is_never_inlined(graph, callee) {
                        // LLVM inlines a function of any size into its only caller.
                        work += estimate.work;
                    }
                }
                let can_be_inlined = !is_recursive
                    && graph.kind(function) == Kind::Function
                    && !graph.is_interposable(function);
                let is_inlined = can_be_inlined
                    && match body.inlining {
                        Inlining::Always => true,
                        Inlining::Allowed => policy.inlines_all || work <= ALWAYS_INLINED_WORK,
                        Inlining::Never | Inlining::Unoptimised => false,
                    };
                let estimate = &mut self.nodes[function];
                (estimate.work, estimate.own_work) = (work.min(MOST_WORK), own_work.min(MOST_WORK));
                estimate.is_inlined = is_inlined;
                self.total_work += if is_inlined { 0 } else { self.cost(function) };
            }
        }
    }

    /// What it takes to compile a function as a function of its own.
    pub fn cost(&self, function: NodeId) -> u64 {
        self.nodes[function].own_work + WORK_OF_ANY_FUNCTION
    }

    /// Goes from callers to callees. A function with unknown callers can be in any kind of launch.
    fn spread_bounds(&mut self, graph: &Graph) {
        for (_, members) in self.components.members.iter().rev() {
            let own_bounds = |&node: &NodeId| match graph.kind(node) {
                Kind::Kernel => Some(graph.body(node).bounds),
                _ if self.nodes[node].is_address_taken || !graph.nodes[node].demand.is_empty() => {
                    Some(Bounds::default())
                }
                _ => self.nodes[node].bounds,
            };
            let bounds = members.iter().filter_map(own_bounds).reduce(Bounds::union).unwrap_or_default();
            for &member in members {
                for &node in std::iter::once(&member).chain(self.callees.row(member)) {
                    let known = &mut self.nodes[node].bounds;
                    *known = Some(known.map_or(bounds, |it| it.union(bounds)));
                }
            }
        }
    }
}

pub fn is_code(graph: &Graph, node: NodeId) -> bool {
    matches!(graph.kind(node), Kind::Function | Kind::Kernel)
}

pub fn is_never_inlined(graph: &Graph, function: NodeId) -> bool {
    matches!(graph.body(function).inlining, Inlining::Never | Inlining::Unoptimised)
}

/// Whether each user of a constant gets its value. Its address is still that of its one definition.
pub fn is_importable_constant(graph: &Graph, node: NodeId) -> bool {
    graph.kind(node) == Kind::Constant
        && graph.body(node).size <= LARGEST_IMPORTED_CONSTANT
        && !graph.is_interposable(node)
}

fn is_demanded(graph: &Graph, id: NodeId) -> bool {
    let node = &graph.nodes[id];
    match graph.kind(graph.base(id)) {
        // LDS exists only in the kernels that use it, so nothing else can keep it alive.
        Kind::Lds => false,
        Kind::Kernel | Kind::DebugInfo if node.referent == Referent::Node(id) => true,
        _ => !node.demand.is_empty(),
    }
}

fn live_structors(graph: &Graph) -> Vec<LiveStructor> {
    let prevails =
        |key: NodeId| graph.nodes[key].prevails || graph.nodes[key].referent == Referent::Node(key);
    let mut found = Vec::new();
    for (module, contents) in graph.modules.with_ids() {
        for entry in &contents.summary.structors {
            if entry.key.is_none_or(|key| prevails(graph.node(module, key))) {
                let function = graph.node(module, entry.function);
                found.push(LiveStructor {
                    is_destructor: entry.is_destructor,
                    priority: entry.priority,
                    function,
                });
            }
        }
    }
    found
}

/// Returns the live definitions, in order.
fn mark_live(graph: &Graph, demanded: &[NodeId], nodes: &mut IdVec<NodeId, Estimate>) -> Vec<NodeId> {
    let mut pending = demanded.to_vec();
    for &node in demanded {
        nodes[node].uses += 1;
        nodes[node].is_needed_whole = true;
    }
    while let Some(user) = pending.pop() {
        if std::mem::replace(&mut nodes[user].is_live, true) {
            continue;
        }
        let is_plain_alias = graph.kind(user) == Kind::Alias { is_plain: true };
        for (used, node) in graph.used_nodes(user) {
            let Reference { calls, takes_address, is_indexed, .. } = used.reference;
            nodes[node].uses = nodes[node].uses.saturating_add(calls + u32::from(takes_address));
            nodes[node].is_indexed |= is_indexed;
            let body = graph.body(node);
            let folds = used.reference.constant_arguments & body.branch_parameters != 0
                && body.unconditional_size <= ALWAYS_INLINED_WORK;
            nodes[node].is_needed_whole |= takes_address || !folds || is_never_inlined(graph, node);
            nodes[graph.base(node)].is_address_taken |=
                takes_address && !is_plain_alias && graph.is_function(node);
            pending.push(node);
        }
    }
    nodes.ids().filter(|&node| nodes[node].is_live).collect()
}

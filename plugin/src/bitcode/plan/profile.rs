//! What is live, and what each live definition would cost and become under LTO.

use super::Policy;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Demand, Graph, NodeId, Target};
use crate::bitcode::program::summary::{Bounds, Inlining, Kind, Reference, UnnamedAddr};
use crate::model::graph::Components;
use crate::model::rows::Rows;

/// LLVM inlines a function of up to about this many instructions at every call, for AMDGPU.
const ALWAYS_INLINED_SIZE: u64 = 600;
/// Nested `always_inline` calls can multiply without end. This keeps sums from overflowing.
const MOST_WORK: u64 = 1 << 28;

#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub is_live: bool,
    /// It is a function, and something but a call uses its address.
    pub is_taken: bool,
    /// LTO would inline it everywhere, so that a clone costs nothing more.
    pub is_inlined: bool,
    /// Some module could tell two copies of it apart by their addresses.
    pub has_identity: bool,
    /// Another module refers to it, and has no copy of its own that would be inlined.
    pub is_needed_abroad: bool,
    /// Its instructions, with those of the callees that would be inlined into it.
    pub work: u64,
    /// The same, without the large callees that are inlined only because it is their one caller.
    pub own_work: u64,
    /// What the kernels that reach it have in common. Absent if none does.
    pub bounds: Option<Bounds>,
    referrers: u32,
}

pub struct Profile {
    pub nodes: IdVec<NodeId, Facts>,
    /// The definitions that are live whatever refers to them.
    pub roots: Vec<NodeId>,
    pub taken: Vec<NodeId>,
    /// The constructors and destructors that count: whether each is a destructor, its priority, and
    /// its module's symbol for it.
    pub structors: Vec<(bool, u32, NodeId)>,
    /// What each node brings with it into a unit. A function's address brings nothing.
    pub uses: Rows<NodeId, NodeId>,
    pub components: Components<NodeId>,
    pub total_work: u64,
}

impl Profile {
    pub fn new(graph: &Graph, policy: Policy) -> Self {
        let mut nodes: IdVec<NodeId, _> = graph.nodes.iter().map(|_| Facts::default()).collect();
        let structors = structors(graph);
        let mut roots: Vec<_> = graph.nodes.ids().filter(|&node| is_root(graph, node)).collect();
        roots.extend(structors.iter().filter_map(|it| graph.nodes[it.2].target.node()));
        let live = mark_live(graph, &roots, &mut nodes);

        let brought = live.iter().flat_map(|&user| {
            let edges =
                graph.edges(user).filter_map(|(reference, _, target)| Some((reference, target.node()?)));
            edges
                .filter(|&(reference, used)| is_brought(graph, reference, used))
                .map(move |(_, used)| (user, used))
        });
        let uses = Rows::from_pairs(nodes.len(), brought);
        let components = Components::find(&uses, live.iter().copied());
        let taken = live.iter().copied().filter(|&it| nodes[it].is_taken).collect();
        let mut profile = Self { nodes, roots, taken, structors, uses, components, total_work: 0 };
        profile.measure(graph, policy);
        profile.spread_bounds(graph);
        profile.note_mentions(graph);
        profile
    }

    /// Goes from callees to callers, as LLVM's inliner does.
    fn measure(&mut self, graph: &Graph, policy: Policy) {
        for (component, members) in self.components.members.iter() {
            let is_recursive = self.components.called_by(component, &self.uses).any(|it| it == component);
            for &node in members.iter().filter(|&&it| matches!(graph.kind(it), Kind::Function | Kind::Kernel))
            {
                let body = graph.body(node);
                let (mut work, mut own_work) = (body.size, body.size);
                for (reference, _, target) in graph.edges(node).filter(|(reference, ..)| reference.calls != 0)
                {
                    let Some(callee) = target.node() else { continue };
                    let facts = &self.nodes[callee];
                    if facts.is_inlined {
                        let inlined = facts.work.saturating_mul(reference.calls.into());
                        (work, own_work) = (work.saturating_add(inlined), own_work.saturating_add(inlined));
                    } else if facts.referrers == 1 && graph.body(callee).inlining == Inlining::Allowed {
                        // LLVM inlines a function of any size into its only caller.
                        work = work.saturating_add(facts.work);
                    }
                }
                let is_inlined = match body.inlining {
                    _ if is_recursive || graph.kind(node) == Kind::Kernel || graph.is_interposable(node) => {
                        false
                    }
                    Inlining::Always => true,
                    Inlining::Allowed => policy.inlines_all || work <= ALWAYS_INLINED_SIZE,
                    Inlining::Never | Inlining::Unoptimised => false,
                };
                let own_work = own_work.min(MOST_WORK);
                self.nodes[node] = Facts { work, own_work, is_inlined, ..self.nodes[node] };
                self.total_work += if is_inlined { 0 } else { own_work };
            }
        }
    }

    /// Goes from callers to callees. A function with unknown callers can be in any kind of launch.
    fn spread_bounds(&mut self, graph: &Graph) {
        for (_, members) in self.components.members.iter().rev() {
            let own = |&node: &NodeId| match graph.kind(node) {
                Kind::Kernel => Some(graph.body(node).bounds),
                _ if self.nodes[node].is_taken => Some(Bounds::default()),
                _ => self.nodes[node].bounds,
            };
            let is_root =
                |node: &NodeId| graph.kind(*node) != Kind::Kernel && !graph.nodes[*node].demand.is_empty();
            let bounds = members.iter().filter_map(own).reduce(Bounds::union);
            let bounds = bounds.filter(|_| !members.iter().any(is_root)).unwrap_or_default();
            for &node in members.iter().chain(members.iter().flat_map(|&it| self.uses.row(it))) {
                self.nodes[node].bounds = Some(self.nodes[node].bounds.map_or(bounds, |it| it.union(bounds)));
            }
        }
    }

    fn note_mentions(&mut self, graph: &Graph) {
        for (own, node) in graph.nodes.with_ids() {
            let Some(winner) = node.target.node().filter(|&it| self.nodes[it].is_live) else { continue };
            let (defined, facts) = (&graph.nodes[winner], &mut self.nodes[winner]);
            facts.has_identity |= node.symbol.unnamed_addr == UnnamedAddr::None
                && defined.symbol.unnamed_addr != UnnamedAddr::Global;
            facts.is_needed_abroad |=
                node.module != defined.module && !(facts.is_inlined && graph.is_twin(own, winner));
        }
    }
}

pub fn is_brought(graph: &Graph, reference: Reference, used: NodeId) -> bool {
    reference.calls != 0 || !matches!(graph.kind(used), Kind::Function | Kind::Kernel)
}

/// LDS exists only in the kernels that use it, so nothing else can keep it alive.
fn is_root(graph: &Graph, id: NodeId) -> bool {
    let node = &graph.nodes[id];
    let is_kernel = node.symbol.kind == Kind::Kernel && node.target == Target::Node(id);
    is_kernel || node.demand != Demand::empty() && graph.kind(graph.base(id)) != Kind::Lds
}

fn structors(graph: &Graph) -> Vec<(bool, u32, NodeId)> {
    let mut found = Vec::new();
    for (module, contents) in graph.modules.with_ids() {
        let prevails =
            |key: NodeId| graph.nodes[key].prevails || graph.nodes[key].target == Target::Node(key);
        let counted = contents
            .summary
            .structors
            .iter()
            .filter(|it| it.key.is_none_or(|key| prevails(graph.node(module, key))));
        found.extend(counted.map(|it| (it.is_destructor, it.priority, graph.node(module, it.function))));
    }
    found
}

fn mark_live(graph: &Graph, roots: &[NodeId], nodes: &mut IdVec<NodeId, Facts>) -> Vec<NodeId> {
    let (mut live, mut pending) = (Vec::new(), roots.to_vec());
    while let Some(node) = pending.pop() {
        if std::mem::replace(&mut nodes[node].is_live, true) {
            continue;
        }
        live.push(node);
        let is_plain_alias = graph.kind(node) == Kind::Alias { is_plain: true };
        for (reference, _, target) in graph.edges(node) {
            let Some(used) = target.node() else { continue };
            nodes[used].referrers += 1;
            let body = graph.base(used);
            nodes[body].is_taken |=
                reference.takes_address && !is_plain_alias && graph.kind(body) == Kind::Function;
            pending.push(used);
        }
    }
    live
}

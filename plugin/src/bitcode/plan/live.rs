//! Finds the live definitions, and orders them so that what a function brings into its unit comes before it.

use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Graph, NodeId, Referent, Use};
use crate::bitcode::program::summary::Kind;
use crate::model::graph::Components;
use crate::model::rows::Rows;
use crate::model::walk::reachable;

/// An entry of `llvm.global_ctors` or `llvm.global_dtors` that counts.
#[derive(Clone, Copy)]
pub struct LiveStructor {
    pub is_destructor: bool,
    pub priority: u32,
    /// Its own module's symbol.
    pub function: NodeId,
}

pub struct Live {
    /// In order.
    pub nodes: Vec<NodeId>,
    /// The definitions that are live whatever refers to them.
    pub demanded: Vec<NodeId>,
    pub structors: Vec<LiveStructor>,
    /// Whether it is a constant, or a variable that nothing can write, whose value LTO would fold.
    pub is_read_only: IdVec<NodeId, bool>,
    /// What each definition [`brings`](Self::brings), and the cycles in that.
    pub brought: Rows<NodeId, NodeId>,
    pub components: Components<NodeId>,
}

impl Live {
    pub fn find(graph: &Graph) -> Self {
        let structors = live_structors(graph);
        let mut demanded: Vec<_> = graph.nodes.ids().filter(|&node| is_demanded(graph, node)).collect();
        demanded.extend(structors.iter().filter_map(|entry| graph.nodes[entry.function].referent.node()));
        let used_by = |user| graph.used_nodes(user).map(|(_, node)| node);
        let mut nodes = reachable(demanded.iter().copied(), used_by).nodes;
        nodes.sort_unstable();

        let is_read_only = find_read_only(graph, &nodes);
        let mut edges = Vec::new();
        for &user in &nodes {
            for (used, node) in graph.used_nodes(user) {
                if brings(graph, &is_read_only, used, node) {
                    edges.push((user, node));
                }
            }
        }
        let brought = Rows::from_pairs(graph.nodes.len(), edges.into_iter());
        let components = Components::find(&brought, nodes.iter().copied());
        Self { nodes, demanded, structors, is_read_only, brought, components }
    }

    /// Whether a closed unit that holds the user wants a copy of the definition: a callee, a constant or LDS.
    pub fn brings(&self, graph: &Graph, used: Use, node: NodeId) -> bool {
        brings(graph, &self.is_read_only, used, node)
    }

    /// The constructors and destructors that the bitcode defines.
    pub fn structor_functions<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = NodeId> + 'a {
        let definitions =
            self.structors.iter().filter_map(|entry| graph.nodes[entry.function].referent.node());
        definitions.map(|node| graph.base(node))
    }
}

fn brings(graph: &Graph, is_read_only: &IdVec<NodeId, bool>, used: Use, node: NodeId) -> bool {
    match graph.kind(node) {
        Kind::Function => used.reference.calls != 0,
        _ => is_read_only[node] || graph.kind(graph.base(node)) == Kind::Lds,
    }
}

fn find_read_only(graph: &Graph, live: &[NodeId]) -> IdVec<NodeId, bool> {
    let mut is_read_only = IdVec::filled(graph.nodes.len(), false);
    for &id in live {
        let node = &graph.nodes[id];
        is_read_only[id] = match graph.kind(id) {
            Kind::Constant => !graph.is_interposable(id),
            Kind::Variable => node.demand.is_empty() && node.symbol.section.is_none(),
            _ => false,
        };
    }
    for &user in live {
        for (used, node) in graph.used_nodes(user) {
            if used.reference.may_write && graph.kind(node) == Kind::Variable {
                is_read_only[node] = false;
            }
        }
    }
    is_read_only
}

pub fn is_code(graph: &Graph, node: NodeId) -> bool {
    matches!(graph.kind(node), Kind::Function | Kind::Kernel)
}

/// The functions that a definition calls directly, each with the use.
pub fn calls<'a>(graph: &'a Graph, caller: NodeId) -> impl Iterator<Item = (Use, NodeId)> + 'a {
    graph.used_nodes(caller).filter(|(used, node)| used.reference.calls != 0 && graph.is_function(*node))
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

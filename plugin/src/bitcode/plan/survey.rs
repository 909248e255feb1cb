//! What is known of a program before anything is decided, and which every later step reads.

use super::closure::{self, Closure};
use super::live::Live;
use super::policy::Policy;
use super::work::{self, Work};
use crate::base::ids::IdVec;
use crate::base::text::text;
use crate::bitcode::program::graph::{Graph, NodeId, Use};
use crate::bitcode::program::summary::{Kind, Symbol};

pub struct Survey<'a> {
    pub graph: &'a Graph<'a>,
    pub policy: &'a Policy,
    pub live: Live,
    pub work: IdVec<NodeId, Work>,
    pub closures: IdVec<NodeId, Closure>,
    /// Code that works only in a closed unit overrides `--no-imports-from`.
    has_closed_only_code: bool,
    /// The [`instruction_sets`](crate::bitcode::program::summary::Body::instruction_sets) of the kernels.
    instruction_sets: Option<u32>,
}

impl<'a> Survey<'a> {
    pub fn new(graph: &'a Graph<'a>, policy: &'a Policy) -> Self {
        let live = Live::find(graph);
        let work = work::estimate(graph, &live, policy);
        let has_closed_only_code = live.nodes.iter().any(|&node| policy.closed_only(graph, node).is_some());
        let instruction_sets = instruction_sets_of_kernels(graph);
        let closures = IdVec::default();
        let mut survey = Self { graph, policy, live, work, closures, has_closed_only_code, instruction_sets };
        survey.closures = closure::find(&survey);
        survey
    }

    /// Whether a use of a function has to go to the function's own unit.
    pub fn forbids_clone(&self, user: NodeId, used: Use, function: NodeId) -> bool {
        let nodes = &self.graph.nodes;
        if self.graph.is_interposable(function) {
            return true;
        }
        let module = nodes[function].module;
        if !self.policy.is_never_imported[module] || nodes[user].module == module {
            return false;
        }
        // A file's own copy of an inline function is no import.
        let has_own_copy = nodes[used.own].symbol.body.is_some() && nodes[used.own].symbol.is_odr();
        !has_own_copy && !self.has_closed_only_code && !self.is_for_another_gpu(function)
    }

    /// Whether the pass has to lay out the LDS of this root's callees, because LLVM might get it wrong.
    pub fn mislays_lds(&self, root: NodeId) -> bool {
        self.policy.mislays_lds && self.graph.kind(root) == Kind::Kernel
    }

    /// The code generator removes such a function, and only callers in its own unit learn of that.
    pub fn is_for_another_gpu(&self, function: NodeId) -> bool {
        self.instruction_sets.is_some_and(|known| self.graph.body(function).instruction_sets & !known != 0)
    }
}

fn instruction_sets_of_kernels(graph: &Graph) -> Option<u32> {
    let kernels = graph.nodes.iter().filter(|node| node.symbol.kind == Kind::Kernel);
    kernels
        .filter_map(|kernel| Some(kernel.symbol.body.as_ref()?.instruction_sets))
        .reduce(|all, more| all | more)
}

/// LLVM makes the address of a function for another GPU null, which takes the whole program. If there is such an
/// address, this says so as a clause.
pub fn pointer_to_another_gpu(graph: &Graph) -> Option<String> {
    let known = instruction_sets_of_kernels(graph)?;
    let is_foreign =
        |symbol: &Symbol| symbol.body.as_ref().is_some_and(|body| body.instruction_sets & !known != 0);
    if !graph.nodes.iter().any(|node| is_foreign(node.symbol)) {
        return None;
    }
    for user in Live::find(graph).nodes {
        for (used, function) in graph.used_nodes(user) {
            if used.reference.takes_address && is_foreign(graph.nodes[function].symbol) {
                let name = text(&graph.nodes[function].symbol.name);
                return Some(format!(
                    "{} takes the address of '{name}', which is for another GPU",
                    graph.source(user)
                ));
            }
        }
    }
    None
}

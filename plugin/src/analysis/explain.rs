//! Finds and describes chains of calls, for messages and for the report.

use super::call_graph::CallGraph;
use crate::model::Node;
use crate::model::old_walk::Walk;
use crate::model::routes::LONGEST_SHOWN;
use crate::schema::{Chain, Function};
use hashbrown::HashMap;

pub struct Explainer<'a, 'data> {
    graph: &'a CallGraph<'a, 'data>,
    walk: Walk,
    /// Demangling is slow, and helpers turn up in many chains.
    described: std::cell::RefCell<HashMap<Node, Option<Function>>>,
}

impl<'a, 'data> Explainer<'a, 'data> {
    pub fn new(graph: &'a CallGraph<'a, 'data>) -> Self {
        Self { graph, walk: Walk::new(graph.callees.len()), described: Default::default() }
    }

    /// Its chains start at whichever kernel is nearest.
    pub fn from_all_kernels(graph: &'a CallGraph<'a, 'data>) -> Self {
        let mut explainer = Self::new(graph);
        explainer.search(graph.entries.iter().copied(), |_| true, |_| false);
        explainer
    }

    /// Returns the nearest node that is wanted, and goes no further.
    pub fn search(
        &mut self,
        roots: impl IntoIterator<Item = Node>,
        may_enter: impl Fn(Node) -> bool,
        is_wanted: impl FnMut(Node) -> bool,
    ) -> Option<Node> {
        let definitions = &self.graph.program.definitions;
        let length = |node| may_enter(node).then_some(definitions.is_function(node).into());
        self.walk.search(&self.graph.callees, roots, length, is_wanted)
    }

    /// Nearest first, back to the root of the search.
    pub fn callers_of(&self, node: Node) -> impl Iterator<Item = Node> + '_ {
        std::iter::successors(self.walk.step(node).caller, |&node| self.walk.step(node).caller)
    }

    /// From the root of the last search to a node that it reached.
    pub fn chain(&self, node: Node) -> Chain {
        let backwards = std::iter::once(node).chain(self.callers_of(node));
        self.abridge(self.walk.step(node).root, self.walk.step(node).depth + 1, backwards)
    }

    /// `backwards` ends with `first`, and has `length` functions among its nodes.
    fn abridge(&self, first: Node, length: u32, backwards: impl Iterator<Item = Node>) -> Chain {
        let mut functions: Vec<Function> = Vec::new();
        for node in backwards {
            match self.describe(node) {
                Some(_) if functions.len() == LONGEST_SHOWN as usize - 1 => {
                    functions.extend(self.describe(first));
                    break;
                }
                Some(function) => functions.push(function),
                None => functions.last_mut().into_iter().for_each(|callee| callee.indirect = true),
            }
        }
        functions.reverse();
        Chain { omitted: length - functions.len() as u32, functions }
    }

    /// `end` is the whole path from `first`, or at least as much of its end as is shown.
    pub fn chain_ending(&self, first: Node, length: u32, end: impl Iterator<Item = Node>) -> Chain {
        self.abridge(first, length, end.collect::<Vec<_>>().into_iter().rev())
    }

    fn describe(&self, node: Node) -> Option<Function> {
        let frame_bytes = self.graph.own_needs[node].stack;
        let describe = || {
            self.graph.program.describe(node).map(|(name, object)| Function {
                name,
                object,
                indirect: false,
                frame_bytes,
            })
        };
        self.described.borrow_mut().entry(node).or_insert_with(describe).clone()
    }
}

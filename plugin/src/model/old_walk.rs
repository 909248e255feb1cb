//! Breadth-first search of the call graph, for explaining how a function is reached.

use super::{Callees, Node};
use crate::base::ids::IdVec;

/// Reusable, at a cost in proportion to what each search visits.
pub struct Walk {
    /// The nodes reached, nearest first.
    visited: Vec<Node>,
    steps: IdVec<Node, Option<Step>>,
}

/// How a node was reached.
#[derive(Clone, Copy)]
pub struct Step {
    pub caller: Option<Node>,
    pub root: Node,
    pub depth: u32,
}

impl Walk {
    pub fn new(nodes: usize) -> Self {
        Self { visited: Vec::new(), steps: IdVec::filled(nodes, None) }
    }

    /// `length` says what entering a node adds to the depth, or that it is not to be entered. The
    /// search ends early if `is_last` holds for a node that it has just reached, and returns that.
    pub fn search(
        &mut self,
        callees: &Callees,
        roots: impl IntoIterator<Item = Node>,
        length: impl Fn(Node) -> Option<u32>,
        mut is_last: impl FnMut(Node) -> bool,
    ) -> Option<Node> {
        self.visited.drain(..).for_each(|node| self.steps[node] = None);
        for root in roots {
            if self.enter(root, Step { caller: None, root, depth: 0 }) && is_last(root) {
                return Some(root);
            }
        }
        let mut next = 0;
        while let Some(&caller) = self.visited.get(next) {
            next += 1;
            let Step { root, depth, .. } = self.step(caller);
            for &callee in callees.row(caller) {
                let step =
                    length(callee).map(|length| Step { caller: Some(caller), root, depth: depth + length });
                if step.is_some_and(|step| self.enter(callee, step)) && is_last(callee) {
                    return Some(callee);
                }
            }
        }
        None
    }

    /// False if the node has been reached before.
    fn enter(&mut self, node: Node, step: Step) -> bool {
        let is_new = self.steps[node].is_none();
        if is_new {
            self.steps[node] = Some(step);
            self.visited.push(node);
        }
        is_new
    }

    /// Of a node that the last search reached.
    pub fn step(&self, node: Node) -> Step {
        self.steps[node].expect("the search reached the node")
    }
}

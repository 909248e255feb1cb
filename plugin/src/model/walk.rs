//! Breadth-first search of the call graph, for explaining how a function is reached.

use super::{Callees, Node};
use crate::base::ids::IdVec;

/// Reusable, at a cost in proportion to what each search visits.
pub struct Walk {
    /// The nodes reached, nearest first.
    pub visited: Vec<Node>,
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

    /// `length` says what entering a node adds to the depth, or that it is not to be entered.
    pub fn search(
        &mut self,
        callees: &Callees,
        roots: impl IntoIterator<Item = Node>,
        length: impl Fn(Node) -> Option<u32>,
    ) {
        self.visited.drain(..).for_each(|node| self.steps[node] = None);
        for root in roots {
            if self.steps[root].is_none() {
                self.steps[root] = Some(Step { caller: None, root, depth: 0 });
                self.visited.push(root);
            }
        }
        let mut next = 0;
        while let Some(&caller) = self.visited.get(next) {
            next += 1;
            let Step { root, depth, .. } = self.step(caller);
            for &callee in callees.row(caller) {
                if self.steps[callee].is_none()
                    && let Some(length) = length(callee)
                {
                    self.steps[callee] = Some(Step { caller: Some(caller), root, depth: depth + length });
                    self.visited.push(callee);
                }
            }
        }
    }

    /// Of a node that the last search reached.
    pub fn step(&self, node: Node) -> Step {
        self.steps[node].expect("the search reached the node")
    }
}

//! Breadth-first search of the call graph, for explaining how a function is reached.

use super::rows::Rows;
use super::{NONE, Node};

/// Reusable, at a cost in proportion to what each search visits.
pub struct Walk {
    /// The nodes reached, nearest first.
    pub visited: Vec<Node>,
    steps: Vec<Step>,
}

#[derive(Clone, Copy)]
struct Step {
    caller: Node,
    root: Node,
    depth: u32,
}

const UNVISITED: Step = Step { caller: NONE, root: NONE, depth: 0 };

impl Walk {
    pub fn new(nodes: usize) -> Self {
        Self { visited: Vec::new(), steps: vec![UNVISITED; nodes] }
    }

    /// `length` says what entering a node adds to the depth, or that it is not to be entered.
    pub fn search(
        &mut self,
        callees: &Rows,
        roots: impl IntoIterator<Item = Node>,
        length: impl Fn(Node) -> Option<u32>,
    ) {
        for node in self.visited.drain(..) {
            self.steps[node as usize] = UNVISITED;
        }
        for root in roots {
            if self.steps[root as usize].root == NONE {
                self.steps[root as usize] = Step { caller: NONE, root, depth: 0 };
                self.visited.push(root);
            }
        }
        let mut next = 0;
        while let Some(&caller) = self.visited.get(next) {
            next += 1;
            let Step { root, depth, .. } = self.steps[caller as usize];
            for &callee in callees.row(caller) {
                if self.steps[callee as usize].root == NONE
                    && let Some(length) = length(callee)
                {
                    self.steps[callee as usize] = Step { caller, root, depth: depth + length };
                    self.visited.push(callee);
                }
            }
        }
    }

    pub fn caller(&self, node: Node) -> Option<Node> {
        Some(self.steps[node as usize].caller).filter(|&caller| caller != NONE)
    }

    pub fn root(&self, node: Node) -> Node {
        self.steps[node as usize].root
    }

    pub fn depth(&self, node: Node) -> u32 {
        self.steps[node as usize].depth
    }
}

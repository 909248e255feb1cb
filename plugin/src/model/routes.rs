//! The way from every node to its nearest goal, such as the function with the most registers.
//!
//! A search from each kernel would take quadratic time when many kernels reach the same large graph.
//! One breadth-first search backwards from all the goals gives each node its next step instead, so
//! kernels share their paths. It takes time linear in the graph.

use super::{Callees, Node};
use crate::base::ids::IdVec;

/// Only the end of a longer path is ever shown.
pub const LONGEST_SHOWN: u32 = 32;

#[derive(Clone, Copy)]
pub struct Route {
    /// Absent at the goal.
    pub next: Option<Node>,
    pub goal: Node,
    /// The nodes that count, from this one to the goal, with both.
    pub length: u32,
    /// The last node of the path that has `LONGEST_SHOWN` still to go, or else this one.
    pub shortcut: Node,
    hops: u32,
}

pub struct Routes(IdVec<Node, Option<Route>>);

impl Routes {
    /// Of several shortest paths, each node takes the one through its earliest callee.
    pub fn new(
        (callees, callers): (&Callees, &Callees),
        goals: impl Iterator<Item = Node>,
        may_follow: impl Fn(Node, Node) -> bool,
        counts: impl Fn(Node) -> bool,
    ) -> Self {
        let mut routes = IdVec::filled(callees.len(), None);
        let mut queue: Vec<_> = goals.collect();
        for &goal in &queue {
            routes[goal] =
                Some(Route { next: None, goal, length: counts(goal).into(), shortcut: goal, hops: 0 });
        }
        let mut position = 0;
        while let Some(&reached) = queue.get(position) {
            position += 1;
            let hops = routes[reached].map(|it: Route| it.hops);
            for &node in callers.row(reached) {
                if routes[node].is_some() || !may_follow(node, reached) {
                    continue;
                }
                let is_as_near =
                    |callee: &Node| routes[*callee].map(|it| it.hops) == hops && may_follow(node, *callee);
                let next = callees.row(node).iter().copied().find(is_as_near).unwrap_or(reached);
                routes[node] = routes[next].map(|rest| Route {
                    next: Some(next),
                    goal: rest.goal,
                    length: rest.length + u32::from(counts(node)),
                    shortcut: if rest.length >= LONGEST_SHOWN { rest.shortcut } else { node },
                    hops: rest.hops + 1,
                });
                queue.push(node);
            }
        }
        Self(routes)
    }

    /// Absent if the node reaches no goal.
    pub fn from(&self, node: Node) -> Option<Route> {
        self.0[node]
    }

    /// The node, and all that follow it.
    pub fn path(&self, node: Node) -> impl Iterator<Item = Node> + '_ {
        std::iter::successors(Some(node), |&it| self.0[it]?.next)
    }
}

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
    /// The functions from this node to the goal, with both. Junctions don't count.
    pub length: u32,
    /// The last node of the path that has `LONGEST_SHOWN` functions still to go, or else this one.
    pub shortcut: Node,
    /// The edges from this node to the goal.
    hops: u32,
}

pub struct Routes(IdVec<Node, Option<Route>>);

/// A call graph with its edges both ways.
pub struct TwoWayGraph<'a> {
    pub callees: &'a Callees,
    pub callers: Callees,
    /// The nodes from this one on are junctions.
    pub first_junction: Node,
}

impl Routes {
    /// Of several shortest paths, each node takes the one through its earliest callee.
    pub fn new(
        graph: &TwoWayGraph,
        goals: impl Iterator<Item = Node>,
        may_follow: impl Fn(Node, Node) -> bool,
    ) -> Self {
        let length_of = |node: Node| u32::from(node < graph.first_junction);
        let mut routes = IdVec::<Node, Option<Route>>::filled(graph.callees.len(), None);
        let mut queue: Vec<Node> = goals.collect();
        for &goal in &queue {
            routes[goal] = Some(Route { next: None, goal, length: length_of(goal), shortcut: goal, hops: 0 });
        }

        // The routes serve as the set of visited nodes, so this does without the table of `walk.rs`.
        let mut position = 0;
        while let Some(&reached) = queue.get(position) {
            position += 1;
            let hops = routes[reached].map(|route| route.hops);
            for &caller in graph.callers.row(reached) {
                if routes[caller].is_some() || !may_follow(caller, reached) {
                    continue;
                }
                let is_as_near = |&callee: &Node| {
                    routes[callee].map(|route| route.hops) == hops && may_follow(caller, callee)
                };
                let next = graph.callees.row(caller).iter().copied().find(is_as_near).unwrap_or(reached);
                routes[caller] = routes[next].map(|rest| Route {
                    next: Some(next),
                    goal: rest.goal,
                    length: rest.length + length_of(caller),
                    shortcut: if rest.length >= LONGEST_SHOWN { rest.shortcut } else { caller },
                    hops: rest.hops + 1,
                });
                queue.push(caller);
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
        std::iter::successors(Some(node), |&earlier| self.0[earlier]?.next)
    }
}

//! What some roots reach in a graph, and by which path.
//!
//! The graph is only a closure that gives a node's successors, so a node can be any id, and a caller
//! leaves out an edge by not giving it. The search is breadth-first, which makes each path a shortest one.
//! Its time and memory follow the nodes and edges that it visits, whatever the size of the graph.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use std::hash::Hash;

/// The nodes that a search has reached.
pub struct Reached<N> {
    /// The roots in their order, and then the others, nearest first.
    pub nodes: Vec<N>,
    /// The node from which each was first reached. A root has none.
    predecessors: HashMap<N, Option<N>>,
}

/// All that the roots reach, with the roots. `successors` is called once for each, in the order of `nodes`.
pub fn reachable<N: Copy + Eq + Hash, Successors: IntoIterator<Item = N>>(
    roots: impl IntoIterator<Item = N>,
    successors: impl FnMut(N) -> Successors,
) -> Reached<N> {
    search(roots, successors, |_| false).0
}

/// From a root to the nearest goal, with both. A root can be a goal.
pub fn shortest_path<N: Copy + Eq + Hash, Successors: IntoIterator<Item = N>>(
    roots: impl IntoIterator<Item = N>,
    successors: impl FnMut(N) -> Successors,
    is_goal: impl FnMut(N) -> bool,
) -> Option<Vec<N>> {
    let (reached, goal) = search(roots, successors, is_goal);
    Some(reached.path_to(goal?))
}

/// Stops at the first goal, and returns it too. `is_goal` is called once for each node, as it is reached.
pub fn search<N: Copy + Eq + Hash, Successors: IntoIterator<Item = N>>(
    roots: impl IntoIterator<Item = N>,
    mut successors: impl FnMut(N) -> Successors,
    mut is_goal: impl FnMut(N) -> bool,
) -> (Reached<N>, Option<N>) {
    let mut reached = Reached { nodes: Vec::new(), predecessors: HashMap::new() };
    for root in roots {
        if reached.add(root, None) && is_goal(root) {
            return (reached, Some(root));
        }
    }
    let mut next = 0;
    while let Some(&node) = reached.nodes.get(next) {
        next += 1;
        for successor in successors(node) {
            if reached.add(successor, Some(node)) && is_goal(successor) {
                return (reached, Some(successor));
            }
        }
    }
    (reached, None)
}

impl<N: Copy + Eq + Hash> Reached<N> {
    /// False if the node has been reached before.
    fn add(&mut self, node: N, predecessor: Option<N>) -> bool {
        let Entry::Vacant(entry) = self.predecessors.entry(node) else { return false };
        entry.insert(predecessor);
        self.nodes.push(node);
        true
    }

    pub fn contains(&self, node: N) -> bool {
        self.predecessors.contains_key(&node)
    }

    /// `None` for a root, and for a node that was not reached.
    pub fn predecessor(&self, node: N) -> Option<N> {
        *self.predecessors.get(&node)?
    }

    /// From a root to a node that was reached, with both.
    pub fn path_to(&self, node: N) -> Vec<N> {
        let mut path: Vec<N> = std::iter::successors(Some(node), |&later| self.predecessor(later)).collect();
        path.reverse();
        path
    }
}

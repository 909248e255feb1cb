//! How much stack a cycle of the call graph counts for.
//!
//! Recursion has no deepest path, so the stack is dynamic. In objects it counts its largest frame once, as
//! LLVM PR 206787 has it. From bitcode it counts each of its frames once: LTO adds up some of them,
//! by the order of the functions, and no kernel may get less than that.
//!
//! But most cycles exist only because a pointer is taken to reach more than it does:
//!
//! ```text
//! outer -> inner -> (any pointer) -> outer, leaf
//! ```
//!
//! Nothing need recurse here, and yet `outer` and `inner` are on the stack together. So the most doubtful
//! junctions are taken out of a cycle, and it counts for the deepest path through what is left. That may
//! have cycles too, which are treated alike. Each kind of doubt is one pass, so the time is linear.

use super::graph::{ComponentId, Components};
use super::needs::{Needs, Traits};
use super::{Callees, Node};
use crate::base::ids::{Id as _, IdVec};
use hashbrown::HashMap;

/// How unsure it is that the calls out of a node are ever made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// They are direct calls.
    None,
    /// The node stands for a pointer to any function of one type.
    PointerOfType,
    AnyPointer,
}

/// The frames that a component counts for.
#[derive(Default)]
pub struct Counted {
    pub bytes: u64,
    /// Each leads to the next, though not always by one call.
    pub nodes: Vec<Node>,
}

/// `members` is a strongly connected component.
pub fn counted_frames(
    members: &[Node],
    own: &IdVec<Node, Needs>,
    callees: &Callees,
    doubt: &dyn Fn(Node) -> Doubt,
) -> Counted {
    let most_doubt = members.iter().map(|&node| doubt(node)).max().unwrap_or(Doubt::None);
    if most_doubt == Doubt::None || members.len() == 1 {
        return frames_of_recursion(members, own);
    }

    // Make a graph of the other members, numbered from zero.
    let kept: IdVec<Node, Node> = members.iter().copied().filter(|&node| doubt(node) < most_doubt).collect();
    let numbers: HashMap<Node, Node> = kept.with_ids().map(|(number, &node)| (node, number)).collect();
    let mut inner_callees = Callees::default();
    for &node in kept.iter() {
        inner_callees.push(callees.row(node).iter().filter_map(|callee| numbers.get(callee).copied()));
    }
    let parts = Components::find(&inner_callees, kept.ids());

    // Find the deepest path from each of its components, callees first.
    struct Path {
        bytes: u64,
        first_nodes: Vec<Node>,
        rest: Option<ComponentId>,
    }
    let mut paths = IdVec::<ComponentId, Path>::default();
    for (part, part_members) in parts.members.iter() {
        let nodes: Vec<Node> = part_members.iter().map(|&number| kept[number]).collect();
        let inside = counted_frames(&nodes, own, callees, doubt);
        let below = parts.called_by(part, &inner_callees).filter(|&callee| callee != part);
        let rest = below.filter(|&callee| paths[callee].bytes != 0).max_by_key(|&callee| paths[callee].bytes);
        let bytes = inside.bytes + rest.map_or(0, |callee| paths[callee].bytes);
        paths.push(Path { bytes, first_nodes: inside.nodes, rest });
    }

    // Of equally deep paths, the one that is found first has no empty frames at its start.
    let mut next = ComponentId::up_to(paths.len()).rev().max_by_key(|&part| paths[part].bytes);
    let mut counted = Counted { bytes: next.map_or(0, |part| paths[part].bytes), nodes: Vec::new() };
    while let Some(part) = next {
        counted.nodes.extend(&paths[part].first_nodes);
        next = paths[part].rest;
    }
    counted
}

/// `members` call each other directly, or are just one.
fn frames_of_recursion(members: &[Node], own: &IdVec<Node, Needs>) -> Counted {
    let is_added = |node: Node| own[node].traits.contains(Traits::FROM_BITCODE) && own[node].stack != 0;
    let others = members.iter().copied().filter(|&node| !is_added(node));
    let largest_other = others.max_by_key(|&node| own[node].stack);
    let mut counted = Counted::default();
    for &node in members {
        if is_added(node) || Some(node) == largest_other {
            counted.bytes += own[node].stack;
            counted.nodes.push(node);
        }
    }
    counted
}

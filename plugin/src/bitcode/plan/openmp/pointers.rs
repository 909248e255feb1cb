//! Finds the roots between which a function's address could pass.
//!
//! Before optimisation every kernel calls through pointers, since that is how the runtime starts a parallel
//! region. But those calls reach only functions that the compiler has outlined and that the same kernel
//! hands over, so each unit can have its own. An address that the program itself takes is different. It can
//! go through memory to any other kernel, as that of a virtual or `indirect` function does. So whatever
//! leads to such an address, or to a call through a pointer outside the runtime, has to be in one closed unit.
//! One walk from those places to their users finds all of it.

use super::runtime::{Runtime, is_callback, used_by};
use crate::bitcode::plan::live::is_code;
use crate::bitcode::plan::unit::Reason;
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::summary::Kind;
use crate::model::rows::Rows;
use crate::model::walk::{Reached, reachable};
use hashbrown::{HashMap, HashSet};

pub struct Pointers {
    /// The functions whose addresses the program takes.
    targets: HashSet<NodeId>,
    /// For each definition that takes such an address: one of the functions.
    taken_by: HashMap<NodeId, NodeId>,
    /// The definitions that take those addresses or could call them, and all that lead to one of these.
    users: Reached<NodeId>,
}

impl Pointers {
    pub fn find(graph: &Graph, live: &[NodeId], runtime: &Runtime) -> Self {
        let mut targets = HashSet::new();
        let mut taken_by = HashMap::new();
        let mut places = Vec::new();
        // An alias is only another name.
        for &user in live.iter().filter(|&&user| !matches!(graph.kind(user), Kind::Alias { .. })) {
            for (used, function) in graph.used_nodes(user) {
                if !used.reference.takes_address || !graph.is_function(function) {
                    continue;
                }
                // A variable has one copy, so an address in it is seen by all units, whoever put it there.
                let stays_in_kernel =
                    is_code(graph, user) && (runtime.contains(user) || is_callback(graph, function));
                if !stays_in_kernel {
                    targets.insert(function);
                    taken_by.insert(user, function);
                    places.push(user);
                }
            }
        }
        if !targets.is_empty() {
            let calls_by_pointer =
                |&node: &NodeId| graph.body(node).calls_by_pointer && !runtime.contains(node);
            places.splice(0..0, live.iter().copied().filter(calls_by_pointer));
        }
        let uses = live.iter().flat_map(|&user| used_by(graph, user).map(move |used| (used, user)));
        let users_of: Rows<NodeId, NodeId> = Rows::from_pairs(graph.nodes.len(), uses);
        let users = reachable(places, |used| users_of.row(used).iter().copied());
        Self { targets, taken_by, users }
    }

    /// Why a root belongs in the one unit, if it does.
    pub fn cause(&self, root: NodeId) -> Option<Reason> {
        if !self.users.contains(root) {
            return self.targets.contains(&root).then_some(Reason::IsPointedTo(root));
        }
        let place = self.users.path_to(root)[0];
        Some(
            self.taken_by
                .get(&place)
                .map_or(Reason::CallsByPointer(place), |&target| Reason::IsPointedTo(target)),
        )
    }
}

//! Chooses the kernels that may turn out to be self-contained, although their closures say otherwise.
//!
//! The optimiser often turns a callback or a virtual call into a direct call, or finds that an address is dead. So a
//! kernel that has function addresses in its own closure first gets a *trial*: a closed unit with clones of those
//! functions too. If no pointer is left in it after optimisation, it stays that way. The same goes for a kernel whose
//! callees use dynamic LDS, under an LLVM that gets that wrong: they may all be inlined.

use super::policy::Cutting;
use super::survey::Survey;
use super::work::LONG_WORK;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{NodeId, Use};
use crate::bitcode::program::summary::Kind;
use crate::model::rows::Rows;
use crate::model::walk::{Reached, reachable};

pub fn choose(survey: &Survey) -> Vec<NodeId> {
    let graph = survey.graph;
    if survey.policy.cutting == Cutting::Nowhere {
        return Vec::new();
    }
    // An address matters only where something can call it.
    let has_pointer_calls =
        survey.live.nodes.iter().any(|&node| survey.closures[node].pointer_caller.is_some());
    let mut kernels = survey.live.demanded.clone();
    kernels.retain(|&root| {
        let closure = survey.closures[root];
        let may_lose_its_addresses = has_pointer_calls && closure.has_function_address;
        let may_inline_its_lds = closure.dynamic_lds_user.is_some() && survey.mislays_lds(root);
        graph.kind(root) == Kind::Kernel
            && (may_lose_its_addresses || may_inline_its_lds)
            && !survey.policy.failed_trials.contains(&root)
    });
    if !kernels.is_empty() {
        let needs_other_units = find_obstacles(survey);
        let added_work = estimate_added_work(survey);
        // A trial that fails is repeated after each edit to what it holds, so it must not add seconds.
        kernels.retain(|&kernel| !needs_other_units.contains(kernel) && added_work[kernel] <= LONG_WORK);
    }
    kernels
}

/// A trial clones functions for their addresses too, and the constants that hold those, such as vtables.
pub fn clones(survey: &Survey, used: Use, node: NodeId) -> bool {
    match survey.graph.kind(node) {
        Kind::Function => true,
        Kind::Variable | Kind::Constant => {
            survey.live.brings(survey.graph, used, node) && survey.closures[node].has_function_address
        }
        _ => false,
    }
}

/// The definitions whose trial would need an object, or a function that may not be cloned.
fn find_obstacles(survey: &Survey) -> Reached<NodeId> {
    let graph = survey.graph;
    let mut obstacles = Vec::new();
    let mut edges = Vec::new();
    for &user in &survey.live.nodes {
        let mut is_obstacle = survey.closures[user].object.is_some();
        for (used, node) in graph.used_nodes(user) {
            is_obstacle |= graph.is_function(node) && survey.forbids_clone(user, used, node);
            if clones(survey, used, node) {
                edges.push((node, user));
            }
        }
        if is_obstacle {
            obstacles.push(user);
        }
    }
    let users: Rows<NodeId, NodeId> = Rows::from_pairs(graph.nodes.len(), edges.into_iter());
    reachable(obstacles, |node| users.row(node).iter().copied())
}

/// The work of the functions behind the addresses in each closure, along its heaviest path.
fn estimate_added_work(survey: &Survey) -> IdVec<NodeId, u64> {
    let graph = survey.graph;
    let mut added = IdVec::filled(graph.nodes.len(), 0);
    for (_, members) in survey.live.components.members.iter() {
        let mut own = 0;
        let mut heaviest = 0;
        for &member in members {
            for (used, node) in graph.used_nodes(member) {
                if used.reference.takes_address && graph.kind(node) == Kind::Function {
                    own += survey.work[node].with_callees;
                }
            }
            for &node in survey.live.brought.row(member) {
                heaviest = heaviest.max(added[node]);
            }
        }
        for &member in members {
            added[member] = own + heaviest;
        }
    }
    added
}

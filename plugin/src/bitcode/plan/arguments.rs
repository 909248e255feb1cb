//! Finds the functions that LTO would fit to their arguments, which it cannot do across a cut.
//!
//! An argument is *known* if it is a constant, or the address of a local variable. LTO folds one that is known in
//! every call into the callee. One that is known in any call can make it inline a callee of any size.
//!
//! This takes one pass from callers to callees. A caller that has a known parameter is taken to pass it on with
//! each argument that it computes from its parameters, which errs on the side of not cutting.

use super::live::calls;
use super::required::Roots;
use super::survey::Survey;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::NodeId;

#[derive(Clone, Copy)]
pub struct Arguments {
    /// The parameters that are known in every call, as bits.
    pub always_known: u64,
    pub is_any_ever_known: bool,
    /// The number of direct calls.
    pub calls: u32,
}

pub fn find(survey: &Survey, roots: &Roots) -> IdVec<NodeId, Arguments> {
    let graph = survey.graph;
    let uncalled = Arguments { always_known: u64::MAX, is_any_ever_known: false, calls: 0 };
    let mut arguments = IdVec::filled(graph.nodes.len(), uncalled);
    // LTO assumes nothing of callers that it cannot see.
    for (root, _) in roots.all().filter(|&(root, _)| roots.has_unseen_callers[root]) {
        arguments[root].always_known = 0;
    }
    for (_, members) in survey.live.components.members.iter().rev() {
        for &caller in members {
            let own = arguments[caller];
            for (call, callee) in calls(graph, caller) {
                let call = call.reference;
                let mut known = call.known_arguments;
                if own.always_known == 0 {
                    known &= !call.forwarded_arguments;
                }
                let passes_on = own.is_any_ever_known && call.forwarded_arguments != 0;
                arguments[callee].always_known &= known;
                arguments[callee].is_any_ever_known |= call.passes_constant || passes_on;
                arguments[callee].calls = arguments[callee].calls.saturating_add(call.calls);
            }
        }
    }
    arguments
}

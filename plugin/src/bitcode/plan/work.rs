//! Estimates how long LLVM takes over some functions. *Work* is counted in instructions, so that a plan doesn't
//! depend on the machine. It decides only how the program is divided, and never what is inlined.

use super::live::{Live, calls, is_code};
use super::policy::Policy;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::summary::{Inlining, Kind};

/// About half a second.
pub const NOTICEABLE_WORK: u64 = 4000;
/// A wait of seconds. No kernel is opened to save less.
pub const LONG_WORK: u64 = 12_000;
/// A function this small is likely to be inlined, and so to be compiled once for each call.
const SMALL_WORK: u64 = 600;
/// What a function costs LLVM before its first instruction.
const WORK_OF_ANY_FUNCTION: u64 = 20;
/// LLVM compiles this many instructions of `-O0` code, or parses and emits this many nodes of debug information,
/// in the time of one instruction that it optimises.
const UNOPTIMISED_PER_INSTRUCTION: u64 = 8;
pub const DEBUG_NODES_PER_INSTRUCTION: u64 = 8;
/// Nested calls can multiply without end. This keeps sums from overflowing.
const MOST_WORK: u64 = 1 << 28;

#[derive(Clone, Copy, Default)]
pub struct Work {
    /// Its instructions, with those of its small callees.
    instructions: u64,
    /// Whether it is counted in its callers.
    is_small: bool,
    /// An upper bound on the work of all that it calls and of itself. A callee counts once for each path to it.
    pub with_callees: u64,
}

impl Work {
    /// As a function of its own.
    pub fn as_root(self) -> u64 {
        self.instructions + WORK_OF_ANY_FUNCTION
    }

    /// What a clone adds to the work of its callers.
    pub fn as_clone(self) -> u64 {
        if self.is_small { 0 } else { self.as_root() }
    }
}

/// Goes from callees to callers. Anything but code counts as no work.
pub fn estimate(graph: &Graph, live: &Live, policy: &Policy) -> IdVec<NodeId, Work> {
    let mut work = IdVec::filled(graph.nodes.len(), Work { is_small: true, ..Work::default() });
    for (component, members) in live.components.members.iter() {
        let is_recursive =
            live.components.called_by(component, &live.brought).any(|other| other == component);
        let mut with_callees = 0;
        for &function in members.iter().filter(|&&member| is_code(graph, member)) {
            let body = graph.body(function);
            let mut instructions = body.size;
            if !policy.optimises || body.inlining == Inlining::Unoptimised {
                instructions = instructions.div_ceil(UNOPTIMISED_PER_INSTRUCTION);
            }
            for (call, callee) in calls(graph, function) {
                if work[callee].is_small {
                    instructions +=
                        (work[callee].instructions * u64::from(call.reference.calls)).min(MOST_WORK);
                }
                with_callees += work[callee].with_callees;
            }
            let is_inlined = match body.inlining {
                Inlining::Always => true,
                Inlining::Allowed => policy.optimises && instructions <= SMALL_WORK,
                Inlining::Never | Inlining::Unoptimised => false,
            };
            work[function].instructions = instructions.min(MOST_WORK);
            work[function].is_small = is_inlined && !is_recursive && graph.kind(function) == Kind::Function;
            with_callees += work[function].as_root();
        }
        for &member in members {
            work[member].with_callees = with_callees.min(MOST_WORK);
        }
    }
    work
}

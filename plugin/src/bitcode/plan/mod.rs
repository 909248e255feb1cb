//! Cuts a program into units that compile on their own, and still give the kernels of full LTO.
//!
//! Say `a.hip` and `b.hip` each have a kernel, and both call a small `clamp` and a huge `solve` in
//! `lib.hip`. LTO would inline `clamp` twice and keep one `solve`. So the unit of each kernel gets a
//! private clone of `clamp`, and `solve` is compiled once, in a unit of its own. Those three units are
//! *open*: only the final pass can add up their kernels. A unit that calls nothing outside, and that
//! nothing calls, is *closed*, and is compiled just as LTO would compile it. Closed is safer and gives
//! better code, so a unit is opened only where that saves a wait.
//!
//! 1. `estimate` finds what is live, and how large each function is once its callees are inlined.
//! 2. `cuts` chooses the *roots*, which are the functions with one home, and says which must be open.
//! 3. `batches` gathers roots into units of about a tenth of a second.
//! 4. `members` adds all that the roots need. If the clones cost too much, it starts again from step 2
//!    with a lower limit on their size. Then it gives each variable a home.
//! 5. `recipe` says how a worker is to put each unit together.
//!
//! Each step is linear in the graph and the clones, and there are at most five tries of a limit.

mod batches;
mod cuts;
mod dump;
mod estimate;
mod members;
pub mod openmp;
mod policy;
mod recipe;
#[cfg(test)]
mod tests;
mod unit;

pub use dump::dump;
pub use policy::{Cutting, NOTICEABLE_WORK, Policy};
pub use unit::{Entry, Linking, Unit};

use super::program::graph::Graph;
use batches::Batches;
use cuts::Cuts;
use estimate::Estimates;

/// The sizes, in instructions, up to which a function that several roots need is cloned although LTO may
/// not inline it. The first whose clones fit the budget is used. Above the first, a clone alone is a wait.
const CLONE_LIMITS: [u64; 5] = [policy::NOTICEABLE_WORK, 1 << 10, 1 << 8, 1 << 6, 0];
/// Such clones may add one part in this many to the program. A higher share keeps more units closed, and
/// makes a cold link slower.
const CLONE_SHARE: u64 = 6;

/// The units come in the order of their positions.
pub fn make(graph: &Graph, policy: &Policy) -> Vec<Unit> {
    let estimates = Estimates::new(graph, policy);
    if policy.cutting != Cutting::Nowhere && graph.uses_openmp() {
        return openmp::make(graph, &estimates);
    }
    let budget = (estimates.total_work / CLONE_SHARE).max(policy::NOTICEABLE_WORK);
    for limit in CLONE_LIMITS {
        if limit != 0 && policy.cutting == Cutting::Everywhere {
            continue;
        }
        let cuts = Cuts::choose(graph, &estimates, policy, limit);
        let mut batches = Batches::of_code(graph, &estimates, &cuts, policy);
        let budget = if limit == 0 { u64::MAX } else { budget };
        if let Some(mut members) = members::collect(graph, &estimates, &cuts, &batches, budget) {
            members::place_data(graph, &estimates, policy, &mut batches, &mut members);
            return recipe::write_all(graph, &estimates, &batches, &members);
        }
    }
    unreachable!("the last limit has no budget")
}

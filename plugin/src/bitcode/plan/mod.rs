//! Divides a program into units that compile on their own, and still give the kernels of full LTO.
//!
//! Say `a.hip` and `b.hip` each have a kernel, and both call `clamp` in `lib.hip`. The unit of each kernel gets
//! a private clone of `clamp`, whatever its size. Such a unit calls nothing outside and is *closed*: LLVM compiles
//! it just as LTO would. A call that leaves its unit is a *cut*, and makes both units *open*. Only the final
//! pass can add up an open kernel, and its code can differ from LTO's, so there is a cut only where one is
//! required or saves seconds.
//!
//! 1. `live`, `closure` and `work` find what is live, what each function leads to, and how long it takes.
//! 2. `required` finds the *roots*, which are the functions with one home, and opens those that must be open.
//!    `trials` spares the kernels whose function pointers may vanish.
//! 3. `optional` adds the cuts that save seconds. `arguments` and `lds` say where one would cost a kernel.
//! 4. `batches` gathers the roots into units, and `members` adds all that they clone.
//! 5. `data` gives each variable a home, and `recipe` says how a worker is to put each unit together.
//!
//! An OpenMP program has a planner of its own, in `openmp`.

mod arguments;
mod batches;
mod bounds;
mod closure;
mod data;
mod dump;
mod lds;
mod live;
mod members;
pub mod openmp;
mod optional;
mod policy;
mod recipe;
mod required;
mod sharing;
mod survey;
#[cfg(test)]
mod tests;
mod trials;
mod unit;
mod work;

pub use dump::dump;
pub use live::is_code;
pub use policy::{Cutting, Policy};
pub use survey::pointer_to_another_gpu;
pub use unit::{Entry, Linking, Reason, Unit};
pub use work::NOTICEABLE_WORK;

use super::program::graph::Graph;
use batches::Batches;
use live::Live;
use required::Roots;
use survey::Survey;

/// The units come in the order of their positions.
pub fn make(graph: &Graph, policy: &Policy) -> Vec<Unit> {
    if policy.cutting != Cutting::Nowhere && graph.uses_openmp() {
        return openmp::make(graph, &Live::find(graph));
    }
    let survey = Survey::new(graph, policy);
    let mut roots = Roots::find(&survey);
    optional::add_cuts(&survey, &mut roots);
    roots.merge_address_takers(&survey);
    let mut batches = Batches::of_code(&survey, &roots);
    data::place(&survey, &roots, &mut batches);
    recipe::write_all(&survey, &roots, &batches)
}

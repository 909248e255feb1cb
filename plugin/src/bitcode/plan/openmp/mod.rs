//! Cuts an OpenMP program into closed units, one for each kernel.
//!
//! LLVM's OpenMPOpt specialises the device runtime for the kernels in its module. That takes time quadratic
//! in their number, and one awkward kernel spoils the analysis of the others. It cannot work across a call
//! into another unit either. So each kernel gets a private clone of all the code and LDS that it reaches,
//! the runtime's included, and becomes what LTO would make of it if it were alone.
//!
//! 1. `obstacles` finds what keeps the program in one unit instead.
//! 2. `pointers` finds the roots between which a function's address could pass. They share a unit.
//! 3. `homes` gives a unit to each kernel with its environment, and to all else that must exist once.
//! 4. `recipe` adds the clones, and says how a worker is to put each unit together.
//! 5. `names` takes out of the recipe what changes with each save of a file.
//!
//! The time is linear in the graph and the clones.

mod homes;
mod names;
mod obstacles;
mod pointers;
mod recipe;
mod runtime;

pub use names::{RegionNumbers, lasting_name};
pub use obstacles::obstacle;

use super::live::Live;
use super::unit::{Reason, Unit};
use crate::base::codegen::Split;
use crate::base::options::Options;
use crate::bitcode::program::graph::Graph;
use crate::bitcode::program::summary::Kind;
use homes::Homes;
use pointers::Pointers;
use rayon::prelude::*;
use runtime::Runtime;

/// The units come in the order of their positions.
pub fn make(graph: &Graph, live: &Live) -> Vec<Unit> {
    let runtime = Runtime::find(graph);
    let pointers = Pointers::find(graph, &live.nodes, &runtime);
    let homes = Homes::choose(graph, live, &runtime, &pointers);
    let write = |(group, _)| recipe::write(graph, live, &homes, group);
    let mut units: Vec<Unit> = homes.groups.par_with_ids().map(write).collect();
    for unit in &mut units {
        names::hide_region_numbers(graph, unit);
    }
    units.sort_by_key(|unit| unit.position);
    units
}

/// For a unit that has several kernels: what to tell the user, who would expect one.
pub fn note_on_sharing(graph: &Graph, unit: &Unit, options: &Options) -> Option<String> {
    let count = unit.roots.iter().filter(|(root, _)| graph.kind(*root) == Kind::Kernel).count();
    if count < 2 || !graph.uses_openmp() || options.codegen.split == Split::None {
        return None;
    }
    if let Some(obstacle) = &graph.needs_whole_program {
        return Some(format!("{count} kernels are compiled together, because {obstacle}"));
    }
    let (_, reason) = unit.reasons.iter().find(|(root, _)| graph.kind(*root) == Kind::Kernel)?;
    let (Reason::IsPointedTo(function) | Reason::CallsByPointer(function)) = *reason else { return None };
    Some(format!(
        "{count} kernels are compiled together, since a function's address could pass between them: in {}, {}",
        graph.source(function),
        reason.describe(graph, options)
    ))
}

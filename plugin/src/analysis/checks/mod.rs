//! Every check on kernels, whether they come from objects, open units or closed units.
//!
//! A check on what a kernel can reach is a function that returns a message for each problem, and a line in
//! `of_call_graph`. A check on a kernel's totals is a `Problem` in `limits.rs`.

mod calls;
pub mod limits;
mod modes;
mod names;
mod placement;
pub mod undefined;

use super::call_graph::CallGraph;
use super::layout::Layout;
use super::program::Program;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorKind, Result};

pub fn of_call_graph(graph: &CallGraph, diagnostics: &Diagnostics) -> Result {
    undefined::check(graph, diagnostics)?;
    Error::unless_empty(ErrorKind::MissingRecords, calls::missing_records(graph))?;
    Error::unless_empty(ErrorKind::MissingRecords, calls::pointers_between_whole_programs(graph))?;
    Error::unless_empty(ErrorKind::Codegen, calls::lds_traps(graph))?;
    let mismatches = [
        modes::mixed_wave_sizes(graph),
        modes::cu_code_in_wgp_kernels(graph),
        modes::occupancy_mismatches(graph),
        names::ambiguous_kernels(graph.program),
    ];
    Error::unless_empty(ErrorKind::IncompatibleInputs, mismatches.concat())?;
    Error::unless_empty(ErrorKind::IncompatibleInputs, calls::type_ids_without_target(graph))?;

    diagnostics.warn_all(modes::wgp_code_in_cu_kernels(graph));
    diagnostics.warn_all(calls::pointers_to_nothing(graph));
    diagnostics.warn_all(names::aliases_without_descriptor(graph.program));
    Ok(())
}

pub fn of_layout(program: &Program, layout: &Layout, diagnostics: &Diagnostics) -> Result {
    placement::barrier_lengths(program, layout)?;
    diagnostics.warn_all(placement::split_dynamic_arrays(program, layout));
    Ok(())
}

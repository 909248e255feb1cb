//! Works out what each kernel needs, between wild's symbol resolution and its layout:
//!
//! ```text
//! summary -> objects -> program -> call graph -> checks -> LDS layout -> totals -> limits
//! ```
//!
//! An object's records and a unit's facts both end up in its summary, so the later stages are the same
//! for all code.

pub mod blame;
pub mod call_graph;
mod checks;
mod comdat;
mod deepest_stack;
pub mod definitions;
pub mod explain;
pub mod facts;
pub mod input;
pub mod kernels;
pub mod layout;
pub mod merged_note;
pub mod objects;
mod pointers;
pub mod program;
mod references;
pub mod resources;
mod roles;
pub mod summary;
mod totals;

pub use checks::{limits, undefined};

use crate::base::diagnostics::Diagnostics;
use crate::base::error::Result;
use crate::base::ids::IdVec;
use crate::base::phase;
use crate::model::KernelId;
use call_graph::CallGraph;
use layout::Layout;
use program::Program;
use resources::Resources;

pub struct Analysis<'a, 'data> {
    pub graph: CallGraph<'a, 'data>,
    pub layout: Layout<'data>,
    pub resources: IdVec<KernelId, Resources>,
}

/// There is an analysis even if a kernel is over a limit, since the report matters most then.
pub struct Verdict<'a, 'data> {
    pub analysis: Analysis<'a, 'data>,
    pub within_limits: Result,
}

pub fn run<'a, 'data>(
    program: &'a Program<'a, 'data>,
    diagnostics: &Diagnostics,
) -> Result<Verdict<'a, 'data>> {
    // Finding the graph's components, checking it and placing LDS are partly serial, so they overlap.
    let (graph, mut layout) = rayon::join(|| CallGraph::new(program), || Layout::unplaced(program));
    let (placed, checked) = {
        phase!("Place LDS and check calls");
        rayon::join(|| layout.place(&graph), || checks::of_call_graph(&graph, diagnostics))
    };
    checked?;
    placed?;
    checks::of_layout(program, &layout, diagnostics)?;
    let resources = totals::add_up(&graph, &layout)?;
    let analysis = Analysis { graph, layout, resources };
    Ok(Verdict { within_limits: limits::check(&analysis, diagnostics), analysis })
}

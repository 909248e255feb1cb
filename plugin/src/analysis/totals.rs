//! Gives each kernel the sums of the call graph and the layout.

use super::call_graph::CallGraph;
use super::input::UnitKernel;
use super::layout::Layout;
use super::resources::{Resources, total_sgprs, total_vgprs};
use crate::base::ids::IdVec;
use crate::base::phase;
use crate::gpu::occupancy;
use crate::model::KernelId;
use crate::model::needs::Traits;
use rayon::prelude::*;

/// Code object v4 cannot state a dynamic stack, so LLVM reserves this many bytes for recursion, and so do we.
const ASSUMED_DYNAMIC_STACK: u64 = 16384;

/// `typed` is the graph by type ids alone, if `graph` is wider and has cycles that it lacks. A cycle
/// counts only its largest frame, so the wider graph can give less stack.
pub fn add_up(graph: &CallGraph, typed: Option<&CallGraph>, layout: &Layout) -> IdVec<KernelId, Resources> {
    phase!("Add up kernels");
    let kernels = graph.program.definitions.kernels.par_with_ids().with_min_len(256);
    kernels.map(|(id, _)| of_kernel(graph, typed, layout, id)).collect()
}

fn of_kernel(graph: &CallGraph, typed: Option<&CallGraph>, layout: &Layout, id: KernelId) -> Resources {
    let (objects, kernel) = (graph.program.objects, graph.program.kernel(id));
    let stated = Resources::as_stated(&objects.target, &kernel.descriptor(objects), kernel.metadata(objects));
    let Some(root) = graph.roots[id] else {
        let is_from_bitcode = objects.unit(kernel.object).is_some();
        return if is_from_bitcode {
            of_closed_kernel(stated, graph.program.unit_kernel(id))
        } else {
            stated
        };
    };
    let mut needs = *graph.total(root);
    needs.stack = needs.stack.max(typed.map_or(0, |it| it.total(root).stack));
    let dynamic_stack = needs.traits.contains(Traits::DYNAMIC_STACK);
    let is_unstated = dynamic_stack && !objects.target.can_state_dynamic_stack();
    let vgprs = total_vgprs(&objects.target, &needs);
    Resources {
        needs: Some(needs),
        lds: layout.lds_bytes(id),
        uses_dynamic_lds: layout.uses_dynamic_lds(id),
        scratch: needs.stack.saturating_add(if is_unstated { ASSUMED_DYNAMIC_STACK } else { 0 }),
        dynamic_stack,
        vgprs,
        agprs: needs.agprs,
        sgprs: total_sgprs(&objects.target, &needs),
        highest_barrier: layout.highest_barrier(id),
        max_workgroup_size: stated.max_workgroup_size.min(occupancy::largest_workgroup(&stated.mode, vgprs)),
        ..stated
    }
}

/// LLVM counts no stack for a call through a pointer, and can exceed the registers that a launch bound allows.
fn of_closed_kernel(stated: Resources, known: Option<&UnitKernel>) -> Resources {
    let largest_workgroup = occupancy::largest_workgroup(&stated.mode, stated.vgprs);
    Resources {
        scratch: stated.scratch.max(known.map_or(0, |it| it.stack_through_pointers)),
        max_workgroup_size: stated.max_workgroup_size.min(largest_workgroup),
        ..stated
    }
}

//! Gives each kernel the sums of the call graph and the layout.
//!
//! The compiler's figures for a kernel without records are a floor. For a closed unit they stay unless LLVM has
//! left something out: it counts no stack for a call through a pointer, can lose track of a cycle, and sees
//! no call or function in assembly.

use super::call_graph::CallGraph;
use super::layout::Layout;
use super::resources::{Resources, stated_needs, total_sgprs};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::IdVec;
use crate::base::phase;
use crate::gpu::occupancy;
use crate::model::graph::ComponentId;
use crate::model::needs::{Needs, Traits};
use crate::model::{KernelId, Node};
use rayon::prelude::*;

/// Code object v4 cannot state a dynamic stack, so LLVM reserves this many bytes for recursion, and so do we.
const ASSUMED_DYNAMIC_STACK: u64 = 16384;
/// LLVM's options for reserving stack, each with the trait that it is for.
const RESERVING_OPTIONS: [(Traits, &str); 2] = [
    (Traits::CYCLE, "amdgpu-assume-external-call-stack-size"),
    (Traits::DYNAMIC_STACK, "amdgpu-assume-dynamic-stack-object-size"),
];

struct Adder<'a, 'data> {
    graph: &'a CallGraph<'a, 'data>,
    layout: &'a Layout<'data>,
    padded_totals: Option<IdVec<ComponentId, Needs>>,
    /// The bytes that the user has reserved with `RESERVING_OPTIONS`.
    reservations: Vec<(Traits, u64)>,
}

pub fn add_up<'a, 'data>(
    graph: &'a CallGraph<'a, 'data>,
    layout: &'a Layout<'data>,
) -> Result<IdVec<KernelId, Resources>> {
    phase!("Add up kernels");
    let mut reservations = Vec::new();
    for (cause, name) in RESERVING_OPTIONS {
        if let Some(bytes) = number_option(&graph.program.objects.options.codegen.arguments, name) {
            reservations.push((cause, bytes));
        }
    }
    let adder = Adder { graph, layout, padded_totals: graph.padded_totals(), reservations };
    Error::unless_empty(ErrorKind::Internal, adder.missing_frames())?;
    let kernels = graph.program.definitions.kernels.par_with_ids().with_min_len(256);
    Ok(kernels.map(|(id, _)| adder.of_kernel(id)).collect())
}

impl Adder<'_, '_> {
    fn stated(&self, id: KernelId) -> Resources {
        let objects = self.graph.program.objects;
        let kernel = self.graph.program.kernel(id);
        Resources::as_stated(&objects.target, &kernel.descriptor(objects), kernel.metadata(objects))
    }

    fn of_kernel(&self, id: KernelId) -> Resources {
        let program = self.graph.program;
        let mut resources = self.stated(id);
        let Some((node, function)) = program.kernel_function(program.kernel(id)) else { return resources };
        if self.graph.object_linked[id].is_some() {
            let mut needs = Needs { stack: self.padded_stack(node), ..*self.graph.total(node) };
            if !function.has_records {
                needs = needs.union(stated_needs(program.objects, program.kernel(id)));
            }
            self.replace_figures(&mut resources, id, needs);
        } else if function.has_facts {
            self.raise_registers(&mut resources, id, node);
            self.raise_stack(&mut resources, node);
        } else {
            return resources;
        }
        // Even LLVM can exceed the registers that a launch bound allows.
        let largest_workgroup = occupancy::largest_workgroup(&resources.mode, resources.vgprs);
        resources.max_workgroup_size = resources.max_workgroup_size.min(largest_workgroup);
        resources
    }

    fn replace_figures(&self, resources: &mut Resources, id: KernelId, needs: Needs) {
        resources.set_registers(&self.graph.program.objects.target, needs);
        resources.lds = self.layout.lds_bytes(id);
        resources.uses_dynamic_lds = self.layout.uses_dynamic_lds(id);
        resources.scratch = needs.stack.saturating_add(self.reserved_stack(needs.traits));
        resources.dynamic_stack = needs.has_dynamic_stack();
        resources.highest_barrier = self.layout.highest_barrier(id);
    }

    fn raise_registers(&self, resources: &mut Resources, id: KernelId, kernel: Node) {
        let objects = self.graph.program.objects;
        let found = Needs { traits: Traits::empty(), ..*self.graph.total(kernel) };
        let stated = stated_needs(objects, self.graph.program.kernel(id));
        if found.vgprs > stated.vgprs
            || found.agprs > stated.agprs
            || total_sgprs(&objects.target, &found) > resources.sgprs
        {
            resources.set_registers(&objects.target, found.union(stated));
        }
    }

    /// Of a frame's padding we know only a bound, so LLVM's sum stays unless it has left something out.
    fn raise_stack(&self, resources: &mut Resources, kernel: Node) {
        let total = self.graph.total(kernel);
        let lacks_frames =
            total.traits.contains(Traits::UNCOUNTED_POINTER_CALL) || total.stack > resources.scratch;
        // LLVM believes `norecurse`, which OpenCL puts on every function.
        let lacks_cycle = total.traits.contains(Traits::CYCLE)
            && (!resources.dynamic_stack || resources.scratch < self.reserved_stack(Traits::CYCLE));
        if lacks_frames || lacks_cycle {
            let needed = self.padded_stack(kernel).saturating_add(self.reserved_stack(total.traits));
            resources.scratch = resources.scratch.max(needed);
        }
        resources.dynamic_stack |= total.has_dynamic_stack();
    }

    fn padded_stack(&self, kernel: Node) -> u64 {
        let totals = self.padded_totals.as_ref().unwrap_or(self.graph.total_needs());
        totals[self.graph.components.of(kernel)].stack
    }

    /// The bytes to set aside for the part of a stack that has no fixed size.
    fn reserved_stack(&self, traits: Traits) -> u64 {
        let applicable = self.reservations.iter().filter(|(cause, _)| traits.contains(*cause));
        if let Some(bytes) = applicable.map(|(_, bytes)| *bytes).reduce(u64::saturating_add) {
            return bytes;
        }
        let is_dynamic = traits.intersects(Traits::CYCLE | Traits::DYNAMIC_STACK);
        let can_state_it = self.graph.program.objects.target.can_state_dynamic_stack();
        if is_dynamic && !can_state_it { ASSUMED_DYNAMIC_STACK } else { 0 }
    }

    /// Where LLVM has only added up frames, our sum cannot be below its own, unless we lack one of them.
    fn missing_frames(&self) -> Vec<String> {
        let program = self.graph.program;
        if !self.reservations.is_empty() || !program.objects.target.can_state_dynamic_stack() {
            return Vec::new();
        }
        let mut problems = Vec::new();
        for &unit in &program.definitions.closed_units {
            for kernel in program.definitions.kernel_ids.of(unit) {
                let Some((node, function)) = program.kernel_function(program.kernel(kernel)) else {
                    continue;
                };
                let stated = self.stated(kernel).scratch;
                if function.has_facts && self.padded_stack(node) < stated {
                    problems.push((kernel, stated, self.padded_stack(node)));
                }
            }
        }
        program.objects.options.describe(problems, |(kernel, stated, found)| {
            format!(
                "internal error: LLVM gives {} {stated} bytes of stack, but has named frames for only {found}, \
                 so no stack can be added up; please report it, with the inputs, and try another LLVM with --llvm",
                program.kernel_label(kernel)
            )
        })
    }
}

/// The value that the last of LLVM's options with this name has.
fn number_option(options: &[String], name: &str) -> Option<u64> {
    let value = options
        .iter()
        .rev()
        .find_map(|option| option.trim_start_matches('-').strip_prefix(name)?.strip_prefix('='))?;
    match value.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => value.parse().ok(),
    }
}

//! Checks each kernel's resources against what the GPU has.

use super::Analysis;
use super::blame::Blame;
use super::call_graph::CallGraph;
use super::explain::Explainer;
use super::resources::{Resources, stated_needs};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::Id as _;
use crate::base::options::IndirectCalls;
use crate::base::phase;
use crate::elf::arguments;
use crate::gpu::{Agprs, occupancy};
use crate::model::KernelId;
use crate::schema::lines as text;
use crate::schema::{Causes, Excess, Variable};
use rayon::prelude::*;

/// The hardware's count. The descriptor's field could hold more.
const MAX_BARRIER: u64 = 16;
/// Instructions can name this many of each kind in a unified register file.
const MAX_VGPRS_OF_ONE_KIND: u32 = 256;
const TRUST_TYPES: &str =
    "; if each pointer leads only to functions of its own type, say so with --indirect-calls=typed";
const VARIABLES_SHOWN: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Problem {
    Lds {
        limit: u64,
    },
    Occupancy {
        waves: u32,
    },
    LdsForOccupancy {
        waves: u32,
        limit: u64,
    },
    /// A whole-program kernel has its dynamic LDS where a callee's variables would go.
    FixedDynamicLds,
    Barriers,
    Vgprs,
    Sgprs,
    Scratch {
        limit: u64,
    },
    RequiredWorkgroup {
        size: u32,
    },
    /// Only a warning, since the runtime refuses a launch that is too large.
    SmallerWorkgroup,
}

fn all_problems(Analysis { graph, resources, .. }: &Analysis) -> Vec<(KernelId, Problem)> {
    let of_kernel =
        |(id, resources)| problems(graph, id, resources).into_iter().map(move |problem| (id, problem));
    resources.par_with_ids().with_min_len(256).flat_map_iter(of_kernel).collect()
}

pub fn check(analysis: &Analysis, diagnostics: &Diagnostics) -> Result {
    phase!("Check limits");
    let (graph, program) = (&analysis.graph, analysis.graph.program);
    let (doubts, errors): (Vec<_>, Vec<_>) =
        all_problems(analysis).into_iter().partition(|(_, it)| *it == Problem::SmallerWorkgroup);
    let mut blame = None;
    let mut describe = |(id, problem): (KernelId, Problem)| {
        let (blame, explainer) = blame.get_or_insert_with(|| (Blame::new(analysis), Explainer::new(graph)));
        let causes = blame.causes(explainer, id).unwrap_or_default();
        let (what, lines, way_out) = describe(graph, &causes, &analysis.resources[id], problem);
        let lines: String = lines.iter().map(|line| format!("\n  {line}")).collect();
        let may_be_overcounted = graph.indirect_calls == IndirectCalls::All
            && graph.roots[id].is_some()
            && lines.contains(text::INDIRECT);
        let other_way = if may_be_overcounted { TRUST_TYPES } else { "" };
        format!("{} {what}{lines}\n  {way_out}{other_way}", program.kernel_label(id))
    };
    let options = program.objects.options;
    diagnostics.warn_all(options.describe(doubts, &mut describe));
    Error::unless_empty(ErrorKind::ResourceLimit, options.describe(errors, describe))
}

/// Every limit that a kernel is over, the furthest first.
pub fn excesses(analysis: &Analysis) -> Vec<Excess> {
    let gpu = &analysis.graph.program.objects.target.gpu;
    let excess = |(id, problem): (KernelId, Problem)| {
        let resources = &analysis.resources[id];
        let (resource, needed, limit) = match problem {
            Problem::Lds { limit } | Problem::LdsForOccupancy { limit, .. } => {
                ("lds_bytes", resources.lds, limit)
            }
            Problem::FixedDynamicLds => {
                ("lds_bytes", resources.lds, analysis.graph.program.kernel(id).reserved_lds.into())
            }
            Problem::Occupancy { waves } => ("waves_per_eu", waves.into(), gpu.max_waves_per_eu.into()),
            Problem::Barriers => (
                "named_barriers",
                resources.highest_barrier,
                if gpu.named_barriers { MAX_BARRIER } else { 0 },
            ),
            Problem::Vgprs => ("vgprs", resources.vgprs.into(), gpu.max_vgprs.into()),
            Problem::Sgprs => ("sgprs", resources.sgprs.into(), gpu.addressable_sgprs.into()),
            Problem::Scratch { limit } => ("scratch_bytes", resources.scratch, limit),
            Problem::RequiredWorkgroup { size } => (
                "workgroup_size",
                size.into(),
                occupancy::largest_workgroup(&resources.mode, resources.vgprs).into(),
            ),
            Problem::SmallerWorkgroup => return None,
        };
        let (message, ..) = describe(&analysis.graph, &Causes::default(), resources, problem);
        Some((
            needed as f64 / limit.max(1) as f64,
            Excess { kernel: id.index(), resource: resource.into(), limit, message },
        ))
    };
    let mut excesses: Vec<_> = all_problems(analysis).into_iter().filter_map(excess).collect();
    excesses.sort_by(|a, b| b.0.total_cmp(&a.0));
    excesses.into_iter().map(|(_, it)| it).collect()
}

fn problems(graph: &CallGraph, id: KernelId, resources: &Resources) -> Vec<Problem> {
    let (program, kernel) = (graph.program, graph.program.kernel(id));
    let (target, mode) = (&program.objects.target, &resources.mode);
    let gpu = &target.gpu;
    let mut problems = Vec::new();
    let mut check = |is_fine: bool, problem: Problem| {
        if !is_fine {
            problems.push(problem);
        }
        is_fine
    };

    let limit = mode.unit.lds_addressable;
    let lds_fits = check(resources.lds <= limit, Problem::Lds { limit });
    let Some((_, function)) = program.kernel_function(kernel) else { return problems };
    let closed_needs = || program.objects.unit(kernel.object).map(|_| stated_needs(program.objects, kernel));
    let Some(needs) = resources.needs.or_else(closed_needs) else { return problems };
    if !function.has_records && resources.lds != u64::from(kernel.reserved_lds) {
        // From code object v5 on, a kernel that uses dynamic LDS has an argument for its size.
        let listed = kernel
            .metadata(program.objects)
            .and_then(|it| arguments::read(it.arguments().unwrap_or(b"\x90")).ok());
        let has_none = listed
            .is_some_and(|it| !it.iter().any(|argument| argument.kind == arguments::DYNAMIC_LDS_SIZE.kind));
        check(has_none && target.can_state_dynamic_stack(), Problem::FixedDynamicLds);
    }
    let waves = function.occupancy;
    if waves != 0 && check(waves <= gpu.max_waves_per_eu, Problem::Occupancy { waves }) && lds_fits {
        let limit = occupancy::lds_budget(gpu, mode, waves);
        check(resources.lds <= limit, Problem::LdsForOccupancy { waves, limit });
    }
    check(resources.highest_barrier <= if gpu.named_barriers { MAX_BARRIER } else { 0 }, Problem::Barriers);
    check(needs.sgprs <= gpu.addressable_sgprs, Problem::Sgprs);
    let limit = gpu.max_scratch_per_wave / u64::from(mode.wave_size);
    check(resources.scratch <= limit, Problem::Scratch { limit });

    let each_kind_fits = match gpu.agprs {
        Agprs::None => needs.agprs == 0,
        Agprs::Separate | Agprs::Unified => needs.vgprs.max(needs.agprs) <= MAX_VGPRS_OF_ONE_KIND,
    };
    if check(each_kind_fits && resources.vgprs <= gpu.max_vgprs, Problem::Vgprs) {
        let size = resources.required_workgroup_size.unwrap_or(0);
        if check(
            size <= occupancy::largest_workgroup(mode, resources.vgprs),
            Problem::RequiredWorkgroup { size },
        ) {
            check(!resources.is_workgroup_size_lowered(), Problem::SmallerWorkgroup);
        }
    }
    problems
}

/// What is wrong, the lines that say why, and what to do.
fn describe(
    graph: &CallGraph,
    causes: &Causes,
    resources: &Resources,
    problem: Problem,
) -> (String, Vec<String>, &'static str) {
    const LESS_LDS: &str = "shrink these variables, or split the kernel";
    const FEWER_REGISTERS: &str =
        "make these functions use fewer registers, or compile them with a higher amdgpu-waves-per-eu";
    let program = graph.program;
    let target = &program.objects.target;
    let (gpu, name) = (&target.gpu, target.name);
    let Resources { lds, vgprs, agprs, scratch, highest_barrier, max_workgroup_size, .. } = *resources;
    let lds_lines = || largest(&causes.lds_variables, text::lds_variable);
    let vgpr_lines = || {
        [("VGPRs", &causes.vgprs), ("AGPRs", &causes.agprs)]
            .iter()
            .filter_map(|(kind, cause)| Some(text::cause(kind, cause.as_ref()?)))
            .collect()
    };

    match problem {
        Problem::Lds { limit } => {
            let mode = if resources.mode.cu_mode { " in CU mode" } else { "" };
            let option = if program.objects.options.lds_limit.is_some() { " with --lds-limit" } else { "" };
            (
                format!("needs {lds} bytes of LDS, over the limit of {limit} on {name}{mode}{option}"),
                lds_lines(),
                LESS_LDS,
            )
        }
        Problem::Occupancy { waves } => (
            format!(
                "has ABI occupancy {waves}, over the limit of {} waves per EU on {name}",
                gpu.max_waves_per_eu
            ),
            Vec::new(),
            "compile it for a lower occupancy",
        ),
        Problem::LdsForOccupancy { waves, limit } => (
            format!(
                "uses {lds} bytes of LDS, which does not meet ABI occupancy {waves}: that allows {limit}"
            ),
            lds_lines(),
            LESS_LDS,
        ),
        Problem::FixedDynamicLds => (
            "was compiled whole-program and may use dynamic LDS, which cannot move to make room for its callees' LDS".into(),
            lds_lines(),
            "compile its file with -mllvm -amdgpu-enable-object-linking (LLVM 23 or later), or link its bitcode",
        ),
        Problem::Barriers if gpu.named_barriers => (
            format!("needs named barrier ids up to {highest_barrier}, over the limit of {MAX_BARRIER}"),
            largest(&causes.named_barriers, text::barrier),
            "use fewer barriers, or split the kernel",
        ),
        Problem::Barriers => (
            format!("uses named barriers, which {name} lacks"),
            largest(&causes.named_barriers, text::barrier),
            "compile for a GPU that has them",
        ),
        Problem::Vgprs if gpu.agprs == Agprs::None && agprs != 0 => {
            (format!("uses AGPRs, which {name} lacks"), vgpr_lines(), "compile for a GPU that has them")
        }
        Problem::Vgprs => {
            let limit = if vgprs > gpu.max_vgprs {
                gpu.max_vgprs.to_string()
            } else {
                format!("{MAX_VGPRS_OF_ONE_KIND} of each kind")
            };
            (
                format!("needs {vgprs} VGPRs, over the limit of {limit} on {name}"),
                vgpr_lines(),
                FEWER_REGISTERS,
            )
        }
        Problem::Sgprs => (
            format!(
                "needs {} SGPRs, over the limit of {} on {name}",
                resources.needs.map_or(0, |it| it.sgprs),
                gpu.addressable_sgprs
            ),
            causes.sgprs.iter().map(|cause| text::cause("SGPRs", cause)).collect(),
            FEWER_REGISTERS,
        ),
        Problem::Scratch { limit } => (
            format!(
                "needs {scratch} bytes of scratch for each work-item, over the limit of {limit} on {name}"
            ),
            causes.deepest_stack.iter().map(text::stack).collect(),
            "move large local arrays to global memory",
        ),
        Problem::RequiredWorkgroup { size } => (
            format!(
                "requires workgroups of {size} items, but its {vgprs} VGPRs allow only {}",
                occupancy::largest_workgroup(&resources.mode, vgprs)
            ),
            vgpr_lines(),
            FEWER_REGISTERS,
        ),
        Problem::SmallerWorkgroup => (
            format!(
                "needs {vgprs} VGPRs, so its .max_flat_workgroup_size is lowered from {} to {max_workgroup_size}",
                resources.stated_workgroup_size.unwrap_or(0)
            ),
            vgpr_lines(),
            "larger launches will fail; give the kernel __launch_bounds__, or make these functions use fewer registers",
        ),
    }
}

fn largest(variables: &[Variable], line: fn(&Variable) -> String) -> Vec<String> {
    let mut by_size: Vec<_> = variables.iter().collect();
    by_size.sort_by_key(|variable| std::cmp::Reverse(variable.size));
    let mut lines: Vec<_> = by_size.iter().take(VARIABLES_SHOWN).map(|variable| line(variable)).collect();
    if variables.len() > VARIABLES_SHOWN {
        lines.push(format!("and {} smaller; --why-kernel lists them all", variables.len() - VARIABLES_SHOWN));
    }
    lines
}

//! Checks each kernel's resources against what the GPU has.

use crate::analysis::Analysis;
use crate::analysis::blame::Blame;
use crate::analysis::call_graph::CallGraph;
use crate::analysis::explain::Explainer;
use crate::analysis::kernels::Kernel;
use crate::analysis::objects::Objects;
use crate::analysis::resources::{Resources, stated_needs};
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::Id as _;
use crate::base::options::IndirectCalls;
use crate::base::phase;
use crate::elf::arguments;
use crate::gpu::{Agprs, Gpu, occupancy};
use crate::model::KernelId;
use crate::schema::lines as text;
use crate::schema::{Causes, Excess, Variable};
use rayon::prelude::*;
use std::cell::LazyCell;

/// The hardware's count. The descriptor's field could hold more.
const MAX_BARRIER: u64 = 16;
/// Instructions can name this many of each kind in a unified register file.
const MAX_VGPRS_OF_ONE_KIND: u32 = 256;
const TRUST_TYPES: &str =
    "; if each pointer leads only to functions of its own type, say so with --indirect-calls=typed";
pub const LESS_LDS: &str = "shrink these variables, or split the kernel";
pub const LESS_SCRATCH: &str = "move large local arrays to global memory";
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

/// The parts of a problem's message.
struct Description {
    what: String,
    /// The lines that say why.
    causes: Vec<String>,
    way_out: &'static str,
}

fn all_problems(Analysis { graph, resources, .. }: &Analysis) -> Vec<(KernelId, Problem)> {
    let of_kernel =
        |(id, resources)| problems(graph, id, resources).into_iter().map(move |problem| (id, problem));
    resources.par_with_ids().with_min_len(256).flat_map_iter(of_kernel).collect()
}

pub fn check(analysis: &Analysis, diagnostics: &Diagnostics) -> Result {
    phase!("Check limits");
    let graph = &analysis.graph;
    let options = graph.program.objects.options;
    let (doubts, errors): (Vec<_>, Vec<_>) =
        all_problems(analysis).into_iter().partition(|(_, problem)| *problem == Problem::SmallerWorkgroup);

    let blame = LazyCell::new(|| Blame::new(analysis));
    let mut explainer = Explainer::new(graph);
    let mut message = |(id, problem): (KernelId, Problem)| {
        let causes = blame.causes(&mut explainer, id).unwrap_or_default();
        let description = describe(graph, &causes, id, &analysis.resources[id], problem);
        let mut message = format!("{} {}", graph.program.kernel_label(id), description.what);
        for line in description.causes.iter().map(String::as_str).chain([description.way_out]) {
            message += &format!("\n  {line}");
        }
        // Type ids can only help where there are records.
        if options.indirect_calls == IndirectCalls::All
            && graph.object_linked[id].is_some()
            && description.causes.iter().any(|line| line.contains(text::INDIRECT))
        {
            message += TRUST_TYPES;
        }
        message
    };
    diagnostics.warn_all(options.describe(doubts, &mut message));
    Error::unless_empty(ErrorKind::ResourceLimit, options.describe(errors, message))
}

/// Every limit that a kernel is over, the furthest first.
pub fn excesses(analysis: &Analysis) -> Vec<Excess> {
    let program = analysis.graph.program;
    let gpu = &program.objects.target.gpu;
    let mut by_ratio = Vec::new();
    for (id, problem) in all_problems(analysis) {
        let resources = &analysis.resources[id];
        let (resource, needed, limit) = match problem {
            Problem::Lds { limit } | Problem::LdsForOccupancy { limit, .. } => {
                ("lds_bytes", resources.lds, limit)
            }
            Problem::FixedDynamicLds => ("lds_bytes", resources.lds, program.kernel(id).reserved_lds.into()),
            Problem::Occupancy { waves } => ("waves_per_eu", waves.into(), gpu.max_waves_per_eu.into()),
            Problem::Barriers => ("named_barriers", resources.highest_barrier, most_barriers(gpu)),
            Problem::Vgprs => ("vgprs", resources.vgprs.into(), gpu.max_vgprs.into()),
            Problem::Sgprs => ("sgprs", resources.sgprs.into(), gpu.addressable_sgprs.into()),
            Problem::Scratch { limit } => ("scratch_bytes", resources.scratch, limit),
            Problem::RequiredWorkgroup { size } => {
                let largest = occupancy::largest_workgroup(&resources.mode, resources.vgprs);
                ("workgroup_size", size.into(), largest.into())
            }
            Problem::SmallerWorkgroup => continue,
        };
        let message = describe(&analysis.graph, &Causes::default(), id, resources, problem).what;
        let excess = Excess { kernel: id.index(), resource: resource.into(), limit, message };
        by_ratio.push((needed as f64 / limit.max(1) as f64, excess));
    }
    by_ratio.sort_by(|(first, _), (second, _)| second.total_cmp(first));
    by_ratio.into_iter().map(|(_, excess)| excess).collect()
}

fn most_barriers(gpu: &Gpu) -> u64 {
    if gpu.named_barriers { MAX_BARRIER } else { 0 }
}

fn problems(graph: &CallGraph, id: KernelId, resources: &Resources) -> Vec<Problem> {
    let objects = graph.program.objects;
    let kernel = graph.program.kernel(id);
    let gpu = &objects.target.gpu;
    let mode = &resources.mode;
    let mut problems = Vec::new();

    let lds_fits = resources.lds <= mode.unit.lds_addressable;
    if !lds_fits {
        problems.push(Problem::Lds { limit: mode.unit.lds_addressable });
    }
    // Of a kernel that the link neither compiles nor changes, only `--lds-limit` can be news to the compiler.
    let Some((_, function)) = graph.program.kernel_function(kernel) else { return problems };
    if !function.has_facts && resources.needs.is_none() {
        return problems;
    }
    let needs = resources.needs.unwrap_or_else(|| stated_needs(objects, kernel));

    if !function.has_records
        && resources.lds != u64::from(kernel.reserved_lds)
        && may_use_dynamic_lds(objects, kernel)
    {
        problems.push(Problem::FixedDynamicLds);
    }
    let waves = function.occupancy;
    if waves > gpu.max_waves_per_eu {
        problems.push(Problem::Occupancy { waves });
    } else if waves != 0 && lds_fits {
        let limit = occupancy::lds_budget(gpu, mode, waves);
        if resources.lds > limit {
            problems.push(Problem::LdsForOccupancy { waves, limit });
        }
    }
    if resources.highest_barrier > most_barriers(gpu) {
        problems.push(Problem::Barriers);
    }
    if needs.sgprs > gpu.addressable_sgprs {
        problems.push(Problem::Sgprs);
    }
    let scratch_limit = gpu.max_scratch_per_wave / u64::from(mode.wave_size);
    if resources.scratch > scratch_limit {
        problems.push(Problem::Scratch { limit: scratch_limit });
    }

    // The VGPRs have to fit, and then decide how large a workgroup can be.
    let each_kind_fits = match gpu.agprs {
        Agprs::None => needs.agprs == 0,
        Agprs::Separate | Agprs::Unified => needs.vgprs.max(needs.agprs) <= MAX_VGPRS_OF_ONE_KIND,
    };
    let required_size = resources.required_workgroup_size.unwrap_or(0);
    if !each_kind_fits || resources.vgprs > gpu.max_vgprs {
        problems.push(Problem::Vgprs);
    } else if required_size > occupancy::largest_workgroup(mode, resources.vgprs) {
        problems.push(Problem::RequiredWorkgroup { size: required_size });
    } else if resources.is_workgroup_size_lowered() {
        problems.push(Problem::SmallerWorkgroup);
    }
    problems
}

/// From code object v5 on, a whole-program kernel that uses dynamic LDS has an argument for its size.
fn may_use_dynamic_lds(objects: &Objects, kernel: &Kernel) -> bool {
    const EMPTY_LIST: &[u8] = b"\x90";
    let Some(entry) = kernel.metadata(objects) else { return true };
    let Ok(listed) = arguments::read(entry.arguments().unwrap_or(EMPTY_LIST)) else { return true };
    !objects.target.can_state_dynamic_stack()
        || listed.iter().any(|argument| argument.kind == arguments::DYNAMIC_LDS_SIZE.kind)
}

pub fn too_much_lds(bytes: u64, limit: u64, gpu: &str) -> String {
    format!("needs {bytes} bytes of LDS, over the limit of {limit} on {gpu}")
}

pub fn too_much_scratch(bytes: u64, limit: u64, gpu: &str) -> String {
    format!("needs {bytes} bytes of scratch for each work-item, over the limit of {limit} on {gpu}")
}

fn describe(
    graph: &CallGraph,
    causes: &Causes,
    id: KernelId,
    resources: &Resources,
    problem: Problem,
) -> Description {
    const FEWER_REGISTERS: &str =
        "make these functions use fewer registers, or compile them with a higher amdgpu-waves-per-eu";
    let program = graph.program;
    let target = &program.objects.target;
    let gpu = &target.gpu;
    let name = target.name;
    let Resources { lds, vgprs, agprs, scratch, highest_barrier, max_workgroup_size, .. } = *resources;
    let lds_lines = || largest(&causes.lds_variables, text::lds_variable);
    let vgpr_lines = || {
        [("VGPRs", &causes.vgprs), ("AGPRs", &causes.agprs)]
            .iter()
            .filter_map(|(kind, cause)| Some(text::cause(kind, cause.as_ref()?)))
            .collect()
    };

    let (what, causes, way_out) = match problem {
        Problem::Lds { limit } => {
            let mode = if resources.mode.cu_mode { " in CU mode" } else { "" };
            let option = if program.objects.options.lds_limit.is_some() { " with --lds-limit" } else { "" };
            (
                format!("{}{mode}{option}", too_much_lds(lds, limit, name)),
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
                resources.needs.unwrap_or_else(|| stated_needs(program.objects, program.kernel(id))).sgprs,
                gpu.addressable_sgprs
            ),
            causes.sgprs.iter().map(|cause| text::cause("SGPRs", cause)).collect(),
            FEWER_REGISTERS,
        ),
        Problem::Scratch { limit } => (
            too_much_scratch(scratch, limit, name),
            causes.deepest_stack.iter().map(text::stack).collect(),
            LESS_SCRATCH,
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
    };
    Description { what, causes, way_out }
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

//! A kernel's figures and its occupancy, for the report and for a baseline alike.

use super::{Kernel, Limit, Savings};
use crate::analysis::Analysis;
use crate::analysis::resources::{Resources, claimed_sgprs, claimed_vgprs};
use crate::base::options::Options;
use crate::elf::descriptor::{self, Descriptor};
use crate::elf::metadata::Entry;
use crate::elf::{arguments, text};
use crate::gpu::{Gpu, occupancy};
use crate::model::KernelId;

/// A kernel of the link, without its causes.
pub fn linked(Analysis { graph, layout, resources }: &Analysis, id: KernelId) -> Kernel {
    let (objects, kernel) = (graph.program.objects, graph.program.kernel(id));
    let name = kernel.symbol(objects).kernel_name();
    let mut figures = figures(
        name,
        &resources[id],
        &kernel.descriptor(objects),
        kernel.metadata(objects),
        &objects.target.gpu,
        objects.options,
    );
    figures.object = objects.origin(kernel.object, name);
    figures.open_reason = objects.unit(kernel.object).and_then(|unit| unit.open_reason.clone());
    figures.lds_used_bytes += layout.lds.used_by(id).map(|slot| layout.lds.shapes[slot].size).sum::<u64>();
    figures.lds_gap_bytes = figures.lds_bytes - figures.lds_used_bytes;
    figures.declared_lds =
        graph.program.unit_kernel(id).map(|it| it.declared_lds.clone()).unwrap_or_default();
    figures
}

/// What follows from the resources and from what the compiler wrote.
pub fn figures(
    name: &[u8],
    resources: &Resources,
    incoming: &Descriptor,
    entry: Option<&Entry>,
    gpu: &Gpu,
    options: &Options,
) -> Kernel {
    let reserved = incoming.get(descriptor::LDS_BYTES).into();
    let workgroup_size = resources.required_workgroup_size.unwrap_or(resources.max_workgroup_size);
    let padded = (claimed_vgprs(incoming, &resources.mode), claimed_sgprs(incoming));
    let (waves_per_eu, limited_by, to_gain_a_wave) =
        occupancy_of(gpu, resources, workgroup_size, padded, reserved);
    Kernel {
        name: text(name).into_owned(),
        demangled_name: options.readable(name),
        object: String::new(),
        whole_program: resources.needs.is_none(),
        open_reason: None,
        lds_bytes: resources.lds,
        lds_used_bytes: reserved,
        lds_gap_bytes: 0,
        lds_reserved_bytes: reserved,
        vgprs: resources.vgprs,
        agprs: resources.agprs,
        sgprs: resources.sgprs,
        vgpr_spills: entry.and_then(|it| it.other_number(b".vgpr_spill_count")).unwrap_or(0),
        sgpr_spills: entry.and_then(|it| it.other_number(b".sgpr_spill_count")).unwrap_or(0),
        scratch_bytes: resources.scratch,
        dynamic_stack: resources.dynamic_stack,
        named_barriers: resources.highest_barrier,
        wave_size: resources.mode.wave_size,
        cu_mode: resources.mode.cu_mode,
        workgroup_size,
        waves_per_eu,
        limited_by,
        to_gain_a_wave,
        hidden_arguments: arguments::optional_hidden(
            resources.added_arguments(entry).as_deref().or(entry.and_then(Entry::arguments)),
        ),
        declared_lds: Vec::new(),
        causes: None,
    }
}

/// `padded` is the VGPRs and SGPRs that the compiler's descriptor claims, and `compilers_lds` is its LDS.
fn occupancy_of(
    gpu: &Gpu,
    resources: &Resources,
    workgroup_size: u32,
    padded: (u32, u32),
    compilers_lds: u64,
) -> (u32, Vec<Limit>, Option<Savings>) {
    let by_lds = |lds: u64| occupancy::waves_by_lds(gpu, &resources.mode, lds, workgroup_size);
    let by_vgprs = |vgprs: u64| occupancy::waves_by_vgprs(gpu, &resources.mode, vgprs as u32);
    let by_sgprs = |sgprs: u64| occupancy::waves_by_sgprs(gpu, sgprs as u32);
    let (lds, vgprs, sgprs) = (resources.lds, resources.vgprs.into(), resources.sgprs.into());
    // A descriptor only rounds the counts up, unless the compiler padded them on purpose.
    let by_registers = by_vgprs(vgprs).min(by_sgprs(sgprs));
    let by_padding = by_vgprs(padded.0.into()).min(by_sgprs(padded.1.into()));
    let waves = by_lds(lds).min(by_registers).min(by_padding);
    if waves == gpu.max_waves_per_eu {
        return (waves, vec![Limit::Hardware], None);
    }

    let limits = [
        (Limit::WorkgroupSize, by_lds(0) == waves),
        (Limit::Lds, by_lds(lds) == waves && by_lds(0) > waves),
        (Limit::Vgprs, by_vgprs(vgprs) == waves),
        (Limit::Sgprs, by_sgprs(sgprs) == waves),
        // The compiler also pads them up to what the LDS allows, and that goes when the LDS does.
        (Limit::WavesPerEuAttribute, by_padding == waves && by_registers.min(by_lds(compilers_lds)) > waves),
    ];
    let limited_by: Vec<_> = limits.iter().filter(|(_, applies)| *applies).map(|(limit, _)| *limit).collect();
    let savings = || {
        let is_fixed = limited_by.contains(&Limit::WavesPerEuAttribute)
            || gpu.sgpr_init_bug && limited_by.contains(&Limit::Sgprs);
        let savings = Savings {
            lds_bytes: excess(lds, |lds| by_lds(lds) > waves)?,
            vgprs: excess(vgprs, |vgprs| by_vgprs(vgprs) > waves)? as u32,
            sgprs: excess(sgprs, |sgprs| by_sgprs(sgprs) > waves)? as u32,
        };
        (!is_fixed).then_some(savings)
    };
    let savings = savings();
    (waves, limited_by, savings)
}

/// The least that must come off `amount` for it to be low enough, if anything is.
fn excess(amount: u64, is_low_enough: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut enough, mut too_much) = (is_low_enough(0).then_some(0)?, amount + 1);
    while too_much - enough > 1 {
        let middle = enough.midpoint(too_much);
        if is_low_enough(middle) { enough = middle } else { too_much = middle }
    }
    Some(amount - enough)
}

//! A kernel's figures and its occupancy, for the report and for a baseline alike.

use super::link::LinkReport;
use super::{Declaration, Failure, Kernel, Limit, Savings};
use crate::analysis::blame::Blame;
use crate::analysis::explain::Explainer;
use crate::analysis::resources::{Resources, claimed_sgprs, claimed_vgprs};
use crate::analysis::{Analysis, limits};
use crate::base::ids::Id as _;
use crate::base::options::Options;
use crate::base::phase;
use crate::elf::descriptor::{self, Descriptor};
use crate::elf::metadata::Entry;
use crate::elf::{arguments, text};
use crate::gpu::{Gpu, occupancy};
use crate::model::KernelId;
use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;
use std::ops::Range;

/// The report as far as the pass knows it. `None`, at no cost, unless the options ask for one.
pub fn describe(analysis: &Analysis) -> Option<LinkReport> {
    let objects = analysis.graph.program.objects;
    if !objects.options.report.is_wanted() {
        return None;
    }
    phase!("Build report");
    let mut report = LinkReport::empty(&objects.target.id(), objects.options);
    let blame = objects.options.report.needs_causes().then(|| Blame::new(analysis));
    let describe = |explainer: &mut Explainer, position| {
        let id = KernelId::new(position);
        Kernel {
            causes: blame.as_ref().and_then(|blame| blame.causes(explainer, id)),
            ..linked(analysis, id)
        }
    };
    let positions = (0..analysis.resources.len()).into_par_iter().with_min_len(64);
    report.kernels = positions.map_init(|| Explainer::new(&analysis.graph), describe).collect();

    // Many kernels share a function, which is listed once.
    let mut positions = HashMap::new();
    for (id, kernel) in analysis.resources.ids().zip(&mut report.kernels) {
        let Some(source) = analysis.graph.program.unit_kernel(id) else { continue };
        for (definitions, list) in [
            (&source.body_definitions, &mut kernel.body_definitions),
            (&source.callee_definitions, &mut kernel.callee_definitions),
        ] {
            for definition in definitions {
                list.push(*positions.entry(definition).or_insert_with(|| {
                    report.code_object.definitions.push(definition.clone());
                    report.code_object.definitions.len() - 1
                }));
            }
        }
    }

    let excesses = limits::excesses(analysis);
    if !excesses.is_empty() {
        let over: HashSet<usize> = excesses.iter().map(|excess| excess.kernel).collect();
        let subject = if over.len() == 1 { "kernel is" } else { "kernels are" };
        report.failure =
            Some(Failure { message: format!("{} {subject} over a limit", over.len()), excesses });
    }
    Some(report)
}

/// A kernel of the link, without its causes.
pub fn linked(Analysis { graph, layout, resources }: &Analysis, id: KernelId) -> Kernel {
    let objects = graph.program.objects;
    let kernel = graph.program.kernel(id);
    let name = kernel.symbol(objects).kernel_name();
    let descriptor = kernel.descriptor(objects);
    let entry = kernel.metadata(objects);
    let mut figures =
        of_kernel(name, &resources[id], &descriptor, entry, &objects.target.gpu, objects.options);
    figures.object = objects.origin(kernel.object, name);
    figures.open_reason = objects.unit(kernel.object).and_then(|unit| unit.open_reason.clone());
    figures.lds_used_bytes += layout.lds.used_by(id).map(|slot| layout.lds.shapes[slot].size).sum::<u64>();
    figures.lds_gap_bytes = figures.lds_bytes - figures.lds_used_bytes;
    if let Some(source) = graph.program.unit_kernel(id) {
        figures.declared_lds.clone_from(&source.declared_lds);
        figures.open_reason = source.open_reason.clone().or(figures.open_reason);
    }
    figures
}

impl Kernel {
    /// The parts of what the compiler has laid out that belong to no variable on the map.
    pub(super) fn unowned_lds(&self) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        let mut end = 0;
        for variable in self.causes.iter().flat_map(|causes| &causes.lds_variables) {
            ranges.push(end..variable.address.min(self.lds_reserved_bytes));
            end = end.max(variable.address.saturating_add(variable.size));
        }
        ranges.push(end..self.lds_reserved_bytes);
        ranges.retain(|range| !range.is_empty());
        ranges
    }

    /// The variables of its source that are not on the map.
    pub(super) fn unplaced_lds(&self) -> impl Iterator<Item = &Declaration> {
        let variables = self.causes.iter().flat_map(|causes| &causes.lds_variables);
        let placed: HashSet<_> = variables.map(|variable| (&variable.name, &variable.object)).collect();
        self.declared_lds.iter().filter(move |variable| !placed.contains(&(&variable.name, &variable.object)))
    }
}

/// What follows from the resources and from what the compiler wrote.
pub fn of_kernel(
    name: &[u8],
    resources: &Resources,
    incoming: &Descriptor,
    entry: Option<&Entry>,
    gpu: &Gpu,
    options: &Options,
) -> Kernel {
    let reserved = incoming.get(descriptor::LDS_BYTES).into();
    let workgroup_size = resources.required_workgroup_size.unwrap_or(resources.max_workgroup_size);
    let (waves_per_eu, limited_by, to_gain_a_wave) = occupancy_of(gpu, resources, workgroup_size, incoming);
    Kernel {
        name: text(name).into_owned(),
        demangled_name: options.readable(name),
        whole_program: resources.needs.is_none(),
        lds_bytes: resources.lds,
        lds_used_bytes: reserved,
        lds_reserved_bytes: reserved,
        vgprs: resources.vgprs,
        agprs: resources.agprs,
        sgprs: resources.sgprs,
        vgpr_spills: entry.and_then(|entry| entry.other_number(b".vgpr_spill_count")).unwrap_or(0),
        sgpr_spills: entry.and_then(|entry| entry.other_number(b".sgpr_spill_count")).unwrap_or(0),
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
        ..Kernel::default()
    }
}

/// The waves per EU, what limits them, and what would give one more. `incoming` is the compiler's descriptor.
fn occupancy_of(
    gpu: &Gpu,
    resources: &Resources,
    workgroup_size: u32,
    incoming: &Descriptor,
) -> (u32, Vec<Limit>, Option<Savings>) {
    let by_lds = |lds: u64| occupancy::waves_by_lds(gpu, &resources.mode, lds, workgroup_size);
    let by_vgprs = |vgprs: u64| occupancy::waves_by_vgprs(gpu, &resources.mode, vgprs as u32);
    let by_sgprs = |sgprs: u64| occupancy::waves_by_sgprs(gpu, sgprs as u32);
    let lds = resources.lds;
    let vgprs = resources.vgprs.into();
    let sgprs = resources.sgprs.into();
    // A descriptor only rounds the counts up, unless the compiler padded them on purpose.
    let by_registers = by_vgprs(vgprs).min(by_sgprs(sgprs));
    let by_padding = by_vgprs(claimed_vgprs(incoming, &resources.mode).into())
        .min(by_sgprs(claimed_sgprs(incoming).into()));
    let compilers_lds = incoming.get(descriptor::LDS_BYTES).into();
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
    let mut enough = is_low_enough(0).then_some(0)?;
    let mut too_much = amount + 1;
    while too_much - enough > 1 {
        let middle = enough.midpoint(too_much);
        if is_low_enough(middle) { enough = middle } else { too_much = middle }
    }
    Some(amount - enough)
}

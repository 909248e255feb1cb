//! Gives the remarks of `-Rpass-analysis=kernel-resource-usage` the kernels' final figures.
//!
//! LLVM prints a block of lines for each kernel as it compiles it, and the cache keeps those. But it cannot know
//! what an open unit's kernel calls, or what is behind a pointer, so it states too little, or an expression of
//! symbols. The lines stay LLVM's, with its labels and source locations, and only such values are replaced.

use super::figures;
use crate::analysis::Analysis;
use crate::analysis::resources::stated_needs;
use crate::base::diagnostics::{Diagnostics, Kind};
use crate::gpu::Agprs;
use crate::model::KernelId;
use hashbrown::HashMap;

const PASS: &str = "kernel-resource-usage";
/// Each follows a location. The first starts a block, and the second each of its other lines.
const NAME_MARK: &str = ": Function Name: ";
const FIGURE_MARK: &str = ":     ";
/// What LLVM prints for code without debug information.
const NO_LOCATION: &str = "<unknown>:0:0";

pub fn correct_remarks(analysis: &Analysis, diagnostics: &Diagnostics) {
    let program = analysis.graph.program;
    let is_asked_for =
        program.objects.options.codegen.arguments.iter().any(|argument| argument.contains(PASS));
    if !is_asked_for && diagnostics.count(Kind::Remark) == 0 {
        return;
    }
    let name_of = |id: KernelId| program.kernel(id).symbol(program.objects).kernel_name();
    let mut unmentioned: HashMap<&[u8], KernelId> =
        analysis.resources.ids().map(|id| (name_of(id), id)).collect();

    // The figures of the kernel whose block this is, and whether they replace all of LLVM's.
    let mut block = None;
    for mut line in diagnostics.take(Kind::Remark) {
        if let Some((_, name)) = line.split_once(NAME_MARK) {
            let kernel = unmentioned.remove(name.as_bytes());
            block = kernel.map(|id| (final_figures(analysis, id), analysis.resources[id].needs.is_some()));
        } else if let Some((figures, is_object_linked)) = &block
            && let Some((location, figure)) = line.split_once(FIGURE_MARK)
            && let Some((label, stated)) = figure.split_once(": ")
            && let Some((_, value)) = figures.iter().find(|(known, _)| known.ends_with(label))
        {
            // In a closed unit, the linker changes nothing but the stack.
            let is_stack = label.starts_with("Scratch") || label == "Dynamic Stack";
            if *is_object_linked || is_stack || stated.parse::<u64>().is_err() {
                line = format!("{location}{FIGURE_MARK}{label}: {value}");
            }
        }
        diagnostics.add(Kind::Remark, line);
    }

    // The kernels of objects have their figures only now.
    for id in analysis.resources.ids() {
        if is_asked_for && analysis.resources[id].needs.is_some() && unmentioned.contains_key(name_of(id)) {
            let name = String::from_utf8_lossy(name_of(id));
            diagnostics.add(Kind::Remark, format!("{NO_LOCATION}{NAME_MARK}{name}"));
            for (label, value) in final_figures(analysis, id) {
                diagnostics.add(Kind::Remark, format!("{NO_LOCATION}{FIGURE_MARK}{label}: {value}"));
            }
        }
    }
}

/// With LLVM's labels, in its order. Before version 20 it calls the first just `SGPRs`.
fn final_figures(analysis: &Analysis, id: KernelId) -> Vec<(&'static str, String)> {
    let program = analysis.graph.program;
    let kernel = figures::linked(analysis, id);
    let needs =
        analysis.resources[id].needs.unwrap_or_else(|| stated_needs(program.objects, program.kernel(id)));
    let mut figures = vec![("TotalSGPRs", kernel.sgprs.to_string()), ("VGPRs", needs.vgprs.to_string())];
    if program.objects.target.gpu.agprs != Agprs::None {
        figures.push(("AGPRs", kernel.agprs.to_string()));
    }
    figures.extend([
        ("ScratchSize [bytes/lane]", kernel.scratch_bytes.to_string()),
        ("Dynamic Stack", if kernel.dynamic_stack { "True" } else { "False" }.into()),
        ("Occupancy [waves/SIMD]", kernel.waves_per_eu.to_string()),
        ("SGPRs Spill", kernel.sgpr_spills.to_string()),
        ("VGPRs Spill", kernel.vgpr_spills.to_string()),
        ("LDS Size [bytes/block]", kernel.lds_bytes.to_string()),
    ]);
    figures
}

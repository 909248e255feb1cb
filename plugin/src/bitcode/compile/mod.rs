//! From a resolved graph to the objects that take the modules' places: plan the units, build them, and say
//! what was done.

mod briefings;
mod causes;
mod checks;
mod failures;
mod history;
mod origins;
mod planning;
mod progress;
mod promises;
mod reach;
mod schedule;
mod whole;

use super::llvm::Llvm;
use super::messages;
use super::plan::{self, Cutting, Linking, NOTICEABLE_WORK, Unit};
use super::program::graph::Graph;
use super::program::summary::Kind;
use super::program::target;
use crate::analysis::input::CompiledUnit;
use crate::base::codegen::{Emit, Imports, Split};
use crate::base::diagnostics::{self, Diagnostics};
use crate::base::error::Result;
use crate::base::ids::InputId;
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::base::{files, phase};
use planning::{Plan, matches_source};
use schedule::{Builder, Built};
use std::cmp::Reverse;
use std::path::Path;

const SLOWEST_SHOWN: usize = 10;

/// An object that was compiled from a unit.
pub struct UnitObject {
    /// The module whose place it takes among the inputs.
    pub place: InputId,
    pub name: String,
    pub code: Vec<u8>,
    pub unit: CompiledUnit,
}

/// `None` if the options asked for assembly or bitcode.
pub fn run(
    graph: &Graph,
    llvm: &Llvm,
    options: &Options,
    jobs: &Jobs,
    diagnostics: &Diagnostics,
) -> Result<Option<Vec<UnitObject>>> {
    let codegen = &options.codegen;
    let target = &target::agree(&graph.modules.raw, codegen)?;
    messages::warn_of_unsupported_options(diagnostics, codegen);
    if let Some(reason) = graph.unknown_ir.as_ref().filter(|_| codegen.split != Split::None) {
        diagnostics.note(format!(
            "{reason}, which this linker cannot split, so the program is compiled as one unit, as with --split=none"
        ));
    }

    // Plan the units.
    let (policy, restriction) = planning::policy(graph, llvm, codegen);
    if planning::skips_a_repair(graph, llvm, codegen, &policy) {
        diagnostics.warn(
            "this LLVM can give a wrong address or size to LDS that a callee uses, and --split=none keeps that fault, as ld.lld does; \
             for the linker's repair, use --split=kernels",
        );
    }
    let builder = Builder { graph, llvm, options, target, is_whole: policy.cutting == Cutting::Nowhere };
    let Plan { units, restriction } = planning::make_plan(&builder, policy, restriction, jobs)?;
    if codegen.save_temps {
        write_beside_output(options, "plan.txt", plan::dump(graph, &units, options).as_bytes())?;
    }

    // Compile them. Bitcode is asked for only of a program that is one unit.
    phase!("Compile units");
    if codegen.emit == Emit::Bitcode {
        let bitcode = match units.first() {
            Some(whole) => {
                builder.assemble_and_optimise(whole).map_err(|failure| builder.error(whole, &failure))?
            }
            None => Vec::new(),
        };
        files::write_whole(&options.output, &bitcode)?;
        return Ok(None);
    }
    let built = builder.build_all(&units, jobs).map_err(|problems| builder.errors(problems))?;
    explain(&builder, &units, &built, restriction, diagnostics);
    if codegen.prints_slowest_units {
        files::write_whole(Path::new("-"), slowest(&builder, &units, &built).as_bytes())?;
    }

    // Hand them over.
    if codegen.emit == Emit::Assembly {
        write_assembly(options, &built)?;
        return Ok(None);
    }
    if codegen.save_temps {
        save_temporaries(&builder, &units, &built)?;
    }
    let mut objects = Vec::new();
    for (unit, built) in units.iter().zip(built) {
        objects.push(UnitObject {
            place: graph.modules[unit.position].id,
            name: unit.source(graph).to_owned(),
            unit: origins::describe(graph, unit, &built, options),
            code: built.code,
        });
    }
    Ok(Some(objects))
}

/// These files are named as ld.lld names them.
fn write_beside_output(options: &Options, extension: &str, contents: &[u8]) -> Result {
    files::write_whole(&options.output.with_added_extension(extension), contents)
}

fn write_assembly(options: &Options, built: &[Built]) -> Result {
    for (number, unit) in built.iter().enumerate() {
        let extension = if number == 0 { "lto.s".into() } else { format!("lto.{number}.s") };
        write_beside_output(options, &extension, &unit.code)?;
    }
    Ok(())
}

fn save_temporaries(builder: &Builder, units: &[Unit], built: &[Built]) -> Result {
    let options = builder.options;
    for (number, (unit, built)) in units.iter().zip(built).enumerate() {
        let error = |failure| builder.error(unit, &failure);
        let assembled = builder.assemble(unit).map_err(error)?;
        let optimised = builder.assemble_and_optimise(unit).map_err(error)?;
        write_beside_output(options, &format!("{number}.2.internalize.bc"), &assembled)?;
        write_beside_output(options, &format!("{number}.4.opt.bc"), &optimised)?;
        write_beside_output(options, &format!("lto.{number}.o"), &built.code)?;
    }
    Ok(())
}

/// Passes on what LLVM said, and says what was compiled and why.
fn explain(
    builder: &Builder,
    units: &[Unit],
    built: &[Built],
    restriction: Option<String>,
    diagnostics: &Diagnostics,
) {
    let graph = builder.graph;
    let codegen = &builder.options.codegen;
    let mut merged_files = hashbrown::HashSet::new();
    for (unit, built) in units.iter().zip(built) {
        messages::add_from_llvm(diagnostics, unit.source(graph), &built.diagnostics, codegen.llvm_warnings);
        if built.compile_time.is_none() {
            diagnostics.add(diagnostics::Kind::UnitCached, unit.source(graph));
            continue;
        }
        let reasons = history::update(builder, unit, built);
        diagnostics.add(
            diagnostics::Kind::UnitCompiled,
            format!("compiled {}: {reasons}", unit.label(graph, builder.options)),
        );
        if let Some(note) = plan::openmp::note_on_sharing(graph, unit, builder.options) {
            diagnostics.note(note);
        } else if (builder.is_whole || unit.linking == Linking::Merged) && unit.work >= NOTICEABLE_WORK {
            let kernels = unit.roots.iter().filter(|(root, _)| graph.kind(*root) == Kind::Kernel);
            merged_files.extend(kernels.map(|(root, _)| graph.nodes[*root].module));
        }
    }

    // Say where the program or an option keeps a relink from being as fast as the user expects.
    let avoids_imports = codegen.imports == Imports::None || !codegen.no_imports_from.is_empty();
    match restriction {
        Some(reason) if merged_files.len() > 1 => diagnostics.note(format!(
            "the kernels of {} files were compiled together, and will be again after an edit to any of them, because {reason}",
            merged_files.len()
        )),
        Some(reason) if avoids_imports && diagnostics.count(diagnostics::Kind::UnitCompiled) != 0 => {
            diagnostics.note(format!("--imports=none and --no-imports-from have no effect, because {reason}"))
        }
        None => {
            for pattern in &codegen.no_imports_from {
                if !graph.modules.iter().any(|module| matches_source(pattern, module)) {
                    diagnostics.warn(format!(
                        "--no-imports-from={pattern} matches no source file; --why-recompiled shows their names"
                    ));
                }
            }
        }
        _ => {}
    }
}

/// For `--time`. A kernel's time is its share of its unit's, by its instructions.
fn slowest(builder: &Builder, units: &[Unit], built: &[Built]) -> String {
    let Builder { graph, options, .. } = *builder;
    let mut slow_units = Vec::new();
    let mut slow_kernels = Vec::new();
    for (unit, built) in units.iter().zip(built) {
        let Some(time) = built.compile_time else { continue };
        slow_units.push((time, unit.label(graph, options)));
        let all_work = unit.roots.iter().map(|(_, work)| *work as f64).sum::<f64>().max(1.0);
        for &(root, work) in unit.roots.iter().filter(|(root, _)| graph.kind(*root) == Kind::Kernel) {
            let name =
                format!("{} ({})", options.short_name(&graph.nodes[root].symbol.name), graph.source(root));
            slow_kernels.push((time.mul_f64(work as f64 / all_work), name));
        }
    }
    let mut text = String::new();
    for (heading, mut rows) in
        [("Slowest units", slow_units), ("Slowest kernels, by their share of their units", slow_kernels)]
    {
        rows.sort_by_key(|(time, _)| Reverse(*time));
        if !rows.is_empty() {
            text += &format!("{heading}:\n");
        }
        for (time, name) in rows.iter().take(SLOWEST_SHOWN) {
            text += &format!("{:8.3} s  {}\n", time.as_secs_f64(), crate::base::text::printable(name));
        }
    }
    text
}

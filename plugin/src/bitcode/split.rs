//! The split link, from a resolved graph to the objects that take the modules' places.

use super::Messages;
use super::build::{history, origins};
use crate::analysis::input::CompiledUnit;
use crate::base::codegen::{Codegen, Emit, Imports};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::files;
use crate::base::ids::InputId;
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::base::phase;
use crate::bitcode::build::{Builder, Built};
use crate::bitcode::llvm::Llvm;
use crate::bitcode::plan::{self, Policy, Unit};
use crate::bitcode::program::graph::{Graph, Target};
use crate::bitcode::program::summary::Kind;

/// An object that was compiled from a unit.
pub struct UnitObject {
    /// The module whose place it takes among the inputs.
    pub place: InputId,
    pub name: String,
    pub code: Vec<u8>,
    pub unit: CompiledUnit,
}

pub fn link(
    graph: &Graph,
    llvm: &Llvm,
    options: &Options,
    jobs: &Jobs,
    messages: &mut Messages,
) -> Result<Option<Vec<UnitObject>>> {
    let codegen = &options.codegen;
    let gpu = gpu(graph, codegen)?;
    let (policy, reason_to_merge) = policy(graph, llvm, codegen);
    let units = {
        phase!("Plan units");
        plan::make(graph, policy)
    };
    if let Some(unit) =
        units.iter().find(|it| it.is_open() && !llvm.has_object_linking && codegen.emit != Emit::Bitcode)
    {
        let name = options.readable(unit.opened_by.as_deref().unwrap_or_default());
        let partner = if graph.is_partial { "the final link" } else { "an object" };
        return Err(Error::new(
            ErrorKind::Codegen,
            format!(
                "{} lacks object linking, which {} needs to share '{name}' with {partner}; name libLLVM 23 or later with --llvm",
                llvm.path.display(),
                unit.source
            ),
        ));
    }
    warn_of_options(llvm, codegen, messages);

    phase!("Compile units");
    let builder = Builder { graph, llvm, codegen, gpu: &gpu };
    let failed =
        |problems: Vec<String>| Error::several(ErrorKind::Codegen, options.describe(problems, |it| it));
    if codegen.emit == Emit::Bitcode {
        let assemble = |unit| builder.assemble(unit).map_err(|it| failed(vec![builder.describe(unit, &it)]));
        files::write_whole(
            &options.output,
            &units.first().map(assemble).transpose()?.map(|it| it.blob).unwrap_or_default(),
        )?;
        return Ok(None);
    }
    let built = builder.build_all(&units, jobs).map_err(failed)?;
    explain(&builder, &units, &built, reason_to_merge, options, messages);

    if codegen.emit == Emit::Assembly {
        for (number, unit) in built.iter().enumerate() {
            let extension = if number == 0 { "lto.s".into() } else { format!("lto.{number}.s") };
            files::write_whole(&options.output.with_added_extension(extension), &unit.code)?;
        }
        return Ok(None);
    }
    if codegen.save_temps {
        save_temps(&builder, &units, &built, options)?;
    }
    let objects = units.iter().zip(built).map(|(unit, built)| UnitObject {
        place: graph.modules[unit.position].id,
        name: unit.source.clone(),
        code: built.code,
        unit: origins::describe(graph, unit, options),
    });
    Ok(Some(objects.collect()))
}

/// The GPU that the options name, or else the modules. They all have to agree.
fn gpu(graph: &Graph, codegen: &Codegen) -> Result<String> {
    let mut stated = graph
        .modules
        .iter()
        .flat_map(|module| module.summary.gpus.iter().map(move |gpu| (gpu, &module.input)));
    let (gpu, decider) = match (&codegen.gpu, stated.clone().next()) {
        (Some(gpu), _) => (gpu, "the link"),
        (None, Some((gpu, input))) => (gpu, input.as_str()),
        (None, None) if graph.modules.is_empty() => return Ok(String::new()),
        (None, None) => {
            let message = format!(
                "{} is LLVM bitcode, but no GPU is given for it; add -plugin-opt=mcpu=GPU",
                graph.modules.raw[0].input
            );
            return Err(Error::new(ErrorKind::Codegen, message));
        }
    };
    match stated.find(|(other, _)| *other != gpu) {
        Some((other, input)) => Err(Error::new(
            ErrorKind::IncompatibleInputs,
            format!(
                "incompatible GPU architecture: {input} is bitcode for {other}, but {decider} is for {gpu}; compile all files for one target"
            ),
        )),
        None => Ok(gpu.clone()),
    }
}

/// With the reason, if units are merged instead of being left open.
fn policy(graph: &Graph, llvm: &Llvm, codegen: &Codegen) -> (Policy, Option<String>) {
    let mut modules = graph.modules.iter();
    let whole = modules
        .clone()
        .find_map(|it| Some(format!("{} {}", it.source(), it.summary.needs_whole_program.as_ref()?)));
    // For OpenCL, LLVM replaces calls of printf as it generates code, and numbers the formats from 1 in each module.
    let is_printf = |node: &&crate::bitcode::program::graph::Node| {
        node.symbol.name == b"printf"
            && node.symbol.kind == Kind::Function
            && matches!(node.target, Target::Outside(_))
    };
    let whole = whole.or_else(|| {
        Some(format!(
            "{} uses OpenCL's printf",
            graph.modules[graph.nodes.iter().find(is_printf)?.module].source()
        ))
    });
    let inlines_all = codegen
        .arguments
        .iter()
        .any(|it| ["=false", "=0"].iter().any(|off| it.ends_with(&format!("amdgpu-function-calls{off}"))));
    let is_whole = whole.is_some() || codegen.emit == Emit::Bitcode;
    let reason = whole
        .or_else(|| {
            Some(format!(
                "{} asks for the size of its LDS",
                modules.find(|it| it.summary.needs_closed_units)?.source()
            ))
        })
        .or_else(|| inlines_all.then(|| "-amdgpu-function-calls=false inlines all calls".to_owned()))
        .or_else(|| {
            (!llvm.has_object_linking).then(|| {
                format!("{} lacks object linking; LLVM 23 and later compile them apart", llvm.path.display())
            })
        });
    let merges = reason.is_some() || is_whole;
    (
        Policy {
            imports: if merges { Imports::Auto } else { codegen.imports },
            merges,
            is_whole,
            inlines_all,
        },
        reason,
    )
}

fn warn_of_options(llvm: &Llvm, codegen: &Codegen, messages: &mut Messages) {
    let unknown = llvm.unknown_options().into_iter();
    messages.warnings.extend(unknown.map(|option| {
        format!(
            "{} does not list the option {option}, and may ignore it; check its spelling",
            llvm.path.display()
        )
    }));
    messages.warn_of_unsupported_options(codegen);
}

/// Passes on what LLVM said, and says what was compiled and why.
fn explain(
    builder: &Builder,
    units: &[Unit],
    built: &[Built],
    reason_to_merge: Option<String>,
    options: &Options,
    messages: &mut Messages,
) {
    let mut merged_files = 0;
    for (unit, built) in units.iter().zip(built) {
        messages.add_from_llvm(&unit.source, &built.said);
        if built.was_compiled {
            let reasons = history::update(builder, unit, built, options);
            messages.compiled.push(format!("compiled {}: {reasons}", unit.label()));
            merged_files += if unit.kernel_files > 1 { unit.kernel_files } else { 0 };
        } else {
            messages.cached += 1;
        }
    }
    let has_imported = builder.codegen.imports == Imports::None && !messages.compiled.is_empty();
    match reason_to_merge {
        Some(reason) if merged_files != 0 => messages.notes.push(format!(
            "the kernels of {merged_files} files were compiled together, and will be again after an edit to any of them, because {reason}"
        )),
        Some(reason) if has_imported => messages.notes.push(format!("--imports=none has no effect on functions that call each other, because {reason}")),
        _ => {}
    }
}

/// The bitcode files are named as ld.lld names them.
fn save_temps(builder: &Builder, units: &[Unit], built: &[Built], options: &Options) -> Result {
    for (number, (unit, built)) in units.iter().zip(built).enumerate() {
        let failed = |failure| Error::new(ErrorKind::Codegen, builder.describe(unit, &failure));
        let assembled = builder.assemble(unit).map_err(failed)?.blob;
        let optimised = builder.optimise(unit, &assembled).map_err(failed)?.blob;
        let stages = [
            (format!("{number}.2.internalize.bc"), &assembled),
            (format!("{number}.4.opt.bc"), &optimised),
            (format!("lto.{number}.o"), &built.code),
        ];
        for (extension, contents) in stages {
            files::write_whole(&options.output.with_added_extension(extension), contents)?;
        }
    }
    Ok(())
}

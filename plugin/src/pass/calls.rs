//! Checks that everything a kernel can call is accounted for, and agrees with its caller.

use super::phase;
use super::program::Program;
use crate::elf::text;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Node;
use crate::model::needs::Traits;
use crate::report::Explainer;
use hashbrown::HashMap;
use std::cell::LazyCell;

const WAVE_SIZES: Traits = Traits::WAVE32.union(Traits::WAVE64);
const MODES: Traits = Traits::FULL_SIMD_MODE.union(Traits::CU_MODE);

pub fn check(program: &Program, warnings: &mut Vec<String>) -> Result {
    phase!("Check calls (serial)");
    let paths = LazyCell::new(|| Explainer::from_all_kernels(program));
    let chain_to = |node: Node| paths.chain(node).to_string();

    Error::unless_empty(ErrorKind::MissingRecords, missing_records(program, chain_to))?;
    let mut mismatches = mixed(program, WAVE_SIZES, "wave size", ["wave32", "wave64"]);
    mismatches.extend(occupancy_mismatches(program));
    Error::unless_empty(ErrorKind::IncompatibleInputs, mismatches)?;

    warnings.extend(mixed(program, MODES, "CU/WGP mode", ["WGP", "CU"]));
    warnings.extend(indirect_calls_to_nothing(program, chain_to));
    warnings.extend(unaccounted_references(program));
    warnings.extend(ambiguous_kernels(program));
    Ok(())
}

fn missing_records(program: &Program, chain_to: impl Fn(Node) -> String) -> Vec<String> {
    let inputs = program.inputs;
    let is_reached = |node: Node| program.components.is_reached(node);
    let unrecorded =
        (program.directory.all_functions()).filter(|(node, it)| !it.has_records && is_reached(*node));
    let strays =
        program.references.iter().flat_map(|it| &it.stray_calls).filter(|(caller, _)| is_reached(*caller));
    let problems = (unrecorded.map(|(node, _)| (node, None)))
        .chain(strays.map(|&(caller, callee)| (caller, Some(callee))));
    inputs.options.describe(problems, |(node, stray)| {
        let (name, chain) = match stray {
            Some(callee) => {
                (inputs.readable(callee), format!("{} -> {}", chain_to(node), inputs.readable(callee)))
            }
            None => (name_of(program, node), chain_to(node)),
        };
        format!(
            "a kernel can call '{name}', which has no resource records\n  reached by {chain}\n  \
             compile the file that defines it with -mllvm -amdgpu-enable-object-linking (LLVM 23 or later); \
             if it is an inline function, put a file compiled that way first"
        )
    })
}

fn name_of(program: &Program, node: Node) -> String {
    let function = program.directory.function(node);
    function.map(|(object, function)| program.function_name(object, function)).unwrap_or_default()
}

/// Describes the kernels that reach code of both of two exclusive kinds.
fn mixed(program: &Program, pair: Traits, what: &str, labels: [&str; 2]) -> Vec<String> {
    let kind = |node: Node| program.own_needs[node as usize].traits & pair;
    let label = |node: Node| labels[usize::from(Some(kind(node)) != pair.iter().next())];
    let roots = program.roots.iter().flatten().filter(|&&root| program.total(root).traits.contains(pair));
    let mut explainer = None;
    program.inputs.options.describe(roots, |&root| {
        let explainer = explainer.get_or_insert_with(|| Explainer::new(program));
        explainer.search_from(root);
        let callee = explainer.nearest(|node| !kind(node).is_empty() && kind(node) != kind(root)).unwrap_or(root);
        let caller = explainer.callers_of(callee).find(|&node| !kind(node).is_empty()).unwrap_or(root);
        format!(
            "{what} mismatch in call from '{}' ({}) to '{}' ({})\n  reached by {}\n  compile both with the same {what}",
            name_of(program, caller),
            label(caller),
            name_of(program, callee),
            label(callee),
            explainer.chain(callee),
        )
    })
}

/// A callee may not use more registers than its caller's occupancy allows.
fn occupancy_mismatches(program: &Program) -> Vec<String> {
    let stated = || program.directory.all_functions().filter(|(_, it)| it.occupancy != 0);
    if stated().next().is_none() {
        return Vec::new();
    }
    // By node: the occupancy and the function. A type id stands for the lowest of its targets.
    let mut lowest = vec![None; program.directory.node_count()];
    stated().for_each(|(node, function)| lowest[node as usize] = Some((function.occupancy, node)));
    for (node, _) in program.directory.all_type_ids() {
        lowest[node as usize] =
            program.callees.row(node).iter().filter_map(|&target| lowest[target as usize]).min();
    }
    let problems =
        stated().filter(|(node, _)| program.components.is_reached(*node)).filter_map(|(caller, function)| {
            let (occupancy, callee) =
                program.callees.row(caller).iter().filter_map(|&it| lowest[it as usize]).min()?;
            (occupancy < function.occupancy).then_some([(caller, function.occupancy), (callee, occupancy)])
        });
    program.inputs.options.describe(problems, |ends| {
        let [caller, callee] = ends.map(|(node, occupancy)| {
            let file = program.directory.function(node).map(|(object, _)| program.inputs.file_name(object));
            format!("'{}' ({}, occupancy {occupancy})", name_of(program, node), file.unwrap_or_default())
        });
        format!("incompatible ABI occupancy in call from {caller} to {callee}; compile the callee for at least its caller's occupancy")
    })
}

fn indirect_calls_to_nothing(program: &Program, chain_to: impl Fn(Node) -> String) -> Vec<String> {
    let type_ids = program.directory.all_type_ids();
    let hopeless = type_ids
        .filter(|&(node, _)| program.components.is_reached(node) && program.callees.row(node).is_empty());
    program.inputs.options.describe(hopeless, |(node, type_id)| {
        format!(
            "an indirect call has no possible target: no function with type id '{}' has its address taken\n  made by {}\n  \
             its callee's needs are not counted; link the file that takes the callee's address",
            text(type_id),
            chain_to(node),
        )
    })
}

/// A whole-program kernel keeps its descriptor, whatever its code refers to.
fn unaccounted_references(program: &Program) -> Vec<String> {
    let first_kernel = &program.directory.first_kernel;
    let problems = program.references.iter().enumerate().filter_map(|(object, found)| {
        let symbol = found.unaccounted?;
        let mut kernels = first_kernel[object]..first_kernel[object + 1];
        Some((kernels.find(|&id| program.roots[id as usize].is_none())?, symbol))
    });
    program.inputs.options.describe(problems, |(kernel, symbol)| {
        format!(
            "{} was compiled whole-program, but its file refers to '{}' ({}), which its descriptor does not account for; \
             compile that file with -mllvm -amdgpu-enable-object-linking",
            program.kernel_label(kernel),
            program.inputs.readable(symbol),
            program.inputs.file_name(symbol.object),
        )
    })
}

/// Local kernels can share a name, but the runtime finds a kernel's metadata by its name.
fn ambiguous_kernels(program: &Program) -> Vec<String> {
    if !program.kernel_ids().any(|id| program.kernel(id).is_local) {
        return Vec::new();
    }
    let mut seen = HashMap::new();
    let repeats = program.kernel_ids().filter_map(|id| Some((seen.insert(program.kernel(id).name, id)?, id)));
    program.inputs.options.describe(repeats, |(first, second)| {
        format!(
            "{} and {} have the same name, so the runtime cannot tell them apart; rename one",
            program.kernel_label(first),
            program.kernel_label(second)
        )
    })
}

//! Checks that everything a kernel can call is accounted for, and agrees with its caller.

use super::call_graph::{CallGraph, may_call_by_pointer};
use super::definitions::Junction;
use super::explain::Explainer;
use super::program::Program;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::IdVec;
use crate::base::options::IndirectCalls;
use crate::base::phase;
use crate::elf::text;
use crate::model::Node;
use crate::model::needs::Traits;
use hashbrown::{HashMap, HashSet};
use rayon::prelude::*;
use std::cell::LazyCell;

const WAVE_SIZES: Traits = Traits::WAVE32.union(Traits::WAVE64);
const MODES: Traits = Traits::FULL_SIMD_MODE.union(Traits::CU_MODE);
const ADD_RECORDS: &str = "compile the file that defines it with -mllvm -amdgpu-enable-object-linking (LLVM 23 or later), or link its bitcode";
const TRUST_TYPES: &str = "if no pointer leads to it, say so with --indirect-calls=typed";

pub fn check(graph: &CallGraph, diagnostics: &Diagnostics) -> Result {
    phase!("Check calls");
    let paths = LazyCell::new(|| Explainer::from_all_kernels(graph));
    let chain_to = |node: Node| paths.chain(node).to_string();

    Error::unless_empty(ErrorKind::MissingRecords, missing_records(graph, chain_to))?;
    Error::unless_empty(ErrorKind::MissingRecords, pointers_between_whole_programs(graph))?;
    let mut mismatches = mixed(graph, WAVE_SIZES, WAVE_SIZES, "wave size", ["wave32", "wave64"]);
    // Code for CU mode counts on a cache that the waves of a workgroup share only in that mode.
    mismatches.extend(mixed(graph, MODES, Traits::FULL_SIMD_MODE, "CU/WGP mode", ["WGP", "CU"]));
    mismatches.extend(occupancy_mismatches(graph));
    mismatches.extend(ambiguous_kernels(graph.program));
    Error::unless_empty(ErrorKind::IncompatibleInputs, mismatches)?;

    diagnostics.warn_all(mixed(graph, MODES, Traits::CU_MODE, "CU/WGP mode", ["WGP", "CU"]));
    diagnostics.warn_all(indirect_calls_to_nothing(graph, chain_to));
    Ok(())
}

fn missing_records(graph: &CallGraph, chain_to: impl Fn(Node) -> String) -> Vec<String> {
    let (program, objects) = (graph.program, graph.program.objects);
    let is_reached = |node: Node| graph.components.is_reached(node);
    let in_object = |object, summary: &super::summary::Summary| {
        let functions = summary.functions.with_ids().filter(|(_, it)| !it.has_records);
        functions
            .map(|(function, _)| program.definitions.node(object, function))
            .filter(|&it| is_reached(it))
            .collect::<Vec<_>>()
    };
    let mut unrecorded: Vec<_> =
        objects.summaries.par_with_ids().flat_map_iter(|(id, it)| in_object(id, it)).collect();
    if !unrecorded.is_empty() {
        // A kernel's own function needs none, unless something calls it.
        let called: HashSet<_> =
            graph.callees.iter().filter(|(caller, _)| is_reached(*caller)).flat_map(|(_, it)| it).collect();
        unrecorded.retain(|it| called.contains(it));
    }
    let unresolved = program
        .references
        .iter()
        .flat_map(|it| &it.unresolved_calls)
        .filter(|(caller, _)| is_reached(*caller));
    let problems = (unrecorded.into_iter().map(|node| (node, None)))
        .chain(unresolved.map(|&(caller, callee)| (caller, Some(callee))));
    objects.options.describe(problems, |(node, unresolved)| {
        let (name, chain) = match unresolved {
            Some(callee) => (objects.readable(callee), format!("{} -> {}", chain_to(node), objects.readable(callee))),
            None => (name_of(program, node), chain_to(node)),
        };
        let is_by_pointer = graph.callees.row(program.definitions.junction(Junction::Any)).contains(&node);
        let other_way = if is_by_pointer { TRUST_TYPES } else { "if it is an inline function, put a file compiled that way first" };
        format!("a kernel can call '{name}', which has no resource records\n  reached by {chain}\n  {ADD_RECORDS}; {other_way}")
    })
}

/// A whole-program kernel has counted the pointers to its own file's functions, but not those of
/// another file without records.
fn pointers_between_whole_programs(graph: &CallGraph) -> Vec<String> {
    let (program, definitions) = (graph.program, &graph.program.definitions);
    let targets: Vec<_> = graph
        .callees
        .row(definitions.junction(Junction::Any))
        .iter()
        .filter_map(|&it| Some((it, definitions.function(it)?.0)))
        .collect();
    if graph.indirect_calls == IndirectCalls::Typed || targets.is_empty() {
        return Vec::new();
    }
    let problems = program.references.with_ids().filter_map(|(object, found)| {
        let is_caller = |&id: &_| {
            let kernel = program.kernel(id);
            program.kernel_function(kernel).is_some_and(|(_, it)| !it.has_records)
                && may_call_by_pointer(program, kernel)
        };
        let kernel = definitions.kernel_ids.of(object).find(is_caller)?;
        let twins: HashSet<_> = found.twins.iter().collect();
        let (target, _) = targets.iter().find(|(node, owner)| *owner != object && !twins.contains(node))?;
        Some((kernel, program.describe(*target)?))
    });
    program.objects.options.describe(problems, |(kernel, (name, file))| {
        format!(
            "{} was compiled whole-program, but may call '{name}' ({file}) through a pointer, and that has no resource records\n  {ADD_RECORDS}; {TRUST_TYPES}",
            program.kernel_label(kernel)
        )
    })
}

fn name_of(program: &Program, node: Node) -> String {
    program.describe(node).unwrap_or_default().0
}

/// Describes the kernels that reach code of both of two exclusive kinds, if their own is among `of_kernel`.
fn mixed(graph: &CallGraph, pair: Traits, of_kernel: Traits, what: &str, labels: [&str; 2]) -> Vec<String> {
    let program = graph.program;
    let kind = |node: Node| graph.own_needs[node].traits & pair;
    let label = |node: Node| labels[usize::from(Some(kind(node)) != pair.iter().next())];
    let roots = graph
        .roots
        .iter()
        .flatten()
        .filter(|&&root| graph.total(root).traits.contains(pair) && kind(root).intersects(of_kernel));
    let mut explainer = None;
    program.objects.options.describe(roots, |&root| {
        let explainer = explainer.get_or_insert_with(|| Explainer::new(graph));
        let callee = explainer.search([root], |_| true, |node| !kind(node).is_empty() && kind(node) != kind(root)).unwrap_or(root);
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
fn occupancy_mismatches(graph: &CallGraph) -> Vec<String> {
    let (program, definitions) = (graph.program, &graph.program.definitions);
    let in_object = |object, summary: &super::summary::Summary| {
        let stated = summary.functions.with_ids().filter(|(_, it)| it.occupancy != 0);
        stated.map(|(function, it)| (it.occupancy, definitions.node(object, function))).collect::<Vec<_>>()
    };
    let stated: Vec<_> =
        program.objects.summaries.par_with_ids().flat_map_iter(|(id, it)| in_object(id, it)).collect();
    if stated.is_empty() {
        return Vec::new();
    }
    // A junction stands for the lowest of its targets. Those that it can lead to come before it.
    let mut lowest = IdVec::<Node, _>::filled(definitions.node_count(), None);
    stated.iter().for_each(|&(occupancy, node)| lowest[node] = Some((occupancy, node)));
    for junction in lowest.ids().filter(|&it| !definitions.is_function(it)) {
        lowest[junction] = graph.callees.row(junction).iter().filter_map(|&target| lowest[target]).min();
    }
    let problems =
        stated.iter().filter(|(_, node)| graph.components.is_reached(*node)).filter_map(|&caller| {
            let callee = graph.callees.row(caller.1).iter().filter_map(|&it| lowest[it]).min()?;
            (callee.0 < caller.0).then_some([caller, callee])
        });
    program.objects.options.describe(problems, |ends| {
        let [caller, callee] = ends.map(|(occupancy, node)| {
            let (name, file) = program.describe(node).unwrap_or_default();
            format!("'{name}' ({file}, occupancy {occupancy})")
        });
        format!("incompatible ABI occupancy in call from {caller} to {callee}; compile the callee for at least its caller's occupancy")
    })
}

fn indirect_calls_to_nothing(graph: &CallGraph, chain_to: impl Fn(Node) -> String) -> Vec<String> {
    let type_nodes = graph.program.definitions.type_nodes.iter().map(|(type_id, node)| (*node, *type_id));
    let mut hopeless: Vec<_> = type_nodes
        .filter(|&(node, _)| graph.components.is_reached(node) && graph.callees.row(node).is_empty())
        .collect();
    hopeless.sort_unstable();
    graph.program.objects.options.describe(hopeless, |(node, type_id)| {
        format!(
            "an indirect call has no possible target: no function with type id '{}' has its address taken\n  made by {}\n  \
             its callee's needs are not counted; link the file that takes the callee's address",
            text(type_id),
            chain_to(node),
        )
    })
}

/// Local kernels can share a name, but the runtime finds a kernel's metadata by its name.
fn ambiguous_kernels(program: &Program) -> Vec<String> {
    let kernels = &program.definitions.kernels;
    if !kernels.iter().any(|it| it.is_local) {
        return Vec::new();
    }
    let mut seen = HashMap::new();
    let repeats = kernels
        .with_ids()
        .filter_map(|(id, it)| Some((seen.insert(it.symbol(program.objects).full_name, id)?, id)));
    program.objects.options.describe(repeats, |(first, second)| {
        format!(
            "{} and {} have the same name, so the runtime cannot tell them apart; rename one",
            program.kernel_label(first),
            program.kernel_label(second)
        )
    })
}

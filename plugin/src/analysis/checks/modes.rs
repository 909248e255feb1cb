//! Checks that callers and callees agree on the wave size, on CU or WGP mode, and on occupancy.

use crate::analysis::call_graph::CallGraph;
use crate::analysis::explain::Explainer;
use crate::base::ids::IdVec;
use crate::model::Node;
use crate::model::needs::Traits;
use crate::model::walk;
use rayon::prelude::*;

/// Two traits of which a function has at most one.
struct Choice {
    name: &'static str,
    alternatives: [(Traits, &'static str); 2],
}

const WAVE_SIZE: Choice =
    Choice { name: "wave size", alternatives: [(Traits::WAVE32, "wave32"), (Traits::WAVE64, "wave64")] };
const MODE: Choice =
    Choice { name: "CU/WGP mode", alternatives: [(Traits::FULL_SIMD_MODE, "WGP"), (Traits::CU_MODE, "CU")] };

pub fn mixed_wave_sizes(graph: &CallGraph) -> Vec<String> {
    mixed(graph, &WAVE_SIZE, Traits::WAVE32 | Traits::WAVE64)
}

/// Code for CU mode counts on a cache that the waves of a workgroup share only in that mode.
pub fn cu_code_in_wgp_kernels(graph: &CallGraph) -> Vec<String> {
    mixed(graph, &MODE, Traits::FULL_SIMD_MODE)
}

/// This way round, the code is only more careful than it need be.
pub fn wgp_code_in_cu_kernels(graph: &CallGraph) -> Vec<String> {
    mixed(graph, &MODE, Traits::CU_MODE)
}

/// Describes the kernels that reach code of both alternatives, if their own is among `of_kernel`.
fn mixed(graph: &CallGraph, choice: &Choice, of_kernel: Traits) -> Vec<String> {
    let program = graph.program;
    let [(first, first_label), (second, second_label)] = choice.alternatives;
    let chosen_by = |node: Node| graph.own_needs[node].traits & (first | second);
    let label = |node: Node| if chosen_by(node) == first { first_label } else { second_label };
    let is_mixed = |&kernel: &Node| {
        graph.total(kernel).traits.contains(first | second) && chosen_by(kernel).intersects(of_kernel)
    };

    let problems = graph.kernel_nodes().map(|(_, node)| node).filter(is_mixed);
    let mut explainer = Explainer::new(graph);
    program.objects.options.describe(problems, |kernel| {
        let differs = |node: Node| !chosen_by(node).is_empty() && chosen_by(node) != chosen_by(kernel);
        let path = walk::shortest_path([kernel], |caller| graph.callees_of(caller), differs).unwrap_or(vec![kernel]);
        let callee = path[path.len() - 1];
        let caller = path.iter().copied().rfind(|&node| chosen_by(node) == chosen_by(kernel)).unwrap_or(kernel);
        format!(
            "{what} mismatch in call from '{}' ({}) to '{}' ({})\n  reached by {}\n  compile both with the same {what}",
            program.name_of(caller),
            label(caller),
            program.name_of(callee),
            label(callee),
            explainer.chain(&path),
            what = choice.name,
        )
    })
}

/// A function and the waves per EU that its ABI promises.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Occupancy {
    waves: u32,
    function: Node,
}

/// A callee may not use more registers than its caller's occupancy allows.
pub fn occupancy_mismatches(graph: &CallGraph) -> Vec<String> {
    let program = graph.program;
    let definitions = &program.definitions;
    let by_object = program.objects.summaries.par_with_ids().flat_map_iter(|(object, summary)| {
        let stating = summary.functions.with_ids().filter(|(_, function)| function.occupancy != 0);
        stating.map(move |(id, function)| Occupancy {
            waves: function.occupancy,
            function: definitions.node(object, id),
        })
    });
    let stated: Vec<Occupancy> = by_object.collect();
    if stated.is_empty() {
        return Vec::new();
    }

    // A junction stands for the lowest of its targets. Those that it can lead to come before it.
    let mut lowest = IdVec::<Node, Option<Occupancy>>::filled(definitions.node_count(), None);
    for &occupancy in &stated {
        lowest[occupancy.function] = Some(occupancy);
    }
    for junction in lowest.ids().filter(|&node| !definitions.is_function(node)) {
        lowest[junction] = graph.callees_of(junction).filter_map(|target| lowest[target]).min();
    }

    let mut problems = Vec::new();
    for caller in stated {
        if graph.components.is_reached(caller.function)
            && let Some(callee) = graph.callees_of(caller.function).filter_map(|callee| lowest[callee]).min()
            && callee.waves < caller.waves
        {
            problems.push((caller, callee));
        }
    }
    let label = |occupancy: Occupancy| {
        let (name, file) = program.describe(occupancy.function).unwrap_or_default();
        format!("'{name}' ({file}, occupancy {})", occupancy.waves)
    };
    program.objects.options.describe(problems, |(caller, callee)| {
        format!(
            "incompatible ABI occupancy in call from {} to {}; compile the callee for at least its caller's occupancy",
            label(caller),
            label(callee)
        )
    })
}

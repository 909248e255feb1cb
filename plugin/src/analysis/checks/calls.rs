//! Checks that everything a kernel can call is accounted for.

use crate::analysis::call_graph::CallGraph;
use crate::analysis::definitions::Junction;
use crate::analysis::explain::{Explainer, chains_from_kernels};
use crate::analysis::pointers;
use crate::base::ids::SymbolRef;
use crate::base::options::IndirectCalls;
use crate::elf::text;
use crate::model::Node;
use crate::model::needs::Traits;
use crate::model::walk;
use hashbrown::HashSet;
use rayon::prelude::*;

const ADD_RECORDS: &str = "compile the file that defines it with -mllvm -amdgpu-enable-object-linking (LLVM 23 or later), or link its bitcode";
const TRUST_TYPES: &str = "if no pointer leads to it, say so with --indirect-calls=typed";

/// A call whose callee's needs nobody knows.
enum UnknownCallee {
    WithoutRecords(Node),
    /// The symbol is no function of this link.
    Unresolved {
        caller: Node,
        callee: SymbolRef,
    },
}

pub fn missing_records(graph: &CallGraph) -> Vec<String> {
    let program = graph.program;
    let objects = program.objects;
    let mut problems: Vec<_> =
        called_without_records(graph).into_iter().map(UnknownCallee::WithoutRecords).collect();
    for references in program.references.iter() {
        for &(caller, callee) in &references.unresolved_calls {
            if graph.components.is_reached(caller) {
                problems.push(UnknownCallee::Unresolved { caller, callee });
            }
        }
    }

    let mut chain_to = chains_from_kernels(graph);
    let pointer_targets = graph.callees.row(program.definitions.junction(Junction::Any));
    objects.options.describe(problems, |problem| {
        let (name, chain, is_by_pointer) = match problem {
            UnknownCallee::WithoutRecords(node) => {
                (program.name_of(node), chain_to(node).to_string(), pointer_targets.contains(&node))
            }
            UnknownCallee::Unresolved { caller, callee } => {
                let name = objects.readable(callee);
                (name.clone(), format!("{} -> {name}", chain_to(caller)), false)
            }
        };
        let other_way = if is_by_pointer {
            TRUST_TYPES
        } else {
            "if it is an inline function, put a file compiled that way first"
        };
        format!(
            "a kernel can call '{name}', which has no resource records\n  reached by {chain}\n  {ADD_RECORDS}; {other_way}"
        )
    })
}

/// The functions without records that a kernel can call, unless it was compiled together with them.
fn called_without_records(graph: &CallGraph) -> Vec<Node> {
    let program = graph.program;
    let definitions = &program.definitions;
    let by_object = program.objects.summaries.par_with_ids().flat_map_iter(|(object, summary)| {
        let unrecorded = summary.functions.with_ids().filter(|(_, function)| !function.has_records);
        unrecorded.map(move |(function, _)| definitions.node(object, function))
    });
    let mut unrecorded: Vec<Node> = by_object.filter(|&node| graph.components.is_reached(node)).collect();
    if unrecorded.is_empty() {
        return unrecorded;
    }

    // A kernel's own function is reached without being called.
    let mut called = HashSet::new();
    for (caller, callees) in graph.callees.iter() {
        if graph.components.is_reached(caller) {
            let unit = program.closed_unit_of(caller);
            let is_outside = |callee: &Node| unit.is_none() || program.closed_unit_of(*callee) != unit;
            called.extend(callees.iter().copied().filter(is_outside));
        }
    }
    unrecorded.retain(|node| called.contains(node));
    unrecorded
}

/// A whole-program kernel has counted the pointers to its own file's functions, but not those of
/// another file without records.
pub fn pointers_between_whole_programs(graph: &CallGraph) -> Vec<String> {
    let program = graph.program;
    let definitions = &program.definitions;
    let mut targets = Vec::new();
    for &target in graph.callees.row(definitions.junction(Junction::Any)) {
        if let Some((owner, _)) = definitions.function(target) {
            targets.push((target, owner));
        }
    }
    if targets.is_empty() {
        return Vec::new();
    }

    let mut problems = Vec::new();
    for (object, references) in program.references.with_ids() {
        let mut kernels = definitions.kernel_ids.of(object);
        let Some(kernel) = kernels.find(|&id| pointers::may_hide_pointer_call(program, program.kernel(id)))
        else {
            continue;
        };
        let twins: HashSet<_> = references.twins.iter().collect();
        let uncounted = targets.iter().find(|(target, owner)| *owner != object && !twins.contains(target));
        if let Some(&(target, _)) = uncounted {
            problems.push((kernel, target));
        }
    }
    program.objects.options.describe(problems, |(kernel, target)| {
        let (name, file) = program.describe(target).unwrap_or_default();
        format!(
            "{} was compiled whole-program, but may call '{name}' ({file}) through a pointer, and that has no resource records\n  {ADD_RECORDS}; {TRUST_TYPES}",
            program.kernel_label(kernel)
        )
    })
}

/// Where LLVM has not placed a function's LDS, it only warns, and compiles the use to a trap.
pub fn lds_traps(graph: &CallGraph) -> Vec<String> {
    let program = graph.program;
    let reaches_trap = |node: Node| graph.total(node).traits.contains(Traits::LDS_TRAP);
    let problems = graph.kernel_nodes().filter(|&(_, node)| reaches_trap(node));
    let mut explainer = Explainer::new(graph);
    program.objects.options.describe(problems, |(kernel, node)| {
        let has_trap = |function: Node| graph.own_needs[function].traits.contains(Traits::LDS_TRAP);
        let path = walk::shortest_path([node], |caller| graph.callees_of(caller), has_trap).unwrap_or(vec![node]);
        format!(
            "{} can call '{}', whose use of LDS has been compiled to a trap, because LLVM did not place the variable\n  \
             reached by {}\n  \
             declare the variable in the kernel and pass its address, or leave out any -mllvm option that turns off the lowering of LDS",
            program.kernel_label(kernel),
            program.name_of(path[path.len() - 1]),
            explainer.chain(&path),
        )
    })
}

/// Under `--indirect-calls=typed`, a call with no target shows that some type id is wrong, unless there is
/// no other target either.
pub fn type_ids_without_target(graph: &CallGraph) -> Vec<String> {
    let program = graph.program;
    if program.objects.options.indirect_calls == IndirectCalls::All {
        return Vec::new();
    }
    let Some(example) = pointers::shared_targets(program).next() else { return Vec::new() };
    let mut chain_to = chains_from_kernels(graph);
    program.objects.options.describe(calls_without_target(graph), |(junction, type_id)| {
        format!(
            "an indirect call has no possible target under --indirect-calls=typed: no function with type id '{}' has its address taken\n  \
             made by {}\n  \
             a cast or an incomplete parameter type may hide that it calls another, such as '{}'; use --indirect-calls=all",
            text(type_id),
            chain_to(junction),
            program.name_of(example.function),
        )
    })
}

/// Such a call can only be dead, or go to another code object, which no linker can count.
pub fn pointers_to_nothing(graph: &CallGraph) -> Vec<String> {
    let mut chain_to = chains_from_kernels(graph);
    graph.program.objects.options.describe(calls_without_target(graph), |(junction, type_id)| {
        format!(
            "an indirect call has no possible target: no function with type id '{}' has its address taken\n  made by {}\n  \
             its callee's needs are not counted; link the file that takes the callee's address",
            text(type_id),
            chain_to(junction),
        )
    })
}

/// The junctions that a kernel reaches and that lead nowhere, each with its type id.
fn calls_without_target<'data>(graph: &CallGraph<'_, 'data>) -> Vec<(Node, &'data [u8])> {
    let mut found = Vec::new();
    for (&type_id, &junction) in &graph.program.definitions.type_nodes {
        if graph.components.is_reached(junction) && graph.callees.row(junction).is_empty() {
            found.push((junction, type_id));
        }
    }
    found.sort_unstable();
    found
}

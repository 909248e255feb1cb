//! The one rule for what a call through a pointer can reach: every function whose address is taken.
//!
//! A closed unit is a program of its own. The planner has seen to it that no pointer to its functions is
//! called outside, and that it calls no others. All the remaining code shares its pointers, which
//! `--indirect-calls=typed` narrows to the functions with the call's type id, or with none.
//!
//! An edge from each call to each target would make the graph quadratic, so calls go through junctions:
//!
//! ```text
//! caller -> Type("int(int)") -> f, g            with --indirect-calls=typed
//!                       \-> Any -> f, g, h      by default, since a cast can call h too
//! caller -> WithinUnit(its unit) -> i, j        in a closed unit
//! ```

use super::definitions::Junction;
use super::kernels::Kernel;
use super::program::Program;
use super::references::Taken;
use crate::base::options::IndirectCalls;
use crate::elf::descriptor;
use crate::model::Node;
use crate::model::cycles::Doubt;

pub struct PointerEdges {
    /// From junctions to their targets. A junction that leads nowhere gets no edge from another.
    pub edges: Vec<(Node, Node)>,
    /// Where the pointer calls of a whole-program kernel lead. It has counted its own file's functions, and
    /// a check refuses those of other files without records.
    pub from_whole_program: Vec<Node>,
}

/// The records of taken addresses have given the edges from each type id to its own functions already.
pub fn edges(program: &Program) -> PointerEdges {
    let definitions = &program.definitions;
    let untyped = definitions.junction(Junction::Untyped);
    let any_recorded = definitions.junction(Junction::AnyRecorded);
    let any = definitions.junction(Junction::Any);
    let ignores_types = program.objects.options.indirect_calls == IndirectCalls::All;

    // Put each function whose address is taken behind its junctions.
    let mut edges = Vec::new();
    for &unit in &definitions.closed_units {
        let junction = definitions.junction(Junction::WithinUnit(unit));
        let own = program.references[unit].taken.iter().filter(|taken| taken.is_within_unit);
        edges.extend(own.map(|taken| (junction, taken.function)));
    }
    let mut has_untyped = false;
    let mut has_recorded = false;
    let mut has_any = false;
    for taken in shared_targets(program) {
        if taken.has_records && !taken.has_type_id {
            edges.push((untyped, taken.function));
            has_untyped = true;
        }
        if ignores_types {
            edges.push((if taken.has_records { any_recorded } else { any }, taken.function));
            has_recorded |= taken.has_records;
            has_any = true;
        }
    }

    // Lead the calls to those junctions. The edges of `typed` are there under `all` too, so that a cycle
    // which only `all` has cannot lower the stack.
    let mut from_whole_program = Vec::new();
    let mut from_type_ids = Vec::new();
    if has_any {
        from_type_ids.push(any);
    }
    if has_recorded {
        edges.push((any, any_recorded));
        from_whole_program.push(any_recorded);
    }
    if has_untyped {
        from_type_ids.push(untyped);
        from_whole_program.push(untyped);
    }
    for &type_node in definitions.type_nodes.values() {
        edges.extend(from_type_ids.iter().map(|&junction| (type_node, junction)));
    }
    PointerEdges { edges, from_whole_program }
}

/// What a pointer can reach outside closed units, whatever its type.
pub fn shared_targets<'a>(program: &'a Program) -> impl Iterator<Item = &'a Taken> {
    program.references.iter().flat_map(|references| &references.taken).filter(|taken| !taken.is_within_unit)
}

/// Whether a kernel of which we have no facts may call through a pointer. LLVM gives every such kernel a
/// dynamic stack, but code object v4 cannot state one.
pub fn may_hide_pointer_call(program: &Program, kernel: &Kernel) -> bool {
    let objects = program.objects;
    let (Some(code), Some(function)) = (kernel.code_symbol, kernel.function) else { return false };
    let summary = &objects.summaries[code.object];
    let has_dynamic_stack = kernel.descriptor(objects).get(descriptor::DYNAMIC_STACK) == 1;
    !summary.functions[function].has_facts
        && (has_dynamic_stack || !objects.target.can_state_dynamic_stack())
        && summary.code(function).has_call()
}

pub fn doubt(program: &Program, node: Node) -> Doubt {
    match program.definitions.junction_at(node) {
        None | Some(Junction::WithoutFacts(_)) => Doubt::None,
        Some(Junction::Type(_) | Junction::Untyped) => Doubt::PointerOfType,
        Some(Junction::Any | Junction::AnyRecorded | Junction::WithinUnit(_)) => Doubt::AnyPointer,
    }
}

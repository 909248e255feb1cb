//! The call graph, and what each kernel needs with everything that it can reach.
//!
//! An edge from each indirect call to each possible target would make the graph quadratic. So a call
//! has one edge to a junction for its type id, which has an edge to each function with that id:
//!
//! ```text
//! kernel -> Type("int(int)") -> f, g          with --indirect-calls=typed
//!                   \-> Any -> f, g, h        by default, since a cast can call h too
//! ```
//!
//! Building it and adding up the needs takes time linear in the functions and their references.

use super::definitions::Junction;
use super::kernels::Kernel;
use super::program::Program;
use super::resources;
use crate::base::ids::IdVec;
use crate::base::options::IndirectCalls;
use crate::base::phase;
use crate::elf::descriptor;
use crate::model::graph::{ComponentId, Components};
use crate::model::needs::{self, Needs, Traits};
use crate::model::{Callees, KernelId, Node};
use rayon::prelude::*;

pub struct CallGraph<'a, 'data> {
    pub program: &'a Program<'a, 'data>,
    pub indirect_calls: IndirectCalls,
    pub callees: Callees,
    pub components: Components<Node>,
    /// What each function needs itself, and what each component needs with all that it reaches.
    pub own_needs: IdVec<Node, Needs>,
    pub total_needs: IdVec<ComponentId, Needs>,
    /// Each kernel's function. Absent for a kernel that was compiled whole-program and reaches nothing
    /// that the compiler has not counted, which is left as it is.
    pub roots: IdVec<KernelId, Option<Node>>,
    /// Every kernel's function, whole-program or not.
    pub entries: Vec<Node>,
}

impl<'a, 'data> CallGraph<'a, 'data> {
    pub fn new(program: &'a Program<'a, 'data>, indirect_calls: IndirectCalls) -> Self {
        phase!("Build call graph");
        let kernels = &program.definitions.kernels;
        let starts: Vec<_> = kernels.par_iter().with_min_len(1024).map(|it| start(program, it)).collect();
        let entries: Vec<_> = starts.iter().flatten().map(|it| it.node).collect();
        let ((callees, components), own_needs) = rayon::join(
            || {
                let added = added_edges(program, &starts, indirect_calls);
                let calls = program.references.iter().flat_map(|it| &it.calls).chain(&added).copied();
                let callees = Callees::from_pairs(program.definitions.node_count(), calls);
                let components = Components::find(&callees, entries.iter().copied());
                (callees, components)
            },
            || own_needs(program, &starts),
        );
        let total_needs = needs::propagate(&own_needs, &callees, &components);
        let is_linked =
            |node: &Node| total_needs[components.of(*node)].traits.contains(Traits::OBJECT_LINKED);
        let roots = starts.iter().map(|it| it.as_ref().map(|it| it.node).filter(is_linked)).collect();
        Self { program, indirect_calls, callees, components, own_needs, total_needs, roots, entries }
    }

    pub fn total(&self, node: Node) -> &Needs {
        &self.total_needs[self.components.of(node)]
    }

    /// Whether a function that can be called through a pointer can also make such a call.
    pub fn has_cycle_through_pointers(&self) -> bool {
        let any = self.program.definitions.junction(Junction::AnyRecorded);
        self.components.is_reached(any) && self.components.members.row(self.components.of(any)).len() > 1
    }
}

/// Where a kernel enters the graph.
struct Start {
    node: Node,
    /// How the descriptor says that it runs.
    mode: Traits,
    whole_program: Option<Box<WholeProgram>>,
}

struct WholeProgram {
    /// What its descriptor and metadata state.
    needs: Needs,
    /// The junction of its file's device functions, if it makes any call.
    callees: Option<Node>,
    may_call_by_pointer: bool,
}

fn start(program: &Program, kernel: &Kernel) -> Option<Start> {
    let (objects, (node, function)) = (program.objects, program.kernel_function(kernel)?);
    let mode = kernel.mode(objects);
    let wave_size = if mode.wave_size == 32 { Traits::WAVE32 } else { Traits::WAVE64 };
    let unit = if mode.cu_mode { Traits::CU_MODE } else { Traits::FULL_SIMD_MODE };
    let whole_program = || {
        let object = kernel.code_symbol?.object;
        let has_call = objects.summaries[object].code(kernel.function?).has_call();
        Some(Box::new(WholeProgram {
            needs: resources::stated_needs(objects, kernel),
            callees: has_call.then(|| program.definitions.junction(Junction::Unrecorded(object))),
            may_call_by_pointer: may_call_by_pointer(program, kernel),
        }))
    };
    Some(Start {
        node,
        mode: wave_size | unit,
        whole_program: if function.has_records { None } else { whole_program() },
    })
}

/// For a kernel without records. LLVM gives a dynamic stack to every kernel that reaches an indirect
/// call, but code object v4 cannot state one.
pub fn may_call_by_pointer(program: &Program, kernel: &Kernel) -> bool {
    let objects = program.objects;
    let (Some(code), Some(function)) = (kernel.code_symbol, kernel.function) else { return false };
    let has_dynamic_stack = kernel.descriptor(objects).get(descriptor::DYNAMIC_STACK) == 1;
    (has_dynamic_stack || !objects.target.can_state_dynamic_stack())
        && !objects.unit(code.object).is_some_and(|it| it.is_closed)
        && objects.summaries[code.object].code(function).has_call()
}

/// The edges that no single object gives. A junction that leads nowhere gets no edge into it.
fn added_edges(
    program: &Program,
    starts: &[Option<Start>],
    indirect_calls: IndirectCalls,
) -> Vec<(Node, Node)> {
    let [untyped, any_recorded, any] =
        [Junction::Untyped, Junction::AnyRecorded, Junction::Any].map(|it| program.definitions.junction(it));
    let is_wide = indirect_calls == IndirectCalls::All;
    let mut edges = Vec::new();
    for taken in program.references.iter().flat_map(|it| &it.taken) {
        edges.extend((taken.has_records && !taken.has_type_id).then_some((untyped, taken.function)));
        edges.extend(is_wide.then_some((if taken.has_records { any_recorded } else { any }, taken.function)));
    }
    let leads_somewhere = |edges: &[(Node, Node)], junction: Node| {
        edges.iter().any(|(from, _)| *from == junction).then_some(junction)
    };
    let for_whole_program = leads_somewhere(&edges, if is_wide { any_recorded } else { untyped });
    edges.extend(for_whole_program.filter(|_| is_wide).map(|it| (any, it)));
    if let Some(targets) = leads_somewhere(&edges, if is_wide { any } else { untyped }) {
        edges.extend(program.definitions.type_nodes.values().map(|&type_node| (type_node, targets)));
    }
    for (node, kernel) in starts.iter().flatten().filter_map(|it| Some((it.node, it.whole_program.as_ref()?)))
    {
        let by_pointer = for_whole_program.filter(|_| kernel.may_call_by_pointer);
        edges.extend(kernel.callees.into_iter().chain(by_pointer).map(|callee| (node, callee)));
    }
    edges
}

fn own_needs(program: &Program, starts: &[Option<Start>]) -> IdVec<Node, Needs> {
    let mut own = IdVec::from(Vec::with_capacity(program.definitions.node_count()));
    for summary in program.objects.summaries.iter() {
        let printf = if summary.metadata.printf.is_empty() { Traits::empty() } else { Traits::PRINTF };
        own.raw.extend(
            summary.functions.iter().map(|it| Needs { traits: it.needs.traits | printf, ..it.needs }),
        );
    }
    own.raw.resize(program.definitions.node_count(), Needs::default());
    // Code without records can still hold the address of a variable that the linker places.
    for found in program.references.iter().filter(|it| !it.untracked_uses.is_empty()) {
        found.uses.iter().for_each(|&(user, _)| own[user].traits |= Traits::OBJECT_LINKED);
    }
    for start in starts.iter().flatten() {
        let needs: &mut Needs = &mut own[start.node];
        if let Some(kernel) = &start.whole_program {
            *needs = needs.union(kernel.needs);
        }
        for choice in [Traits::WAVE32 | Traits::WAVE64, Traits::FULL_SIMD_MODE | Traits::CU_MODE] {
            if !needs.traits.intersects(choice) {
                needs.traits |= start.mode & choice;
            }
        }
    }
    own
}

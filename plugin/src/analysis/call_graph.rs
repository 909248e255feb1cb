//! The call graph of the whole link, and what each kernel needs with everything that it can reach.
//!
//! `references.rs` gives the edges of each object, and `pointers.rs` those between calls through pointers
//! and their targets. Building the graph and adding up the needs takes time linear in the functions and
//! their references.

use super::definitions::Junction;
use super::kernels::Kernel;
use super::pointers;
use super::program::Program;
use super::resources;
use crate::base::ids::{IdVec, ObjectId};
use crate::base::phase;
use crate::model::cycles::{self, Counted};
use crate::model::graph::{ComponentId, Components};
use crate::model::needs::{self, Needs, Traits};
use crate::model::rows::Rows;
use crate::model::{Callees, KernelId, Node};
use rayon::prelude::*;
use std::sync::OnceLock;

pub struct CallGraph<'a, 'data> {
    pub program: &'a Program<'a, 'data>,
    pub callees: Callees,
    pub components: Components<Node>,
    /// What each function needs itself.
    pub own_needs: IdVec<Node, Needs>,
    /// It is added up when first wanted, so that placing LDS need not wait for it.
    total_needs: OnceLock<IdVec<ComponentId, Needs>>,
    /// Each kernel's function, unless its descriptor points at none.
    pub entries: IdVec<KernelId, Option<Node>>,
    /// The same, but only for the kernels that reach object-linked code. The compiler has laid out the LDS
    /// of the others, and has counted their registers.
    pub object_linked: IdVec<KernelId, Option<Node>>,
}

impl<'a, 'data> CallGraph<'a, 'data> {
    pub fn new(program: &'a Program<'a, 'data>) -> Self {
        phase!("Build call graph");
        let kernels = program.definitions.kernels.par_iter().with_min_len(1024);
        let starts: Vec<_> = kernels.map(|kernel| Start::of(program, kernel)).collect();
        let entries: IdVec<KernelId, _> = starts.iter().map(|start| Some(start.as_ref()?.node)).collect();

        let find_components = || {
            let callees = callees(program, &starts);
            let components = Components::find(&callees, entries.iter().flatten().copied());
            (callees, components)
        };
        let ((callees, components), own_needs) = rayon::join(find_components, || own_needs(program, &starts));
        let object_linked = object_linked(&entries, &own_needs, &callees, &components);
        Self { program, callees, components, own_needs, total_needs: OnceLock::new(), entries, object_linked }
    }

    /// What each component needs, with all that it reaches.
    pub fn total_needs(&self) -> &IdVec<ComponentId, Needs> {
        self.total_needs.get_or_init(|| self.add_up(&self.own_needs))
    }

    fn add_up(&self, own_needs: &IdVec<Node, Needs>) -> IdVec<ComponentId, Needs> {
        let doubt = |node| pointers::doubt(self.program, node);
        needs::propagate(own_needs, &self.callees, &self.components, &doubt)
    }

    /// Of a node that a kernel reaches.
    pub fn total(&self, node: Node) -> &Needs {
        &self.total_needs()[self.components.of(node)]
    }

    pub fn callees_of(&self, node: Node) -> impl Iterator<Item = Node> + '_ {
        self.callees.row(node).iter().copied()
    }

    pub fn kernel_nodes(&self) -> impl Iterator<Item = (KernelId, Node)> + '_ {
        self.entries.with_ids().filter_map(|(kernel, entry)| Some((kernel, (*entry)?)))
    }

    /// The nodes that some kernel reaches, callees first.
    pub fn reached_nodes(&self) -> impl Iterator<Item = Node> + Clone + '_ {
        self.components.members.iter().flat_map(|(_, members)| members).copied()
    }

    /// Whether two reached nodes can each lead to the other.
    pub fn are_in_one_component(&self, first: Node, second: Node) -> bool {
        self.components.of(first) == self.components.of(second)
    }

    /// The frames of a component that its total includes.
    pub fn counted_frames(&self, component: ComponentId) -> Counted {
        let doubt = |node| pointers::doubt(self.program, node);
        cycles::counted_frames(self.components.members.row(component), &self.own_needs, &self.callees, &doubt)
    }

    /// The totals if each frame of a closed unit takes the most padding that it can. `None` if no frame has any.
    pub fn padded_totals(&self) -> Option<IdVec<ComponentId, Needs>> {
        let definitions = &self.program.definitions;
        let mut padded = None;
        for &unit in &definitions.closed_units {
            for &(function, padding) in &self.program.objects.summaries[unit].frame_padding {
                let own_needs = padded.get_or_insert_with(|| self.own_needs.clone());
                own_needs[definitions.node(unit, function)].stack += padding;
            }
        }
        Some(self.add_up(&padded?))
    }
}

/// Where a kernel enters the graph.
struct Start {
    node: Node,
    /// How the descriptor says that it runs.
    mode: Traits,
    whole_program: Option<Box<WholeProgram>>,
}

/// What stands in for the records of a kernel that has none.
struct WholeProgram {
    /// The object with its code.
    object: ObjectId,
    /// What its descriptor and metadata state, as far as its facts don't know better.
    needs: Needs,
    /// The junction of its file's functions without facts, if it makes any call.
    callees: Option<Node>,
    may_call_by_pointer: bool,
}

impl Start {
    fn of(program: &Program, kernel: &Kernel) -> Option<Self> {
        let objects = program.objects;
        let (node, function) = program.kernel_function(kernel)?;
        let stated_mode = kernel.mode(objects);
        let mut mode = if stated_mode.wave_size == 32 { Traits::WAVE32 } else { Traits::WAVE64 };
        mode |= if stated_mode.cu_mode { Traits::CU_MODE } else { Traits::FULL_SIMD_MODE };
        if function.has_records {
            return Some(Self { node, mode, whole_program: None });
        }

        let mut needs = resources::stated_needs(objects, kernel);
        if function.has_facts {
            // The facts have the kernel's own frame, and its own registers if they differ from the total.
            let has_own_registers = function.needs.vgprs != 0 || function.needs.sgprs != 0;
            needs = if has_own_registers {
                Needs::default()
            } else {
                Needs { stack: 0, traits: Traits::empty(), ..needs }
            };
        }
        let object = kernel.code_symbol?.object;
        let has_call = objects.summaries[object].code(kernel.function?).has_call();
        let whole_program = WholeProgram {
            object,
            needs,
            callees: has_call.then(|| program.definitions.junction(Junction::WithoutFacts(object))),
            may_call_by_pointer: pointers::may_hide_pointer_call(program, kernel),
        };
        Some(Self { node, mode, whole_program: Some(Box::new(whole_program)) })
    }
}

fn callees(program: &Program, starts: &[Option<Start>]) -> Callees {
    let pointers::PointerEdges { edges, from_whole_program } = pointers::edges(program);
    let mut kernel_edges = Vec::new();
    for start in starts.iter().flatten() {
        let Some(kernel) = &start.whole_program else { continue };
        let by_pointer = if kernel.may_call_by_pointer { &from_whole_program[..] } else { &[] };
        for &junction in kernel.callees.iter().chain(by_pointer) {
            kernel_edges.push((kernel.object, (start.node, junction)));
        }
    }
    let kernel_edges = Rows::from_pairs(program.references.len(), kernel_edges.iter().copied());
    let calls_of =
        |object: ObjectId| program.references[object].calls.iter().chain(kernel_edges.row(object)).copied();
    program.definitions.rows_by_node(calls_of, &edges)
}

/// The entries of the kernels that reach object-linked code.
fn object_linked(
    entries: &IdVec<KernelId, Option<Node>>,
    own_needs: &IdVec<Node, Needs>,
    callees: &Callees,
    components: &Components<Node>,
) -> IdVec<KernelId, Option<Node>> {
    let is_object_linked = |node: Node| own_needs[node].traits.contains(Traits::OBJECT_LINKED);
    if entries.par_iter().with_min_len(4096).flatten().all(|&node| is_object_linked(node)) {
        return entries.clone();
    }
    let mut reaches = IdVec::<ComponentId, bool>::default();
    for (component, members) in components.members.iter() {
        let is_below =
            components.called_by(component, callees).any(|callee| reaches.get(callee) == Some(&true));
        reaches.push(is_below || members.iter().any(|&node| is_object_linked(node)));
    }
    entries.iter().map(|entry| entry.filter(|&node| reaches[components.of(node)])).collect()
}

fn own_needs(program: &Program, starts: &[Option<Start>]) -> IdVec<Node, Needs> {
    let node_count = program.definitions.node_count();
    let mut own = IdVec::<Node, Needs>::from(Vec::with_capacity(node_count));
    for summary in program.objects.summaries.iter() {
        let printf = if summary.metadata.printf.is_empty() { Traits::empty() } else { Traits::PRINTF };
        for function in summary.functions.iter() {
            own.push(Needs { traits: function.needs.traits | printf, ..function.needs });
        }
    }
    // Junctions need nothing.
    own.raw.resize(node_count, Needs::default());

    // Code without records can still hold the address of a variable that the linker places.
    for references in program.references.iter() {
        if !references.untracked_uses.is_empty() {
            for &(user, _) in &references.uses {
                own[user].traits |= Traits::OBJECT_LINKED;
            }
        }
    }

    // A kernel's descriptor fills in what its records or facts don't say.
    for start in starts.iter().flatten() {
        let needs = &mut own[start.node];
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

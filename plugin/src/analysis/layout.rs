//! Lays out LDS and numbers the named barriers. `model/place.rs` has the method.

use super::call_graph::CallGraph;
use super::definitions::{Variable, VariableId, VariableKind};
use super::kernels::Kernel;
use super::program::Program;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{IdVec, ObjectId};
use crate::base::options::Options;
use crate::base::phase;
use crate::elf::symbol::NAMED_BARRIER_PREFIX;
use crate::elf::{descriptor, text};
use crate::model::dynamic::place_dynamic;
use crate::model::place::{self, Placement, Shape, Shapes};
use crate::model::rows::Rows;
use crate::model::usage::{MAX_SET_ENTRIES, Usage, UseGraph};
use crate::model::{KernelId, Node, Slot};

/// Barrier 0 is the workgroup's own.
const FIRST_BARRIER: u64 = 1;
const BYTES_PER_BARRIER: u64 = 16;
const BARRIER_ADDRESS_BASE: u64 = 0x80_2000;

pub struct Layout<'data> {
    pub lds: Pool<'data>,
    /// Measured in ids.
    pub barriers: Pool<'data>,
    /// Each variable's place in its pool.
    slots: IdVec<VariableId, Slot>,
    pub has_dynamic_lds: bool,
}

/// Things that compete for addresses.
#[derive(Default)]
pub struct Pool<'data> {
    pub variables: IdVec<Slot, VariableId>,
    pub shapes: Shapes<'data>,
    /// What each node uses itself. This and `usage` are absent if the pool is empty.
    pub uses: Option<Rows<Node, Slot>>,
    usage: Option<Usage>,
    /// What counts as used by every kernel.
    everywhere: Vec<Slot>,
    /// Until the pool is placed, its ends are what the compiler has taken.
    pub placement: Placement,
}

impl<'data> Layout<'data> {
    /// All that can be known without the call graph.
    pub fn unplaced(program: &Program<'_, 'data>) -> Self {
        let objects = program.objects;

        // Sort the variables into their two pools.
        let mut lds = Pool::default();
        let mut barriers = Pool::default();
        let mut slots = IdVec::from(Vec::with_capacity(program.definitions.variables.len()));
        for (id, variable) in program.definitions.variables.with_ids() {
            let (size, alignment) = match variable.kind {
                VariableKind::Lds => (variable.size, variable.alignment),
                VariableKind::SizedBarrier => (variable.size.div_ceil(BYTES_PER_BARRIER).max(1), 1),
                VariableKind::UnsizedBarrier => {
                    (given_slots(objects.options, variable).unwrap_or(1).into(), 1)
                }
            };
            let pool = if variable.is_barrier() { &mut barriers } else { &mut lds };
            slots.push(pool.variables.push(id));
            pool.shapes.push(Shape { size, alignment, name: variable.name });
        }

        lds.find_uses(program, &slots);
        barriers.find_uses(program, &slots);

        // What the compiler has placed for a kernel stays where it is.
        let kernels = &program.definitions.kernels;
        lds.placement.ends = kernels.iter().map(|kernel| kernel.reserved_lds.into()).collect();
        barriers.placement.ends =
            kernels.iter().map(|kernel| FIRST_BARRIER + own_barriers(program, kernel)).collect();
        let has_dynamic_lds = lds.shapes.iter().any(Shape::is_dynamic);
        Self { lds, barriers, slots, has_dynamic_lds }
    }

    pub fn place(&mut self, graph: &CallGraph) -> Result {
        self.lds.place(graph, 0)?;
        self.barriers.place(graph, FIRST_BARRIER)
    }

    /// The value of a variable's symbol.
    pub fn value(&self, variable: VariableId, kind: VariableKind) -> u64 {
        let slot = self.slots[variable];
        match kind {
            VariableKind::Lds => self.lds.placement.addresses[slot],
            VariableKind::SizedBarrier => BARRIER_ADDRESS_BASE | self.barriers.placement.addresses[slot] << 4,
            VariableKind::UnsizedBarrier => self.barriers.placement.addresses[slot],
        }
    }

    pub fn lds_bytes(&self, kernel: KernelId) -> u64 {
        self.lds.placement.ends[kernel]
    }

    pub fn highest_barrier(&self, kernel: KernelId) -> u64 {
        self.barriers.placement.ends[kernel] - FIRST_BARRIER
    }

    pub fn uses_dynamic_lds(&self, kernel: KernelId) -> bool {
        self.has_dynamic_lds && self.lds.used_by(kernel).any(|slot| self.lds.shapes[slot].is_dynamic())
    }

    /// Whether a kernel's body addresses this dynamic array from the kernel's own base.
    pub fn is_own_dynamic(&self, kernel: KernelId, variable: VariableId) -> bool {
        let slot = self.slots[variable];
        let usage = self.lds.usage.as_ref();
        self.lds.shapes[slot].is_dynamic() && usage.is_some_and(|usage| usage.own.row(kernel).contains(&slot))
    }
}

impl Pool<'_> {
    /// `slots` has the variables of both pools.
    fn find_uses(&mut self, program: &Program, slots: &IdVec<VariableId, Slot>) {
        let Some(&first) = self.variables.first() else { return };
        let slot_here = |variable: VariableId| {
            Some(slots[variable]).filter(|&slot| self.variables.get(slot) == Some(&variable))
        };
        let uses_of = |object: ObjectId| {
            program.references[object]
                .uses
                .iter()
                .filter_map(|&(node, variable)| Some((node, slot_here(variable)?)))
        };
        self.uses = Some(program.definitions.rows_by_node(uses_of, &[]));

        // If the compiler records no uses at all, every kernel has to make room for everything.
        let is_of_barriers = program.definitions.variables[first].is_barrier();
        let has_records = program.references.iter().any(|references| {
            if is_of_barriers { references.records_barrier_uses } else { references.records_lds_uses }
        });
        self.everywhere = if has_records {
            let untracked = program.references.iter().flat_map(|references| &references.untracked_uses);
            untracked.filter_map(|&variable| slot_here(variable)).collect()
        } else {
            self.variables.ids().collect()
        };
    }

    /// `origin` is as in `place::place`.
    fn place(&mut self, graph: &CallGraph, origin: u64) -> Result {
        let Some(uses) = &self.uses else { return Ok(()) };
        let usage = {
            phase!("Find each kernel's variables");
            let found = Usage::find(&UseGraph {
                callees: &graph.callees,
                components: &graph.components,
                roots: &graph.object_linked,
                uses,
                everywhere: &self.everywhere,
                is_per_kernel: &self.shapes.iter().map(Shape::is_dynamic).collect(),
            });
            found.map_err(|_| too_many_uses(graph.program, self.variables.raw[0]))?
        };
        let layout = graph.program.objects.options.lds_layout;
        self.placement = place::place(&self.shapes, &usage, &self.placement.ends, origin, layout);
        place_dynamic(&self.shapes, &usage, layout, &mut self.placement);
        self.usage = Some(usage);
        Ok(())
    }

    /// Whether a node uses anything of the pool itself.
    pub fn is_used_by(&self, node: Node) -> bool {
        self.uses.as_ref().is_some_and(|uses| !uses.row(node).is_empty())
    }

    /// A dynamic array can come twice.
    pub fn used_by(&self, kernel: KernelId) -> impl Iterator<Item = Slot> + '_ {
        self.usage.iter().flat_map(move |usage| usage.of_kernel(kernel))
    }
}

/// The barriers that the compiler has numbered itself, for a kernel without records.
fn own_barriers(program: &Program, kernel: &Kernel) -> u64 {
    let objects = program.objects;
    if !objects.target.gpu.named_barriers
        || program.kernel_function(kernel).is_none_or(|(_, function)| function.has_records)
    {
        return 0;
    }
    (kernel.descriptor(objects).get(descriptor::BARRIER_BLOCKS) * descriptor::BARRIERS_PER_BLOCK).into()
}

fn too_many_uses(program: &Program, example: VariableId) -> Error {
    let symbol = program.definitions.variables[example].symbol;
    let message = format!(
        "the kernels reach LDS variables, such as '{}' ({}), in more than {MAX_SET_ENTRIES} combinations, which is the limit; \
         link fewer kernels into each code object",
        program.objects.readable(symbol),
        program.objects.file_name(symbol.object)
    );
    Error::new(ErrorKind::ResourceLimit, message)
}

pub fn given_slots(options: &Options, barrier: &Variable) -> Option<u32> {
    let mut given = options.barrier_slots.iter().rev();
    let named =
        given.clone().find(|(name, _)| name.as_ref().is_some_and(|name| is_named(options, barrier, name)));
    named.or_else(|| given.find(|(name, _)| name.is_none())).map(|(_, slots)| *slots)
}

/// The symbol's prefix, its mangling and the hash that makes a `static` unique may be left out.
pub fn is_named(options: &Options, barrier: &Variable, wanted: &str) -> bool {
    [text(barrier.name).into_owned(), options.readable(barrier.name)].iter().any(|name| {
        let short = name[NAMED_BARRIER_PREFIX.len()..].trim_start_matches('.');
        name == wanted || short == wanted || short.rsplit_once('.').is_some_and(|(stem, _)| stem == wanted)
    })
}

//! Lays out LDS and numbers the named barriers. `model/place.rs` has the method.

use super::call_graph::CallGraph;
use super::definitions::{Variable, VariableId, VariableKind};
use super::kernels::Kernel;
use super::program::Program;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::IdVec;
use crate::base::options::{LdsLayout, Options};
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
    has_dynamic_lds: bool,
}

/// Things that compete for addresses.
#[derive(Default)]
pub struct Pool<'data> {
    pub variables: IdVec<Slot, VariableId>,
    pub shapes: Shapes<'data>,
    /// What each node uses itself. This and `usage` are absent if the pool is empty.
    pub uses: Option<Rows<Node, Slot>>,
    usage: Option<Usage>,
    pub placement: Placement,
}

impl<'data> Layout<'data> {
    pub fn new(graph: &CallGraph<'_, 'data>, diagnostics: &Diagnostics) -> Result<Self> {
        phase!("Place LDS and barriers");
        let program = graph.program;
        let objects = program.objects;
        check_barrier_lengths(program)?;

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

        // What the compiler has placed for a kernel stays where it is.
        let kernels = &program.definitions.kernels;
        lds.place(graph, &slots, kernels.iter().map(|kernel| kernel.reserved_lds.into()).collect(), 0)?;
        let reserved_barriers = kernels.iter().map(|kernel| FIRST_BARRIER + own_barriers(program, kernel));
        barriers.place(graph, &slots, reserved_barriers.collect(), FIRST_BARRIER)?;

        let has_dynamic_lds = lds.shapes.iter().any(Shape::is_dynamic);
        let layout = Self { lds, barriers, slots, has_dynamic_lds };
        diagnostics.warn_all(layout.split_dynamic_arrays(program));
        Ok(layout)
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

    fn split_dynamic_arrays(&self, program: &Program) -> Vec<String> {
        let options = program.objects.options;
        let lds = &self.lds;
        if options.lds_layout != LdsLayout::Frontier || !self.has_dynamic_lds {
            return Vec::new();
        }
        let mut problems = Vec::new();
        for kernel in program.definitions.kernels.ids() {
            let is_off_base = |&slot: &Slot| {
                lds.shapes[slot].is_dynamic() && lds.placement.addresses[slot] != self.lds_bytes(kernel)
            };
            if let Some(array) = lds.used_by(kernel).find(is_off_base) {
                problems.push((kernel, array));
            }
        }
        options.describe(problems, |(kernel, array)| {
            format!(
                "in {}, dynamic LDS array '{}' starts at {}, but the launch's dynamic bytes start at {}; \
                 --lds-layout=packed gives all of a kernel's dynamic arrays one address",
                program.kernel_label(kernel),
                options.readable(lds.shapes[array].name),
                lds.placement.addresses[array],
                self.lds_bytes(kernel),
            )
        })
    }
}

impl Pool<'_> {
    /// `slots` has the variables of both pools. `reserved` and `origin` are as in `place::place`.
    fn place(
        &mut self,
        graph: &CallGraph,
        slots: &IdVec<VariableId, Slot>,
        reserved: IdVec<KernelId, u64>,
        origin: u64,
    ) -> Result {
        if self.variables.is_empty() {
            self.placement.ends = reserved;
            return Ok(());
        }
        let (uses, usage) = self.find_usage(graph, slots)?;
        let layout = graph.program.objects.options.lds_layout;
        self.placement = place::place(&self.shapes, &usage, &reserved, origin, layout);
        place_dynamic(&self.shapes, &usage, layout, &mut self.placement);
        self.uses = Some(uses);
        self.usage = Some(usage);
        Ok(())
    }

    fn find_usage(
        &self,
        graph: &CallGraph,
        slots: &IdVec<VariableId, Slot>,
    ) -> Result<(Rows<Node, Slot>, Usage)> {
        phase!("Find each kernel's variables");
        let program = graph.program;
        let slot_here = |variable: VariableId| {
            Some(slots[variable]).filter(|&slot| self.variables.get(slot) == Some(&variable))
        };
        let all_uses = program.references.iter().flat_map(|references| &references.uses);
        let pairs = all_uses.filter_map(|&(node, variable)| Some((node, slot_here(variable)?)));
        let uses = Rows::from_pairs(graph.callees.len(), pairs);

        // If the compiler records no uses at all, every kernel has to make room for everything.
        let first = self.variables.raw[0];
        let is_of_barriers = program.definitions.variables[first].is_barrier();
        let has_records = program.references.iter().any(|references| {
            if is_of_barriers { references.records_barrier_uses } else { references.records_lds_uses }
        });
        let everywhere: Vec<Slot> = if has_records {
            let untracked = program.references.iter().flat_map(|references| &references.untracked_uses);
            untracked.filter_map(|&variable| slot_here(variable)).collect()
        } else {
            self.variables.ids().collect()
        };

        let usage = Usage::find(&UseGraph {
            callees: &graph.callees,
            components: &graph.components,
            roots: &graph.object_linked,
            uses: &uses,
            everywhere: &everywhere,
            is_per_kernel: &self.shapes.iter().map(Shape::is_dynamic).collect(),
        });
        Ok((uses, usage.map_err(|_| too_many_uses(program, first))?))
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

fn given_slots(options: &Options, barrier: &Variable) -> Option<u32> {
    let mut given = options.barrier_slots.iter().rev();
    let named =
        given.clone().find(|(name, _)| name.as_ref().is_some_and(|name| is_named(options, barrier, name)));
    named.or_else(|| given.find(|(name, _)| name.is_none())).map(|(_, slots)| *slots)
}

/// The symbol's prefix, its mangling and the hash that makes a `static` unique may be left out.
fn is_named(options: &Options, barrier: &Variable, wanted: &str) -> bool {
    [text(barrier.name).into_owned(), options.readable(barrier.name)].iter().any(|name| {
        let short = name[NAMED_BARRIER_PREFIX.len()..].trim_start_matches('.');
        name == wanted || short == wanted || short.rsplit_once('.').is_some_and(|(stem, _)| stem == wanted)
    })
}

fn check_barrier_lengths(program: &Program) -> Result {
    let objects = program.objects;
    let options = objects.options;
    let barriers: Vec<&Variable> =
        program.definitions.variables.iter().filter(|variable| variable.is_barrier()).collect();
    let label = |barrier: &Variable| {
        format!("'{}' ({})", text(barrier.name), objects.file_name(barrier.symbol.object))
    };

    // A misspelt name would leave an array with the one id that the rest get.
    for name in options.barrier_slots.iter().filter_map(|(name, _)| name.as_ref()) {
        if !barriers.iter().any(|barrier| is_named(options, barrier, name)) {
            let known = options.describe(barriers.iter().copied(), label).join(", ");
            let way_out = if known.is_empty() {
                "the link has none, so leave the option out".to_owned()
            } else {
                format!("name one of {known}")
            };
            let message = format!("--barrier-slots names '{name}', which is not a named barrier; {way_out}");
            return Err(Error::new(ErrorKind::Usage, message));
        }
    }

    let lacks_length = |barrier: &&Variable| {
        barrier.kind == VariableKind::UnsizedBarrier && given_slots(options, barrier).is_none()
    };
    let names = options.describe(barriers.iter().copied().filter(lacks_length), label);
    if names.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the objects don't record how many ids these named barriers need: {}; \
         give an array's length with --barrier-slots=NAME=N, and say that the rest are single with --barrier-slots=1",
        names.join(", ")
    );
    Err(Error::new(ErrorKind::MissingRecords, message))
}

//! Lays out LDS and numbers the named barriers. `model/place.rs` has the method.

use super::call_graph::CallGraph;
use super::definitions::{Variable, VariableId, VariableKind};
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
        let (program, objects) = (graph.program, graph.program.objects);
        check_barrier_lengths(program, diagnostics)?;
        let mut pools = [(); 2].map(|()| (IdVec::default(), IdVec::default()));
        let mut slots = IdVec::from(Vec::with_capacity(program.definitions.variables.len()));
        for (id, variable) in program.definitions.variables.with_ids() {
            let (variables, shapes) = &mut pools[usize::from(variable.is_barrier())];
            slots.push(variables.push(id));
            let (size, alignment) = match variable.kind {
                VariableKind::Lds => (variable.size, variable.alignment),
                VariableKind::SizedBarrier => (variable.size.div_ceil(BYTES_PER_BARRIER).max(1), 1),
                VariableKind::UnsizedBarrier => {
                    (given_slots(objects.options, variable).unwrap_or(1).into(), 1)
                }
            };
            shapes.push(Shape { size, alignment, name: variable.name });
        }
        let [lds, barriers] = pools;

        let kernels = program.definitions.kernels.iter();
        let lds =
            Pool::place(graph, &slots, lds, kernels.clone().map(|it| it.reserved_lds.into()).collect(), 0)?;
        // A whole-program kernel has numbered its own barriers.
        let own_barriers = |kernel| match objects.target.gpu.named_barriers
            && program.kernel_function(kernel).is_some_and(|(_, it)| !it.has_records)
        {
            true => {
                kernel.descriptor(objects).get(descriptor::BARRIER_BLOCKS) * descriptor::BARRIERS_PER_BLOCK
            }
            false => 0,
        };
        let reserved = kernels.map(|it| FIRST_BARRIER + u64::from(own_barriers(it))).collect();
        let barriers = Pool::place(graph, &slots, barriers, reserved, FIRST_BARRIER)?;

        let layout = Self { has_dynamic_lds: lds.shapes.iter().any(|it| it.size == 0), lds, barriers, slots };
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
        self.has_dynamic_lds && self.lds.used_by(kernel).any(|slot| self.lds.shapes[slot].size == 0)
    }

    /// Whether a kernel's body addresses this dynamic array from the kernel's own base.
    pub fn is_own_dynamic(&self, kernel: KernelId, variable: VariableId) -> bool {
        let slot = self.slots[variable];
        let usage = self.lds.usage.as_ref();
        self.lds.shapes[slot].size == 0 && usage.is_some_and(|it| it.own.row(kernel).contains(&slot))
    }

    fn split_dynamic_arrays(&self, program: &Program) -> Vec<String> {
        let (options, lds) = (program.objects.options, &self.lds);
        if options.lds_layout != LdsLayout::Frontier || !self.has_dynamic_lds {
            return Vec::new();
        }
        let problems = program.definitions.kernels.ids().filter_map(|kernel| {
            let mut dynamic = lds.used_by(kernel).filter(|&it| lds.shapes[it].size == 0);
            Some((kernel, dynamic.find(|&it| lds.placement.addresses[it] != self.lds_bytes(kernel))?))
        });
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

impl<'data> Pool<'data> {
    fn place(
        graph: &CallGraph,
        slots: &IdVec<VariableId, Slot>,
        (variables, shapes): (IdVec<Slot, VariableId>, Shapes<'data>),
        reserved: IdVec<KernelId, u64>,
        origin: u64,
    ) -> Result<Self> {
        let program = graph.program;
        let Some(&first) = variables.first() else {
            let placement = Placement { addresses: IdVec::default(), ends: reserved };
            return Ok(Self { variables, shapes, uses: None, usage: None, placement });
        };
        let (uses, usage) = {
            phase!("Find each kernel's variables");
            let slot = |variable: VariableId| {
                Some(slots[variable]).filter(|&it| variables.get(it) == Some(&variable))
            };
            let found = program.references.iter();
            let pairs = found
                .clone()
                .flat_map(|it| &it.uses)
                .filter_map(|&(node, variable)| Some((node, slot(variable)?)));
            let uses = Rows::from_pairs(graph.callees.len(), pairs);
            let pool = usize::from(program.definitions.variables[first].is_barrier());
            let everywhere: Vec<_> = if found.clone().any(|it| it.has_use_records[pool]) {
                found.flat_map(|it| &it.untracked_uses).filter_map(|&it| slot(it)).collect()
            } else {
                variables.ids().collect()
            };
            let usage = Usage::find(&UseGraph {
                callees: &graph.callees,
                components: &graph.components,
                roots: &graph.roots,
                uses: &uses,
                everywhere: &everywhere,
                is_per_kernel: &shapes.iter().map(|it| it.size == 0).collect(),
            });
            (uses, usage.map_err(|_| too_many_uses(program, first))?)
        };
        let layout = program.objects.options.lds_layout;
        let mut placement = place::place(&shapes, &usage, &reserved, origin, layout);
        place_dynamic(&shapes, &usage, layout, &mut placement);
        Ok(Self { variables, shapes, uses: Some(uses), usage: Some(usage), placement })
    }

    /// A dynamic array can come twice.
    pub fn used_by(&self, kernel: KernelId) -> impl Iterator<Item = Slot> + '_ {
        self.usage.iter().flat_map(move |usage| usage.of_kernel(kernel))
    }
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

fn check_barrier_lengths(program: &Program, diagnostics: &Diagnostics) -> Result {
    let (objects, options) = (program.objects, program.objects.options);
    let barriers =
        || program.definitions.variables.iter().filter(|it| it.kind == VariableKind::UnsizedBarrier);
    for name in options.barrier_slots.iter().filter_map(|(name, _)| name.as_ref()) {
        if !barriers().any(|barrier| is_named(options, barrier, name)) {
            diagnostics.warn(format!(
                "--barrier-slots names '{name}', which is not a named barrier of unknown length"
            ));
        }
    }
    let unknown = barriers().filter(|barrier| given_slots(options, barrier).is_none());
    let names = options
        .describe(unknown, |it| format!("'{}' ({})", text(it.name), objects.file_name(it.symbol.object)));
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

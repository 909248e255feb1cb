//! Lays out LDS and numbers the named barriers.

use super::directory::{Variable, VariableKind};
use super::phase;
use super::program::{KernelId, Program};
use crate::elf::symbol::NAMED_BARRIER_PREFIX;
use crate::elf::{descriptor, text};
use crate::error::{Error, ErrorKind, Result};
use crate::model::dynamic::place_dynamic;
use crate::model::place::{self, LdsLayout, Placement, Shape};
use crate::model::rows::Rows;
use crate::model::usage::{MAX_SET_ENTRIES, Usage, UseGraph};
use crate::model::{NONE, VariableId};
use crate::options::Options;

/// Barrier 0 is the workgroup's own.
const FIRST_BARRIER: u64 = 1;
const BYTES_PER_BARRIER: u64 = 16;
const BARRIER_ADDRESS_BASE: u64 = 0x80_2000;

pub struct Memory<'data> {
    pub lds: Pool<'data>,
    /// Measured in ids.
    pub barriers: Pool<'data>,
    /// By variable: its number in its pool.
    numbers: Vec<u32>,
}

/// Things that compete for addresses. It numbers them from zero.
pub struct Pool<'data> {
    pub variables: Vec<VariableId>,
    pub shapes: Vec<Shape<'data>>,
    /// By node. This and `usage` are absent if the pool is empty.
    pub uses: Option<Rows>,
    usage: Option<Usage>,
    pub placement: Placement,
}

impl<'data> Memory<'data> {
    pub fn place(program: &Program<'_, 'data>, warnings: &mut Vec<String>) -> Result<Self> {
        phase!("Place LDS and barriers");
        let options = program.inputs.options;
        let mut pools = [(); 2].map(|()| (Vec::new(), Vec::new()));
        let mut numbers = Vec::with_capacity(program.directory.variables.len());
        for (id, variable) in (0..).zip(&program.directory.variables) {
            let (variables, shapes) = &mut pools[usize::from(variable.is_barrier())];
            numbers.push(variables.len() as u32);
            variables.push(id);
            let (size, alignment) = match variable.kind {
                VariableKind::Lds => (variable.size, variable.alignment),
                VariableKind::SizedBarrier => (variable.size.div_ceil(BYTES_PER_BARRIER).max(1), 1),
                VariableKind::UnsizedBarrier => (given_slots(options, variable).unwrap_or(1).into(), 1),
            };
            shapes.push(Shape { size, alignment, name: variable.name });
        }
        let [lds, barriers] = pools;

        let reserved = program
            .kernel_ids()
            .map(|id| program.kernel(id).descriptor().get(descriptor::LDS_BYTES).into())
            .collect();
        let lds = Pool::place(program, &numbers, lds, reserved, 0)?;
        let reserved = vec![FIRST_BARRIER; program.roots.len()];
        let barriers = Pool::place(program, &numbers, barriers, reserved, FIRST_BARRIER)?;

        let memory = Self { lds, barriers, numbers };
        warnings.extend(memory.split_dynamic_arrays(program));
        warnings.extend(barrier_length_doubts(program));
        Ok(memory)
    }

    /// The value of a variable's symbol.
    pub fn value(&self, variable: VariableId, kind: VariableKind) -> u64 {
        let number = self.numbers[variable as usize] as usize;
        match kind {
            VariableKind::Lds => self.lds.placement.addresses[number],
            VariableKind::SizedBarrier => {
                BARRIER_ADDRESS_BASE | self.barriers.placement.addresses[number] << 4
            }
            VariableKind::UnsizedBarrier => self.barriers.placement.addresses[number],
        }
    }

    pub fn lds_bytes(&self, kernel: KernelId) -> u64 {
        self.lds.placement.ends[kernel as usize]
    }

    pub fn highest_barrier(&self, kernel: KernelId) -> u64 {
        self.barriers.placement.ends[kernel as usize] - FIRST_BARRIER
    }

    /// Whether a kernel's body addresses this dynamic array from the kernel's own base.
    pub fn is_own_dynamic(&self, kernel: KernelId, variable: VariableId) -> bool {
        let number = self.numbers[variable as usize];
        let usage = self.lds.usage.as_ref();
        self.lds.shapes[number as usize].size == 0
            && usage.is_some_and(|it| it.own.row(kernel).contains(&number))
    }

    fn split_dynamic_arrays(&self, program: &Program) -> Vec<String> {
        let (options, lds) = (program.inputs.options, &self.lds);
        if options.lds_layout != LdsLayout::Frontier || lds.shapes.iter().all(|it| it.size != 0) {
            return Vec::new();
        }
        let problems = program.kernel_ids().filter_map(|kernel| {
            let mut dynamic =
                lds.used_by(kernel).map(|it| it as usize).filter(|&it| lds.shapes[it].size == 0);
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
        program: &Program,
        numbers: &[u32],
        (variables, shapes): (Vec<VariableId>, Vec<Shape<'data>>),
        reserved: Vec<u64>,
        origin: u64,
    ) -> Result<Self> {
        let Some(&first) = variables.first() else {
            let placement = Placement { addresses: Vec::new(), ends: reserved };
            return Ok(Self { variables, shapes, uses: None, usage: None, placement });
        };
        let (uses, usage) = {
            phase!("Find each kernel's variables (serial)");
            let is_barrier =
                |variable: VariableId| program.directory.variables[variable as usize].is_barrier();
            let mut in_pool = vec![NONE; numbers.len()];
            variables.iter().for_each(|&it| in_pool[it as usize] = numbers[it as usize]);
            let number = |variable: VariableId| Some(in_pool[variable as usize]).filter(|&it| it != NONE);

            let found = program.references.iter();
            let pairs = found
                .clone()
                .flat_map(|it| &it.uses)
                .filter_map(|&(node, variable)| Some((node, number(variable)?)));
            let uses = Rows::from_pairs(program.callees.len(), pairs);
            let everywhere: Vec<_> =
                if found.clone().any(|it| it.has_use_records[usize::from(is_barrier(first))]) {
                    found.flat_map(|it| &it.untracked_uses).filter_map(|&it| number(it)).collect()
                } else {
                    (0..variables.len() as u32).collect()
                };
            let usage = Usage::find(&UseGraph {
                callees: &program.callees,
                components: &program.components,
                roots: &program.roots,
                uses: &uses,
                everywhere: &everywhere,
                is_per_kernel: &shapes.iter().map(|it| it.size == 0).collect::<Vec<_>>(),
            });
            (uses, usage.map_err(|_| too_many_uses(program, first))?)
        };
        let layout = program.inputs.options.lds_layout;
        let mut placement = place::place(&shapes, &usage, &reserved, origin, layout);
        place_dynamic(&shapes, &usage, layout, &mut placement);
        Ok(Self { variables, shapes, uses: Some(uses), usage: Some(usage), placement })
    }

    /// A dynamic array can come twice.
    pub fn used_by(&self, kernel: KernelId) -> impl Iterator<Item = u32> + '_ {
        self.usage.iter().flat_map(move |usage| usage.of_kernel(kernel))
    }
}

fn too_many_uses(program: &Program, example: VariableId) -> Error {
    let symbol = program.directory.variables[example as usize].symbol;
    let message = format!(
        "the kernels reach LDS variables, such as '{}' ({}), in more than {MAX_SET_ENTRIES} combinations, which is the limit; \
         link fewer kernels into each code object",
        program.inputs.readable(symbol),
        program.inputs.file_name(symbol.object)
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

fn barrier_length_doubts(program: &Program) -> Vec<String> {
    let options = program.inputs.options;
    let barriers = || program.directory.variables.iter().filter(|it| it.kind == VariableKind::UnsizedBarrier);
    let mut doubts: Vec<_> = (options.barrier_slots.iter().filter_map(|(name, _)| name.as_ref()))
        .filter(|name| !barriers().any(|barrier| is_named(options, barrier, name)))
        .map(|name| format!("--barrier-slots names '{name}', which is not a named barrier of unknown length"))
        .collect();
    let guessed = barriers().filter(|barrier| given_slots(options, barrier).is_none());
    let names = options.describe(guessed, |barrier| format!("'{}'", text(barrier.name)));
    if !names.is_empty() {
        doubts.push(format!(
            "the objects don't record the length of a named barrier array, so each of these gets one id: {}; \
             give an array's length with --barrier-slots=NAME=N, and confirm the rest with --barrier-slots=1",
            names.join(", ")
        ));
    }
    doubts
}

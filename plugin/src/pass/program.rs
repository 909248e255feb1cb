//! All objects as one program: its functions, calls, variables and kernels, in dense ids.

use super::functions::{Function, Functions};
use super::inputs::Inputs;
use super::kernels::{Kernel, Kernels, Owner};
use super::phase;
use super::references::References;
use super::roles::{Role, Roles};
use crate::elf::file::Address;
use crate::elf::metadata::Entry;
use crate::elf::records::IF_PRELINKED;
use crate::elf::symbol::{NAMED_BARRIER_PREFIX, SymbolExt as _};
use crate::elf::{Parsed, require, text};
use crate::error::Result;
use crate::model::graph::Components;
use crate::model::needs::{self, Needs, Traits};
use crate::model::rows::Rows;
use crate::model::{NONE, Node, VariableId};
use hashbrown::HashMap;
use libwild::hook::{Definition, Link, SymbolRef};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VariableKind {
    Lds,
    /// A barrier that is declared like LDS, 16 bytes for each id.
    SizedBarrier,
    /// A barrier that is an undefined symbol, as LLVM 24 writes it.
    UnsizedBarrier,
}

pub struct Variable<'data> {
    pub symbol: SymbolRef,
    pub name: &'data [u8],
    pub kind: VariableKind,
    pub size: u64,
    pub alignment: u64,
}

impl Variable<'_> {
    pub fn is_barrier(&self) -> bool {
        self.kind != VariableKind::Lds
    }

    pub fn is_sized_barrier(&self) -> bool {
        self.kind == VariableKind::SizedBarrier
    }

    pub fn is_dynamic(&self) -> bool {
        self.kind == VariableKind::Lds && self.size == 0
    }
}

/// What the objects define. Ids follow input order, so they don't depend on threads.
pub struct Directory<'data> {
    pub functions: Vec<Functions<'data>>,
    pub kernels: Vec<Kernels<'data>>,
    pub variables: Vec<Variable<'data>>,
    pub roles: Roles,
    /// These three are by object, with the total at the end.
    pub first_node: Vec<u32>,
    pub first_variable: Vec<u32>,
    pub first_kernel: Vec<u32>,
    /// Their nodes follow those of the functions.
    type_ids: Vec<&'data [u8]>,
    type_nodes: HashMap<&'data [u8], Node>,
}

impl<'data> Directory<'data> {
    pub fn read(inputs: &Inputs<'_, 'data>) -> Result<Self> {
        let roles = Roles::new(inputs.link);
        let definitions = {
            phase!("Read records and metadata");
            inputs.for_each_object(|object| read_definitions(inputs, &roles, object))?
        };
        phase!("Number definitions (serial)");
        let (functions, kernels, variables): (Vec<_>, Vec<_>, Vec<_>) = definitions.into_iter().collect();
        let first_node = running_totals(functions.iter().map(|it| it.list.len()));
        let (mut type_ids, mut type_nodes) = (Vec::new(), HashMap::new());
        for &type_id in functions.iter().flat_map(|it| &it.type_ids) {
            type_nodes.entry(type_id).or_insert_with(|| {
                type_ids.push(type_id);
                first_node[functions.len()] + type_ids.len() as u32 - 1
            });
        }
        Ok(Self {
            roles,
            first_node,
            first_variable: running_totals(variables.iter().map(Vec::len)),
            first_kernel: running_totals(kernels.iter().map(|it| it.list.len())),
            variables: variables.into_iter().flatten().collect(),
            functions,
            kernels,
            type_ids,
            type_nodes,
        })
    }

    pub fn function_count(&self) -> u32 {
        self.first_node[self.functions.len()]
    }

    pub fn node_count(&self) -> usize {
        self.function_count() as usize + self.type_ids.len()
    }

    pub fn all_functions(&self) -> impl Iterator<Item = (Node, &Function)> {
        (0..).zip(self.functions.iter().flat_map(|it| &it.list))
    }

    pub fn function_at(&self, object: u32, address: Address) -> Option<Node> {
        Some(self.first_node[object as usize] + self.functions[object as usize].at(address)?)
    }

    pub fn recorded_function_around(&self, object: u32, address: Address) -> Option<Node> {
        let node = self.first_node[object as usize] + self.functions[object as usize].around(address)?;
        self.function_in(object, node).has_records.then_some(node)
    }

    pub fn function_in(&self, object: u32, node: Node) -> &Function {
        &self.functions[object as usize].list[(node - self.first_node[object as usize]) as usize]
    }

    /// The object and the function, unless the node is a type id.
    pub fn function(&self, node: Node) -> Option<(u32, &Function)> {
        let object = self.first_node.partition_point(|&first| first <= node) as u32 - 1;
        (node < self.function_count()).then(|| (object, self.function_in(object, node)))
    }

    pub fn type_node(&self, type_id: &[u8]) -> Node {
        self.type_nodes[type_id]
    }

    pub fn all_type_ids(&self) -> impl Iterator<Item = (Node, &'data [u8])> + '_ {
        (self.function_count()..).zip(self.type_ids.iter().copied())
    }

    pub fn variable(&self, link: &Link, symbol: SymbolRef) -> Option<VariableId> {
        let Role::Variable(position) = self.roles.get(link, symbol) else { return None };
        Some(self.first_variable[symbol.object as usize] + position)
    }
}

fn running_totals(counts: impl Iterator<Item = usize>) -> Vec<u32> {
    let mut total = 0;
    let ends = counts.map(|count| {
        total += count as u32;
        total
    });
    std::iter::once(0).chain(ends).collect()
}

fn read_definitions<'data>(
    inputs: &Inputs<'_, 'data>,
    roles: &Roles,
    object: u32,
) -> Parsed<(Functions<'data>, Kernels<'data>, Vec<Variable<'data>>)> {
    let file = inputs.file(object);
    let functions = Functions::read(inputs, object)?;
    let kernels = Kernels::read(inputs, object)?;
    // Joined tables of strings look valid, but all offsets past the first table's are wrong.
    require!(
        kernels.metadata.note_count < 2 || functions.type_ids.is_empty(),
        "it was joined from several objects, and its type ids may not have been renumbered{IF_PRELINKED}"
    );

    for (position, function) in (0..).zip(&functions.list).filter(|(_, it)| it.symbol != NONE) {
        roles.set(inputs.link, SymbolRef { object, index: function.symbol }, Role::Function(position));
    }
    let mut variables = Vec::new();
    for (index, entry) in (0..).zip(file.symbols).skip(1).filter(|(_, it)| it.is_lds() || it.is_undefined()) {
        let symbol = SymbolRef { object, index };
        if inputs.link.winner(symbol) != Some(symbol) {
            continue;
        }
        let name = file.symbol_name(index);
        let kind = match (name.starts_with(NAMED_BARRIER_PREFIX), entry.is_lds()) {
            (false, false) => {
                roles.set(inputs.link, symbol, Role::Undefined);
                continue;
            }
            (false, true) => VariableKind::Lds,
            (true, true) => VariableKind::SizedBarrier,
            (true, false) => VariableKind::UnsizedBarrier,
        };
        roles.set(inputs.link, symbol, Role::Variable(variables.len() as u32));
        variables.push(Variable { symbol, name, kind, size: entry.size(), alignment: entry.value() });
    }
    require!(
        inputs.target.is_hsa() || variables.is_empty() && file.record_sections.is_empty(),
        "object linking, which it needs for its LDS or its records, requires the HSA OS ABI; compile for amdgcn-amd-amdhsa"
    );
    Ok((functions, kernels, variables))
}

pub type KernelId = u32;

pub struct Program<'a, 'data> {
    pub inputs: &'a Inputs<'a, 'data>,
    pub directory: Directory<'data>,
    /// By object.
    pub references: Vec<References>,
    pub callees: Rows,
    pub components: Components,
    /// By node.
    pub own_needs: Vec<Needs>,
    /// By component.
    pub total_needs: Vec<Needs>,
    /// By kernel: its function, unless it was compiled whole-program.
    pub roots: Vec<Option<Node>>,
    /// By node: a kernel that starts there, or `NONE`.
    kernel_at: Vec<KernelId>,
    /// By kernel: its object, and the object and position of its metadata entry.
    places: Vec<(u32, Option<(u32, u32)>)>,
}

impl<'a, 'data> Program<'a, 'data> {
    pub fn build(inputs: &'a Inputs<'a, 'data>, warnings: &mut Vec<String>) -> Result<Self> {
        let mut directory = Directory::read(inputs)?;
        let (references, roots): (Vec<_>, Vec<Vec<_>>) = {
            phase!("Follow references");
            let found = inputs.for_each_object(|object| {
                let kernels = directory.kernels[object as usize].list.iter();
                let references = References::read(inputs, &directory, object)?;
                Ok((references, kernels.map(|kernel| root_of(inputs, &directory, kernel)).collect()))
            })?;
            found.into_iter().unzip()
        };
        let roots = roots.concat();

        phase!("Propagate resources (serial)");
        merge_declarations(inputs, &mut directory, &references);
        let callees = Rows::from_pairs(
            directory.node_count(),
            references.iter().flat_map(|it| it.calls.iter().copied()),
        );
        let mut own_needs = Vec::with_capacity(directory.node_count());
        directory
            .functions
            .iter()
            .for_each(|it| own_needs.extend(it.list.iter().map(|function| function.needs)));
        own_needs.resize(directory.node_count(), Needs::default());
        for (root, from_descriptor) in roots.iter().flatten() {
            let traits = &mut own_needs[*root as usize].traits;
            for choice in [Traits::WAVE32 | Traits::WAVE64, Traits::FULL_SIMD_MODE | Traits::CU_MODE] {
                if !traits.intersects(choice) {
                    *traits |= *from_descriptor & choice;
                }
            }
        }
        let roots: Vec<_> = roots.iter().map(|root| root.map(|(node, _)| node)).collect();
        let components = Components::find(&callees, roots.iter().flatten().copied());
        let total_needs = needs::propagate(&own_needs, &callees, &components);
        let mut kernel_at = vec![NONE; directory.node_count()];
        for (kernel, root) in (0..).zip(&roots) {
            root.inspect(|&root| kernel_at[root as usize] = kernel);
        }
        let places = match_entries(inputs, &directory, warnings);
        Ok(Self {
            inputs,
            directory,
            references,
            callees,
            components,
            own_needs,
            total_needs,
            roots,
            kernel_at,
            places,
        })
    }

    pub fn kernel_ids(&self) -> std::ops::Range<KernelId> {
        0..self.roots.len() as KernelId
    }

    pub fn kernel(&self, id: KernelId) -> &Kernel<'data> {
        let object = self.places[id as usize].0 as usize;
        &self.directory.kernels[object].list[(id - self.directory.first_kernel[object]) as usize]
    }

    pub fn entry(&self, id: KernelId) -> Option<&Entry<'data>> {
        let (object, position) = self.places[id as usize].1?;
        Some(&self.directory.kernels[object as usize].metadata.entries[position as usize])
    }

    /// The kernel that an object's metadata entry describes, if the entry belongs in the output.
    pub fn kernel_of_entry(&self, object: u32, position: u32) -> Option<KernelId> {
        let id = owner_of_entry(self.inputs, &self.directory, object, position)?;
        (self.places[id as usize].1 == Some((object, position))).then_some(id)
    }

    pub fn kernel_starting_at(&self, node: Node) -> Option<KernelId> {
        Some(self.kernel_at[node as usize]).filter(|&kernel| kernel != NONE)
    }

    pub fn total(&self, node: Node) -> &Needs {
        &self.total_needs[self.components.of(node) as usize]
    }

    /// A kernel and its file, for messages.
    pub fn kernel_label(&self, id: KernelId) -> String {
        let kernel = self.kernel(id);
        format!(
            "kernel '{}' ({})",
            self.inputs.options.readable(kernel.name),
            self.inputs.file_name(kernel.descriptor_symbol.object)
        )
    }

    pub fn function_name(&self, object: u32, function: &Function) -> String {
        match function.symbol {
            NONE => format!(
                "{}+{:#x}",
                text(self.inputs.file(object).section_name(function.address.section)),
                function.address.offset
            ),
            index => self.inputs.readable(SymbolRef { object, index }),
        }
    }
}

/// A kernel's function, if that has records, and how its descriptor says that it runs.
fn root_of(inputs: &Inputs, directory: &Directory, kernel: &Kernel) -> Option<(Node, Traits)> {
    let (code, addend) = kernel.code?;
    let node =
        directory.function_at(code.object, inputs.file(code.object).address_of(code.index, addend)?)?;
    let mode = kernel.mode(inputs);
    let wave_size = if mode.wave_size == 32 { Traits::WAVE32 } else { Traits::WAVE64 };
    let unit = if mode.cu_mode { Traits::CU_MODE } else { Traits::FULL_SIMD_MODE };
    directory.function_in(code.object, node).has_records.then_some((node, wave_size | unit))
}

/// An LDS variable has the largest size and alignment of all its declarations.
fn merge_declarations(inputs: &Inputs, directory: &mut Directory, references: &[References]) {
    for (file, found) in inputs.files.iter().zip(references) {
        for &(winner, index) in &found.declarations {
            if let Some(id) = directory.variable(inputs.link, winner) {
                let (variable, declared) =
                    (&mut directory.variables[id as usize], &file.symbols[index as usize]);
                variable.size = variable.size.max(declared.size());
                variable.alignment = variable.alignment.max(declared.value());
            }
        }
    }
}

fn owner_of_entry(inputs: &Inputs, directory: &Directory, object: u32, position: u32) -> Option<KernelId> {
    let kernels = &directory.kernels[object as usize];
    match kernels.owners[position as usize] {
        Owner::Kernel(index) => Some(directory.first_kernel[object as usize] + index),
        Owner::Superseded => None,
        Owner::NotInThisObject => {
            let Definition::Object(symbol) =
                inputs.link.lookup(kernels.metadata.entries[position as usize].symbol)?
            else {
                return None;
            };
            let index = directory.kernels[symbol.object as usize]
                .list
                .iter()
                .position(|it| it.descriptor_symbol == symbol)?;
            Some(directory.first_kernel[symbol.object as usize] + index as u32)
        }
    }
}

/// Gives each kernel the entry from its own object, or else the first that names it.
fn match_entries(
    inputs: &Inputs,
    directory: &Directory,
    warnings: &mut Vec<String>,
) -> Vec<(u32, Option<(u32, u32)>)> {
    let mut places = Vec::with_capacity(directory.first_kernel[directory.kernels.len()] as usize);
    for (object, kernels) in (0..).zip(&directory.kernels) {
        places.resize(places.len() + kernels.list.len(), (object, None));
    }
    let mut orphans = Vec::new();
    for (object, kernels) in (0..).zip(&directory.kernels) {
        for (position, owner) in (0..).zip(&kernels.owners).filter(|(_, owner)| **owner != Owner::Superseded)
        {
            let Some(id) = owner_of_entry(inputs, directory, object, position) else {
                orphans.push((object, kernels.metadata.entries[position as usize].symbol));
                continue;
            };
            let entry = &mut places[id as usize].1;
            if entry.is_none() || *owner != Owner::NotInThisObject {
                *entry = Some((object, position));
            }
        }
    }
    warnings.extend(inputs.options.describe(orphans, |(object, symbol)| {
        format!(
            "{}: its metadata describes '{}', which is not a kernel descriptor; the entry is left out",
            inputs.file_name(object),
            text(symbol)
        )
    }));
    places
}

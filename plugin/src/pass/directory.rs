//! The functions, variables and kernels that the objects define, numbered across the whole link.

use super::functions::{Function, Functions};
use super::inputs::Inputs;
use super::kernels::Kernels;
use super::phase;
use super::roles::{Role, Roles};
use crate::elf::file::Address;
use crate::elf::records::IF_PRELINKED;
use crate::elf::symbol::{NAMED_BARRIER_PREFIX, SymbolExt as _};
use crate::elf::{Parsed, require};
use crate::error::Result;
use crate::model::{NONE, Node, VariableId};
use hashbrown::HashMap;
use libwild::hook::{Link, SymbolRef};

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

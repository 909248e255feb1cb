//! The functions, variables and kernels that prevail, numbered across the whole link. Ids follow
//! input order, so they don't depend on threads.

use super::kernels::{self, Kernel, Owner};
use super::objects::{OBJECTS_IN_TASK, Objects};
use super::roles::{Role, Roles};
use super::summary::{Class, FunctionId, LdsSymbol};
use crate::base::error::Result;
use crate::base::ids::{Id, IdVec, ObjectId, SymbolRef, ids};
use crate::base::phase;
use crate::elf::symbol::{NAMED_BARRIER_PREFIX, SymbolExt as _};
use crate::elf::{Parsed, require};
use crate::model::rows::Rows;
use crate::model::{KernelId, Node};
use hashbrown::HashMap;
use rayon::prelude::*;

ids! {
    /// An LDS variable or a named barrier.
    pub struct VariableId;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VariableKind {
    Lds,
    /// A barrier that is declared like LDS, 16 bytes for each id.
    SizedBarrier,
    /// A barrier that is an undefined symbol, as LLVM 24 writes it.
    UnsizedBarrier,
}

#[derive(Clone, Copy)]
pub struct Variable<'data> {
    pub symbol: SymbolRef,
    pub name: &'data [u8],
    pub kind: VariableKind,
    /// The largest size and alignment of all its declarations.
    pub size: u64,
    pub alignment: u64,
}

impl Variable<'_> {
    pub fn is_barrier(&self) -> bool {
        self.kind != VariableKind::Lds
    }

    pub fn is_dynamic(&self) -> bool {
        self.kind == VariableKind::Lds && self.size == 0
    }
}

/// Gives each object a run of consecutive ids.
pub struct Runs<I> {
    /// Where each object's run starts, and then where the last one ends.
    starts: Vec<I>,
}

impl<I: Id> Runs<I> {
    fn new(lengths: impl Iterator<Item = usize>) -> Self {
        let mut starts = vec![I::new(0)];
        for length in lengths {
            starts.push(starts[starts.len() - 1].plus(length));
        }
        Self { starts }
    }

    #[inline]
    pub fn id(&self, object: ObjectId, position: usize) -> I {
        self.starts[object.index()].plus(position)
    }

    pub fn of(&self, object: ObjectId) -> impl Iterator<Item = I> + Clone + use<I> {
        (self.starts[object.index()].index()..self.starts[object.index() + 1].index()).map(I::new)
    }

    /// The first id that is in no run.
    pub fn end(&self) -> I {
        self.starts[self.starts.len() - 1]
    }

    fn locate(&self, id: I) -> Option<(ObjectId, usize)> {
        let object = self.starts.partition_point(|&start| start <= id) - 1;
        (id < self.end()).then(|| (ObjectId::new(object), id.index() - self.starts[object].index()))
    }
}

/// The call graph's nodes are the functions, and then these junctions, which need nothing themselves.
#[derive(Clone, Copy)]
pub enum Junction<'data> {
    /// Leads to the functions with records whose address is taken with no type id.
    Untyped,
    /// Leads to the functions with records whose address is taken.
    AnyRecorded,
    /// Leads to every function whose address is taken.
    Any,
    /// Stands for all the device functions of one object of which we have no facts.
    WithoutFacts(ObjectId),
    /// Leads to the functions of a closed unit whose address it takes.
    WithinUnit(ObjectId),
    /// Stands between the indirect calls with a type id and the functions that have it.
    Type(&'data [u8]),
}

const FIXED_JUNCTIONS: [Junction; 3] = [Junction::Untyped, Junction::AnyRecorded, Junction::Any];

/// What prevails in one object.
struct OfObject<'data> {
    variables: Vec<Variable<'data>>,
    kernels: Vec<Kernel>,
    owners: Vec<Owner>,
}

pub struct Definitions<'data> {
    pub variables: IdVec<VariableId, Variable<'data>>,
    pub kernels: IdVec<KernelId, Kernel>,
    /// For each metadata entry of each object, the descriptor that it names.
    pub owners: IdVec<ObjectId, Vec<Owner>>,
    pub roles: Roles,
    pub function_nodes: Runs<Node>,
    pub variable_ids: Runs<VariableId>,
    pub kernel_ids: Runs<KernelId>,
    /// In input order.
    pub closed_units: Vec<ObjectId>,
    pub type_nodes: HashMap<&'data [u8], Node>,
    /// In the order of their nodes.
    type_ids: Vec<&'data [u8]>,
}

impl<'data> Definitions<'data> {
    pub fn number(objects: &Objects<'_, 'data>) -> Result<Self> {
        phase!("Number definitions");
        let roles = Roles::new(objects.link);
        let found = objects.map(|object| {
            let variables = find_variables(objects, &roles, object)?;
            let (kernels, owners) = kernels::find(objects, object)?;
            Ok(OfObject { variables, kernels, owners })
        })?;

        // Join the objects' lists.
        let variable_ids = Runs::<VariableId>::new(found.iter().map(|object| object.variables.len()));
        let kernel_ids = Runs::<KernelId>::new(found.iter().map(|object| object.kernels.len()));
        let mut variables = Vec::with_capacity(variable_ids.end().index());
        let mut kernels = Vec::with_capacity(kernel_ids.end().index());
        rayon::join(
            || variables.extend(found.iter().flat_map(|object| &object.variables)),
            || kernels.extend(found.iter().flat_map(|object| &object.kernels)),
        );
        let summaries = &objects.summaries;
        let mut definitions = Self {
            variables: variables.into(),
            kernels: kernels.into(),
            owners: found.raw.into_par_iter().map(|object| object.owners).collect(),
            roles,
            function_nodes: Runs::new(summaries.iter().map(|summary| summary.functions.len())),
            variable_ids,
            kernel_ids,
            closed_units: summaries.ids().filter(|&object| objects.is_closed_unit(object)).collect(),
            type_nodes: HashMap::new(),
            type_ids: Vec::new(),
        };

        // Each distinct type id gets a junction.
        for type_id in objects.distinct(|summary| &summary.type_ids) {
            definitions.type_nodes.insert(type_id, Node::new(definitions.node_count()));
            definitions.type_ids.push(type_id);
        }
        Ok(definitions)
    }

    pub fn node_count(&self) -> usize {
        let junctions =
            FIXED_JUNCTIONS.len() + self.owners.len() + self.closed_units.len() + self.type_ids.len();
        self.function_nodes.end().index() + junctions
    }

    #[inline]
    pub fn node(&self, object: ObjectId, function: FunctionId) -> Node {
        self.function_nodes.id(object, function.index())
    }

    pub fn junction(&self, junction: Junction) -> Node {
        self.function_nodes.end().plus(match junction {
            Junction::Untyped => 0,
            Junction::AnyRecorded => 1,
            Junction::Any => 2,
            Junction::WithoutFacts(object) => FIXED_JUNCTIONS.len() + object.index(),
            Junction::WithinUnit(unit) => {
                FIXED_JUNCTIONS.len()
                    + self.owners.len()
                    + self.closed_units.partition_point(|&other| other < unit)
            }
            Junction::Type(type_id) => return self.type_nodes[type_id],
        })
    }

    /// Absent for a function.
    pub fn junction_at(&self, node: Node) -> Option<Junction<'data>> {
        let position = node.index().checked_sub(self.function_nodes.end().index())?;
        let Some(position) = position.checked_sub(FIXED_JUNCTIONS.len()) else {
            return Some(FIXED_JUNCTIONS[position]);
        };
        let Some(position) = position.checked_sub(self.owners.len()) else {
            return Some(Junction::WithoutFacts(ObjectId::new(position)));
        };
        let Some(position) = position.checked_sub(self.closed_units.len()) else {
            return Some(Junction::WithinUnit(self.closed_units[position]));
        };
        Some(Junction::Type(self.type_ids[position]))
    }

    /// Groups pairs by their node, in parallel, and keeps their order. The nodes that `pairs_of` gives for an
    /// object are its own functions, or junctions. Those of `last_pairs` are junctions.
    pub fn rows_by_node<Item: Copy + Send, Pairs: Iterator<Item = (Node, Item)> + Clone>(
        &self,
        pairs_of: impl Fn(ObjectId) -> Pairs + Sync,
        last_pairs: &[(Node, Item)],
    ) -> Rows<Node, Item> {
        // Each task makes the rows of some consecutive objects' functions, and sets the other pairs aside.
        let objects: Vec<ObjectId> = self.owners.ids().collect();
        let group = |task: &[ObjectId]| {
            let first = self.function_nodes.id(task[0], 0).index();
            let end = self.function_nodes.id(task[task.len() - 1].plus(1), 0).index();
            let pairs = task.iter().flat_map(|&object| pairs_of(object));
            let of_functions = pairs.clone().filter(|(node, _)| self.is_function(*node));
            let rows = Rows::from_pairs(
                end - first,
                of_functions.map(|(node, item)| (Node::new(node.index() - first), item)),
            );
            (rows, pairs.filter(|(node, _)| !self.is_function(*node)).collect::<Vec<_>>())
        };
        let parts: Vec<_> = objects.par_chunks(OBJECTS_IN_TASK).map(group).collect();

        let mut rows = Rows::default();
        for (of_functions, _) in &parts {
            rows.append(of_functions);
        }
        let first = self.function_nodes.end().index();
        let of_junctions = parts.iter().flat_map(|(_, pairs)| pairs).chain(last_pairs);
        let renumbered = of_junctions.map(|&(node, item)| (Node::new(node.index() - first), item));
        rows.append(&Rows::from_pairs(self.node_count() - first, renumbered));
        rows
    }

    pub fn is_function(&self, node: Node) -> bool {
        node < self.function_nodes.end()
    }

    /// Absent for a junction.
    pub fn function(&self, node: Node) -> Option<(ObjectId, FunctionId)> {
        self.function_nodes.locate(node).map(|(object, position)| (object, FunctionId::new(position)))
    }
}

/// Also gives the object's symbols their roles.
fn find_variables<'data>(
    objects: &Objects<'_, 'data>,
    roles: &Roles,
    object: ObjectId,
) -> Parsed<Vec<Variable<'data>>> {
    let link = objects.link;
    let summary = &objects.summaries[object];
    let mut variables = Vec::with_capacity(summary.lds.len());
    let mut declarations = summary.lds.iter();
    for (index, entry) in summary.symbols.with_ids().skip(1) {
        let symbol = SymbolRef { object, index };
        if let Some(function) = entry.function {
            roles.set(link, symbol, Role::Function(function));
        }
        let variable = match entry.class {
            Class::Lds => {
                let LdsSymbol { name, size, alignment, is_barrier, is_file_local } =
                    *declarations.next().expect("each LDS symbol has one");
                if !is_file_local && !link.stands_for_its_name(symbol) {
                    continue;
                }
                let kind = if is_barrier { VariableKind::SizedBarrier } else { VariableKind::Lds };
                Variable { symbol, name, kind, size, alignment }
            }
            Class::Undefined if link.stands_for_its_name(symbol) => {
                let name = objects.symbol_name(symbol);
                if !name.starts_with(NAMED_BARRIER_PREFIX) {
                    roles.set(link, symbol, Role::Undefined);
                    continue;
                }
                let declared = summary.file.symbol(index);
                let kind = VariableKind::UnsizedBarrier;
                Variable { symbol, name, kind, size: declared.size(), alignment: declared.value() }
            }
            _ => continue,
        };
        roles.set(link, symbol, Role::Variable(variables.len()));
        variables.push(variable);
    }
    require!(
        objects.target.is_hsa() || variables.is_empty() && summary.file.record_sections.is_empty(),
        "object linking, which it needs for its LDS or its records, requires the HSA OS ABI; compile for amdgcn-amd-amdhsa"
    );
    Ok(variables)
}

//! The functions, variables and kernels that prevail, numbered across the whole link. Ids follow
//! input order, so they don't depend on threads.

use super::kernels::{self, Kernel, Owner};
use super::objects::Objects;
use super::roles::{Role, Roles};
use super::summary::{Class, FunctionId};
use crate::base::error::Result;
use crate::base::ids::{Id, IdVec, ObjectId, SymbolRef, ids};
use crate::base::phase;
use crate::elf::symbol::{NAMED_BARRIER_PREFIX, SymbolExt as _, is_file_local_lds};
use crate::elf::{Parsed, require};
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
        let ends = lengths.scan(I::new(0), |end, length| {
            *end = end.plus(length);
            Some(*end)
        });
        Self { starts: std::iter::once(I::new(0)).chain(ends).collect() }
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
    /// Stands for all the device functions without records in one object.
    Unrecorded(ObjectId),
    /// Stands between the indirect calls with a type id and the functions that have it.
    Type(&'data [u8]),
}

const FIXED_JUNCTIONS: usize = 3;

pub struct Definitions<'data> {
    pub variables: IdVec<VariableId, Variable<'data>>,
    pub kernels: IdVec<KernelId, Kernel>,
    /// For each metadata entry of each object, the descriptor that it names.
    pub owners: IdVec<ObjectId, Vec<Owner>>,
    pub roles: Roles,
    pub function_nodes: Runs<Node>,
    pub variable_ids: Runs<VariableId>,
    pub kernel_ids: Runs<KernelId>,
    pub type_nodes: HashMap<&'data [u8], Node>,
}

impl<'data> Definitions<'data> {
    pub fn number(objects: &Objects<'_, 'data>) -> Result<Self> {
        phase!("Number definitions");
        let roles = Roles::new(objects.link);
        let found = objects
            .map(|object| Ok((find_variables(objects, &roles, object)?, kernels::find(objects, object)?)))?;
        let mut definitions = Self {
            function_nodes: Runs::new(objects.summaries.iter().map(|it| it.functions.len())),
            variable_ids: Runs::new(found.iter().map(|(variables, _)| variables.len())),
            kernel_ids: Runs::new(found.iter().map(|(_, (kernels, _))| kernels.len())),
            variables: IdVec::default(),
            kernels: IdVec::default(),
            owners: IdVec::default(),
            roles,
            type_nodes: HashMap::new(),
        };
        definitions.variables.raw.reserve_exact(definitions.variable_ids.end().index());
        definitions.kernels.raw.reserve_exact(definitions.kernel_ids.end().index());
        rayon::join(
            || found.iter().for_each(|(variables, _)| definitions.variables.raw.extend_from_slice(variables)),
            || found.iter().for_each(|(_, (kernels, _))| definitions.kernels.raw.extend_from_slice(kernels)),
        );
        definitions.owners = found.raw.into_par_iter().map(|(_, (_, owners))| owners).collect();
        for &type_id in objects.summaries.iter().flat_map(|it| &it.type_ids) {
            let next = Node::new(definitions.node_count());
            definitions.type_nodes.entry(type_id).or_insert(next);
        }
        Ok(definitions)
    }

    pub fn node_count(&self) -> usize {
        self.function_nodes.end().index() + FIXED_JUNCTIONS + self.owners.len() + self.type_nodes.len()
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
            Junction::Unrecorded(object) => FIXED_JUNCTIONS + object.index(),
            Junction::Type(type_id) => return self.type_nodes[type_id],
        })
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
    let (link, summary) = (objects.link, &objects.summaries[object]);
    let mut variables = Vec::new();
    for (index, entry) in summary.symbols.with_ids().skip(1) {
        let symbol = SymbolRef { object, index };
        if let Some(function) = entry.function {
            roles.set(link, symbol, Role::Function(function));
        }
        let is_own = || {
            link.winner(symbol) == Some(symbol)
                || entry.class == Class::Lds && is_file_local_lds(objects.symbol_name(symbol))
        };
        if !matches!(entry.class, Class::Lds | Class::Undefined) || !is_own() {
            continue;
        }
        let (name, declared) = (objects.symbol_name(symbol), summary.file.symbol(index));
        let kind = match (name.starts_with(NAMED_BARRIER_PREFIX), entry.class == Class::Lds) {
            (false, false) => {
                roles.set(link, symbol, Role::Undefined);
                continue;
            }
            (false, true) => VariableKind::Lds,
            (true, true) => VariableKind::SizedBarrier,
            (true, false) => VariableKind::UnsizedBarrier,
        };
        roles.set(link, symbol, Role::Variable(variables.len()));
        variables.push(Variable { symbol, name, kind, size: declared.size(), alignment: declared.value() });
    }
    require!(
        objects.target.is_hsa() || variables.is_empty() && summary.file.record_sections.is_empty(),
        "object linking, which it needs for its LDS or its records, requires the HSA OS ABI; compile for amdgcn-amd-amdhsa"
    );
    Ok(variables)
}

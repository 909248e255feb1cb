//! Turns one object's records and relocations into edges between ids that span the whole link.
//!
//! This file resolves the object's symbols. Then `records.rs` follows what the records or a unit's facts
//! say, and `relocations.rs` adds what they leave out.

mod records;
mod relocations;

use super::definitions::{Definitions, VariableId};
use super::objects::Objects;
use super::roles::Role;
use super::summary::{Class, Function, FunctionId, Mention, Summary};
use crate::base::error::Result;
use crate::base::ids::{IdVec, ObjectId, SymbolId, SymbolRef};
use crate::base::phase;
use crate::elf::symbol::SymbolExt as _;
use crate::elf::{Parsed, require};
use crate::model::Node;

#[derive(Default)]
pub struct References {
    /// Caller and callee. Either can be a junction.
    pub calls: Vec<(Node, Node)>,
    /// Calls to something that is not a function of this link: the caller, and the symbol that it names.
    pub unresolved_calls: Vec<(Node, SymbolRef)>,
    pub taken: Vec<Taken>,
    /// Functions of other objects of which this one has an identical copy.
    pub twins: Vec<Node>,
    /// Sorted, and without repeats.
    pub uses: Vec<(Node, VariableId)>,
    pub records_lds_uses: bool,
    pub records_barrier_uses: bool,
    /// Variables that data, or code without records, refers to. No kernel can be ruled out as a user.
    pub untracked_uses: Vec<VariableId>,
    /// The relocations that take the address of dynamic LDS in code with records.
    pub dynamic_uses: Vec<(Mention, Node, VariableId)>,
    /// The prevailing symbol of an LDS variable or a common, and a declaration here that asks for
    /// more bytes or a stricter alignment.
    pub larger_declarations: Vec<(SymbolRef, SymbolId)>,
    /// For each name that nothing defines: the symbol that stands for it in the link, and this object's.
    pub undefined: Vec<(SymbolRef, SymbolId)>,
    /// The relocations against those, each with the node that it is in if it is in code.
    pub undefined_uses: Vec<(Mention, Option<Node>)>,
}

/// A device function whose address the object takes.
#[derive(Clone, Copy)]
pub struct Taken {
    pub function: Node,
    pub has_records: bool,
    /// Whether a record gives it a type id.
    pub has_type_id: bool,
    /// The object is a closed unit, and the function is its own.
    pub is_within_unit: bool,
}

/// A function of any object.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FunctionRef {
    object: ObjectId,
    id: FunctionId,
}

/// What a symbol of the object resolved to.
#[derive(Clone, Copy)]
enum Resolved {
    Variable(VariableId),
    Function(FunctionRef),
    /// Data, or a section.
    Other,
    Undefined,
    /// The linker, a script or a shared library gives it a value that is no symbol's address.
    Elsewhere,
}

struct Follower<'a, 'data> {
    objects: &'a Objects<'a, 'data>,
    definitions: &'a Definitions<'data>,
    object: ObjectId,
    summary: &'a Summary<'data>,
    resolved: IdVec<SymbolId, Resolved>,
    found: References,
}

pub fn follow<'data>(
    objects: &Objects<'_, 'data>,
    definitions: &Definitions<'data>,
) -> Result<IdVec<ObjectId, References>> {
    phase!("Follow references");
    objects.map(|object| {
        let summary = objects.summaries[object];
        definitions.roles.prefetch(objects.link, object);
        let resolved = Vec::with_capacity(summary.symbols.len()).into();
        let found = References { calls: Vec::with_capacity(summary.edges.len()), ..References::default() };
        Follower { objects, definitions, object, summary, resolved, found }.follow_all()
    })
}

impl Follower<'_, '_> {
    fn follow_all(mut self) -> Parsed<References> {
        for index in self.summary.symbols.ids() {
            let resolved = self.resolve(index)?;
            self.resolved.push(resolved);
        }
        for &edge in &self.summary.edges {
            self.follow_record(edge)?;
        }
        for mention in &self.summary.mentions {
            if self.objects.is_linked(self.object, mention.section) {
                self.follow_relocation(mention)?;
            }
        }
        let mut found = self.found;
        found.uses.sort_unstable();
        found.uses.dedup();
        found.untracked_uses.sort_unstable();
        found.untracked_uses.dedup();
        Ok(found)
    }

    fn own_symbol(&self, index: SymbolId) -> SymbolRef {
        SymbolRef { object: self.object, index }
    }

    fn own_function(&self, id: FunctionId) -> FunctionRef {
        FunctionRef { object: self.object, id }
    }

    fn node(&self, function: FunctionRef) -> Node {
        self.definitions.node(function.object, function.id)
    }

    fn own_node(&self, id: FunctionId) -> Node {
        self.definitions.node(self.object, id)
    }

    fn function(&self, function: FunctionRef) -> &Function {
        &self.objects.summaries[function.object].functions[function.id]
    }

    fn function_at(&self, symbol: SymbolRef, offset: i64) -> Option<FunctionRef> {
        let summary = &self.objects.summaries[symbol.object];
        let id = summary.function_at(summary.file.address_of(symbol.index, offset)?)?;
        Some(FunctionRef { object: symbol.object, id })
    }

    fn add_taken(&mut self, function: FunctionRef, has_type_id: bool) {
        let Function { is_kernel, has_records, .. } = *self.function(function);
        if !is_kernel {
            let is_within_unit = function.object == self.object && self.summary.is_closed_unit;
            self.found.taken.push(Taken {
                function: self.node(function),
                has_records,
                has_type_id,
                is_within_unit,
            });
        }
    }

    fn resolve(&mut self, index: SymbolId) -> Parsed<Resolved> {
        let link = self.objects.link;
        let own = self.own_symbol(index);
        let entry = self.summary.symbols[index];
        let is_lds = entry.class == Class::Lds;
        if entry.is_local && !is_lds {
            return Ok(entry
                .function
                .map_or(Resolved::Other, |id| Resolved::Function(self.own_function(id))));
        }
        let Some(mut winner) = link.winner(own) else {
            require!(!is_lds, "{}", self.lds_conflict(own, "by the linker, a script or a shared library"));
            // `--defsym` or a script can give a name the address of a function.
            let function = link.assigned(own).and_then(|(target, offset)| self.function_at(target, offset));
            return Ok(function.map_or(Resolved::Elsewhere, Resolved::Function));
        };
        // A file-local variable stays its own, even if wild has resolved its name to another file's.
        if is_lds && matches!(self.definitions.roles.get(link, own), Role::Variable(_)) {
            winner = own;
        }
        let role = self.definitions.roles.get(link, winner);
        if winner != own && entry.class != Class::Undefined {
            self.compare_with_winner(own, winner, role)?;
        }
        Ok(match role {
            Role::Function(id) => Resolved::Function(FunctionRef { object: winner.object, id }),
            Role::Variable(position) => {
                Resolved::Variable(self.definitions.variable_ids.id(winner.object, position))
            }
            Role::Other => Resolved::Other,
            Role::Undefined => {
                self.found.undefined.push((winner, index));
                Resolved::Undefined
            }
        })
    }

    /// For a definition that has lost to another.
    fn compare_with_winner(&mut self, own: SymbolRef, winner: SymbolRef, role: Role) -> Parsed<()> {
        let objects = self.objects;
        let class = self.summary.symbols[own.index].class;
        if matches!(role, Role::Variable(_)) != (class == Class::Lds) {
            return Err(self.lds_conflict(own, &format!("in {}", objects.file_name(winner.object))));
        }
        if matches!(class, Class::Lds | Class::Common) {
            // The value of such a symbol is its alignment.
            let declared = objects.link.symbol(own);
            let prevailing = objects.link.symbol(winner);
            if declared.size() > prevailing.size() || declared.value() > prevailing.value() {
                self.found.larger_declarations.push((winner, own.index));
            }
        }
        Ok(())
    }

    fn lds_conflict(&self, own: SymbolRef, other_place: &str) -> String {
        format!(
            "symbol '{}' is defined as both an AMDGPU LDS symbol and a regular symbol, here and {other_place}; rename one of them",
            self.objects.readable(own)
        )
    }
}

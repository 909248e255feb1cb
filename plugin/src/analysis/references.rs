//! Turns one object's records and relocations into edges between ids that span the whole link.
//!
//! A record gives a call, a use of LDS or a taken address. A relocation to a function that no record
//! explains counts as a call, and as a taken address too unless the instructions show a call. Code without records was
//! compiled whole-program: its kernels account for their own file, and only what leads out of the
//! file adds to them.

use super::definitions::{Definitions, Junction, VariableId, VariableKind};
use super::objects::Objects;
use super::roles::Role;
use super::summary::{Class, Edge, Explained, Function, FunctionId, Mention, Summary};
use crate::base::error::Result;
use crate::base::ids::{IdVec, ObjectId, SymbolId, SymbolRef};
use crate::base::options::{IndirectCalls, LdsLayout};
use crate::base::phase;
use crate::elf::records::{IF_PRELINKED, Reference};
use crate::elf::relocation::Meaning;
use crate::elf::symbol::SymbolExt as _;
use crate::elf::{Parsed, require};
use crate::model::Node;

/// The kernels that run constructors load a pointer from one of these and call it, in the same
/// registers. That looks like a call to the bound itself.
const TABLE_BOUNDS: [&[u8]; 4] =
    [b"__init_array_start", b"__init_array_end", b"__fini_array_start", b"__fini_array_end"];

#[derive(Default)]
pub struct References {
    /// Caller and callee. Either can be a junction.
    pub calls: Vec<(Node, Node)>,
    /// Calls to something that is not a function of this link: the caller, and the symbol that it names.
    pub unresolved_calls: Vec<(Node, SymbolRef)>,
    /// Device functions whose address is taken: each with whether it has records, and whether a
    /// record gives it a type id.
    pub taken: Vec<Taken>,
    /// Functions of other objects of which this one has an identical copy.
    pub twins: Vec<Node>,
    /// Sorted, and without repeats.
    pub uses: Vec<(Node, VariableId)>,
    /// Whether there is a record of using LDS, and one of using a barrier.
    pub has_use_records: [bool; 2],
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

#[derive(Clone, Copy)]
pub struct Taken {
    pub function: Node,
    pub has_records: bool,
    pub has_type_id: bool,
}

/// What a symbol of the object resolved to.
#[derive(Clone, Copy)]
enum Resolved {
    Variable(VariableId),
    Function(ObjectId, FunctionId),
    /// Data, or a section.
    Other,
    Undefined,
    /// The linker, a script or a shared library gives it a value that is no symbol's address.
    Elsewhere,
}

struct Reader<'a, 'data> {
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
        let summary = &objects.summaries[object];
        let resolved = Vec::with_capacity(summary.symbols.len()).into();
        let mut reader =
            Reader { objects, definitions, object, summary, resolved, found: References::default() };
        reader.found.calls.reserve(summary.edges.len());
        for index in summary.symbols.ids() {
            let resolved = reader.resolve(index)?;
            reader.resolved.push(resolved);
        }
        summary.edges.iter().try_for_each(|&edge| reader.follow_record(edge))?;
        summary
            .mentions
            .iter()
            .filter(|it| objects.is_linked(object, it.section))
            .try_for_each(|it| reader.follow_relocation(it))?;
        let mut found = reader.found;
        found.uses.sort_unstable();
        found.uses.dedup();
        found.untracked_uses.sort_unstable();
        found.untracked_uses.dedup();
        Ok(found)
    })
}

impl Reader<'_, '_> {
    fn here(&self, index: SymbolId) -> SymbolRef {
        SymbolRef { object: self.object, index }
    }

    fn node(&self, function: FunctionId) -> Node {
        self.definitions.node(self.object, function)
    }

    fn function(&self, object: ObjectId, function: FunctionId) -> &Function {
        &self.objects.summaries[object].functions[function]
    }

    fn resolve(&mut self, index: SymbolId) -> Parsed<Resolved> {
        let (link, own, entry) = (self.objects.link, self.here(index), self.summary.symbols[index]);
        let is_lds = entry.class == Class::Lds;
        if entry.is_local && !is_lds {
            return Ok(entry.function.map_or(Resolved::Other, |it| Resolved::Function(self.object, it)));
        }
        let Some(mut winner) = link.winner(own) else {
            require!(!is_lds, "{}", self.lds_conflict(own, "by the linker, a script or a shared library"));
            return Ok(self.resolve_assignment(own));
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
            Role::Function(function) => Resolved::Function(winner.object, function),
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

    /// `--defsym` or a script can give a name the address of a function.
    fn resolve_assignment(&self, own: SymbolRef) -> Resolved {
        let Some((target, offset)) = self.objects.link.assigned(own) else { return Resolved::Elsewhere };
        self.function_at(target, offset)
            .map_or(Resolved::Elsewhere, |it| Resolved::Function(target.object, it))
    }

    /// For a definition that has lost to another.
    fn compare_with_winner(&mut self, own: SymbolRef, winner: SymbolRef, role: Role) -> Parsed<()> {
        let (objects, class) = (self.objects, self.summary.symbols[own.index].class);
        if matches!(role, Role::Variable(_)) != (class == Class::Lds) {
            return Err(self.lds_conflict(own, &format!("in {}", objects.file_name(winner.object))));
        }
        if matches!(class, Class::Lds | Class::Common) {
            // The value of such a symbol is its alignment.
            let (declared, prevailing) = (objects.link.symbol(own), objects.link.symbol(winner));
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

    fn function_at(&self, symbol: SymbolRef, offset: i64) -> Option<FunctionId> {
        let summary = &self.objects.summaries[symbol.object];
        summary.function_at(summary.file.address_of(symbol.index, offset)?)
    }

    fn follow_record(&mut self, edge: Edge) -> Parsed<()> {
        let type_node =
            |type_id: u32| self.definitions.junction(Junction::Type(self.summary.type_ids[type_id as usize]));
        match edge {
            Edge::Calls { caller, callee } => {
                self.add_call(self.node(caller), callee, self.summary.symbols[callee.symbol].is_weak);
            }
            Edge::CallsIndirectly { caller, type_id } => {
                self.found.calls.push((self.node(caller), type_node(type_id)))
            }
            Edge::AddressTaken { function, code, type_id } => {
                let type_node = type_node(type_id);
                let named = self.add_call(type_node, function, true);
                if let Some(named) = named {
                    self.add_taken(named, true);
                }
                // The name was overridden, but the code may still prevail under an alias.
                if let Some(code) = code
                    && named != Some((self.object, code))
                    && self.objects.function_prevails(self.object, code)
                {
                    self.found.calls.push((type_node, self.node(code)));
                    self.add_taken((self.object, code), true);
                }
            }
            Edge::Uses { user, variable } => {
                let prevails = || user.is_some_and(|it| self.objects.function_prevails(self.object, it));
                let Resolved::Variable(id) = self.resolved[variable] else {
                    let name = self.objects.readable(self.here(variable));
                    require!(
                        !prevails(),
                        "'{name}' is used as an LDS variable or named barrier, but nothing declares it as one{IF_PRELINKED}"
                    );
                    return Ok(());
                };
                // Even an overridden copy shows that the compiler records uses. LLVM PR 206787 forgets
                // that, and gives the copy's variables to every kernel.
                if self.objects.options.lds_layout == LdsLayout::Packed || prevails() {
                    self.found.has_use_records[usize::from(self.definitions.variables[id].is_barrier())] =
                        true;
                }
                self.found.uses.extend(user.map(|it| (self.definitions.node(self.object, it), id)));
            }
        }
        Ok(())
    }

    /// Returns the callee, if it is a function of the link.
    fn add_call(
        &mut self,
        caller: Node,
        callee: Reference,
        may_be_absent: bool,
    ) -> Option<(ObjectId, FunctionId)> {
        let found = match self.resolved[callee.symbol] {
            Resolved::Undefined if may_be_absent => return None,
            Resolved::Function(object, function) if callee.addend == 0 => Some((object, function)),
            Resolved::Function(..) | Resolved::Other => {
                let symbol = self.objects.link.winner(self.here(callee.symbol));
                symbol.and_then(|it| Some((it.object, self.function_at(it, callee.addend)?)))
            }
            Resolved::Variable(_) | Resolved::Undefined | Resolved::Elsewhere => None,
        };
        // Local code in a discarded group: the prevailing copy has its own records.
        let is_dropped = |(object, function)| {
            object == self.object
                && self.objects.is_dropped(object, self.function(object, function).address.section)
        };
        match found {
            Some(function) if is_dropped(function) && may_be_absent => return None,
            Some((object, function)) if !is_dropped((object, function)) => {
                self.found.calls.push((caller, self.definitions.node(object, function)))
            }
            _ => self.found.unresolved_calls.push((caller, self.here(callee.symbol))),
        }
        found
    }

    fn add_taken(&mut self, (object, id): (ObjectId, FunctionId), has_type_id: bool) {
        let Function { is_kernel, has_records, .. } = *self.function(object, id);
        // The planner has shown that nothing outside a closed unit calls into it.
        if !is_kernel && !self.objects.unit(object).is_some_and(|it| it.is_closed && object == self.object) {
            self.found.taken.push(Taken {
                function: self.definitions.node(object, id),
                has_records,
                has_type_id,
            });
        }
    }

    /// The node whose edges a relocation in code adds to.
    fn user_node(&self, mention: &Mention) -> Option<Node> {
        if let Some(user) = mention.user
            && (self.summary.functions[user].has_records || self.summary.functions[user].is_kernel)
        {
            return Some(self.node(user));
        }
        mention.is_in_code.then(|| self.definitions.junction(Junction::Unrecorded(self.object)))
    }

    fn has_recorded_user(&self, mention: &Mention) -> bool {
        mention.user.is_some_and(|it| self.summary.functions[it].has_records)
    }

    fn follow_relocation(&mut self, mention: &Mention) -> Parsed<()> {
        let user = self.user_node(mention);
        let resolved = mention
            .local_target
            .map_or(self.resolved[mention.symbol], |it| Resolved::Function(self.object, it));
        match resolved {
            Resolved::Undefined => self.found.undefined_uses.push((*mention, user)),
            Resolved::Variable(variable) => self.follow_variable(mention, user, variable)?,
            _ if matches!(mention.explained, Explained::ByCall | Explained::ByDescriptor) => {}
            Resolved::Function(object, function) => self.follow_function(mention, user, (object, function)),
            Resolved::Elsewhere => {
                let is_call = !self.summary.symbols[mention.symbol].is_weak
                    && !TABLE_BOUNDS.contains(&self.objects.symbol_name(self.here(mention.symbol)))
                    && mention.is_called(self.summary);
                if is_call && let Some(user) = user {
                    self.found.unresolved_calls.push((user, self.here(mention.symbol)));
                }
            }
            Resolved::Other => {}
        }
        Ok(())
    }

    fn follow_function(
        &mut self,
        mention: &Mention,
        user: Option<Node>,
        (object, id): (ObjectId, FunctionId),
    ) {
        let (target, node) = (*self.function(object, id), self.definitions.node(object, id));
        if target.is_kernel {
            return;
        }
        let (is_recorded, is_called) = (self.has_recorded_user(mention), mention.is_called(self.summary));
        if !is_called && self.objects.unit(self.object).is_some_and(|it| it.is_closed) {
            // A closed unit may hand out an address, but calls nothing outside through one.
            return self.add_taken((object, id), false);
        }
        if mention.explained == Explained::ByTakenAddress && (is_recorded || user.is_none()) {
            // Inline assembly can call a function whose address is taken for another reason.
            if is_called && let Some(user) = user {
                self.found.calls.push((user, node));
            }
            return;
        }
        // The registers of a call can be stored as well. With records, that doubt costs only a larger count.
        let counts_all_pointers = self.objects.options.indirect_calls() == IndirectCalls::All;
        if !is_called || counts_all_pointers && target.has_records {
            self.add_taken((object, id), false);
        }

        let is_whole_program = !is_recorded && !target.has_records;
        let callee = if !is_whole_program {
            node
        } else if object == self.object {
            // The compiler has counted it.
            return;
        } else if self.has_identical_copy(mention, (object, id)) {
            // It has counted the file's own copy, which is as good.
            self.found.twins.push(node);
            self.definitions.junction(Junction::Unrecorded(object))
        } else {
            node
        };
        self.found.calls.extend(user.map(|user| (user, callee)));
    }

    fn has_identical_copy(&self, mention: &Mention, (object, id): (ObjectId, FunctionId)) -> bool {
        let own_copy = self.summary.symbols[mention.symbol].function;
        own_copy
            .is_some_and(|own| self.summary.code(own).bytes == self.objects.summaries[object].code(id).bytes)
    }

    fn follow_variable(&mut self, mention: &Mention, user: Option<Node>, id: VariableId) -> Parsed<()> {
        let (variable, name) =
            (&self.definitions.variables[id], || self.objects.readable(self.here(mention.symbol)));
        require!(
            mention.meaning != Meaning::Relative,
            "'{}' is in LDS, so code cannot reach it relative to itself; declare it __shared__ here too",
            name()
        );
        require!(
            variable.kind != VariableKind::SizedBarrier
                || self.summary.symbols[mention.symbol].class != Class::Undefined,
            "named barrier '{}' is an id here but an address in {}; compile both with one version of LLVM",
            name(),
            self.objects.file_name(variable.symbol.object)
        );
        // The records normally say so already, but inline assembly leaves none.
        self.found.uses.extend(user.map(|it| (it, id)));
        // A GOT slot is shared by all kernels, so the address in it must be too.
        let is_shared_slot = variable.is_dynamic() && mention.meaning == Meaning::GotSlot;
        let is_tracked = !is_shared_slot && self.has_recorded_user(mention);
        match user.filter(|_| is_tracked) {
            Some(user) if variable.is_dynamic() => self.found.dynamic_uses.push((*mention, user, id)),
            Some(_) => {}
            None => self.found.untracked_uses.push(id),
        }
        Ok(())
    }
}

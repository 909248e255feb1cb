//! Follows the calls, uses of LDS and taken addresses that an object's records or a unit's facts state.

use super::{Follower, FunctionRef, Resolved};
use crate::analysis::definitions::Junction;
use crate::analysis::summary::{Edge, FunctionId};
use crate::base::ids::SymbolId;
use crate::base::options::LdsLayout;
use crate::elf::records::{IF_PRELINKED, Reference};
use crate::elf::{Parsed, require};
use crate::model::Node;

/// What a record's reference to a function leads to.
enum Callee {
    Function(FunctionRef),
    /// Nothing defines it, or it is local code in a discarded group, whose prevailing copy has its own records.
    Absent,
    /// The symbol is defined, but not as a function of this link.
    Other,
}

impl Follower<'_, '_> {
    pub(super) fn follow_record(&mut self, edge: Edge) -> Parsed<()> {
        match edge {
            Edge::Calls { caller, callee } => {
                let caller = self.own_node(caller);
                match self.callee(callee) {
                    Callee::Function(function) => self.found.calls.push((caller, self.node(function))),
                    Callee::Absent if self.summary.symbols[callee.symbol].is_weak => {}
                    _ => self.found.unresolved_calls.push((caller, self.own_symbol(callee.symbol))),
                }
            }
            Edge::CallsIndirectly { caller, type_id } => {
                let within_unit = || self.definitions.junction(Junction::WithinUnit(self.object));
                let junction = self.type_node(type_id).unwrap_or_else(within_unit);
                self.found.calls.push((self.own_node(caller), junction));
            }
            Edge::AddressTaken { function, code, type_id } => {
                self.follow_taken_address(function, code, type_id)
            }
            Edge::Uses { user, variable } => self.follow_use(user, variable)?,
        }
        Ok(())
    }

    fn type_node(&self, type_id: Option<u32>) -> Option<Node> {
        Some(self.definitions.junction(Junction::Type(self.summary.type_ids[type_id? as usize])))
    }

    fn callee(&self, reference: Reference) -> Callee {
        let found = match self.resolved[reference.symbol] {
            Resolved::Undefined => return Callee::Absent,
            Resolved::Function(function) if reference.addend == 0 => Some(function),
            Resolved::Function(_) | Resolved::Other => {
                let winner = self.objects.link.winner(self.own_symbol(reference.symbol));
                winner.and_then(|symbol| self.function_at(symbol, reference.addend))
            }
            Resolved::Variable(_) | Resolved::Elsewhere => None,
        };
        let Some(function) = found else { return Callee::Other };
        let is_dropped = function.object == self.object
            && self.objects.is_dropped(self.object, self.function(function).address.section);
        if is_dropped { Callee::Absent } else { Callee::Function(function) }
    }

    fn follow_taken_address(&mut self, reference: Reference, code: Option<FunctionId>, type_id: Option<u32>) {
        let type_node = self.type_node(type_id);
        let named = match self.callee(reference) {
            Callee::Function(function) => Some(function),
            Callee::Absent => None,
            Callee::Other => {
                let symbol = self.own_symbol(reference.symbol);
                self.found.unresolved_calls.extend(type_node.map(|junction| (junction, symbol)));
                None
            }
        };
        // If the name was overridden, the code may still prevail under an alias.
        let overridden = code.map(|id| self.own_function(id)).filter(|&own| Some(own) != named);
        let aliased = overridden.filter(|own| self.objects.function_prevails(own.object, own.id));
        for function in [named, aliased].into_iter().flatten() {
            if let Some(junction) = type_node {
                self.found.calls.push((junction, self.node(function)));
            }
            self.add_taken(function, type_node.is_some());
        }
    }

    fn follow_use(&mut self, user: Option<FunctionId>, variable: SymbolId) -> Parsed<()> {
        let user_prevails = || user.is_some_and(|id| self.objects.function_prevails(self.object, id));
        let Resolved::Variable(id) = self.resolved[variable] else {
            require!(
                !user_prevails(),
                "'{}' is used as an LDS variable or named barrier, but nothing declares it as one{IF_PRELINKED}",
                self.objects.readable(self.own_symbol(variable))
            );
            return Ok(());
        };
        // Even an overridden copy shows that the compiler records uses. LLVM PR 206787 forgets
        // that, and gives the copy's variables to every kernel.
        if self.objects.options.lds_layout == LdsLayout::Packed || user_prevails() {
            if self.definitions.variables[id].is_barrier() {
                self.found.records_barrier_uses = true;
            } else {
                self.found.records_lds_uses = true;
            }
        }
        if let Some(user) = user {
            self.found.uses.push((self.own_node(user), id));
        }
        Ok(())
    }
}

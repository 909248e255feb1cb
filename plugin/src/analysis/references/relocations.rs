//! Follows the relocations that no record explains.
//!
//! Such a relocation to a function counts as a call, and as a taken address too unless the instructions show
//! a call. Code of which we have no facts was compiled whole-program: its kernels account for their own
//! file, and only what leads out of the file adds to them.

use super::{Follower, FunctionRef, Resolved};
use crate::analysis::definitions::{Junction, VariableId, VariableKind};
use crate::analysis::summary::{Class, Explained, Function, Mention};
use crate::base::options::IndirectCalls;
use crate::elf::relocation::Meaning;
use crate::elf::symbol::STRUCTOR_BOUNDS;
use crate::elf::{Parsed, require};
use crate::model::Node;

impl Follower<'_, '_> {
    pub(super) fn follow_relocation(&mut self, mention: &Mention) -> Parsed<()> {
        let user = self.user_node(mention);
        let resolved = match mention.local_target {
            Some(id) => Resolved::Function(self.own_function(id)),
            None => self.resolved[mention.symbol],
        };
        match resolved {
            Resolved::Undefined => self.found.undefined_uses.push((*mention, user)),
            Resolved::Variable(variable) => self.follow_variable(mention, user, variable)?,
            _ if matches!(mention.explained, Explained::ByCall | Explained::ByDescriptor) => {}
            Resolved::Function(function) => self.follow_function(mention, user, function),
            Resolved::Elsewhere => {
                let symbol = self.own_symbol(mention.symbol);
                // A constructor's address is loaded and called in the same registers, which looks like a call to the bound.
                if let Some(user) = user
                    && !self.summary.symbols[mention.symbol].is_weak
                    && !STRUCTOR_BOUNDS.contains(&self.objects.symbol_name(symbol))
                    && mention.is_called(self.summary)
                {
                    self.found.unresolved_calls.push((user, symbol));
                }
            }
            Resolved::Other => {}
        }
        Ok(())
    }

    fn user(&self, mention: &Mention) -> Option<&Function> {
        Some(&self.summary.functions[mention.user?])
    }

    /// The node whose edges a relocation in code adds to.
    fn user_node(&self, mention: &Mention) -> Option<Node> {
        if self.user(mention).is_some_and(|user| user.has_facts || user.is_kernel) {
            return mention.user.map(|id| self.own_node(id));
        }
        mention.is_in_code.then(|| self.definitions.junction(Junction::WithoutFacts(self.object)))
    }

    fn follow_function(&mut self, mention: &Mention, user: Option<Node>, function: FunctionRef) {
        let target = *self.function(function);
        if target.is_kernel {
            return;
        }
        let user_has_facts = self.user(mention).is_some_and(|user| user.has_facts);
        let is_called = mention.is_called(self.summary);
        let mut callee = self.node(function);
        if mention.explained == Explained::ByTakenAddress && (user_has_facts || user.is_none()) {
            // Inline assembly can call a function whose address is taken for another reason.
            if is_called && let Some(user) = user {
                self.found.calls.push((user, callee));
            }
            return;
        }

        // The registers of a call can be stored as well. With records, that doubt costs only a larger count.
        let counts_all_pointers = self.objects.options.indirect_calls == IndirectCalls::All;
        if !is_called || counts_all_pointers && target.has_records {
            self.add_taken(function, false);
        }

        if !user_has_facts && !target.has_records {
            // The compiler has counted its own file.
            if function.object == self.object {
                return;
            }
            // It has counted the file's own copy, which is as good.
            if self.has_identical_copy(mention, function) {
                self.found.twins.push(callee);
                callee = self.definitions.junction(Junction::WithoutFacts(function.object));
            }
        }
        if let Some(user) = user {
            self.found.calls.push((user, callee));
        }
    }

    fn has_identical_copy(&self, mention: &Mention, function: FunctionRef) -> bool {
        let Some(own_copy) = self.summary.symbols[mention.symbol].function else { return false };
        self.summary.code(own_copy).bytes == self.objects.summaries[function.object].code(function.id).bytes
    }

    fn follow_variable(&mut self, mention: &Mention, user: Option<Node>, id: VariableId) -> Parsed<()> {
        let variable = &self.definitions.variables[id];
        let name = || self.objects.readable(self.own_symbol(mention.symbol));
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
        if let Some(user) = user {
            self.found.uses.push((user, id));
        }
        // A GOT slot is shared by all kernels, so the address in it must be too.
        let is_shared_slot = variable.is_dynamic() && mention.meaning == Meaning::GotSlot;
        let is_tracked = !is_shared_slot && self.user(mention).is_some_and(|user| user.has_records);
        match user.filter(|_| is_tracked) {
            Some(user) if variable.is_dynamic() => self.found.dynamic_uses.push((*mention, user, id)),
            Some(_) => {}
            None => self.found.untracked_uses.push(id),
        }
        Ok(())
    }
}

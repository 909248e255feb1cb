//! Works out what each unit that waits for its code is told about the rest of the optimised program.
//!
//! The units' symbols are joined into one graph, in which a declaration stands for its definition. One walk
//! finds what is still live, and one for each kernel adds up its LDS. The address spaces of pointer parameters
//! are a fixed point, which each parameter enters at most twice. Promises about hidden inputs are in `promises`.

use crate::base::ids::{Id as _, IdVec, ids};
use crate::bitcode::plan::Unit;
use crate::bitcode::program::uses::{Briefing, Origin, SymbolUses, UseIndex};
use crate::model::walk::{Reached, reachable};
use hashbrown::{HashMap, HashSet};

ids! {
    /// A definition or a declaration of any unit.
    struct SymbolId;
}

pub struct OptimisedUnit<'a> {
    pub unit: &'a Unit,
    pub symbols: &'a [SymbolUses],
    /// Whether its code is still to be generated.
    pub is_waiting: bool,
}

struct Symbol<'a> {
    uses: &'a SymbolUses,
    unit: usize,
    /// The first symbol of its unit.
    first: SymbolId,
    /// The definition that it stands for, which can be itself.
    definition: SymbolId,
    /// Only the units of this link can refer to it.
    is_ours: bool,
}

struct Joined<'a> {
    symbols: IdVec<SymbolId, Symbol<'a>>,
}

/// By unit. `lds_limit` is the most LDS that a kernel can have.
pub fn derive(units: &[OptimisedUnit], lds_limit: u64) -> Vec<Briefing> {
    let mut briefings = vec![Briefing::default(); units.len()];
    if !units.iter().any(|unit| unit.is_waiting) {
        return briefings;
    }
    let joined = Joined::new(units);
    let is_root = |&id: &SymbolId| {
        let symbol = &joined.symbols[id];
        symbol.uses.is_defined && (!symbol.is_ours || !units[symbol.unit].is_waiting)
    };
    let live = reachable(joined.symbols.ids().filter(is_root), |user| joined.used_by(user));
    let taken = joined.taken(&live);
    let pointer_targets: Vec<_> =
        taken.iter().copied().filter(|&id| joined.symbols[id].uses.is_function).collect();
    let lds_behind_pointers = joined.lds_of(pointer_targets).0;

    for (id, symbol) in joined.symbols.with_ids().filter(|(_, symbol)| units[symbol.unit].is_waiting) {
        let briefing = &mut briefings[symbol.unit];
        let name = &symbol.uses.name;
        let inferred = &joined.symbols[symbol.definition].uses.inferred;
        if !symbol.uses.is_defined && !inferred.is_empty() && joined.symbols[symbol.definition].is_ours {
            briefing.inferred.push((name.clone(), inferred.clone()));
        } else if symbol.uses.is_defined && !symbol.uses.is_local && !live.contains(id) {
            briefing.dead.push(name.clone());
        } else if symbol.uses.is_kernel && symbol.uses.is_defined {
            let (mut variables, calls_by_pointer) = joined.lds_of([id]);
            if calls_by_pointer {
                variables.extend(&lds_behind_pointers);
            }
            let bytes: u64 = variables.values().sum();
            if bytes != 0 {
                briefing.lds_bytes.push((name.clone(), bytes.min(lds_limit)));
            }
        }
    }
    for ((id, parameter), space) in joined.address_spaces(&live, &taken) {
        let symbol = &joined.symbols[id];
        if units[symbol.unit].is_waiting && !symbol.uses.name.is_empty() {
            briefings[symbol.unit].address_spaces.push((symbol.uses.name.clone(), parameter, space));
        }
    }
    for briefing in &mut briefings {
        briefing.address_spaces.sort_unstable();
    }
    briefings
}

impl<'a> Joined<'a> {
    fn new(units: &[OptimisedUnit<'a>]) -> Self {
        let mut symbols = IdVec::<SymbolId, _>::default();
        let mut definitions = HashMap::new();
        for (position, unit) in units.iter().enumerate() {
            let ours = unit.unit.recipe.symbols.iter().filter(|symbol| symbol.role.goes_if_unused());
            let ours: HashSet<_> = ours.map(|symbol| &symbol.name).collect();
            let first = symbols.next_id();
            for uses in unit.symbols {
                let definition = symbols.next_id();
                if uses.is_defined && !uses.is_local {
                    definitions.insert(&uses.name, definition);
                }
                let is_ours = uses.is_local && !uses.is_kernel || ours.contains(&uses.name);
                symbols.push(Symbol { uses, unit: position, first, definition, is_ours });
            }
        }
        // Each open unit that shares an LDS variable defines it.
        for symbol in symbols.iter_mut() {
            let is_shared_lds = symbol.uses.lds_bytes.is_some() && !symbol.uses.is_local;
            if !symbol.uses.is_defined || is_shared_lds {
                symbol.definition = definitions.get(&symbol.uses.name).copied().unwrap_or(symbol.definition);
            }
        }
        Self { symbols }
    }

    fn resolve(&self, user: SymbolId, index: UseIndex) -> SymbolId {
        self.symbols[self.symbols[user].first.plus(index as usize)].definition
    }

    fn used_by(&self, user: SymbolId) -> impl Iterator<Item = SymbolId> + '_ {
        self.symbols[user].uses.used().map(move |index| self.resolve(user, index))
    }

    /// The symbols whose addresses live code or data holds.
    fn taken(&self, live: &Reached<SymbolId>) -> HashSet<SymbolId> {
        let mut taken = HashSet::new();
        for &user in &live.nodes {
            taken.extend(self.symbols[user].uses.addresses.iter().map(|&index| self.resolve(user, index)));
        }
        taken
    }

    /// The LDS that some functions reach by direct calls, with its bytes, and whether they call through a pointer.
    fn lds_of(&self, functions: impl IntoIterator<Item = SymbolId>) -> (HashMap<SymbolId, u64>, bool) {
        let callees =
            |caller| self.symbols[caller].uses.callees.iter().map(move |&index| self.resolve(caller, index));
        let mut variables = HashMap::new();
        let mut calls_by_pointer = false;
        for function in reachable(functions, callees).nodes {
            calls_by_pointer |= self.symbols[function].uses.calls_by_pointer;
            for used in self.used_by(function) {
                variables.extend(self.symbols[used].uses.lds_bytes.map(|bytes| (used, bytes)));
            }
        }
        (variables, calls_by_pointer)
    }

    /// The generic parameters that all calls point into one address space, each with that space.
    fn address_spaces(
        &self,
        live: &Reached<SymbolId>,
        taken: &HashSet<SymbolId>,
    ) -> Vec<((SymbolId, u32), u32)> {
        let has_unknown_callers = |function| !self.symbols[function].is_ours || taken.contains(&function);

        // `None` stands for a pointer that can be in any space.
        let mut pending = Vec::new();
        let mut forwarded_to = HashMap::<_, Vec<_>>::new();
        for &caller in &live.nodes {
            for argument in &self.symbols[caller].uses.pointer_arguments {
                let callee = self.resolve(caller, argument.callee);
                let parameter = (callee, argument.parameter);
                match argument.origin {
                    _ if has_unknown_callers(callee) => {}
                    Origin::AddressSpace(space) => pending.push((parameter, Some(space))),
                    Origin::Parameter(own) if !has_unknown_callers(caller) => {
                        forwarded_to.entry((caller, own)).or_default().push(parameter)
                    }
                    Origin::Parameter(_) | Origin::Unknown => pending.push((parameter, None)),
                }
            }
        }
        let mut spaces = HashMap::new();
        while let Some((parameter, space)) = pending.pop() {
            let before = spaces.get(&parameter).copied();
            let after = if before.is_none_or(|before| before == space) { space } else { None };
            if before != Some(after) {
                spaces.insert(parameter, after);
                pending.extend(forwarded_to.get(&parameter).into_iter().flatten().map(|&next| (next, after)));
            }
        }
        spaces.into_iter().filter_map(|(parameter, space)| Some((parameter, space?))).collect()
    }
}

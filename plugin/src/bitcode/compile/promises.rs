//! Works out what the callers in other units may assume about a function.
//!
//! A call to an unknown function makes a kernel ask for every hidden argument, such as the hostcall
//! buffer, and for AGPRs. After optimising a unit, a worker says what each of its functions does
//! without, supposing that its callees in other units need nothing. Here those claims are joined over
//! the call graph of all units: an attribute holds for a function only if it holds for everything
//! that the function reaches. A cycle gets what holds for all of its members, and a function that no
//! unit defines gets nothing. This takes linear time, and no unit waits for another to be optimised.

use crate::base::ids::{Id as _, IdVec, ids};
use crate::bitcode::llvm::protocol::{Attributes, FunctionFacts, Promise};
use crate::model::graph::{ComponentId, Components};
use crate::model::rows::Rows;
use hashbrown::HashMap;

ids! {
    /// A function or a declaration of any unit.
    struct FunctionId;
}

/// The functions and declarations of all open units, numbered unit by unit.
struct Functions<'a> {
    facts: IdVec<FunctionId, &'a FunctionFacts>,
    /// By name: those that other units can call.
    callable: HashMap<&'a [u8], FunctionId>,
}

/// By unit: the promises for the functions that it declares. Each unit comes with whether it is open.
pub fn derive(units: &[(bool, &[FunctionFacts])]) -> Vec<Vec<Promise>> {
    let mut open_units = Vec::new();
    for &(is_open, functions) in units {
        open_units.push(if is_open { functions } else { &[] });
    }
    let functions = Functions::number(&open_units);
    let callees = functions.callees(&open_units);
    let components = Components::find(&callees, functions.facts.ids());
    let holding = functions.join_claims(&callees, &components);

    let mut by_unit = Vec::new();
    for unit in open_units {
        let mut promises = Vec::new();
        for declaration in unit {
            if let Some(definition) = functions.definition_of(declaration)
                && let Some(attributes) = &holding[components.of(definition)]
                && !attributes.is_empty()
            {
                promises.push((declaration.name.clone(), attributes.clone()));
            }
        }
        by_unit.push(promises);
    }
    by_unit
}

impl<'a> Functions<'a> {
    fn number(units: &[&'a [FunctionFacts]]) -> Self {
        let facts: IdVec<FunctionId, _> = units.iter().copied().flatten().collect();
        let mut callable = HashMap::new();
        for (id, &function) in facts.with_ids().filter(|(_, function)| function.attributes.is_some()) {
            callable.insert(&function.name[..], id);
        }
        Self { facts, callable }
    }

    /// What a declaration stands for, if some unit defines it.
    fn definition_of(&self, function: &FunctionFacts) -> Option<FunctionId> {
        if function.is_defined { None } else { self.callable.get(&function.name[..]).copied() }
    }

    /// A declaration counts as calling its definition.
    fn callees(&self, units: &[&[FunctionFacts]]) -> Rows<FunctionId, FunctionId> {
        let mut rows = Rows::<FunctionId, FunctionId>::default();
        for unit in units {
            let first = rows.next_row();
            // The attributor follows a pointer back to the functions that it can be, and believes of a
            // declaration among them that it needs nothing.
            let mut taken = Vec::new();
            for (position, function) in unit.iter().enumerate() {
                if function.is_address_taken {
                    taken.push(first.plus(position));
                }
            }
            for caller in *unit {
                let direct = caller.callees.iter().map(|&position| first.plus(position as usize));
                let by_pointer = if caller.calls_by_pointer { &taken[..] } else { &[] };
                rows.push(direct.chain(by_pointer.iter().copied()).chain(self.definition_of(caller)));
            }
        }
        rows
    }

    /// What holds for each component and all that it reaches. `None` stands for all attributes.
    fn join_claims(
        &self,
        callees: &Rows<FunctionId, FunctionId>,
        components: &Components<FunctionId>,
    ) -> IdVec<ComponentId, Option<Attributes>> {
        let mut holding = IdVec::<ComponentId, Option<Attributes>>::default();
        for (component, members) in components.members.iter() {
            let mut common: Option<Attributes> = None;
            let mut narrow_to = |claim: &Attributes| match &mut common {
                Some(common) => common.retain(|attribute| claim.contains(attribute)),
                None => common = Some(claim.clone()),
            };
            // A private function makes no claim, since those of its callers cover it.
            for &member in members {
                let function = self.facts[member];
                if let Some(claim) = &function.attributes {
                    narrow_to(claim);
                } else if !function.is_local && self.definition_of(function).is_none() {
                    narrow_to(&Attributes::new());
                }
            }
            for callee in components.called_by(component, callees) {
                if let Some(Some(below)) = holding.get(callee) {
                    narrow_to(below);
                }
            }
            holding.push(common);
        }
        holding
    }
}

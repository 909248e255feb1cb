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
use crate::model::graph::Components;
use crate::model::rows::Rows;
use hashbrown::HashMap;

ids! {
    /// A function or a declaration of any unit.
    struct FunctionId;
}

/// By unit: the promises for the functions that it declares. Each unit comes with whether it is open.
pub fn derive(units: &[(bool, &[FunctionFacts])]) -> Vec<Vec<Promise>> {
    let units: Vec<_> =
        units.iter().map(|&(is_open, functions)| if is_open { functions } else { &[] }).collect();
    let functions: IdVec<FunctionId, _> = units.iter().copied().flatten().collect();
    let callable = functions.with_ids().filter(|(_, it)| it.attributes.is_some());
    let definitions: HashMap<_, _> = callable.map(|(id, it)| (&it.name, id)).collect();
    let definition_of =
        |facts: &FunctionFacts| if facts.is_defined { None } else { definitions.get(&facts.name).copied() };

    let (mut calls, mut first) = (Vec::new(), FunctionId::new(0));
    for unit in &units {
        // The attributor follows a pointer back to the functions that it can be, and believes of a
        // declaration among them that it needs nothing.
        let taken: Vec<_> =
            (0..unit.len()).filter(|&it| unit[it].is_address_taken).map(|it| first.plus(it)).collect();
        for (position, facts) in unit.iter().enumerate() {
            let direct = facts.callees.iter().map(|&callee| first.plus(callee as usize));
            let by_pointer = if facts.calls_by_pointer { &taken[..] } else { &[] };
            let callees = direct.chain(by_pointer.iter().copied()).chain(definition_of(facts));
            calls.extend(callees.map(|callee| (first.plus(position), callee)));
        }
        first = first.plus(unit.len());
    }
    let callees = Rows::from_pairs(functions.len(), calls.into_iter());
    let components = Components::find(&callees, functions.ids());

    // `None` stands for all attributes. A private function adds no limit: its callers' claims cover it.
    let mut holding: IdVec<_, Option<Attributes>> = IdVec::default();
    let nothing = Attributes::new();
    for (component, members) in components.members.iter() {
        let mut limits = Vec::new();
        for facts in members.iter().map(|&it| functions[it]) {
            match &facts.attributes {
                Some(attributes) => limits.push(attributes),
                None if !facts.is_local && definition_of(facts).is_none() => limits.push(&nothing),
                None => {}
            }
        }
        limits.extend(
            components.called_by(component, &callees).filter_map(|callee| holding.get(callee)?.as_ref()),
        );
        let holds_for_all = |attribute: &&(String, String)| limits.iter().all(|it| it.contains(attribute));
        let common = limits.first().map(|it| it.iter().filter(holds_for_all).cloned().collect());
        holding.push(common);
    }

    let promise = |facts: &FunctionFacts| {
        let attributes = holding[components.of(definition_of(facts)?)].clone().filter(|it| !it.is_empty())?;
        Some((facts.name.clone(), attributes))
    };
    units.iter().map(|unit| unit.iter().filter_map(promise).collect()).collect()
}

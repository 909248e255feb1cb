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

/// By unit: the promises for the functions that it declares.
pub fn derive(units: &[&[FunctionFacts]]) -> Vec<Vec<Promise>> {
    let functions: IdVec<FunctionId, _> = units.iter().copied().flatten().collect();
    let definitions: HashMap<_, _> = functions
        .with_ids()
        .filter(|(_, it)| it.attributes.is_some())
        .filter_map(|(id, it)| Some((it.name.as_ref()?, id)))
        .collect();
    let definition_of = |facts: &FunctionFacts| {
        definitions.get(facts.name.as_ref()?).copied().filter(|_| facts.attributes.is_none())
    };

    let (mut calls, mut first) = (Vec::new(), FunctionId::new(0));
    for unit in units {
        for (position, facts) in unit.iter().enumerate() {
            let callees =
                facts.callees.iter().map(|&callee| first.plus(callee as usize)).chain(definition_of(facts));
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
        let own = members.iter().map(|&it| functions[it]).filter_map(|facts| {
            match (&facts.attributes, &facts.name) {
                (Some(attributes), _) => Some(attributes),
                (None, Some(_)) if definition_of(facts).is_none() => Some(&nothing),
                (None, _) => None,
            }
        });
        let below =
            components.called_by(component, &callees).filter_map(|callee| holding.get(callee)?.as_ref());
        let mut limits = own.chain(below);
        let mut common = limits.next().cloned();
        limits.for_each(|limit| {
            common.iter_mut().for_each(|it| it.retain(|attribute| limit.contains(attribute)))
        });
        holding.push(common);
    }

    let promise = |facts: &FunctionFacts| {
        let attributes = holding[components.of(definition_of(facts)?)].clone().filter(|it| !it.is_empty())?;
        Some((facts.name.clone()?, attributes))
    };
    units.iter().map(|unit| unit.iter().filter_map(promise).collect()).collect()
}

//! Collects what each unit holds: the definitions at home in it, and the copies that they bring.

use super::homes::UnitId;
use super::profile::{Profile, is_brought};
use super::sharing::{Copy, Sharing};
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Graph, NodeId, OutsideId, Target};
use crate::bitcode::program::summary::Kind;

#[derive(Clone, Copy)]
pub struct Member {
    /// The definition that prevails.
    pub node: NodeId,
    /// Where the body comes from. For an inline function, that is a user's own copy if it has one,
    /// so that the unit doesn't depend on whichever file happens to come first.
    pub source: NodeId,
    pub is_imported: bool,
}

#[derive(Default)]
pub struct Members {
    /// The definitions that are at home here.
    pub own: Vec<NodeId>,
    /// Those, and the copies.
    pub all: Vec<Member>,
    /// The definitions of other units that it refers to, with repeats.
    pub needed: Vec<NodeId>,
    pub outside: Vec<OutsideId>,
    pub calls_by_pointer: bool,
}

/// `None` as soon as the clones that LTO would not make have more than `budget` instructions.
pub fn collect(
    graph: &Graph,
    profile: &Profile,
    sharing: &Sharing,
    mut budget: u64,
) -> Option<IdVec<UnitId, Members>> {
    let mut units: IdVec<UnitId, _> = sharing.homes.units.iter().map(|_| Members::default()).collect();
    sharing.homes.all().for_each(|(node, home)| units[home].own.push(node));
    let mut last_holder: IdVec<NodeId, Option<UnitId>> = graph.nodes.iter().map(|_| None).collect();

    for (unit, members) in units.with_ids_mut() {
        // The order decides whose copy of an inline function is taken, so positions must not.
        members.own.sort_by_key(|&it| (graph.tag(graph.nodes[it].module), graph.nodes[it].index));
        members.own.iter().for_each(|&it| last_holder[it] = Some(unit));
        members.all =
            members.own.iter().map(|&node| Member { node, source: node, is_imported: false }).collect();
        if sharing.homes.is_for_structors(unit) {
            members.outside.extend(profile.structors.iter().filter_map(
                |it| match graph.nodes[it.2].target {
                    Target::Outside(name) => Some(name),
                    Target::Node(_) => None,
                },
            ));
        }
        let mut next = 0;
        while let Some(&Member { source: user, .. }) = members.all.get(next) {
            next += 1;
            members.calls_by_pointer |= graph.body(user).calls_by_pointer;
            for (reference, own, target) in graph.edges(user) {
                let node = match target {
                    Target::Node(node) if sharing.homes.of(node) != Some(unit) => node,
                    Target::Node(_) => continue,
                    Target::Outside(name) => {
                        members.outside.push(name);
                        continue;
                    }
                };
                let copy = if is_brought(graph, reference, node) { sharing.copies[node] } else { Copy::None };
                if copy != Copy::Private {
                    members.needed.push(node);
                }
                if copy == Copy::None || last_holder[node] == Some(unit) {
                    continue;
                }
                let is_repeat = last_holder[node].replace(unit).is_some() || sharing.homes.of(node).is_some();
                if is_repeat && graph.kind(node) == Kind::Function && !profile.nodes[node].is_inlined {
                    budget = budget.checked_sub(profile.nodes[node].own_work)?;
                }
                let source = if own != node && graph.is_twin(own, node) { own } else { node };
                members.all.push(Member { node, source, is_imported: copy == Copy::Imported });
            }
        }
    }
    Some(units)
}

//! Finds the definitions that need a name by which other units can refer to them.

use super::batches::{Batch, Batches};
use super::live::is_code;
use super::members::Holding;
use super::unit::Linking;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Demand, Graph, NodeId, Use};
use crate::bitcode::program::summary::Kind;

#[derive(Clone, Copy, Default)]
pub struct Sharing {
    /// Whether a unit other than its home refers to it.
    pub is_used_elsewhere: bool,
    /// For LDS: the number of open units that hold it, and whether any of those is the home of a function.
    open_holders: u32,
    is_held_by_functions: bool,
}

/// What the open units that hold an LDS variable make of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LdsSharing {
    OneUnit,
    /// No kernel can reach it through another unit, so each unit gets its own copy, wherever that suits it.
    CopyForEachUnit,
    OneAddress,
}

impl Sharing {
    pub fn of_lds(self, demand: Demand) -> LdsSharing {
        if demand.contains(Demand::BY_OBJECT) || self.open_holders > 1 && self.is_held_by_functions {
            LdsSharing::OneAddress
        } else if self.open_holders > 1 {
            LdsSharing::CopyForEachUnit
        } else {
            LdsSharing::OneUnit
        }
    }
}

pub fn find(graph: &Graph, batches: &Batches) -> IdVec<NodeId, Sharing> {
    let mut sharing = IdVec::filled(graph.nodes.len(), Sharing::default());
    for (unit, batch) in batches.units.with_ids() {
        let has_functions = batch.at_home.iter().any(|&root| graph.kind(root) == Kind::Function);
        for &user in batch.at_home.iter().chain(batch.members.keys()) {
            if graph.kind(user) == Kind::Lds && batch.linking.is_open() {
                sharing[user].open_holders += 1;
                sharing[user].is_held_by_functions |= has_functions;
            }
            for (used, node) in graph.used_nodes(user) {
                if batches.home[node] != Some(unit) && !is_served_by_clone(graph, batch, used, node) {
                    sharing[node].is_used_elsewhere = true;
                }
            }
        }
    }
    sharing
}

/// Except in a trial, a function's address is always the original's.
pub fn is_served_by_clone(graph: &Graph, batch: &Batch, used: Use, node: NodeId) -> bool {
    let needs_identity =
        used.reference.takes_address && is_code(graph, node) && batch.linking != Linking::Trial;
    batch.members.get(&node) == Some(&Holding::Clone) && !needs_identity
}

//! Decides how each definition gets to the units that need it.
//!
//! The walk goes from callers to callees, and keeps for each definition only whether no unit, one
//! unit or several need it. That makes it linear, where a set of units for each would not be.

use super::Policy;
use super::homes::{Homes, UnitId};
use super::profile::Profile;
use crate::base::codegen::Imports;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::summary::{Inlining, Kind};

/// The bytes of the largest constant that is cloned, and of the largest whose value is imported.
const LARGEST_CLONED_CONSTANT: u64 = 256;
const LARGEST_IMPORTED_CONSTANT: u64 = 64 << 10;

/// What a unit gets of a definition that is not at home in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copy {
    /// A private definition. For a variable that can be written, no other unit gets one.
    Private,
    /// The body, to inline or fold, while the address stays the original's.
    Imported,
    /// A declaration.
    None,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Users {
    None,
    One(UnitId),
    Several,
}

impl Users {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (users, Self::None) | (Self::None, users) => users,
            _ if self == other => self,
            _ => Self::Several,
        }
    }
}

pub struct Sharing {
    pub homes: Homes,
    pub copies: IdVec<NodeId, Copy>,
}

impl Sharing {
    /// A function that LTO may not inline is cloned if it has at most `limit` instructions.
    pub fn decide(graph: &Graph, profile: &Profile, policy: Policy, mut homes: Homes, limit: u64) -> Self {
        let mut users: IdVec<NodeId, _> =
            graph.nodes.ids().map(|it| homes.of(it).map_or(Users::None, Users::One)).collect();
        let mut copies: IdVec<NodeId, _> = graph.nodes.iter().map(|_| Copy::None).collect();
        for (_, members) in profile.components.members.iter().rev() {
            let mut needed_by = members.iter().fold(Users::None, |all, &it| all.and(users[it]));
            members.iter().for_each(|&it| copies[it] = allowed_copy(graph, profile, policy, it, limit));
            let travels = |&node: &NodeId| {
                copies[node] == Copy::Private || copies[node] == Copy::Imported && homes.of(node).is_some()
            };
            if needed_by != Users::Several {
                members
                    .iter()
                    .filter(|&&it| homes.of(it).is_none())
                    .for_each(|&it| copies[it] = Copy::Private);
            } else if !members.iter().all(travels) {
                needed_by =
                    members.iter().fold(Users::None, |all, &it| all.and(Users::One(homes.settle(graph, it))));
                // An imported constant refers to nothing, so it is alone here and brings nothing along.
                members
                    .iter()
                    .filter(|&&it| graph.kind(it) != Kind::Constant || members.len() > 1)
                    .for_each(|&it| copies[it] = Copy::None);
            }
            for &used in members.iter().flat_map(|&it| profile.uses.row(it)) {
                users[used] = users[used].and(needed_by);
            }
        }
        Self { homes, copies }
    }
}

fn allowed_copy(graph: &Graph, profile: &Profile, policy: Policy, node: NodeId, limit: u64) -> Copy {
    let (facts, body) = (&profile.nodes[node], graph.body(node));
    let may_import = policy.merges || policy.imports == Imports::Auto || !facts.is_needed_abroad;
    match graph.kind(node) {
        // Clones of LDS are right as long as no kernel reaches two, and open units share it by name.
        Kind::Lds => Copy::Private,
        _ if graph.is_interposable(node) => Copy::None,
        Kind::Constant if !facts.has_identity && body.size <= LARGEST_CLONED_CONSTANT => Copy::Private,
        Kind::Constant if body.references.is_empty() && body.size <= LARGEST_IMPORTED_CONSTANT => {
            Copy::Imported
        }
        Kind::Function if !may_import => Copy::None,
        Kind::Function if facts.is_taken => {
            if facts.is_inlined && !policy.merges {
                Copy::Imported
            } else {
                Copy::None
            }
        }
        Kind::Function if facts.is_inlined => Copy::Private,
        Kind::Function
            if facts.work <= limit && limit != 0 && (policy.merges || body.inlining == Inlining::Allowed) =>
        {
            Copy::Private
        }
        _ => Copy::None,
    }
}

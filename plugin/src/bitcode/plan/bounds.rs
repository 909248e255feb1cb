//! Finds the launch bounds that hold for each function. They set its register budget, and LTO learns them from the
//! kernels that reach it, which a function behind a cut cannot see. This takes one pass from callers to callees.

use super::required::Roots;
use super::survey::Survey;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::NodeId;
use crate::bitcode::program::summary::{Bounds, Kind};

/// Absent for what no kernel reaches.
pub fn spread(survey: &Survey, roots: &Roots) -> IdVec<NodeId, Option<Bounds>> {
    let graph = survey.graph;
    let mut bounds = IdVec::<NodeId, Option<Bounds>>::filled(graph.nodes.len(), None);
    for (_, members) in survey.live.components.members.iter().rev() {
        let own_bounds = |&member: &NodeId| match graph.kind(member) {
            Kind::Kernel => Some(graph.body(member).bounds),
            // Those can be in any kind of launch.
            _ if roots.has_unseen_callers[member] => Some(Bounds::default()),
            _ => bounds[member],
        };
        let common = members.iter().filter_map(own_bounds).reduce(Bounds::union).unwrap_or_default();
        for &member in members {
            for &node in std::iter::once(&member).chain(survey.live.brought.row(member)) {
                bounds[node] = Some(bounds[node].map_or(common, |known| known.union(common)));
            }
        }
    }
    bounds
}

//! Gives a home to each variable, constant and alias that a unit needs.
//!
//! One that a single unit uses is private to that unit, where LLVM can optimise it as under LTO. Any other goes to a
//! unit of data. What a variable's initialiser uses is used by every unit that uses the variable.

use super::batches::{self, Batches, UnitId};
use super::members::{Holding, Members};
use super::policy::Cutting;
use super::required::Roots;
use super::survey::Survey;
use super::unit::Linking;
use super::work::DEBUG_NODES_PER_INSTRUCTION;
use crate::base::ids::{Id as _, IdVec};
use crate::bitcode::program::graph::{Graph, NodeId, Referent};
use crate::bitcode::program::summary::Kind;
use crate::model::walk::reachable;

/// LLVM emits this much data in the time of one instruction.
const BYTES_PER_INSTRUCTION: u64 = 256;
/// What a variable costs whatever its size. Each may also bring another file's text to the unit.
const WORK_OF_ANY_VARIABLE: u64 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Users {
    None,
    One(UnitId),
    /// Also the host, or an object.
    Several,
}

pub fn place(survey: &Survey, roots: &Roots, batches: &mut Batches) {
    let graph = survey.graph;
    if survey.policy.cutting == Cutting::Nowhere {
        return hold_everything(graph, batches);
    }
    let users = find_users(survey, roots, batches);
    let mut in_sections = Vec::new();
    let mut others = Vec::new();
    for &node in &survey.live.nodes {
        match users[node] {
            Users::None => {}
            Users::One(unit) => batches.give_home(node, unit),
            // What is in a section of the user's keeps the order of the link.
            Users::Several if graph.nodes[node].symbol.section.is_some() => in_sections.push(node),
            // As under LTO, a table stays with its functions, which can then be private.
            Users::Several => match merged_unit_of_entries(graph, batches, node) {
                Some(unit) => batches.give_home(node, unit),
                None => others.push(node),
            },
        }
    }

    let mut data_units =
        batches::leaves(survey, others, |part| part.iter().map(|&node| work(graph, node)).sum());
    if !in_sections.is_empty() {
        data_units.push(in_sections);
    }
    for variables in data_units {
        batches.add(Linking::Closed, variables, Members::new());
    }
    for &alias in roots.needed.iter().filter(|&&node| graph.base(node) != node) {
        if let Some(unit) = batches.home[graph.base(alias)] {
            batches.give_home(alias, unit);
        }
    }
}

fn is_data(graph: &Graph, node: NodeId) -> bool {
    matches!(graph.kind(node), Kind::Variable | Kind::Constant | Kind::DebugInfo)
}

/// What it takes to emit a variable or some debug information.
pub fn work(graph: &Graph, node: NodeId) -> u64 {
    let per_instruction = match graph.kind(node) {
        Kind::DebugInfo => DEBUG_NODES_PER_INSTRUCTION,
        _ => BYTES_PER_INSTRUCTION,
    };
    WORK_OF_ANY_VARIABLE + graph.body(node).size / per_instruction
}

fn find_users(survey: &Survey, roots: &Roots, batches: &Batches) -> IdVec<NodeId, Users> {
    let graph = survey.graph;
    let data_used_by =
        |user| graph.used_nodes(user).map(|(_, node)| node).filter(|&node| is_data(graph, node));
    let mut pending = Vec::new();
    for (unit, batch) in batches.units.with_ids() {
        for &user in batch.at_home.iter().chain(batch.members.keys()) {
            let originals =
                data_used_by(user).filter(|node| batch.members.get(node) != Some(&Holding::Clone));
            pending.extend(originals.map(|node| (node, Users::One(unit))));
        }
    }
    let is_visible =
        |&&node: &&NodeId| graph.base(node) != node || graph.nodes[node].symbol.section.is_some();
    for &node in survey.live.demanded.iter().chain(roots.needed.iter().filter(is_visible)) {
        if is_data(graph, graph.base(node)) {
            pending.push((graph.base(node), Users::Several));
        }
    }

    // Each variable's users can change only twice.
    let mut users = IdVec::filled(graph.nodes.len(), Users::None);
    while let Some((node, more)) = pending.pop() {
        let all = if users[node] == Users::None || users[node] == more { more } else { Users::Several };
        if users[node] != all {
            users[node] = all;
            pending.extend(data_used_by(node).map(|used| (used, all)));
        }
    }
    users
}

/// The merged unit that has a function whose address the variable holds.
fn merged_unit_of_entries(graph: &Graph, batches: &Batches, variable: NodeId) -> Option<UnitId> {
    let functions = graph.used_nodes(variable).filter(|&(_, node)| graph.is_function(node));
    let mut units = functions.filter_map(|(_, function)| batches.home[function]);
    units.find(|&unit| batches.units[unit].linking == Linking::Merged)
}

/// As in LTO, the one unit starts with dead code too: some passes add calls to a runtime that nothing named before.
fn hold_everything(graph: &Graph, batches: &mut Batches) {
    let unit = UnitId::new(0);
    let definitions = graph.nodes.ids().filter(|&id| {
        let node = &graph.nodes[id];
        node.symbol.body.is_some() && (node.referent == Referent::Node(id) || node.prevails)
    });
    for node in reachable(definitions, |user| graph.used_nodes(user).map(|(_, node)| node)).nodes {
        if graph.kind(graph.base(node)) == Kind::Lds {
            batches.units[unit].members.insert(node, Holding::Clone);
        } else if batches.home[node].is_none() {
            batches.give_home(node, unit);
        }
    }
}

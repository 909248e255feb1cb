//! Collects what a unit holds besides its roots: clones of their callees, and the constants and LDS that those use.
//!
//! A function's clone is only for direct calls, and a constant's copy only for folding, so each still has one
//! address. LDS is different: each unit that uses a variable defines it, since no closed kernel reaches two copies,
//! and open units share it by name.

use super::live::is_code;
use super::required::Roots;
use super::survey::Survey;
use super::trials;
use super::unit::Linking;
use super::work::DEBUG_NODES_PER_INSTRUCTION;
use crate::bitcode::program::graph::{NodeId, Use};
use crate::bitcode::program::summary::Kind;
use crate::model::walk::reachable;
use hashbrown::{HashMap, HashSet};

/// The bytes of the largest constant whose value each of its users gets to fold.
pub const LARGEST_IMPORTED_CONSTANT: u64 = 64 << 10;

/// How a unit holds a definition that is not at home in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    /// A private copy.
    Clone,
    /// A constant to fold, whose address stays the original's.
    Import,
}

pub type Members = HashMap<NodeId, Holding>;

/// All that decides which members a unit gets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mode {
    pub is_trial: bool,
    pub is_open: bool,
    pub cuts_by_choice: bool,
}

impl Mode {
    pub const CLOSED: Self = Self { is_trial: false, is_open: false, cuts_by_choice: false };

    pub fn of_root(roots: &Roots, root: NodeId) -> Self {
        Self {
            is_trial: roots.linking[root] == Some(Linking::Trial),
            is_open: roots.is_open(root),
            cuts_by_choice: roots.cuts_by_choice.contains(&root),
        }
    }
}

pub fn collect(survey: &Survey, roots: &Roots, mode: Mode, at_home: &[NodeId]) -> Members {
    let homes: HashSet<_> = at_home.iter().copied().collect();
    let mut members = Members::new();
    reachable(at_home.iter().copied(), |user| {
        let mut held = Vec::new();
        for (used, node) in survey.graph.used_nodes(user).filter(|(_, node)| !homes.contains(node)) {
            if let Some(holding) = holding(survey, roots, mode, user, used, node) {
                members.insert(node, holding);
                held.push(node);
            }
        }
        held
    });
    members
}

/// Of a unit with these functions at home.
pub fn work(survey: &Survey, roots: &Roots, mode: Mode, at_home: &[NodeId]) -> u64 {
    work_with(survey, at_home.iter().copied(), &collect(survey, roots, mode, at_home))
}

pub fn work_with(survey: &Survey, at_home: impl Iterator<Item = NodeId>, members: &Members) -> u64 {
    let mut work = 0;
    // A file's functions mostly share their debug types, so a unit pays once for those.
    let mut debug_nodes = 0;
    for root in at_home.filter(|&root| is_code(survey.graph, root)) {
        work += survey.work[root].as_root();
        debug_nodes = debug_nodes.max(survey.graph.body(root).debug_nodes);
    }
    for &member in members.keys() {
        work += survey.work[member].as_clone();
        debug_nodes = debug_nodes.max(survey.graph.body(member).debug_nodes);
    }
    work + debug_nodes / DEBUG_NODES_PER_INSTRUCTION
}

/// `None` if the use goes to another unit.
fn holding(
    survey: &Survey,
    roots: &Roots,
    mode: Mode,
    user: NodeId,
    used: Use,
    node: NodeId,
) -> Option<Holding> {
    let graph = survey.graph;
    if mode.is_trial && trials::clones(survey, used, node) {
        return Some(Holding::Clone);
    }
    if !survey.live.brings(graph, used, node) {
        return None;
    }
    match graph.kind(node) {
        Kind::Function if mode.is_open && survey.forbids_clone(user, used, node) => None,
        Kind::Function if mode.cuts_by_choice && roots.optional_cuts.contains(&node) => None,
        // No object can hold the address of LDS, so such a constant exists only to be folded.
        Kind::Variable | Kind::Constant if survey.closures[node].has_lds => Some(Holding::Clone),
        Kind::Variable | Kind::Constant => {
            (graph.body(node).size <= LARGEST_IMPORTED_CONSTANT).then_some(Holding::Import)
        }
        _ => Some(Holding::Clone),
    }
}

//! Collects what each unit holds: its roots, the functions that they clone or import, and their data.
//!
//! Nothing whose address can be seen is cloned. A variable or a constant that only one unit uses is private
//! to that unit, and any other has its home in a unit of data. LDS is the exception: each unit that uses a
//! variable defines it, since no closed kernel reaches two copies, and open units share it by name.

use super::batches::{Batches, UnitId};
use super::cuts::{Access, Cuts, Users};
use super::estimate::{Estimates, is_code, is_importable_constant};
use super::policy::{Cutting, Policy};
use super::unit::Linking;
use crate::base::ids::{Id as _, IdVec};
use crate::bitcode::program::graph::{Graph, NodeId, Referent, Use};
use crate::bitcode::program::summary::{Kind, Reference};
use hashbrown::{HashMap, HashSet};

/// How a unit holds a definition that is not at home in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    /// A function for its direct calls, or an LDS variable.
    Clone,
    /// A function to inline or a constant to fold, whose address stays the original's.
    Import,
}

/// What a unit holds besides the definitions that are at home in it.
pub type Members = HashMap<NodeId, Holding>;

/// `None` as soon as the clones that LTO would not make have more than `budget` instructions.
pub fn collect(
    graph: &Graph,
    estimates: &Estimates,
    cuts: &Cuts,
    batches: &Batches,
    mut budget: u64,
) -> Option<IdVec<UnitId, Members>> {
    let mut is_compiled: IdVec<NodeId, _> = batches.home.iter().map(Option::is_some).collect();
    let mut units = IdVec::default();
    for (unit, batch) in batches.units.with_ids() {
        let mut collector = Collector {
            graph,
            estimates,
            cuts,
            batches,
            unit,
            members: Members::new(),
            addresses: Vec::new(),
        };
        let mut compiled: Vec<_> = batch.roots.iter().map(|(root, _)| *root).collect();
        let imported = collector.follow(&mut compiled);
        for &function in compiled[batch.roots.len()..].iter().filter(|&&it| is_code(graph, it)) {
            if !estimates.nodes[function].is_cheap_to_clone()
                && std::mem::replace(&mut is_compiled[function], true)
            {
                budget = budget.checked_sub(estimates.cost(function))?;
            }
        }
        collector.add_imports(imported, &compiled);
        units.push(collector.members);
    }
    Some(units)
}

struct Collector<'a> {
    graph: &'a Graph<'a>,
    estimates: &'a Estimates,
    cuts: &'a Cuts<'a>,
    batches: &'a Batches,
    unit: UnitId,
    members: Members,
    /// The functions whose addresses the members hold, and that a call through a pointer might inline.
    addresses: Vec<NodeId>,
}

impl Collector<'_> {
    fn is_held(&self, node: NodeId) -> bool {
        self.batches.home[node] == Some(self.unit) || self.members.contains_key(&node)
    }

    /// Adds to the list all that its entries clone, and the constants that they use. Returns the functions
    /// that they would import.
    fn follow(&mut self, list: &mut Vec<NodeId>) -> Vec<NodeId> {
        let (graph, linking) = (self.graph, self.batches.units[self.unit].linking);
        let (mut next, mut imported) = (0, Vec::new());
        while let Some(&user) = list.get(next) {
            next += 1;
            for (used, node) in graph.used_nodes(user) {
                if self.is_held(node) {
                    continue;
                }
                let holding = match graph.kind(node) {
                    Kind::Function if used.reference.calls != 0 => {
                        match self.cuts.access(linking, user, used, node) {
                            Access::Clone => Holding::Clone,
                            Access::Import => {
                                imported.push(node);
                                continue;
                            }
                            Access::Declaration => continue,
                        }
                    }
                    Kind::Function => {
                        self.note_address(user, used, node);
                        continue;
                    }
                    Kind::Constant if is_importable_constant(graph, node) => Holding::Import,
                    _ if graph.kind(graph.base(node)) == Kind::Lds => Holding::Clone,
                    _ => continue,
                };
                self.members.insert(node, holding);
                list.push(node);
            }
        }
        imported
    }

    fn note_address(&mut self, user: NodeId, used: Use, function: NodeId) {
        // A call that becomes direct could pass anything. An entry of an indexed table is seldom called so.
        let may_become_direct = !self.estimates.nodes[user].is_indexed;
        let constant_arguments = if may_become_direct { u64::MAX } else { 0 };
        let call = Reference { constant_arguments, passes_local: may_become_direct, ..used.reference };
        if self.estimates.may_be_inlined(self.graph, call, function)
            && !self.cuts.forbids_import(user, used, function)
        {
            self.addresses.push(function);
        }
    }

    /// An imported body needs its own callees and constants, and can lead to further imports.
    fn add_imports(&mut self, mut wanted: Vec<NodeId>, compiled: &[NodeId]) {
        let graph = self.graph;
        let calls_by_pointer = |list: &[NodeId]| list.iter().any(|&it| graph.body(it).calls_by_pointer);
        let is_open = !matches!(self.batches.units[self.unit].linking, Linking::Closed | Linking::Merged);
        let mut may_devirtualise = calls_by_pointer(compiled);
        loop {
            if may_devirtualise && is_open {
                wanted.append(&mut self.addresses);
            }
            // A clone has another address than the original, so it becomes an import too.
            let is_elsewhere = |it: NodeId| self.batches.home[it] != Some(self.unit);
            wanted.retain(|&it| is_elsewhere(it) && self.members.insert(it, Holding::Import).is_none());
            if wanted.is_empty() {
                return;
            }
            let further = self.follow(&mut wanted);
            may_devirtualise |= calls_by_pointer(&wanted);
            wanted = further;
        }
    }
}

/// Gives a home to each live variable, constant and alias.
pub fn place_data(
    graph: &Graph,
    estimates: &Estimates,
    policy: &Policy,
    batches: &mut Batches,
    members: &mut IdVec<UnitId, Members>,
) {
    if policy.cutting == Cutting::Nowhere {
        return hold_everything(graph, batches, &mut members[UnitId::new(0)]);
    }
    let is_data =
        |node: NodeId| matches!(graph.kind(node), Kind::Variable | Kind::Constant | Kind::DebugInfo);
    let data_used_by = |user: NodeId| graph.used_nodes(user).map(|(_, it)| it).filter(move |&it| is_data(it));
    let mut pending = Vec::new();
    for (unit, batch) in batches.units.with_ids() {
        for user in batch.roots.iter().map(|(root, _)| *root).chain(members[unit].keys().copied()) {
            pending.extend(data_used_by(user).map(|node| (node, Users::One(unit))));
        }
    }
    let aliases: Vec<_> = estimates.live.iter().copied().filter(|&it| graph.base(it) != it).collect();
    let in_sections = estimates.live.iter().filter(|&&it| graph.nodes[it].symbol.section.is_some());
    let visible = estimates.demanded.iter().chain(&aliases).chain(in_sections).map(|&it| graph.base(it));
    pending.extend(visible.filter(|&it| is_data(it)).map(|node| (node, Users::Several)));

    // What a variable's initialiser uses goes wherever the variable does.
    let mut users = IdVec::filled(graph.nodes.len(), Users::None);
    while let Some((node, more)) = pending.pop() {
        let all = users[node].and(more);
        if std::mem::replace(&mut users[node], all) != all {
            pending.extend(data_used_by(node).map(|used| (used, all)));
        }
    }
    let mut shared = Vec::new();
    for &node in &estimates.live {
        match users[node] {
            Users::None => {}
            Users::One(unit) => {
                members[unit].remove(&node);
                batches.settle(unit, (node, 0));
            }
            // As under LTO, a table stays with its functions, which can then be private.
            Users::Several => match merged_unit_of_entries(graph, batches, node) {
                Some(unit) => {
                    members[unit].remove(&node);
                    batches.settle(unit, (node, 0));
                }
                None => shared.push(node),
            },
        }
    }
    batches.add_data(graph, shared, policy);
    members.raw.resize_with(batches.units.len(), Members::new);
    for alias in aliases {
        if let Some(unit) = batches.home[graph.base(alias)] {
            batches.settle(unit, (alias, 0));
        }
    }
}

/// The merged unit that has a function whose address a variable holds. What is in a section of the user's has
/// to keep its place.
fn merged_unit_of_entries(graph: &Graph, batches: &Batches, variable: NodeId) -> Option<UnitId> {
    let functions = graph.used_nodes(variable).map(|(_, it)| it).filter(|&it| graph.is_function(it));
    let unit =
        functions.filter_map(|it| batches.home[it]).find(|&it| batches.units[it].linking == Linking::Merged);
    unit.filter(|_| graph.nodes[variable].symbol.section.is_none())
}

/// As in LTO, the one unit starts with dead code too: some passes add calls to a runtime that nothing named before.
fn hold_everything(graph: &Graph, batches: &mut Batches, members: &mut Members) {
    members.clear();
    let mut pending: Vec<_> = graph.nodes.ids().filter(|&it| graph.nodes[it].symbol.body.is_some()).collect();
    pending.retain(|&it| graph.nodes[it].referent == Referent::Node(it) || graph.nodes[it].prevails);
    let mut seen: HashSet<_> = pending.iter().copied().collect();
    while let Some(node) = pending.pop() {
        pending.extend(graph.used_nodes(node).map(|(_, it)| it).filter(|&it| seen.insert(it)));
        if graph.kind(graph.base(node)) == Kind::Lds {
            members.insert(node, Holding::Clone);
        } else if batches.home[node].is_none() {
            batches.settle(UnitId::new(0), (node, 0));
        }
    }
}

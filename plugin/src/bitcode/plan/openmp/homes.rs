//! Gives a home to each definition that must exist once. All others are cloned wherever they are needed.
//!
//! The homes are those of kernels and their environments, of whatever else is exported, and of data that
//! several units reach. Data that only one reaches is private to it, so that the optimiser sees all its uses.

use super::pointers::Pointers;
use super::runtime::{Runtime, kernel_described_by, used_by};
use crate::base::ids::{IdVec, ids};
use crate::bitcode::plan::live::Live;
use crate::bitcode::plan::unit::Reason;
use crate::bitcode::program::graph::{Graph, ModuleId, NodeId};
use crate::bitcode::program::summary::{Kind, UnnamedAddr};
use crate::model::walk::reachable;
use hashbrown::HashMap;
use rayon::prelude::*;

ids! {
    /// The definitions that are at home in one unit.
    pub struct GroupId;
}

/// What a unit is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    Kernel(NodeId),
    /// All that a function's address could pass between.
    Pointers,
    /// LLVM makes one kernel that calls all constructors, and one for the destructors.
    Structors,
    /// Flang exports each `declare target` procedure. Kernels call their own clones.
    ExportedFunctions(ModuleId),
    /// What is exported, or what several units reach. The latter is dropped if the optimiser removes all its uses.
    Data(ModuleId),
    /// What is in a section of the user's keeps the order of the link.
    Sections,
}

#[derive(Default)]
pub struct Group {
    pub roots: Vec<NodeId>,
    /// What it holds although no root refers to it.
    pub extras: Vec<NodeId>,
    pub has_structors: bool,
    /// For the unit of pointers: why it has each of its kernels and exports.
    pub reasons: Vec<(NodeId, Reason)>,
}

pub struct Homes {
    pub groups: IdVec<GroupId, Group>,
    pub home: IdVec<NodeId, Option<GroupId>>,
    /// Whether several units reach it.
    pub is_shared: IdVec<NodeId, bool>,
    by_purpose: HashMap<Purpose, GroupId>,
}

impl Homes {
    pub fn choose(graph: &Graph, live: &Live, runtime: &Runtime, pointers: &Pointers) -> Self {
        let mut homes = Self {
            groups: IdVec::default(),
            home: IdVec::filled(graph.nodes.len(), None),
            is_shared: IdVec::filled(graph.nodes.len(), false),
            by_purpose: HashMap::new(),
        };
        homes.place_kernels(graph, live, runtime, pointers);
        homes.place_structors(graph, live, pointers);
        homes.place_sections(graph, live, pointers);
        homes.place_exports(graph, live, pointers);
        homes.place_shared_data(graph, runtime);
        homes
    }

    /// Gives the roots that have no home yet one for this purpose, unless pointers tie one of them to others.
    fn place(&mut self, roots: &[NodeId], purpose: Purpose, pointer_cause: Option<Reason>) -> GroupId {
        let purpose = if pointer_cause.is_some() { Purpose::Pointers } else { purpose };
        let id = *self.by_purpose.entry(purpose).or_insert_with(|| self.groups.push(Group::default()));
        let group = &mut self.groups[id];
        group.reasons.extend(pointer_cause.map(|reason| (roots[0], reason)));
        for &root in roots {
            if self.home[root].is_none() {
                self.home[root] = Some(id);
                group.roots.push(root);
            }
        }
        id
    }

    fn place_kernels(&mut self, graph: &Graph, live: &Live, runtime: &Runtime, pointers: &Pointers) {
        let mut environments = HashMap::<&[u8], Vec<NodeId>>::new();
        for &node in &live.nodes {
            if let Some(kernel) = kernel_described_by(graph, node) {
                environments.entry(kernel).or_default().push(node);
            }
        }
        for &kernel in live.nodes.iter().filter(|&&node| graph.kind(node) == Kind::Kernel) {
            let mut roots = vec![kernel];
            roots.extend(environments.remove(graph.nodes[kernel].symbol.name.as_slice()).unwrap_or_default());
            let group = self.place(&roots, Purpose::Kernel(kernel), pointers.cause(kernel));
            self.groups[group].extras.extend(runtime.needed_later_by(graph, kernel));
        }
    }

    fn place_structors(&mut self, graph: &Graph, live: &Live, pointers: &Pointers) {
        if live.structors.is_empty() {
            return;
        }
        let mut functions = Vec::new();
        for entry in &live.structors {
            functions.extend(graph.nodes[entry.function].referent.node());
        }
        let cause = functions.iter().find_map(|&function| pointers.cause(function));
        let group = self.place(&functions, Purpose::Structors, cause);
        self.groups[group].has_structors = true;
    }

    fn place_sections(&mut self, graph: &Graph, live: &Live, pointers: &Pointers) {
        let mut variables = live.nodes.clone();
        variables.retain(|&node| is_data(graph, node) && graph.nodes[node].symbol.section.is_some());
        if !variables.is_empty() {
            let cause = variables.iter().find_map(|&variable| pointers.cause(variable));
            self.place(&variables, Purpose::Sections, cause);
        }
    }

    fn place_exports(&mut self, graph: &Graph, live: &Live, pointers: &Pointers) {
        let aliases = live.nodes.iter().filter(|&&node| graph.base(node) != node);
        for &node in live.demanded.iter().chain(aliases) {
            // An alias has to be where its body is.
            let base = graph.base(node);
            let module = graph.nodes[base].module;
            if self.home[base].is_none() {
                let purpose = match graph.kind(base) {
                    Kind::Function => Purpose::ExportedFunctions(module),
                    _ => Purpose::Data(module),
                };
                self.place(&[base], purpose, pointers.cause(base));
            }
            if let (None, Some(group)) = (self.home[node], self.home[base]) {
                self.home[node] = Some(group);
                self.groups[group].roots.push(node);
            }
        }
    }

    fn place_shared_data(&mut self, graph: &Graph, runtime: &Runtime) {
        let data_reached_by = |(_, group): (GroupId, &Group)| {
            let starts = group.roots.iter().chain(&group.extras).copied();
            let mut reached = reachable(starts, |user| used_by(graph, user)).nodes;
            reached.retain(|&node| is_data(graph, graph.base(node)));
            reached
        };
        let reached: Vec<Vec<NodeId>> = self.groups.par_with_ids().map(data_reached_by).collect();
        let mut is_reached = IdVec::filled(graph.nodes.len(), false);
        for node in reached.into_iter().flatten() {
            self.is_shared[node] |= is_reached[node];
            is_reached[node] = true;
        }
        for node in graph.nodes.ids() {
            if self.is_shared[node] && self.home[node].is_none() && !can_be_cloned(graph, runtime, node) {
                self.place(&[node], Purpose::Data(graph.nodes[node].module), None);
            }
        }
    }
}

fn is_data(graph: &Graph, node: NodeId) -> bool {
    matches!(graph.kind(node), Kind::Variable | Kind::Constant)
}

/// Only the runtime gets the address of a source location or of one of its messages, so each unit can have its own.
/// The program's strings are different: one kernel can store an address, and another compare it.
fn can_be_cloned(graph: &Graph, runtime: &Runtime, node: NodeId) -> bool {
    let symbol = graph.nodes[node].symbol;
    symbol.kind == Kind::Constant
        && symbol.unnamed_addr == UnnamedAddr::Global
        && (symbol.is_anonymous || runtime.contains(node))
}

//! Gathers roots into units, in a way that an edit doesn't upset.
//!
//! Each root has a key: the hash of its file, and then that of its name. The roots of one kind are sorted
//! into a binary trie by their keys, and a branch is split only while it is too heavy. Each leaf is a unit.
//! So small files share a unit, a large file is cut up, and an edit can split or join only its own leaf.

use super::cuts::{Access, Cuts};
use super::estimate::Estimates;
use super::policy::{Cutting, Policy};
use super::unit::{Linking, Reason};
use crate::base::ids::{IdVec, ids};
use crate::bitcode::program::graph::{Graph, NodeId, stable_hash};
use crate::bitcode::program::summary::Kind;

/// LLVM emits this much data, or this many nodes of debug information, in the time of one instruction.
const BYTES_PER_INSTRUCTION: u64 = 256;
const DEBUG_NODES_PER_INSTRUCTION: u64 = 8;
/// What a variable costs whatever its size. Each may also bring another file's text to the unit.
const WORK_OF_ANY_VARIABLE: u64 = 8;

ids! {
    pub struct UnitId;
}

pub struct Batch {
    pub linking: Linking,
    /// The definitions that are at home in it, each with its work.
    pub roots: Vec<(NodeId, u64)>,
    /// Whether it has the arrays of constructors and destructors. LLVM makes one kernel that calls each.
    pub has_structors: bool,
}

pub struct Batches {
    pub units: IdVec<UnitId, Batch>,
    pub home: IdVec<NodeId, Option<UnitId>>,
}

impl Batches {
    pub fn of_code(graph: &Graph, estimates: &Estimates, cuts: &Cuts, policy: &Policy) -> Self {
        let mut batches = Self { units: IdVec::default(), home: IdVec::filled(graph.nodes.len(), None) };
        let work = closure_work(graph, estimates, cuts);
        let weighed =
            |root: NodeId, linking| (root, work[root][usize::from(matches!(linking, Linking::Open(_)))]);
        let roots_where = |is_wanted: &dyn Fn(NodeId, Linking) -> bool| -> Vec<_> {
            cuts.roots()
                .filter(|&(root, it)| is_wanted(root, it))
                .map(|(root, it)| weighed(root, it))
                .collect()
        };

        let structors: Vec<_> =
            estimates.structors.iter().filter_map(|it| graph.nodes[it.function].referent.node()).collect();
        let is_structor = |root| structors.iter().any(|&it| graph.base(it) == root);
        let is_whole = policy.cutting == Cutting::Nowhere;
        let are_structors_merged = cuts.roots().any(|(root, it)| it == Linking::Merged && is_structor(root));
        if is_whole || !estimates.structors.is_empty() {
            let roots = roots_where(&|root, it| {
                is_whole || is_structor(root) || are_structors_merged && it == Linking::Merged
            });
            let shares_structors = graph.objects.have_structors || graph.is_partial;
            let with_objects = estimates
                .structors
                .first()
                .filter(|_| shares_structors)
                .map(|it| Reason::UsesObject(it.function));
            let reason = roots.iter().find_map(|(root, _)| cuts.linking[*root]?.reason()).or(with_objects);
            let unit = batches.add(reason.map_or(Linking::Merged, Linking::Open), roots);
            batches.units[unit].has_structors = true;
        }

        let mut by_linking = [Vec::new(), Vec::new(), Vec::new()];
        for (root, linking) in cuts.roots() {
            match linking {
                _ if batches.home[root].is_some() || cuts.host[root].is_some() => {}
                Linking::Closed => by_linking[0].push(weighed(root, linking)),
                Linking::Open(_) => by_linking[1].push(weighed(root, linking)),
                Linking::Merged => by_linking[2].push(weighed(root, linking)),
                // Alone, it can be closed whatever becomes of other kernels.
                Linking::Tentative(_) => _ = batches.add(linking, vec![weighed(root, linking)]),
            }
        }
        let [closed, open, merged] = by_linking;
        for roots in [closed, open] {
            for leaf in leaves(graph, roots, policy) {
                batches.add(cuts.linking[leaf[0].0].expect("it is a root"), leaf);
            }
        }
        if !merged.is_empty() {
            batches.add(Linking::Merged, merged);
        }
        for (root, linking) in cuts.roots() {
            if let Some(unit) = cuts.host[root].and_then(|it| batches.home[it]) {
                batches.settle(unit, weighed(root, linking));
            }
        }
        // With no other unit to share code with, one has no reason to be open.
        let mut open: Vec<_> = batches.units.iter_mut().filter(|it| it.linking.reason().is_some()).collect();
        if let [only] = &mut open[..]
            && !cuts.must_be_open
            && policy.cutting != Cutting::Everywhere
        {
            only.linking = Linking::Merged;
        }
        batches
    }

    /// Gives homes to variables that are exported, or that several units use.
    pub fn add_data(&mut self, graph: &Graph, variables: Vec<NodeId>, policy: &Policy) {
        let weighed = |node: NodeId| {
            let per_instruction = if graph.kind(node) == Kind::DebugInfo {
                DEBUG_NODES_PER_INSTRUCTION
            } else {
                BYTES_PER_INSTRUCTION
            };
            (node, WORK_OF_ANY_VARIABLE + graph.body(node).size / per_instruction)
        };
        // What is in a section of the user's keeps the order of the link.
        let (in_sections, others): (Vec<_>, Vec<_>) = variables
            .into_iter()
            .map(weighed)
            .partition(|(node, _)| graph.nodes[*node].symbol.section.is_some());
        for leaf in leaves(graph, others, policy).into_iter().chain([in_sections]).filter(|it| !it.is_empty())
        {
            self.add(Linking::Closed, leaf);
        }
    }

    pub fn settle(&mut self, unit: UnitId, root: (NodeId, u64)) {
        self.home[root.0] = Some(unit);
        self.units[unit].roots.push(root);
    }

    fn add(&mut self, linking: Linking, roots: Vec<(NodeId, u64)>) -> UnitId {
        let unit = self.units.push(Batch { linking, roots: Vec::new(), has_structors: false });
        roots.into_iter().for_each(|root| self.settle(unit, root));
        unit
    }
}

/// By function: its work with all that it brings along, in a closed unit and in an open one. A callee
/// counts once for each path to it, which only makes batches smaller.
fn closure_work(graph: &Graph, estimates: &Estimates, cuts: &Cuts) -> IdVec<NodeId, [u64; 2]> {
    let mut work = IdVec::filled(graph.nodes.len(), [0u64; 2]);
    for &function in estimates.components.members.iter().flat_map(|(_, members)| members) {
        for (position, linking) in
            [Linking::Closed, Linking::Open(Reason::Waits(function))].into_iter().enumerate()
        {
            let mut sum = estimates.cost(function);
            for (call, callee) in graph.used_nodes(function).filter(|(it, _)| it.reference.calls != 0) {
                if cuts.access(linking, function, call, callee) == Access::Clone {
                    // The function's own work has that of the callees which are inlined into it.
                    let counted = if estimates.nodes[callee].is_inlined { estimates.cost(callee) } else { 0 };
                    sum = sum.saturating_add(work[callee][position].saturating_sub(counted));
                }
            }
            work[function][position] = sum.min(estimates.total_work.max(estimates.cost(function)));
        }
    }
    work
}

/// The roots of each leaf of the trie.
fn leaves(graph: &Graph, roots: Vec<(NodeId, u64)>, policy: &Policy) -> Vec<Vec<(NodeId, u64)>> {
    let key = |node: NodeId| {
        u128::from(graph.tag(graph.nodes[node].module)) << 64
            | u128::from(stable_hash(&[&graph.portable_name(node)]))
    };
    let mut keyed: Vec<_> = roots.into_iter().map(|root| (key(root.0), root)).collect();
    keyed.sort_unstable();
    let (mut leaves, mut branches) = (Vec::new(), vec![&keyed[..]]);
    while let Some(branch) = branches.pop() {
        let (Some((lowest, _)), Some((highest, _))) = (branch.first(), branch.last()) else { continue };
        if lowest == highest
            || branch.iter().map(|(_, (_, work))| work).sum::<u64>() <= policy.most_work_in_batch()
        {
            leaves.push(branch.iter().map(|(_, root)| *root).collect());
            continue;
        }
        let first_difference = 1 << (lowest ^ highest).ilog2();
        let (zeros, ones) = branch.split_at(branch.partition_point(|(key, _)| key & first_difference == 0));
        branches.extend([ones, zeros]);
    }
    leaves
}

//! Gathers roots into units, in a way that an edit doesn't upset and that keeps clones cheap.
//!
//! Each root has a key: the hash of its file, and then that of its name. The roots of one kind are sorted into a
//! binary trie by their keys, and each leaf is a unit. A heavy branch is split, unless its halves would clone so
//! much of the same code that the split adds much work. So small files share a unit, a large file is divided,
//! kernels stay beside a large callee that they share, and an edit can split or join only its own leaf.

use super::lds::{self, Claims};
use super::members::{self, Members, Mode};
use super::policy::Cutting;
use super::required::Roots;
use super::survey::Survey;
use super::unit::{Linking, Reason};
use super::work::LONG_WORK;
use crate::base::ids::{IdVec, ids};
use crate::bitcode::program::graph::{NodeId, stable_hash};
use crate::bitcode::program::summary::Kind;
use std::collections::BTreeMap;

/// A batch with less is never split. Each unit costs LLVM several milliseconds before it compiles anything.
const LIGHT_BATCH: u64 = 2500;
/// A split may add one part in this many to a batch's work.
const SHARE_FOR_CLONES: u64 = 10;
/// The same, for a batch that is twice a long wait.
const SHARE_FOR_CLONES_WHEN_SLOW: u64 = 4;

ids! {
    pub struct UnitId;
}

pub struct Batch {
    pub linking: Linking,
    /// The definitions that are at home in it.
    pub at_home: Vec<NodeId>,
    pub members: Members,
    /// Whether it has the arrays of constructors and destructors. LLVM makes one kernel that calls each.
    pub has_structors: bool,
}

pub struct Batches {
    pub units: IdVec<UnitId, Batch>,
    pub home: IdVec<NodeId, Option<UnitId>>,
}

impl Batches {
    pub fn of_code(survey: &Survey, roots: &Roots) -> Self {
        let graph = survey.graph;
        let mut batches = Self { units: IdVec::default(), home: IdVec::filled(graph.nodes.len(), None) };
        if survey.policy.cutting == Cutting::Nowhere || !survey.live.structors.is_empty() {
            batches.add_structors(survey, roots);
        }

        let open_roots = roots.all().map(|(root, _)| root).filter(|&root| roots.is_open(root));
        let mut claims = Claims::new(lds::used_by(survey, open_roots), false);
        let mut merged = Vec::new();
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for (root, linking) in roots.all() {
            let mode = Mode::of_root(roots, root);
            let is_open_kernel = mode.is_open && graph.kind(root) == Kind::Kernel;
            if batches.home[root].is_some() {
                continue;
            } else if linking == Linking::Merged {
                merged.push(root);
            } else if is_open_kernel && !claims.claim(lds::used_by(survey, [root])) {
                // It has some of another kernel's LDS, but not all. Alone, it gets copies that it can lay out by itself.
                batches.add_code(survey, roots, linking, mode, vec![root]);
            } else {
                by_kind.entry((mode, is_open_kernel)).or_default().push(root);
            }
        }
        for ((mode, _), alike) in by_kind {
            for leaf in leaves(survey, alike, |part| members::work(survey, roots, mode, part)) {
                let linking = roots.linking[leaf[0]].expect("it is a root");
                batches.add_code(survey, roots, linking, mode, leaf);
            }
        }
        if !merged.is_empty() {
            batches.add_code(survey, roots, Linking::Merged, Mode::CLOSED, merged);
        }
        batches
    }

    /// Adds the unit of the constructors and destructors, with all the roots that cannot be apart from them.
    fn add_structors(&mut self, survey: &Survey, roots: &Roots) {
        let graph = survey.graph;
        let mut together: Vec<_> = survey.live.structor_functions(graph).collect();
        let has_merged = together.iter().any(|&function| roots.linking[function] == Some(Linking::Merged));
        for (root, linking) in roots.all() {
            if survey.policy.cutting == Cutting::Nowhere || has_merged && linking == Linking::Merged {
                together.push(root);
            }
        }
        together.sort_unstable();
        together.dedup();

        let mut reason = together.iter().find_map(|&root| roots.linking[root]?.reason());
        if graph.objects.have_structors || graph.is_partial {
            reason = reason.or(survey.live.structors.first().map(|entry| Reason::UsesObject(entry.function)));
        }
        let mode = Mode { is_open: reason.is_some(), ..Mode::CLOSED };
        let unit =
            self.add_code(survey, roots, reason.map_or(Linking::Merged, Linking::Open), mode, together);
        self.units[unit].has_structors = true;
    }

    fn add_code(
        &mut self,
        survey: &Survey,
        roots: &Roots,
        linking: Linking,
        mode: Mode,
        at_home: Vec<NodeId>,
    ) -> UnitId {
        let members = members::collect(survey, roots, mode, &at_home);
        self.add(linking, at_home, members)
    }

    pub fn add(&mut self, linking: Linking, at_home: Vec<NodeId>, members: Members) -> UnitId {
        for &node in &at_home {
            self.home[node] = Some(self.units.next_id());
        }
        self.units.push(Batch { linking, at_home, members, has_structors: false })
    }

    pub fn give_home(&mut self, node: NodeId, unit: UnitId) {
        self.home[node] = Some(unit);
        self.units[unit].members.remove(&node);
        self.units[unit].at_home.push(node);
    }
}

/// The definitions in each leaf of the trie. `work_of` gives the work of a unit with some of them.
pub fn leaves(
    survey: &Survey,
    mut nodes: Vec<NodeId>,
    work_of: impl Fn(&[NodeId]) -> u64,
) -> Vec<Vec<NodeId>> {
    let graph = survey.graph;
    let key = |node: NodeId| {
        u128::from(graph.tag(graph.nodes[node].module)) << 64
            | u128::from(stable_hash(&[&graph.portable_name(node)]))
    };
    nodes.sort_by_cached_key(|&node| (key(node), node));
    if survey.policy.cutting == Cutting::Everywhere {
        return nodes.chunk_by(|&first, &second| key(first) == key(second)).map(<[_]>::to_vec).collect();
    }

    let mut leaves = Vec::new();
    let mut branches = vec![(&nodes[..], work_of(&nodes))];
    while let Some((branch, work)) = branches.pop() {
        let (Some(&first), Some(&last)) = (branch.first(), branch.last()) else { continue };
        let differing_bits = key(first) ^ key(last);
        if differing_bits != 0 && work > LIGHT_BATCH {
            let first_difference = 1 << differing_bits.ilog2();
            let (zeros, ones) =
                branch.split_at(branch.partition_point(|&node| key(node) & first_difference == 0));
            let halves = [(ones, work_of(ones)), (zeros, work_of(zeros))];
            let added = (halves[0].1 + halves[1].1).saturating_sub(work);
            let share = if work > 2 * LONG_WORK { SHARE_FOR_CLONES_WHEN_SLOW } else { SHARE_FOR_CLONES };
            if added <= work / share {
                branches.extend(halves);
                continue;
            }
        }
        leaves.push(branch.to_vec());
    }
    leaves
}

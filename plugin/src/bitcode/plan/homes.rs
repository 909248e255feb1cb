//! Chooses the unit that holds the one copy of a definition.
//!
//! That is normally its source file's unit. A file with much work is cut up, and the data of files
//! without code is gathered, in a way that an edit doesn't upset: items are sorted into a binary trie
//! by the hashes of their names, and a branch is split only while it is too heavy. Each leaf is a
//! unit. An edit can then split or join only the leaf that it touches.

use super::Policy;
use super::profile::Profile;
use crate::base::codegen::Imports;
use crate::base::ids::{IdVec, ids};
use crate::bitcode::program::graph::{Graph, ModuleId, NodeId, Target, stable_hash};
use crate::bitcode::program::summary::{Inlining, Kind};
use crate::model::groups::Groups;
use hashbrown::{HashMap, HashSet};

/// Instructions, which take LLVM a few seconds.
const MOST_WORK_IN_UNIT: u64 = 20_000;
/// Each of them is opened again when one changes.
const MOST_FILES_IN_DATA_UNIT: u64 = 16;
/// A variable with more bytes stays in a unit for its own file.
const LARGEST_GATHERED_VARIABLE: u64 = 64 << 10;
/// From this many instructions on, a `noinline` function stays in its file even if it has only one
/// caller, so that it is compiled beside that caller and not after it.
const WORTH_A_UNIT: u64 = 2000;

ids! {
    pub struct UnitId;
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    File(ModuleId),
    /// The data of files that have no code with a home.
    Data,
    /// All constructors and destructors. LLVM makes one kernel that calls them.
    Structors,
    /// One definition that will be merged with its users. Its file's kernels need not go with it.
    Alone(NodeId),
    Whole,
}

/// A branch of a scope's trie: the items whose hashes end in these bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Branch {
    pub scope: Scope,
    pub depth: u32,
    pub bits: u64,
}

#[derive(Clone)]
pub struct Homes {
    policy: Policy,
    pub units: IdVec<UnitId, Branch>,
    ids: HashMap<Branch, UnitId>,
    split: HashSet<Branch>,
    files_with_code: HashSet<ModuleId>,
    of_node: IdVec<NodeId, Option<UnitId>>,
    pub structor_unit: Option<UnitId>,
}

impl Homes {
    /// Gives homes to the definitions that need one however many units use them.
    pub fn required(graph: &Graph, profile: &Profile, policy: Policy) -> Self {
        let mut homes = Self {
            policy,
            units: IdVec::default(),
            ids: HashMap::new(),
            split: HashSet::new(),
            files_with_code: HashSet::new(),
            of_node: graph.nodes.iter().map(|_| None).collect(),
            structor_unit: None,
        };
        let others = graph
            .nodes
            .ids()
            .filter(|&it| profile.nodes[it].is_live && stays_home(graph, profile, policy, it));
        let nodes: Vec<_> = profile.roots.iter().copied().chain(others).collect();
        homes.build_tries(graph, profile, &nodes);

        if !profile.structors.is_empty() {
            let unit = homes.leaf(if policy.is_whole { Scope::Whole } else { Scope::Structors }, 0);
            homes.structor_unit = Some(unit);
            for function in profile.structors.iter().filter_map(|it| graph.nodes[it.2].target.node()) {
                homes.of_node[graph.base(function)] = Some(unit);
            }
        }
        nodes.into_iter().for_each(|node| _ = homes.settle(graph, node));
        homes
    }

    pub fn of(&self, node: NodeId) -> Option<UnitId> {
        self.of_node[node]
    }

    pub fn all(&self) -> impl Iterator<Item = (NodeId, UnitId)> + '_ {
        self.of_node.with_ids().filter_map(|(node, home)| Some((node, (*home)?)))
    }

    pub fn is_for_structors(&self, unit: UnitId) -> bool {
        self.structor_unit == Some(unit)
    }

    /// Gives a node a home, unless it has one. An alias lives with its body.
    pub fn settle(&mut self, graph: &Graph, node: NodeId) -> UnitId {
        let base = graph.base(node);
        let home = self.of_node[base].unwrap_or_else(|| {
            let (scope, hash) = self.place(graph, base);
            self.leaf(scope, hash)
        });
        (self.of_node[base], self.of_node[node]) = (Some(home), Some(home));
        home
    }

    /// Makes one unit of each set that the pairs connect.
    pub fn merge(&mut self, pairs: impl Iterator<Item = [UnitId; 2]>) {
        let mut groups = Groups::new(self.units.len());
        pairs.for_each(|[first, second]| groups.join(first, second));
        for home in self.of_node.iter_mut().chain([&mut self.structor_unit]).flatten() {
            *home = groups.leader(*home);
        }
    }

    /// A node's scope, and its hash in that scope's trie.
    fn place(&self, graph: &Graph, node: NodeId) -> (Scope, u64) {
        let (module, kind) = (graph.nodes[node].module, graph.kind(node));
        let is_function =
            |target: Target| target.node().is_some_and(|it| graph.kind(graph.base(it)) == Kind::Function);
        let is_code = matches!(kind, Kind::Function | Kind::Kernel);
        if self.policy.is_whole {
            (Scope::Whole, 0)
        } else if self.policy.merges
            && kind != Kind::Kernel
            && (is_code || graph.edges(node).any(|it| is_function(it.2)))
        {
            (Scope::Alone(node), 0)
        } else if is_code
            || self.files_with_code.contains(&module)
            || graph.body(node).size > LARGEST_GATHERED_VARIABLE
        {
            (Scope::File(module), stable_hash(&[&graph.nodes[node].symbol.name]))
        } else {
            (Scope::Data, graph.tag(module))
        }
    }

    fn build_tries(&mut self, graph: &Graph, profile: &Profile, nodes: &[NodeId]) {
        let (code, data): (Vec<_>, Vec<_>) = nodes
            .iter()
            .map(|&it| graph.base(it))
            .partition(|&it| matches!(graph.kind(it), Kind::Function | Kind::Kernel));
        let mut weights = HashMap::<Scope, HashMap<u64, u64>>::new();
        for node in code {
            if let (scope @ Scope::File(module), hash) = self.place(graph, node) {
                self.files_with_code.insert(module);
                // Without imports, the parts of a file could not inline each other's functions.
                if self.policy.imports == Imports::Auto {
                    weights.entry(scope).or_default().insert(hash, profile.nodes[node].work);
                }
            }
        }
        for (_, hash) in
            data.into_iter().map(|node| self.place(graph, node)).filter(|(scope, _)| *scope == Scope::Data)
        {
            weights.entry(Scope::Data).or_default().insert(hash, 1);
        }
        for (scope, items) in weights {
            let limit = if scope == Scope::Data { MOST_FILES_IN_DATA_UNIT } else { MOST_WORK_IN_UNIT };
            self.split_while_heavy(Branch { scope, depth: 0, bits: 0 }, items.into_iter().collect(), limit);
        }
    }

    /// The items are distinct hashes with their weights, so this goes at most 64 deep.
    fn split_while_heavy(&mut self, branch: Branch, items: Vec<(u64, u64)>, limit: u64) {
        if items.len() > 1
            && items.iter().fold(0, |sum: u64, (_, weight)| sum.saturating_add(*weight)) > limit
        {
            self.split.insert(branch);
            let (zeros, ones): (Vec<_>, Vec<_>) =
                items.into_iter().partition(|(hash, _)| hash >> branch.depth & 1 == 0);
            self.split_while_heavy(branch.child(0), zeros, limit);
            self.split_while_heavy(branch.child(u64::MAX), ones, limit);
        }
    }

    fn leaf(&mut self, scope: Scope, hash: u64) -> UnitId {
        let mut branch = Branch { scope, depth: 0, bits: 0 };
        while self.split.contains(&branch) {
            branch = branch.child(hash);
        }
        *self.ids.entry(branch).or_insert_with(|| self.units.push(branch))
    }
}

impl Branch {
    fn child(self, hash: u64) -> Self {
        Self { depth: self.depth + 1, bits: self.bits | hash & 1 << self.depth, ..self }
    }
}

fn stays_home(graph: &Graph, profile: &Profile, policy: Policy, node: NodeId) -> bool {
    let (facts, inlining) = (&profile.nodes[node], graph.body(node).inlining);
    match graph.kind(node) {
        Kind::Alias { .. } | Kind::Kernel => true,
        Kind::Function if facts.is_taken => true,
        Kind::Function if facts.is_needed_abroad && !policy.merges => {
            policy.imports == Imports::None
                || inlining == Inlining::Unoptimised
                || inlining == Inlining::Never && facts.work >= WORTH_A_UNIT
        }
        _ => false,
    }
}

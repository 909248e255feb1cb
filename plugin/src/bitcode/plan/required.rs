//! Finds the roots, and the cuts that have to be made whatever they cost.
//!
//! A *root* is a function with one home: a kernel, or a function whose name or address can be seen. It must be
//! open if it shares code with an object, if the options keep a callee out of its unit, or if this LLVM would
//! lay out its LDS wrongly.
//!
//! A call through a pointer can reach any function whose address is taken. So all such callers and targets,
//! the *pointer group*, are either one closed unit or all open. A kernel on trial is not among them.

use super::live::{calls, is_code};
use super::survey::Survey;
use super::trials;
use super::unit::{Linking, Reason};
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Demand, NodeId, Referent};
use crate::bitcode::program::summary::Kind;
use crate::elf::symbol::STRUCTOR_BOUNDS;
use crate::model::walk::reachable;
use hashbrown::HashSet;

pub struct Roots {
    /// Present for each root.
    pub linking: IdVec<NodeId, Option<Linking>>,
    /// The live definitions in order, without those that only trials have clones of.
    pub needed: Vec<NodeId>,
    /// Whether it is a function that a call through a pointer can reach.
    pub is_address_taken: IdVec<NodeId, bool>,
    /// Whether it is a function that has callers besides the direct ones in the bitcode.
    pub has_unseen_callers: IdVec<NodeId, bool>,
    /// The roots that call through a pointer and those that can be called so. It is empty unless there are both.
    pub pointer_group: Vec<NodeId>,
    /// The roots whose units make the optional cuts, and the callees at which those are.
    pub cuts_by_choice: HashSet<NodeId>,
    pub optional_cuts: HashSet<NodeId>,
}

impl Roots {
    pub fn find(survey: &Survey) -> Self {
        let count = survey.graph.nodes.len();
        let mut roots = Self {
            linking: IdVec::filled(count, None),
            needed: Vec::new(),
            is_address_taken: IdVec::filled(count, false),
            has_unseen_callers: IdVec::filled(count, false),
            pointer_group: Vec::new(),
            cuts_by_choice: HashSet::new(),
            optional_cuts: HashSet::new(),
        };
        for kernel in trials::choose(survey) {
            roots.linking[kernel] = Some(Linking::Trial);
        }
        roots.find_needed(survey);
        roots.add_closed_roots(survey);
        roots.open_where_required(survey);
        roots.find_pointer_group(survey);
        roots
    }

    /// In order.
    pub fn all(&self) -> impl Iterator<Item = (NodeId, Linking)> + '_ {
        self.needed.iter().filter_map(|&node| Some((node, self.linking[node]?)))
    }

    pub fn is_open(&self, root: NodeId) -> bool {
        self.linking[root].is_some_and(Linking::is_open)
    }

    /// A root that is open already keeps its reason.
    pub fn open(&mut self, root: NodeId, reason: Reason) {
        if !self.is_open(root) {
            self.linking[root] = Some(Linking::Open(reason));
        }
    }

    pub fn open_pointer_group(&mut self, survey: &Survey) {
        for member in self.pointer_group.clone() {
            match survey.closures[member].pointer_caller {
                Some(caller) => self.open(member, Reason::CallsByPointer(caller)),
                None => self.open(member, Reason::IsPointedTo(member)),
            }
        }
    }

    /// A closed pointer group must see where addresses are taken. Otherwise it would keep a function whose address
    /// only dead code takes, and pay for that function's LDS and undefined symbols.
    pub fn merge_address_takers(&mut self, survey: &Survey) {
        if !self.pointer_group.iter().any(|&root| self.linking[root] == Some(Linking::Merged)) {
            return;
        }
        for &node in &self.needed {
            if self.linking[node] == Some(Linking::Closed) && survey.closures[node].has_function_address {
                self.linking[node] = Some(Linking::Merged);
            }
        }
    }

    /// An address that only a trial's clones take is never seen by other code.
    fn find_needed(&mut self, survey: &Survey) {
        let graph = survey.graph;
        let is_trial = |node: NodeId| self.linking[node] == Some(Linking::Trial);
        let starts = survey.live.demanded.iter().map(|&node| (node, is_trial(node)));
        let reached = reachable(starts, |(user, is_in_trial)| {
            let successor = move |(used, node)| (node, is_in_trial && trials::clones(survey, used, node));
            graph.used_nodes(user).map(successor)
        });
        for (node, is_in_trial) in reached.nodes {
            if is_in_trial && !is_trial(node) {
                continue;
            }
            self.needed.push(node);
            if is_in_trial || graph.kind(node) == (Kind::Alias { is_plain: true }) {
                continue;
            }
            for (used, target) in graph.used_nodes(node) {
                let is_taken = used.reference.takes_address && graph.is_function(target);
                self.is_address_taken[graph.base(target)] |= is_taken;
            }
        }
        // A C library's start-up kernel calls the constructors itself.
        if graph.outside.iter().any(|symbol| STRUCTOR_BOUNDS.contains(&&symbol.name[..])) {
            for function in survey.live.structor_functions(graph) {
                self.is_address_taken[function] = true;
            }
        }
        self.needed.sort_unstable();
        self.needed.dedup();
    }

    fn add_closed_roots(&mut self, survey: &Survey) {
        let graph = survey.graph;
        let has_identity = |&&node: &&NodeId| self.is_address_taken[node] || graph.base(node) != node;
        for &node in survey.live.demanded.iter().chain(self.needed.iter().filter(has_identity)) {
            if is_code(graph, graph.base(node)) {
                self.linking[graph.base(node)].get_or_insert(Linking::Closed);
                self.has_unseen_callers[graph.base(node)] = true;
            }
        }
    }

    fn open_where_required(&mut self, survey: &Survey) {
        let graph = survey.graph;
        for &caller in &self.needed {
            for (call, callee) in calls(graph, caller) {
                if survey.forbids_clone(caller, call, callee) {
                    self.linking[graph.base(callee)] = Some(Linking::Open(Reason::IsCalled(callee)));
                }
            }
        }
        for &node in &survey.live.demanded {
            if graph.is_function(node) && graph.nodes[node].demand.contains(Demand::BY_OBJECT) {
                self.open(graph.base(node), Reason::IsCalledByObject(graph.base(node)));
            }
        }

        let objects_call_by_pointer = graph.objects.call_by_pointer || graph.is_partial;
        let points_into_objects = graph.objects.take_addresses
            || graph.is_partial
            || self.needed.iter().any(|&node| takes_address_in_object(survey, node));
        let closed: Vec<_> = self.all().filter(|(_, linking)| *linking == Linking::Closed).collect();
        for (root, _) in closed {
            let closure = survey.closures[root];
            if self.is_address_taken[root] && objects_call_by_pointer {
                self.open(root, Reason::IsPointedTo(root));
            } else if let Some(symbol) = closure.object {
                self.open(root, Reason::UsesObject(symbol));
            } else if let Some(callee) = closure.forbidden_callee {
                self.open(root, Reason::Calls(callee));
            } else if let Some(caller) = closure.pointer_caller.filter(|_| points_into_objects) {
                self.open(root, Reason::CallsByPointer(caller));
            } else if let Some(user) = closure.dynamic_lds_user.filter(|_| survey.mislays_lds(root)) {
                self.open(root, Reason::UsesDynamicLds(user));
            }
        }
    }

    /// It starts as one closed unit, unless any of it must be open.
    fn find_pointer_group(&mut self, survey: &Survey) {
        let mut has_caller = false;
        let mut has_target = false;
        let mut targets_have_lds = false;
        let mut group = Vec::new();
        for (root, _) in self.all().filter(|(_, linking)| *linking != Linking::Trial) {
            let is_caller = survey.closures[root].pointer_caller.is_some();
            let is_target = self.is_address_taken[root];
            has_caller |= is_caller;
            has_target |= is_target;
            targets_have_lds |= is_target && survey.closures[root].has_lds;
            if is_caller || is_target {
                group.push(root);
            }
        }
        if !has_caller || !has_target {
            return;
        }
        let needs_repair = targets_have_lds && group.iter().any(|&root| survey.mislays_lds(root));
        let must_be_open = needs_repair || group.iter().any(|&root| self.is_open(root));
        for &root in &group {
            if !self.is_open(root) {
                self.linking[root] = Some(Linking::Merged);
            }
        }
        self.pointer_group = group;
        if must_be_open {
            self.open_pointer_group(survey);
        }
    }
}

fn takes_address_in_object(survey: &Survey, user: NodeId) -> bool {
    let graph = survey.graph;
    graph.uses(user).any(|used| {
        let is_in_object =
            matches!(used.referent, Referent::Outside(name) if graph.outside[name].needs_object_linking);
        is_in_object && used.reference.takes_address && graph.kind(used.own) == Kind::Function
    })
}

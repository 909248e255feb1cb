//! Adds the cuts that save seconds after an edit.
//!
//! There are two kinds. The pointer group is opened if it is a long wait. And a root is opened if a long wait lies
//! behind its calls to large functions that LLVM can neither inline nor fit to their callers. Any other root
//! still clones those functions, and stays closed.

use super::arguments::{self, Arguments};
use super::lds::{self, Claims};
use super::live::calls;
use super::members::{self, Mode};
use super::policy::Cutting;
use super::required::Roots;
use super::survey::Survey;
use super::unit::{Linking, Reason};
use super::work::LONG_WORK;
use crate::base::ids::IdVec;
use crate::bitcode::program::graph::NodeId;
use crate::bitcode::program::summary::{Inlining, Kind};
use crate::model::walk::{reachable, search};
use hashbrown::HashSet;
use std::cmp::Reverse;

/// A smaller callee stays with its callers, which then know the registers that it leaves alone.
const LARGE_WORK: u64 = 200;
/// LLVM inlines a function of this many instructions only into its one caller, or for a known argument.
const HUGE_INSTRUCTIONS: u64 = 3000;

pub fn add_cuts(survey: &Survey, roots: &mut Roots) {
    let long_work = match survey.policy.cutting {
        Cutting::Nowhere | Cutting::WhereRequired => return,
        Cutting::WhereItPays => LONG_WORK,
        Cutting::Everywhere => 0,
    };
    let targets: Vec<_> =
        roots.pointer_group.iter().copied().filter(|&root| roots.is_address_taken[root]).collect();
    let target_lds = lds::used_by(survey, targets);
    let structors: HashSet<_> = survey.live.structor_functions(survey.graph).collect();
    let mut cutter = Cutter::new(survey, roots, &structors);
    if should_open_pointer_group(&cutter, roots, &target_lds, long_work) {
        roots.open_pointer_group(survey);
        cutter = Cutter::new(survey, roots, &structors);
    }

    let mut long_roots = Vec::new();
    for (root, linking) in roots.all() {
        let may_cut = match linking {
            Linking::Closed => !survey.closures[root].suffers_when_open,
            Linking::Merged | Linking::Trial => false,
            Linking::Open(_) => true,
        };
        // All constructors are in one unit.
        if may_cut && !structors.contains(&root) && cutter.has_more_behind_cuts(root, long_work) {
            long_roots.push(root);
        }
    }
    drop_kernels_that_would_lose_lds(&cutter, roots, &target_lds, &mut long_roots);

    for &root in &long_roots {
        roots.open(root, Reason::LargeCallees(root));
        roots.cuts_by_choice.insert(root);
    }
    for callee in cutter.all_cuts(&long_roots) {
        roots.open(callee, Reason::IsCalled(callee));
        roots.cuts_by_choice.insert(callee);
        roots.optional_cuts.insert(callee);
    }
}

fn should_open_pointer_group(
    cutter: &Cutter,
    roots: &Roots,
    target_lds: &lds::Variables,
    long_work: u64,
) -> bool {
    let survey = cutter.survey;
    let group = &roots.pointer_group;
    if group.iter().any(|&root| survey.closures[root].suffers_when_open) {
        return false;
    }
    // An edit can still cost the largest member, so only the rest is saved.
    let work_of = |part: &[NodeId]| members::work(survey, roots, Mode::CLOSED, part);
    let Some(&largest) = group.iter().max_by_key(|&&root| survey.work[root].with_callees) else {
        return false;
    };
    let is_long = long_work == 0 || work_of(group).saturating_sub(work_of(&[largest])) > long_work;
    if !is_long && !cutter.has_more_behind_cuts(largest, long_work) {
        return false;
    }
    let mut shared = target_lds.clone();
    shared.extend(lds::dynamic_in_functions(survey, group.iter().copied()));
    let mut claims = Claims::new(shared, long_work == 0);
    let mut kernels = group.iter().filter(|&&root| survey.graph.kind(root) == Kind::Kernel);
    kernels.all(|&kernel| claims.claim(lds_of_kernel(survey, kernel, target_lds)))
}

fn lds_of_kernel(survey: &Survey, kernel: NodeId, target_lds: &lds::Variables) -> lds::Variables {
    let mut variables = lds::used_by(survey, [kernel]);
    if survey.closures[kernel].pointer_caller.is_some() {
        variables.extend(target_lds);
    }
    variables
}

fn drop_kernels_that_would_lose_lds(
    cutter: &Cutter,
    roots: &Roots,
    target_lds: &lds::Variables,
    long_roots: &mut Vec<NodeId>,
) {
    let survey = cutter.survey;
    let is_kernel = |root: NodeId| survey.graph.kind(root) == Kind::Kernel;
    let mut behind_cuts = cutter.all_cuts(long_roots);
    behind_cuts
        .extend(roots.all().map(|(root, _)| root).filter(|&root| roots.is_open(root) && !is_kernel(root)));
    let mut shared = lds::used_by(survey, behind_cuts);
    let opened = long_roots
        .iter()
        .copied()
        .chain(roots.all().map(|(root, _)| root).filter(|&root| roots.is_open(root)));
    shared.extend(lds::dynamic_in_functions(survey, opened));
    let mut claims = Claims::new(shared, survey.policy.cutting == Cutting::Everywhere);

    // Kernels that are open anyway come first, and then those that gain the most.
    for (kernel, _) in roots.all().filter(|&(root, _)| is_kernel(root) && roots.is_open(root)) {
        claims.claim(lds_of_kernel(survey, kernel, target_lds));
    }
    long_roots.sort_by_key(|&root| Reverse(survey.work[root].with_callees));
    long_roots.retain(|&root| !is_kernel(root) || claims.claim(lds_of_kernel(survey, root, target_lds)));
}

/// Knows at which functions a cut costs nothing.
struct Cutter<'a> {
    survey: &'a Survey<'a>,
    is_cuttable: IdVec<NodeId, bool>,
    /// Whether it is such a function, or calls one, however indirectly.
    leads_to_cut: IdVec<NodeId, bool>,
}

impl<'a> Cutter<'a> {
    /// Goes from callees to callers.
    fn new(survey: &'a Survey<'a>, roots: &Roots, structors: &HashSet<NodeId>) -> Self {
        let graph = survey.graph;
        let arguments = arguments::find(survey, roots);
        let mut is_cuttable = IdVec::filled(graph.nodes.len(), false);
        let mut leads_to_cut = IdVec::filled(graph.nodes.len(), false);
        // A function's instructions, with those of the callees that nothing else calls, which LLVM inlines.
        let mut instructions = IdVec::filled(graph.nodes.len(), 0u64);
        // LTO would remove what follows a call to such a function, with all that only that needs.
        let mut never_returns = IdVec::filled(graph.nodes.len(), false);
        for (_, members) in survey.live.components.members.iter() {
            let mut any_leads_to_cut = false;
            for &function in members.iter().filter(|&&member| super::live::is_code(graph, member)) {
                instructions[function] = graph.body(function).size;
                never_returns[function] = graph.body(function).never_returns;
                for (call, callee) in calls(graph, function) {
                    never_returns[function] |= call.reference.is_always_called && never_returns[callee];
                    if arguments[callee].calls == 1 && !graph.body(callee).inlining.is_forbidden() {
                        instructions[function] += instructions[callee];
                    }
                    any_leads_to_cut |= leads_to_cut[callee];
                }
                let has_closed_home =
                    roots.linking[function] == Some(Linking::Merged) || structors.contains(&function);
                is_cuttable[function] = graph.kind(function) == Kind::Function
                    && !has_closed_home
                    && !never_returns[function]
                    && is_free_to_cut(survey, function, arguments[function], instructions[function]);
                any_leads_to_cut |= is_cuttable[function];
            }
            for &member in members {
                leads_to_cut[member] = any_leads_to_cut;
            }
        }
        Self { survey, is_cuttable, leads_to_cut }
    }

    /// The callees that are cloned unless there is an optional cut.
    fn callees(&self, caller: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        let survey = self.survey;
        let cloned = calls(survey.graph, caller)
            .filter(move |&(call, callee)| !survey.forbids_clone(caller, call, callee));
        cloned.map(|(_, callee)| callee).filter(|&callee| survey.graph.kind(callee) == Kind::Function)
    }

    fn callees_towards_cuts(&self, caller: NodeId) -> impl Iterator<Item = NodeId> + '_ {
        self.callees(caller).filter(|&callee| self.leads_to_cut[callee])
    }

    /// The functions at which these roots would be cut, and those functions in their turn.
    fn all_cuts(&self, roots: &[NodeId]) -> Vec<NodeId> {
        let first_callees = roots.iter().flat_map(|&root| self.callees_towards_cuts(root));
        let mut callees = reachable(first_callees, |caller| self.callees_towards_cuts(caller)).nodes;
        callees.retain(|&callee| self.is_cuttable[callee]);
        callees
    }

    fn has_more_behind_cuts(&self, root: NodeId, limit: u64) -> bool {
        if !self.leads_to_cut[root] || self.survey.work[root].with_callees <= limit {
            return false;
        }
        // Each function is visited at most twice: before the first cut on its path, and behind it.
        let successors = |(caller, is_behind): (NodeId, bool)| {
            let callees = self.callees(caller).filter(move |&callee| is_behind || self.leads_to_cut[callee]);
            callees.map(move |callee| (callee, is_behind || self.is_cuttable[callee]))
        };
        let mut work = 0;
        let is_past_limit = |(function, is_behind): (NodeId, bool)| {
            if is_behind {
                work += self.survey.work[function].as_clone();
            }
            work > limit
        };
        let (_, last) = search([(root, false)], successors, is_past_limit);
        last.is_some()
    }
}

/// Whether LTO too would compile the function by itself, and without regard to its callers.
fn is_free_to_cut(survey: &Survey, function: NodeId, arguments: Arguments, instructions: u64) -> bool {
    let body = survey.graph.body(function);
    if survey.is_for_another_gpu(function) {
        return false;
    }
    if survey.policy.cutting == Cutting::Everywhere && body.inlining.is_forbidden() {
        return true;
    }
    if body.changes_its_callers || survey.work[function].with_callees < LARGE_WORK {
        return false;
    }
    match body.inlining {
        Inlining::Unoptimised => true,
        Inlining::Never => arguments.always_known == 0,
        Inlining::Allowed => {
            instructions >= HUGE_INSTRUCTIONS && arguments.calls > 1 && !arguments.is_any_ever_known
        }
        Inlining::Always => false,
    }
}

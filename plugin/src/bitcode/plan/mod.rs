//! Cuts a program into units that compile on their own, and still give the kernels of full LTO.
//!
//! Say `a.hip` and `b.hip` each have a kernel, and both call a small `clamp` and a huge `solve` in
//! `lib.hip`. LTO would inline `clamp` twice and keep one `solve`. So the unit of each kernel gets a
//! private clone of `clamp`, and `solve` is compiled once, in a unit for `lib.hip`. Those three units
//! are *open*: only the final pass can add up their kernels. A unit that calls nothing outside, and
//! that nothing calls, is *closed*, and is compiled just as LTO would compile it.
//!
//! 1. `profile` finds what is live, and how large each function is once its callees are inlined.
//! 2. `homes` gives a unit to each definition that must have exactly one copy.
//! 3. `sharing` goes from callers to callees. What only one unit needs becomes private to it. What
//!    several need is cloned if that is cheap, and otherwise gets a home too.
//! 4. `members` collects each unit's definitions. If the clones cost too much, step 3 is done again
//!    with a lower limit on their size.
//! 5. Units that call each other become open. Without object linking they are merged instead.
//!
//! Each step is linear in the graph and the clones, and there are at most six tries of a limit.

mod homes;
mod members;
mod profile;
mod recipe;
mod sharing;
#[cfg(test)]
mod tests;

use crate::base::codegen::Imports;
use crate::base::ids::IdVec;
use crate::bitcode::llvm::protocol::Recipe;
use crate::bitcode::program::graph::{Demand, Graph, ModuleId, NodeId};
use crate::bitcode::program::summary::Kind;
use homes::{Homes, UnitId};
use members::Members;
use profile::Profile;
use sharing::Sharing;

/// The sizes, in instructions, up to which a function that several units need is cloned although
/// LTO may not inline it. The first whose clones fit the budget is used.
const CLONE_LIMITS: [u64; 6] = [u64::MAX, 1 << 16, 1 << 14, 1 << 12, 1 << 10, 0];
/// A larger function is almost never inlined, so with object linking its clones gain nothing.
const LARGEST_USEFUL_CLONE: u64 = 1 << 12;
/// Such clones may add this share of the whole program, or this many instructions if that is more.
const CLONE_SHARE: u64 = 6;
const LEAST_CLONE_BUDGET: u64 = 2000;

#[derive(Clone, Copy)]
pub struct Policy {
    pub imports: Imports,
    /// Units that call each other are merged, instead of being left open.
    pub merges: bool,
    /// There is just one unit.
    pub is_whole: bool,
    /// LLVM has been told to inline every function that allows it.
    pub inlines_all: bool,
}

pub struct Unit {
    /// The source file that it is known by.
    pub source: String,
    /// Tells it from the other units of that file. Empty if there are none.
    pub detail: String,
    /// Its object takes the place of this module, which is the first with a definition at home in it.
    pub position: ModuleId,
    pub recipe: Recipe,
    /// The module of each of the recipe's parts, and the node of each of that part's definitions.
    pub parts: Vec<(ModuleId, Vec<NodeId>)>,
    /// If it is open, a symbol that it shares with another object.
    pub opened_by: Option<Vec<u8>>,
    /// The number of files whose kernels had to be merged into it.
    pub kernel_files: usize,
    /// Instructions, as an estimate of the time that it takes.
    pub work: u64,
}

impl Unit {
    pub fn is_open(&self) -> bool {
        self.opened_by.is_some()
    }

    pub fn label(&self) -> String {
        if self.detail.is_empty() {
            self.source.clone()
        } else {
            format!("{} ({})", self.source, self.detail)
        }
    }
}

/// The units come in the order of their positions.
pub fn make(graph: &Graph, policy: Policy) -> Vec<Unit> {
    let profile = Profile::new(graph, policy);
    let budget = (profile.total_work / CLONE_SHARE).max(LEAST_CLONE_BUDGET);
    let required = Homes::required(graph, &profile, policy);
    let limits = CLONE_LIMITS.into_iter().filter(|&limit| policy.merges || limit <= LARGEST_USEFUL_CLONE);
    let (mut sharing, mut members) = (limits
        .map(|limit| (limit, Sharing::decide(graph, &profile, policy, required.clone(), limit))))
    .find_map(|(limit, sharing)| {
        let members =
            members::collect(graph, &profile, &sharing, if limit == 0 { u64::MAX } else { budget })?;
        Some((sharing, members))
    })
    .expect("the last limit has no budget");

    if policy.merges {
        sharing
            .homes
            .merge(calls_between_units(graph, &profile, &sharing.homes, &members).map(|(ends, _)| ends));
        members = members::collect(graph, &profile, &sharing, u64::MAX).expect("there is no budget");
    }
    let opened_by = open_units(graph, &profile, &sharing.homes, &members);
    let mut units = recipe::write_all(graph, &profile, &sharing.homes, &members, opened_by);
    units.sort_by(|a, b| (a.position, &a.detail).cmp(&(b.position, &b.detail)));
    units
}

/// Pairs of units of which the first can run code of the second, each with such a function. A call
/// through a pointer can reach every function whose address is taken.
fn calls_between_units(
    graph: &Graph,
    profile: &Profile,
    homes: &Homes,
    members: &IdVec<UnitId, Members>,
) -> impl Iterator<Item = ([UnitId; 2], NodeId)> + use<> {
    let mut calls = Vec::new();
    for (unit, contents) in members.with_ids() {
        let functions = contents.needed.iter().filter(|&&it| graph.kind(graph.base(it)) == Kind::Function);
        calls.extend(functions.filter_map(|&function| Some(([unit, homes.of(function)?], function))));
    }
    // Linking all the callers to one target, and one caller to all the targets, connects the same units.
    let targets = profile.taken.iter().filter_map(|&function| Some((homes.of(function)?, function)));
    let callers = members.with_ids().filter(|(_, it)| it.calls_by_pointer).map(|(unit, _)| unit);
    if let (Some(caller), Some((home, function))) = (callers.clone().next(), targets.clone().next()) {
        calls.extend(callers.map(|caller| ([caller, home], function)));
        calls.extend(targets.map(|(home, function)| ([caller, home], function)));
    }
    calls.into_iter().filter(|([caller, home], _)| caller != home)
}

/// By unit: a symbol because of which it is open.
fn open_units(
    graph: &Graph,
    profile: &Profile,
    homes: &Homes,
    members: &IdVec<UnitId, Members>,
) -> IdVec<UnitId, Option<Vec<u8>>> {
    let mut opened_by: IdVec<UnitId, _> = members.iter().map(|_| None).collect();
    let mut open = |unit: UnitId, name: &[u8]| _ = opened_by[unit].get_or_insert_with(|| name.to_vec());
    for (ends, function) in calls_between_units(graph, profile, homes, members) {
        ends.into_iter().for_each(|unit| open(unit, &graph.nodes[function].symbol.name));
    }

    let objects = graph.objects;
    for (unit, contents) in members.with_ids() {
        if let Some(outside) =
            contents.outside.iter().map(|&it| &graph.outside[it]).find(|it| it.needs_object_linking)
        {
            open(unit, &outside.name);
        }
        if contents.calls_by_pointer && (objects.take_addresses || graph.is_partial) {
            open(unit, b"a function pointer");
        }
        if homes.is_for_structors(unit) && (objects.have_structors || graph.is_partial) {
            open(unit, b"amdgcn.device.init");
        }
        for &node in contents.own.iter().filter(|&&it| graph.kind(graph.base(it)) == Kind::Function) {
            let is_called_by_pointer =
                profile.nodes[node].is_taken && (objects.call_by_pointer || graph.is_partial);
            if is_called_by_pointer || graph.nodes[node].demand.contains(Demand::BY_OBJECT) {
                open(unit, &graph.nodes[node].symbol.name);
            }
        }
    }
    opened_by
}

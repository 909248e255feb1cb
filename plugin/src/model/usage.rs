//! Which variables each kernel uses, through any chain of calls.
//!
//! A set for every function would take quadratic memory: in a chain `f1 -> f2 -> ... -> fn` with a
//! variable in each, the sets have n²/2 entries. So a set is built only where paths meet or a kernel
//! starts, and a caller that adds nothing shares its callee's set. What only a kernel's own body
//! uses is kept apart, so kernels that call the same helpers share one set however many arrays of
//! their own they have. The cost is linear in the graph, plus the entries of the distinct sets.
//!
//! Nothing depends on the set of a kernel that is never called, so those, which are most, are built in parallel.

use super::graph::{ComponentId, Components};
use super::rows::Rows;
use super::union::Union;
use super::{Callees, KernelId, Node, Slot};
use crate::base::ids::{Id as _, IdVec, ids};
use rayon::prelude::*;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

ids! {
    /// A set of variables. The first is the empty one.
    pub struct SetId;
}

/// Bounds the memory that the sets take, at four bytes an entry.
pub const MAX_SET_ENTRIES: usize = 1 << 27;
/// A task has tables over all variables, which fewer kernels would not repay.
const FEWEST_KERNELS_IN_TASK: usize = if cfg!(test) { 1 } else { 1024 };

pub struct UseGraph<'a> {
    pub callees: &'a Callees,
    pub components: &'a Components<Node>,
    /// Each kernel's function. A kernel without one uses nothing.
    pub roots: &'a IdVec<KernelId, Option<Node>>,
    /// What each node uses itself, without repeats.
    pub uses: &'a Rows<Node, Slot>,
    /// Variables that count as used by every kernel.
    pub everywhere: &'a [Slot],
    /// By variable: whether each kernel can have its own address for it.
    pub is_per_kernel: &'a IdVec<Slot, bool>,
}

pub struct Usage {
    pub sets: Rows<SetId, Slot>,
    pub set_of_kernel: IdVec<KernelId, SetId>,
    /// By kernel: per-kernel variables that its body uses, and others that nothing else does.
    pub own: Rows<KernelId, Slot>,
}

#[derive(Debug)]
pub struct TooManyUses;

impl Usage {
    pub fn find(graph: &UseGraph) -> Result<Self, TooManyUses> {
        let (entrances, users) = rayon::join(|| Entrances::count(graph), || count_users(graph));
        let mut finder = Finder {
            graph,
            entrances,
            users,
            sets: Rows::default(),
            set_of_component: IdVec::filled(graph.components.members.len(), None),
            entries: AtomicUsize::new(0),
        };
        finder.sets.push([]);
        finder.find_sets_of_callees()?;

        let kernels: Vec<KernelId> = graph.roots.ids().collect();
        let task_size = kernels.len().div_ceil(rayon::current_num_threads()).max(FEWEST_KERNELS_IN_TASK);
        let tasks = kernels.par_chunks(task_size).map(|task| finder.find_sets_of_kernels(task));
        let parts = tasks.collect::<Result<Vec<_>, _>>()?;

        // Each task has numbered its new sets as if it were the only one.
        let first_new = finder.sets.next_row();
        let mut usage = Self { sets: finder.sets, set_of_kernel: IdVec::default(), own: Rows::default() };
        for part in parts {
            let shift = usage.sets.len() - first_new.index();
            let renumber = |&set: &SetId| if set < first_new { set } else { set.plus(shift) };
            usage.set_of_kernel.raw.extend(part.set_of_kernel.iter().map(renumber));
            usage.sets.append(&part.sets);
            usage.own.append(&part.own);
        }
        usage.add_everywhere(graph)?;
        Ok(usage)
    }

    /// Adds what all kernels use to each kernel's set.
    fn add_everywhere(&mut self, graph: &UseGraph) -> Result<(), TooManyUses> {
        if graph.everywhere.is_empty() {
            return Ok(());
        }
        let entries = AtomicUsize::new(self.sets.item_count());
        let mut union = Union::new(graph.is_per_kernel.len());
        let mut extended = IdVec::<SetId, Option<SetId>>::filled(self.sets.len(), None);
        for (set, _) in
            self.set_of_kernel.iter_mut().zip(graph.roots.iter()).filter(|(_, root)| root.is_some())
        {
            if extended[*set].is_none() {
                union.start(&[]);
                union.add(graph.everywhere);
                union.add_set(*set);
                extended[*set] = Some(store(&mut union, &mut self.sets, &entries)?);
            }
            *set = extended[*set].unwrap_or(*set);
        }
        Ok(())
    }

    pub fn shared(&self, kernel: KernelId) -> &[Slot] {
        self.sets.row(self.set_of_kernel[kernel])
    }

    /// A per-kernel variable that both the body and a callee use comes twice.
    pub fn of_kernel(&self, kernel: KernelId) -> impl Iterator<Item = Slot> + '_ {
        self.shared(kernel).iter().chain(self.own.row(kernel)).copied()
    }
}

struct Finder<'a> {
    graph: &'a UseGraph<'a>,
    entrances: Entrances,
    /// How many nodes use each variable.
    users: IdVec<Slot, u32>,
    sets: Rows<SetId, Slot>,
    set_of_component: IdVec<ComponentId, Option<SetId>>,
    /// Those of all sets so far, in all tasks.
    entries: AtomicUsize,
}

impl Finder<'_> {
    /// Builds a set for each component where paths meet, callees first.
    fn find_sets_of_callees(&mut self) -> Result<(), TooManyUses> {
        let mut union = Union::new(self.users.len());
        let mut pending = Vec::new();
        for component in self.set_of_component.ids() {
            if self.entrances.is_where_paths_meet(component) {
                union.start(&[]);
                self.gather(component, &mut union, &mut pending);
                self.set_of_component[component] = Some(store(&mut union, &mut self.sets, &self.entries)?);
            }
        }
        Ok(())
    }

    /// The result has only the new sets, whose ids go on from those of `self.sets`.
    fn find_sets_of_kernels(&self, kernels: &[KernelId]) -> Result<Usage, TooManyUses> {
        let graph = self.graph;
        let mut part = Usage { sets: Rows::default(), set_of_kernel: IdVec::default(), own: Rows::default() };
        let mut union = Union::new(self.users.len());
        let mut pending = Vec::new();
        for &kernel in kernels {
            // A kernel that is called, or that shares its code with another, has a set already.
            let root = graph.roots[kernel];
            let known =
                root.map_or(Some(SetId::new(0)), |root| self.set_of_component[graph.components.of(root)]);
            let (Some(body), None) = (root, known) else {
                part.set_of_kernel.raw.extend(known);
                part.own.push([]);
                continue;
            };

            let is_own = |&variable: &Slot| self.users[variable] == 1 || graph.is_per_kernel[variable];
            let row = part.own.push(graph.uses.row(body).iter().copied().filter(is_own));
            union.start(part.own.row(row));
            self.gather(graph.components.of(body), &mut union, &mut pending);
            let (largest, more) = union.finish(&self.sets);
            if more.is_empty() {
                part.set_of_kernel.push(largest);
            } else {
                count_entries(&self.entries, self.sets.row(largest).len() + more.len())?;
                let new = part.sets.push(self.sets.row(largest).iter().chain(more).copied());
                part.set_of_kernel.push(new.plus(self.sets.len()));
            }
        }
        Ok(part)
    }

    /// Adds all that a component reaches to a union. The components below it that have no set are called
    /// from one place only. They form a tree, so none needs marking as visited. `pending` is only room to work in.
    fn gather(&self, component: ComponentId, union: &mut Union, pending: &mut Vec<ComponentId>) {
        let graph = self.graph;
        pending.push(component);
        while let Some(part) = pending.pop() {
            for &node in graph.components.members.row(part) {
                if part == component {
                    union.add_unless_own(graph.uses.row(node));
                } else {
                    union.add(graph.uses.row(node));
                }
            }
            for callee in graph.components.called_by(part, graph.callees) {
                match self.set_of_component[callee] {
                    _ if callee == part => {}
                    None => pending.push(callee),
                    Some(set) => union.add_set(set),
                }
            }
        }
    }
}

/// Finishes a union, and adds it to `sets` unless it is one of its parts.
fn store(
    union: &mut Union,
    sets: &mut Rows<SetId, Slot>,
    entries: &AtomicUsize,
) -> Result<SetId, TooManyUses> {
    let (largest, more) = union.finish(sets);
    if more.is_empty() {
        return Ok(largest);
    }
    count_entries(entries, sets.row(largest).len() + more.len())?;
    let new = sets.push_extended(largest, more);
    union.was_stored_as(new);
    Ok(new)
}

fn count_entries(entries: &AtomicUsize, more: usize) -> Result<(), TooManyUses> {
    if entries.fetch_add(more, Relaxed) + more > MAX_SET_ENTRIES { Err(TooManyUses) } else { Ok(()) }
}

fn count_users(graph: &UseGraph) -> IdVec<Slot, u32> {
    let mut users = IdVec::<Slot, u32>::filled(graph.is_per_kernel.len(), 0);
    let reached = graph.uses.iter().filter(|(node, _)| graph.components.is_reached(*node));
    for &variable in reached.flat_map(|(_, uses)| uses).chain(graph.everywhere) {
        users[variable] += 1;
    }
    users
}

/// For each component: whether there is no way into it, one, or more. A way is a call or a kernel's start.
struct Entrances(IdVec<ComponentId, AtomicU8>);

impl Entrances {
    const ONE: u8 = 1;
    const MORE: u8 = 2;

    fn count(graph: &UseGraph) -> Self {
        let components = graph.components;
        let entrances: IdVec<ComponentId, AtomicU8> =
            (0..components.members.len()).map(|_| AtomicU8::new(0)).collect();
        let enter = |component: ComponentId| {
            // Reading first keeps the threads from fighting over a popular callee.
            let ways = &entrances[component];
            if ways.load(Relaxed) & Self::MORE == 0 && ways.fetch_or(Self::ONE, Relaxed) != 0 {
                ways.fetch_or(Self::MORE, Relaxed);
            }
        };
        // A call within a component counts too: it makes a kernel's body a callee.
        entrances.par_with_ids().with_min_len(4096).for_each(|(component, _)| {
            components.called_by(component, graph.callees).for_each(enter);
        });
        graph.roots.par_iter().with_min_len(4096).flatten().for_each(|&root| enter(components.of(root)));
        Self(entrances)
    }

    fn is_where_paths_meet(&self, component: ComponentId) -> bool {
        self.0[component].load(Relaxed) & Self::MORE != 0
    }
}

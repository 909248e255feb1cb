//! Which variables each kernel uses, through any chain of calls.
//!
//! A set for every function would take quadratic memory: in a chain `f1 -> f2 -> ... -> fn` with a
//! variable in each, the sets have n²/2 entries. So a set is built only where paths meet or a kernel
//! starts, and a caller that adds nothing shares its callee's set. What only a kernel's own body
//! uses is kept apart, so kernels that call the same helpers share one set however many arrays of
//! their own they have. The cost is linear in the graph, plus the entries of the distinct sets.

use super::graph::{ComponentId, Components};
use super::rows::Rows;
use super::{Callees, KernelId, Node, Slot};
use crate::base::ids::{Id, IdVec, ids};

ids! {
    /// A set of variables. The first is the empty one.
    pub struct SetId;
}

/// Bounds the memory that the sets take, at four bytes an entry.
pub const MAX_SET_ENTRIES: usize = 1 << 27;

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
        let entrances = Entrances::count(graph);
        let own = own_variables(graph, &entrances);
        let mut builder = SetBuilder::new(graph);
        let mut set_of_component = IdVec::<ComponentId, _>::filled(graph.components.members.len(), None);
        let mut pending = Vec::new();

        // Build a set for each component where paths meet or a kernel starts. It takes in the components
        // that only it calls, which form a tree, so nothing needs marking as visited.
        for (component, _) in graph.components.members.iter() {
            if entrances.is_inside_one_caller(component) {
                continue;
            }
            let sole_kernel = entrances.sole_kernel(component);
            builder.start(sole_kernel.map_or(&[], |kernel| own.row(kernel)));
            pending.push(component);
            while let Some(part) = pending.pop() {
                for &node in graph.components.members.row(part) {
                    if part == component {
                        builder.add_unless_own(graph.uses.row(node));
                    } else {
                        builder.add(graph.uses.row(node));
                    }
                }
                for callee in graph.components.called_by(part, graph.callees) {
                    match set_of_component[callee] {
                        _ if callee == part => {}
                        None => pending.push(callee),
                        Some(set) => builder.add_set(set),
                    }
                }
            }
            set_of_component[component] = Some(builder.finish()?);
        }

        // Add what all kernels use to each kernel's set.
        let mut with_everywhere = IdVec::<SetId, _>::filled(builder.sets.len(), None);
        let mut set_of_kernel = IdVec::default();
        for root in graph.roots.iter() {
            let Some(root) = root else {
                set_of_kernel.push(SetId::new(0));
                continue;
            };
            let set = set_of_component[graph.components.of(*root)].expect("a kernel has a set");
            if with_everywhere[set].is_none() {
                builder.start(&[]);
                builder.add(graph.everywhere);
                builder.add_set(set);
                with_everywhere[set] = Some(builder.finish()?);
            }
            set_of_kernel.raw.extend(with_everywhere[set]);
        }
        Ok(Self { sets: builder.sets, set_of_kernel, own })
    }

    pub fn shared(&self, kernel: KernelId) -> &[Slot] {
        self.sets.row(self.set_of_kernel[kernel])
    }

    /// A per-kernel variable that both the body and a callee use comes twice.
    pub fn of_kernel(&self, kernel: KernelId) -> impl Iterator<Item = Slot> + '_ {
        self.shared(kernel).iter().chain(self.own.row(kernel)).copied()
    }
}

/// The ways into each component.
struct Entrances {
    calls: IdVec<ComponentId, u32>,
    kernels: IdVec<ComponentId, u32>,
    last_kernel: IdVec<ComponentId, Option<KernelId>>,
}

impl Entrances {
    fn count(graph: &UseGraph) -> Self {
        let count = graph.components.members.len();
        let mut calls = IdVec::filled(count, 0);
        let mut kernels = IdVec::filled(count, 0);
        let mut last_kernel = IdVec::filled(count, None);
        for component in ComponentId::up_to(count) {
            // A call within a component counts too: it makes a kernel's body a callee.
            for callee in graph.components.called_by(component, graph.callees) {
                calls[callee] += 1;
            }
        }
        for (kernel, root) in graph.roots.with_ids() {
            if let Some(root) = root {
                let component = graph.components.of(*root);
                kernels[component] += 1;
                last_kernel[component] = Some(kernel);
            }
        }
        Self { calls, kernels, last_kernel }
    }

    fn is_inside_one_caller(&self, component: ComponentId) -> bool {
        self.calls[component] == 1 && self.kernels[component] == 0
    }

    /// The kernel whose body this is, if the code runs in no other way.
    fn sole_kernel(&self, component: ComponentId) -> Option<KernelId> {
        self.last_kernel[component].filter(|_| self.calls[component] == 0 && self.kernels[component] == 1)
    }
}

fn own_variables(graph: &UseGraph, entrances: &Entrances) -> Rows<KernelId, Slot> {
    let mut users = IdVec::<Slot, u32>::filled(graph.is_per_kernel.len(), 0);
    let reached = graph.uses.iter().filter(|(node, _)| graph.components.is_reached(*node));
    for &variable in reached.flat_map(|(_, uses)| uses).chain(graph.everywhere) {
        users[variable] += 1;
    }
    let mut own = Rows::default();
    for root in graph.roots.iter() {
        let body = root.filter(|&root| entrances.sole_kernel(graph.components.of(root)).is_some());
        let uses = body.map_or(&[][..], |body| graph.uses.row(body));
        own.push(
            uses.iter().copied().filter(|&variable| users[variable] == 1 || graph.is_per_kernel[variable]),
        );
    }
    own
}

/// Builds one union at a time. Stamps mark what is in it, so nothing is cleared in between.
struct SetBuilder {
    sets: Rows<SetId, Slot>,
    stamp: u32,
    variable_stamps: IdVec<Slot, u32>,
    own_stamps: IdVec<Slot, u32>,
    set_stamps: IdVec<SetId, u32>,
    variables: Vec<Slot>,
    parts: Vec<SetId>,
    /// The members of this set have `mark` in `marks`. The next union often extends the same set.
    marked_set: Option<SetId>,
    mark: u32,
    marks: IdVec<Slot, u32>,
}

impl SetBuilder {
    fn new(graph: &UseGraph) -> Self {
        let mut sets = Rows::default();
        sets.push([]);
        Self {
            sets,
            stamp: 0,
            variable_stamps: IdVec::filled(graph.is_per_kernel.len(), 0),
            own_stamps: IdVec::filled(graph.is_per_kernel.len(), 0),
            set_stamps: IdVec::filled(1, 0),
            variables: Vec::new(),
            parts: Vec::new(),
            marked_set: None,
            mark: 0,
            marks: IdVec::filled(graph.is_per_kernel.len(), 0),
        }
    }

    fn start(&mut self, own: &[Slot]) {
        self.stamp += 1;
        self.variables.clear();
        self.parts.clear();
        for &variable in own {
            self.own_stamps[variable] = self.stamp;
        }
    }

    fn add(&mut self, variables: &[Slot]) {
        add_new(variables, &mut self.variable_stamps, self.stamp, &mut self.variables);
    }

    fn add_unless_own(&mut self, variables: &[Slot]) {
        for &variable in variables {
            if self.own_stamps[variable] != self.stamp {
                self.add(&[variable]);
            }
        }
    }

    fn add_set(&mut self, set: SetId) {
        if set != SetId::new(0) {
            add_new(&[set], &mut self.set_stamps, self.stamp, &mut self.parts);
        }
    }

    fn finish(&mut self) -> Result<SetId, TooManyUses> {
        // The union is its largest part, followed by what that lacks.
        let largest = self.parts.iter().copied().max_by_key(|&set| self.sets.row(set).len());
        let largest = largest.unwrap_or(SetId::new(0));
        if self.variables.is_empty() && self.parts.len() <= 1 {
            return Ok(largest);
        }
        for &set in self.parts.iter().filter(|&&set| set != largest) {
            add_new(self.sets.row(set), &mut self.variable_stamps, self.stamp, &mut self.variables);
        }

        // Leave out what the largest part has.
        if self.marked_set != Some(largest) {
            self.marked_set = Some(largest);
            self.mark = self.stamp;
            for &variable in self.sets.row(largest) {
                self.marks[variable] = self.mark;
            }
        }
        self.variables
            .retain(|&variable| std::mem::replace(&mut self.marks[variable], self.mark) != self.mark);
        if self.variables.is_empty() {
            return Ok(largest);
        }
        if self.sets.item_count() + self.sets.row(largest).len() + self.variables.len() > MAX_SET_ENTRIES {
            return Err(TooManyUses);
        }
        self.set_stamps.push(0);
        Ok(*self.marked_set.insert(self.sets.push_extended(largest, &self.variables)))
    }
}

#[inline]
fn add_new<I: Id>(ids: &[I], stamps: &mut IdVec<I, u32>, stamp: u32, out: &mut Vec<I>) {
    for &id in ids {
        if std::mem::replace(&mut stamps[id], stamp) != stamp {
            out.push(id);
        }
    }
}

//! Which variables each kernel uses.
//!
//! A set is built only where paths meet or a kernel starts, and a caller that adds nothing shares
//! its callee's set. What only a kernel's own body uses is kept apart from the sets, so kernels
//! that call the same helpers share one set however many arrays of their own they have.

use super::graph::Components;
use super::rows::Rows;
use super::{NONE, Node, VariableId};

/// Bounds the memory that the sets take, at four bytes an entry.
pub const MAX_SET_ENTRIES: usize = 1 << 27;

const EMPTY_SET: u32 = 0;

pub struct UseGraph<'a> {
    pub callees: &'a Rows,
    pub components: &'a Components,
    /// Each kernel's function. A kernel without one uses nothing.
    pub roots: &'a [Option<Node>],
    /// What each node uses itself, without repeats.
    pub uses: &'a Rows,
    /// Variables that count as used by every kernel.
    pub everywhere: &'a [VariableId],
    /// By variable: whether each kernel can have its own address for it.
    pub is_per_kernel: &'a [bool],
}

pub struct Usage {
    pub sets: Rows,
    pub set_of_kernel: Vec<u32>,
    /// By kernel: per-kernel variables that its body uses, and others that nothing else does.
    pub own: Rows,
}

#[derive(Debug)]
pub struct TooManyUses;

impl Usage {
    pub fn find(graph: &UseGraph) -> Result<Self, TooManyUses> {
        let entrances = Entrances::count(graph);
        let own = own_variables(graph, &entrances);
        let mut builder = SetBuilder::new(graph);
        let mut set_of_component = vec![NONE; graph.components.members.len()];
        let mut pending = Vec::new();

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
                (graph.components.called_by(part, graph.callees)).filter(|&callee| callee != part).for_each(
                    |callee| match set_of_component[callee as usize] {
                        NONE => pending.push(callee),
                        set => builder.add_set(set),
                    },
                );
            }
            set_of_component[component as usize] = builder.finish()?;
        }

        let mut with_everywhere = vec![NONE; builder.sets.len()];
        let mut set_of_kernel = Vec::with_capacity(graph.roots.len());
        for root in graph.roots {
            let Some(root) = root else {
                set_of_kernel.push(EMPTY_SET);
                continue;
            };
            let set = set_of_component[graph.components.of(*root) as usize];
            if with_everywhere[set as usize] == NONE {
                builder.start(&[]);
                builder.add(graph.everywhere);
                builder.add_set(set);
                with_everywhere[set as usize] = builder.finish()?;
            }
            set_of_kernel.push(with_everywhere[set as usize]);
        }
        Ok(Self { sets: builder.sets, set_of_kernel, own })
    }

    pub fn shared(&self, kernel: u32) -> &[VariableId] {
        self.sets.row(self.set_of_kernel[kernel as usize])
    }

    /// A per-kernel variable that both the body and a callee use comes twice.
    pub fn of_kernel(&self, kernel: u32) -> impl Iterator<Item = VariableId> + '_ {
        self.shared(kernel).iter().chain(self.own.row(kernel)).copied()
    }
}

/// The ways into each component.
struct Entrances {
    calls: Vec<u32>,
    kernels: Vec<u32>,
    last_kernel: Vec<u32>,
}

impl Entrances {
    fn count(graph: &UseGraph) -> Self {
        let count = graph.components.members.len();
        let (mut calls, mut kernels, mut last_kernel) = (vec![0; count], vec![0; count], vec![NONE; count]);
        for component in 0..count as u32 {
            // A call within a component counts too: it makes a kernel's body a callee.
            (graph.components.called_by(component, graph.callees))
                .for_each(|callee| calls[callee as usize] += 1);
        }
        for (kernel, root) in graph.roots.iter().enumerate() {
            if let Some(root) = root {
                let component = graph.components.of(*root) as usize;
                kernels[component] += 1;
                last_kernel[component] = kernel as u32;
            }
        }
        Self { calls, kernels, last_kernel }
    }

    fn is_inside_one_caller(&self, component: u32) -> bool {
        self.calls[component as usize] == 1 && self.kernels[component as usize] == 0
    }

    /// The kernel whose body this is, if the code runs in no other way.
    fn sole_kernel(&self, component: u32) -> Option<u32> {
        let component = component as usize;
        (self.calls[component] == 0 && self.kernels[component] == 1).then(|| self.last_kernel[component])
    }
}

fn own_variables(graph: &UseGraph, entrances: &Entrances) -> Rows {
    let mut users = vec![0u32; graph.is_per_kernel.len()];
    let reached = graph.uses.iter().filter(|(node, _)| graph.components.is_reached(*node));
    for &variable in reached.flat_map(|(_, uses)| uses).chain(graph.everywhere) {
        users[variable as usize] += 1;
    }
    let mut own = Rows::default();
    for root in graph.roots {
        let body = root.filter(|&root| entrances.sole_kernel(graph.components.of(root)).is_some());
        let uses = body.map_or(&[][..], |body| graph.uses.row(body));
        own.push(
            uses.iter().copied().filter(|&it| users[it as usize] == 1 || graph.is_per_kernel[it as usize]),
        );
    }
    own
}

/// Builds one union at a time. Stamps mark what is in it, so nothing is cleared in between.
struct SetBuilder {
    sets: Rows,
    stamp: u32,
    variable_stamps: Vec<u32>,
    own_stamps: Vec<u32>,
    set_stamps: Vec<u32>,
    variables: Vec<VariableId>,
    parts: Vec<u32>,
    /// The members of this set have `mark` in `marks`. The next union often extends the same set.
    marked_set: u32,
    mark: u32,
    marks: Vec<u32>,
}

impl SetBuilder {
    fn new(graph: &UseGraph) -> Self {
        let mut sets = Rows::default();
        sets.push([]);
        Self {
            sets,
            stamp: 0,
            variable_stamps: vec![0; graph.is_per_kernel.len()],
            own_stamps: vec![0; graph.is_per_kernel.len()],
            set_stamps: vec![0],
            variables: Vec::new(),
            parts: Vec::new(),
            marked_set: NONE,
            mark: 0,
            marks: vec![0; graph.is_per_kernel.len()],
        }
    }

    fn start(&mut self, own: &[VariableId]) {
        self.stamp += 1;
        self.variables.clear();
        self.parts.clear();
        for &variable in own {
            self.own_stamps[variable as usize] = self.stamp;
        }
    }

    fn add(&mut self, variables: &[VariableId]) {
        add_new(variables, &mut self.variable_stamps, self.stamp, &mut self.variables);
    }

    fn add_unless_own(&mut self, variables: &[VariableId]) {
        for &variable in variables {
            if self.own_stamps[variable as usize] != self.stamp {
                self.add(&[variable]);
            }
        }
    }

    fn add_set(&mut self, set: u32) {
        if set != EMPTY_SET {
            add_new(&[set], &mut self.set_stamps, self.stamp, &mut self.parts);
        }
    }

    fn finish(&mut self) -> Result<u32, TooManyUses> {
        let largest = self.parts.iter().copied().max_by_key(|&set| self.sets.row(set).len());
        let largest = largest.unwrap_or(EMPTY_SET);
        if self.variables.is_empty() && self.parts.len() <= 1 {
            return Ok(largest);
        }
        for &set in self.parts.iter().filter(|&&set| set != largest) {
            add_new(self.sets.row(set), &mut self.variable_stamps, self.stamp, &mut self.variables);
        }
        if self.marked_set != largest {
            (self.marked_set, self.mark) = (largest, self.stamp);
            self.sets.row(largest).iter().for_each(|&it| self.marks[it as usize] = self.mark);
        }
        self.variables.retain(|&it| std::mem::replace(&mut self.marks[it as usize], self.mark) != self.mark);
        if self.variables.is_empty() {
            return Ok(largest);
        }
        if self.sets.item_count() + self.sets.row(largest).len() + self.variables.len() > MAX_SET_ENTRIES {
            return Err(TooManyUses);
        }
        self.set_stamps.push(0);
        self.marked_set = self.sets.push_extended(largest, &self.variables);
        Ok(self.marked_set)
    }
}

#[inline]
fn add_new(ids: &[u32], stamps: &mut [u32], stamp: u32, out: &mut Vec<u32>) {
    for &id in ids {
        if std::mem::replace(&mut stamps[id as usize], stamp) != stamp {
            out.push(id);
        }
    }
}

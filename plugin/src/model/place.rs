//! Gives LDS variables addresses, so that no two that one kernel uses overlap. Named barriers get
//! their ids the same way.
//!
//! A variable has one address in all kernels, because the code that uses it is shared. Say kernel A
//! uses `x` (100 bytes) and `y` (40), and kernel B uses `y` and `z` (30). `y` has the most users and
//! goes first, at 0. Then `x` and `z` can both go at 40, since no kernel has both. A needs 140 bytes
//! and B needs 70. The best layout is NP-hard to find (it is interval colouring), so this is greedy:
//!
//! 1. Order the variables by their number of kernels, then alignment, then size, all descending.
//! 2. Put each at the lowest address that is free in all of its kernels. The `frontier` layout of LLVM
//!    PR 206787 uses the same order but looks only above what those kernels have so far, so filling
//!    gaps can never make a kernel larger than it would be there.
//!
//! Kernels with the same shared variables are handled as one class, and variables with one user are
//! placed afterwards, in parallel. The cost is about the number of (class, variable) pairs, times the
//! number of gaps that a search passes.

use super::rows::Rows;
use super::usage::{SetId, Usage};
use super::{KernelId, Slot};
use crate::base::ids::{Id as _, IdVec, ids};
use crate::base::options::LdsLayout;
use hashbrown::HashMap;
use libwild::prefetch;
use rayon::prelude::*;
use smallvec::SmallVec;
use std::cmp::Reverse;

ids! {
    struct ClassId;
}

const KERNELS_IN_TASK: usize = 256;

pub type Shapes<'a> = IdVec<Slot, Shape<'a>>;

#[derive(Debug, Clone, Copy)]
pub struct Shape<'a> {
    /// Zero for dynamic LDS.
    pub size: u64,
    pub alignment: u64,
    pub name: &'a [u8],
}

impl Shape<'_> {
    pub fn is_dynamic(&self) -> bool {
        self.size == 0
    }
}

#[derive(Default)]
pub struct Placement {
    pub addresses: IdVec<Slot, u64>,
    /// Where the last thing that the kernel needs ends.
    pub ends: IdVec<KernelId, u64>,
}

/// Kernels with one set of shared variables and one reservation look alike until their own
/// variables are placed.
struct Class {
    set: SetId,
    kernels: u32,
    occupied: Occupied,
}

/// Places the variables that have a size. `reserved` is what each kernel has taken already, from
/// zero; variables that no kernel uses follow each other from `origin`.
pub fn place(
    shapes: &Shapes,
    usage: &Usage,
    reserved: &IdVec<KernelId, u64>,
    origin: u64,
    layout: LdsLayout,
) -> Placement {
    let (mut classes, class_of_kernel) = classify(usage, reserved);
    let find_order = || {
        let order = Order { shapes, users: count_users(shapes, usage, &classes) };
        (order.sorted(|users| users > 1), order)
    };
    let find_classes = || {
        let memberships = classes
            .with_ids()
            .flat_map(|(id, class)| usage.sets.row(class.set).iter().map(move |&variable| (variable, id)));
        Rows::from_pairs(shapes.len(), memberships)
    };
    let ((shared, order), classes_of_variable) = rayon::join(find_order, find_classes);

    // Place what several kernels use.
    let mut addresses = IdVec::filled(shapes.len(), origin);
    for (position, &variable) in shared.iter().enumerate() {
        // The classes of one variable lie far apart.
        if let Some(&later) = shared.get(position + 4) {
            for &class in classes_of_variable.row(later).iter().take(16) {
                prefetch::item(&classes[class]);
            }
        }
        let shape = &shapes[variable];
        let sharers = classes_of_variable.row(variable);
        let address = lowest_common_fit(&mut classes, sharers, shape, layout);
        for &class in sharers {
            classes[class].occupied.take(address, shape.size);
        }
        addresses[variable] = address;
    }

    // Variables with one user come last in the order, and concern no other kernel.
    let mut ends = IdVec::filled(reserved.len(), 0);
    let place_lone = |(task, ends): (usize, &mut [u64])| {
        let mut placed = Vec::new();
        let mut lone = Vec::new();
        let mut occupied = Occupied::default();
        for (position, end) in ends.iter_mut().enumerate() {
            let kernel = KernelId::new(task * KERNELS_IN_TASK + position);
            let class = &classes[class_of_kernel[kernel]];
            let shared = if class.kernels == 1 { usage.sets.row(class.set) } else { &[] };
            let candidates = shared.iter().chain(usage.own.row(kernel)).copied();
            lone.extend(
                candidates.filter(|&variable| !shapes[variable].is_dynamic() && order.users[variable] == 1),
            );
            lone.sort_unstable_by_key(|&variable| order.rank(variable));
            occupied.reset_to(&class.occupied);
            for variable in lone.drain(..) {
                let address = occupied.lowest_fit(0, &shapes[variable], layout);
                occupied.take(address, shapes[variable].size);
                placed.push((variable, address));
            }
            *end = occupied.end();
        }
        placed
    };
    let placed: Vec<_> = ends.par_chunks_mut(KERNELS_IN_TASK).enumerate().map(place_lone).collect();
    for (variable, address) in placed.into_iter().flatten() {
        addresses[variable] = address;
    }

    place_unused(&order, origin, &mut addresses);
    Placement { addresses, ends }
}

/// The number of kernels that use each variable.
fn count_users(shapes: &Shapes, usage: &Usage, classes: &[Class]) -> IdVec<Slot, u32> {
    let mut users = IdVec::filled(shapes.len(), 0);
    for class in classes {
        for &variable in usage.sets.row(class.set) {
            users[variable] += class.kernels;
        }
    }
    for &variable in usage.own.iter().flat_map(|(_, own)| own) {
        users[variable] += 1;
    }
    users
}

/// The order in which variables are placed.
struct Order<'a> {
    shapes: &'a Shapes<'a>,
    /// The number of kernels that use each.
    users: IdVec<Slot, u32>,
}

impl Order<'_> {
    fn rank(&self, variable: Slot) -> impl Ord {
        let shape = &self.shapes[variable];
        (Reverse((self.users[variable], shape.alignment, shape.size)), shape.name, variable)
    }

    /// The variables that have a size, and a number of users that is wanted.
    fn sorted(&self, is_wanted: fn(u32) -> bool) -> Vec<Slot> {
        let is_chosen =
            |&variable: &Slot| is_wanted(self.users[variable]) && !self.shapes[variable].is_dynamic();
        let mut chosen: Vec<Slot> = self.shapes.ids().filter(is_chosen).collect();
        chosen.par_sort_unstable_by_key(|&variable| self.rank(variable));
        chosen
    }
}

/// They follow each other, and the dynamic ones share the address after them.
fn place_unused(order: &Order, origin: u64, addresses: &mut IdVec<Slot, u64>) {
    let shapes = order.shapes;
    let mut next = origin;
    for variable in order.sorted(|users| users == 0) {
        addresses[variable] = next.next_multiple_of(shapes[variable].alignment);
        next = addresses[variable] + shapes[variable].size;
    }
    let dynamic: Vec<Slot> = shapes
        .ids()
        .filter(|&variable| order.users[variable] == 0 && shapes[variable].is_dynamic())
        .collect();
    let alignment = dynamic.iter().map(|&variable| shapes[variable].alignment).max().unwrap_or(1);
    for variable in dynamic {
        addresses[variable] = next.next_multiple_of(alignment);
    }
}

fn classify(
    usage: &Usage,
    reserved: &IdVec<KernelId, u64>,
) -> (IdVec<ClassId, Class>, IdVec<KernelId, ClassId>) {
    let mut classes = IdVec::from(Vec::with_capacity(usage.sets.len()));
    let mut class_of_kernel = IdVec::from(Vec::with_capacity(reserved.len()));
    // Most kernels reserve nothing, and are looked up by their set alone.
    let mut unreserved = IdVec::<SetId, Option<ClassId>>::filled(usage.sets.len(), None);
    let mut others = HashMap::new();
    for (&set, &reserved) in usage.set_of_kernel.iter().zip(reserved.iter()) {
        let known =
            if reserved == 0 { &mut unreserved[set] } else { others.entry((set, reserved)).or_default() };
        let class = *known.get_or_insert_with(|| {
            let mut occupied = Occupied::default();
            occupied.take(0, reserved);
            classes.push(Class { set, kernels: 0, occupied })
        });
        classes[class].kernels += 1;
        class_of_kernel.push(class);
    }
    (classes, class_of_kernel)
}

/// Goes round the classes, raising the address, until all of them accept it.
fn lowest_common_fit(
    classes: &mut IdVec<ClassId, Class>,
    sharers: &[ClassId],
    shape: &Shape,
    layout: LdsLayout,
) -> u64 {
    let mut address = 0;
    let mut accepted = 0;
    for &class in sharers.iter().cycle() {
        let fit = classes[class].occupied.lowest_fit(address, shape, layout);
        accepted = if fit == address { accepted + 1 } else { 1 };
        address = fit;
        if accepted == sharers.len() {
            break;
        }
    }
    address
}

/// More LDS than any GPU has. Gaps above it can't save the link, so they aren't tracked.
const HOPELESS: u64 = 1 << 20;

#[derive(Default)]
struct Occupied {
    /// Sorted `(start, end)` pairs that don't touch. Most kernels have few.
    ranges: SmallVec<[(u64, u64); 2]>,
    /// The last `(size, alignment)` sought from the bottom, and the address below which it doesn't
    /// fit. Equal shapes come in runs, which would otherwise search the same gaps again and again.
    last_search: ((u64, u64), u64),
}

impl Occupied {
    fn reset_to(&mut self, other: &Self) {
        self.ranges.clone_from(&other.ranges);
        self.last_search = other.last_search;
    }

    fn end(&self) -> u64 {
        self.ranges.last().map_or(0, |range| range.1)
    }

    #[inline]
    fn lowest_fit(&mut self, from: u64, shape: &Shape, layout: LdsLayout) -> u64 {
        let align = |address: u64| (address + shape.alignment - 1) & !(shape.alignment - 1);
        if layout == LdsLayout::Frontier || from >= self.end() {
            return align(from.max(self.end()));
        }
        let key = (shape.size, shape.alignment);
        let floor = if self.last_search.0 == key { self.last_search.1 } else { 0 };
        let mut address = from.max(floor);
        let first = self.ranges.partition_point(|range| range.1 <= address);
        for &(start, end) in &self.ranges[first..] {
            if address + shape.size <= start {
                break;
            }
            address = address.max(align(end));
        }
        if from <= floor {
            self.last_search = (key, address);
        }
        address
    }

    #[inline]
    fn take(&mut self, start: u64, size: u64) {
        if size == 0 {
            return;
        }
        let end = start + size;
        let next = self.ranges.partition_point(|range| range.0 < start);
        let joins_previous =
            next > 0 && (self.ranges[next - 1].1 == start || self.ranges[next - 1].1 > HOPELESS);
        let joins_next = self.ranges.get(next).is_some_and(|range| range.0 == end);
        match (joins_previous, joins_next) {
            (true, true) => self.ranges[next - 1].1 = self.ranges.remove(next).1,
            (true, false) => self.ranges[next - 1].1 = end,
            (false, true) => self.ranges[next].0 = start,
            (false, false) => self.ranges.insert(next, (start, end)),
        }
    }
}

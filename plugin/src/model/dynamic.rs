//! Places dynamic LDS, which starts where a kernel's fixed size ends and is sized at launch.
//!
//! An array in a device function has one address. If kernels with 100 and 300 fixed bytes both reach
//! it, it starts at 300, and so both get 300 fixed bytes. Kernels that share such arrays, directly or
//! through others, are grouped by union-find, and each group gets the highest end of its members. That
//! takes time linear in the sets.

use super::groups::Groups;
use super::place::{Placement, Shape, Shapes};
use super::rows::Rows;
use super::usage::{SetId, Usage};
use super::{KernelId, Slot};
use crate::base::ids::{Id, IdVec};
use crate::base::options::LdsLayout;

/// Gives the dynamic arrays that kernels use an address, and raises each kernel's end to them.
///
/// Under `Packed`, an array's address is right for the kernels that reach it through a call. Code
/// in a kernel's own body must use that kernel's end instead.
pub fn place_dynamic(shapes: &Shapes, usage: &Usage, layout: LdsLayout, placement: &mut Placement) {
    if !shapes.iter().any(Shape::is_dynamic) {
        return;
    }
    let dynamic = Usage {
        sets: only_dynamic(&usage.sets, shapes),
        set_of_kernel: usage.set_of_kernel.clone(),
        own: only_dynamic(&usage.own, shapes),
    };
    match layout {
        LdsLayout::Packed => at_one_base(shapes, &dynamic, placement),
        LdsLayout::Frontier => at_the_frontier(shapes, &dynamic, placement),
    }
}

fn only_dynamic<Row: Id>(rows: &Rows<Row, Slot>, shapes: &Shapes) -> Rows<Row, Slot> {
    let mut dynamic = Rows::default();
    for (_, row) in rows.iter() {
        dynamic.push(row.iter().copied().filter(|&variable| shapes[variable].is_dynamic()));
    }
    dynamic
}

fn at_the_frontier(shapes: &Shapes, usage: &Usage, Placement { addresses, ends }: &mut Placement) {
    for (kernel, end) in ends.with_ids() {
        for variable in usage.of_kernel(kernel) {
            addresses[variable] = addresses[variable].max(end.next_multiple_of(shapes[variable].alignment));
        }
    }
    for (kernel, end) in ends.with_ids_mut() {
        *end = usage.of_kernel(kernel).map(|variable| addresses[variable]).fold(*end, u64::max);
    }
}

/// What the kernels of a group ask of their common base.
#[derive(Clone, Copy)]
struct Base {
    highest_end: u64,
    alignment: u64,
}

fn at_one_base(shapes: &Shapes, usage: &Usage, Placement { addresses, ends }: &mut Placement) {
    let strictest =
        |variables: &[Slot]| variables.iter().map(|&variable| shapes[variable].alignment).max().unwrap_or(1);

    // Sets that have an array in common form a group, whose kernels all get one base.
    let mut groups = Groups::new(usage.sets.len());
    let mut set_alignments = IdVec::<SetId, _>::filled(usage.sets.len(), 0);
    let mut first_set = IdVec::<Slot, _>::filled(shapes.len(), None);
    for &set in usage.set_of_kernel.iter() {
        if set_alignments[set] == 0 {
            set_alignments[set] = strictest(usage.sets.row(set));
            for &variable in usage.sets.row(set) {
                match first_set[variable] {
                    None => first_set[variable] = Some(set),
                    Some(other) => groups.join(set, other),
                }
            }
        }
    }

    // A kernel with arrays only in its own body keeps its end. The others raise their group's base.
    let mut bases = IdVec::<SetId, _>::filled(usage.sets.len(), Base { highest_end: 0, alignment: 1 });
    for (kernel, end) in ends.with_ids_mut() {
        let set = usage.set_of_kernel[kernel];
        let alignment = strictest(usage.own.row(kernel)).max(set_alignments[set]);
        if usage.shared(kernel).is_empty() {
            *end = end.next_multiple_of(alignment);
        } else {
            let base = &mut bases[groups.leader(set)];
            base.highest_end = base.highest_end.max(*end);
            base.alignment = base.alignment.max(alignment);
        }
    }
    let mut base_of_set = |set: SetId| {
        let Base { highest_end, alignment } = bases[groups.leader(set)];
        highest_end.next_multiple_of(alignment)
    };

    // Backwards, so that an array used only in bodies ends up named after its first kernel's base.
    for kernel in KernelId::up_to(ends.len()).rev() {
        if !usage.shared(kernel).is_empty() {
            ends[kernel] = base_of_set(usage.set_of_kernel[kernel]);
        }
        for &variable in usage.own.row(kernel) {
            addresses[variable] = ends[kernel];
        }
    }
    for (address, set) in addresses.iter_mut().zip(first_set.raw) {
        *address = set.map_or(*address, &mut base_of_set);
    }
}

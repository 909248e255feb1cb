//! Places dynamic LDS, which starts where a kernel's fixed size ends and is sized at launch.

use super::place::{LdsLayout, Placement, Shape};
use super::rows::Rows;
use super::usage::Usage;
use super::{NONE, VariableId};

/// Gives the dynamic arrays that kernels use an address, and raises each kernel's end to them.
///
/// Under `Packed`, an array's address is right for the kernels that reach it through a call. Code
/// in a kernel's own body must use that kernel's end instead.
pub fn place_dynamic(shapes: &[Shape], usage: &Usage, layout: LdsLayout, placement: &mut Placement) {
    if shapes.iter().all(|shape| shape.size != 0) {
        return;
    }
    let only_dynamic = |rows: &Rows| {
        let mut dynamic = Rows::default();
        for (_, row) in rows.iter() {
            dynamic.push(row.iter().copied().filter(|&it| shapes[it as usize].size == 0));
        }
        dynamic
    };
    let dynamic = Usage {
        sets: only_dynamic(&usage.sets),
        set_of_kernel: usage.set_of_kernel.clone(),
        own: only_dynamic(&usage.own),
    };
    match layout {
        LdsLayout::Packed => at_one_base(shapes, &dynamic, placement),
        LdsLayout::Frontier => at_the_frontier(shapes, &dynamic, placement),
    }
}

fn at_the_frontier(shapes: &[Shape], usage: &Usage, Placement { addresses, ends }: &mut Placement) {
    for (kernel, end) in (0..).zip(&*ends) {
        for variable in usage.of_kernel(kernel).map(|it| it as usize) {
            addresses[variable] = addresses[variable].max(end.next_multiple_of(shapes[variable].alignment));
        }
    }
    for (kernel, end) in (0..).zip(ends) {
        *end = usage.of_kernel(kernel).map(|it| addresses[it as usize]).fold(*end, u64::max);
    }
}

fn at_one_base(shapes: &[Shape], usage: &Usage, Placement { addresses, ends }: &mut Placement) {
    let strictest = |variables: &[VariableId]| {
        variables.iter().map(|&it| shapes[it as usize].alignment).max().unwrap_or(1)
    };

    // Sets that have an array in common form a group, whose kernels all get one base.
    let mut groups = Groups((0..usage.sets.len() as u32).collect());
    let mut set_alignments = vec![0; usage.sets.len()];
    let mut first_set = vec![NONE; shapes.len()];
    for &set in &usage.set_of_kernel {
        if set_alignments[set as usize] == 0 {
            set_alignments[set as usize] = strictest(usage.sets.row(set));
            for &variable in usage.sets.row(set) {
                match first_set[variable as usize] {
                    NONE => first_set[variable as usize] = set,
                    other => groups.join(set, other),
                }
            }
        }
    }

    let mut bases = vec![(0u64, 1u64); usage.sets.len()];
    for (kernel, end) in (0..).zip(ends.iter_mut()) {
        let set = usage.set_of_kernel[kernel as usize];
        let alignment = strictest(usage.own.row(kernel)).max(set_alignments[set as usize]);
        if usage.shared(kernel).is_empty() {
            *end = end.next_multiple_of(alignment);
        } else {
            let base = &mut bases[groups.leader(set) as usize];
            *base = (base.0.max(*end), base.1.max(alignment));
        }
    }
    let mut base_of_set = |set: u32| {
        let (highest_end, alignment) = bases[groups.leader(set) as usize];
        highest_end.next_multiple_of(alignment)
    };

    // Backwards, so that an array used only in bodies ends up named after its first kernel's base.
    for kernel in (0..ends.len() as u32).rev() {
        if !usage.shared(kernel).is_empty() {
            ends[kernel as usize] = base_of_set(usage.set_of_kernel[kernel as usize]);
        }
        for &variable in usage.own.row(kernel) {
            addresses[variable as usize] = ends[kernel as usize];
        }
    }
    for (address, set) in addresses.iter_mut().zip(first_set).filter(|(_, set)| *set != NONE) {
        *address = base_of_set(set);
    }
}

/// Union-find: each entry points toward its group's leader.
struct Groups(Vec<u32>);

impl Groups {
    fn leader(&mut self, mut member: u32) -> u32 {
        while self.0[member as usize] != member {
            self.0[member as usize] = self.0[self.0[member as usize] as usize];
            member = self.0[member as usize];
        }
        member
    }

    fn join(&mut self, a: u32, b: u32) {
        let (a, b) = (self.leader(a), self.leader(b));
        self.0[a.max(b) as usize] = a.min(b);
    }
}

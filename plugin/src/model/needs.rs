//! What functions need, and how that adds up along calls.

use super::graph::Components;
use super::rows::Rows;

bitflags::bitflags! {
    /// Facts that hold for a caller if they hold for anything that it calls.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Traits: u8 {
        const VCC = 1;
        const FLAT_SCRATCH = 2;
        const DYNAMIC_STACK = 4;
        // These four are set only where the records say so.
        const WAVE32 = 8;
        const WAVE64 = 16;
        const FULL_SIMD_MODE = 32;
        const CU_MODE = 64;
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Needs {
    pub sgprs: u32,
    pub vgprs: u32,
    pub agprs: u32,
    pub traits: Traits,
    pub stack: u64,
}

impl Needs {
    /// What suffices for either.
    #[inline]
    pub fn union(self, other: Self) -> Self {
        Self {
            sgprs: self.sgprs.max(other.sgprs),
            vgprs: self.vgprs.max(other.vgprs),
            agprs: self.agprs.max(other.agprs),
            traits: self.traits | other.traits,
            stack: self.stack.max(other.stack),
        }
    }
}

/// What each component needs, with everything that it can call.
pub fn propagate(own: &[Needs], callees: &Rows, components: &Components) -> Vec<Needs> {
    let mut totals: Vec<Needs> = Vec::with_capacity(components.members.len());
    for (component, members) in components.members.iter() {
        let inside = members.iter().fold(Needs::default(), |sum, &node| sum.union(own[node as usize]));
        let mut below = Needs::default();
        components.called_by(component, callees).for_each(|callee| {
            if callee == component {
                below.traits |= Traits::DYNAMIC_STACK;
            } else {
                below = below.union(totals[callee as usize]);
            }
        });
        totals.push(Needs { stack: inside.stack + below.stack, ..inside.union(below) });
    }
    totals
}

//! What functions need, and how that adds up along calls.
//!
//! A callee reuses its caller's registers, so those take the maximum. Its stack frame comes on top of
//! the caller's, so stacks take the deepest path. A cycle has no deepest path: it counts its largest
//! frame once, and makes the stack dynamic. One pass over the components, callees first, does it all.

use super::graph::{ComponentId, Components};
use super::{Callees, Node};
use crate::base::ids::IdVec;

bitflags::bitflags! {
    /// Facts that hold for a caller if they hold for anything that it calls.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Traits: u16 {
        const VCC = 1;
        const FLAT_SCRATCH = 2;
        const DYNAMIC_STACK = 4;
        // These four are set only where the records say so.
        const WAVE32 = 8;
        const WAVE64 = 16;
        const FULL_SIMD_MODE = 32;
        const CU_MODE = 64;
        /// It has records, or uses a variable that the linker places.
        const OBJECT_LINKED = 128;
        /// Its file has formats for buffered `printf`.
        const PRINTF = 256;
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
pub fn propagate(
    own: &IdVec<Node, Needs>,
    callees: &Callees,
    components: &Components<Node>,
) -> IdVec<ComponentId, Needs> {
    let mut totals = IdVec::from(Vec::with_capacity(components.members.len()));
    for (component, members) in components.members.iter() {
        let inside = members.iter().fold(Needs::default(), |sum, &node| sum.union(own[node]));
        let mut below = Needs::default();
        components.called_by(component, callees).for_each(|callee| {
            if callee == component {
                below.traits |= Traits::DYNAMIC_STACK;
            } else {
                below = below.union(totals[callee]);
            }
        });
        totals.push(Needs { stack: inside.stack + below.stack, ..inside.union(below) });
    }
    totals
}

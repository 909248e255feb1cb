//! What functions need, and how that adds up along calls.
//!
//! A callee reuses its caller's registers, so those take the maximum. Its stack frame comes on top of
//! the caller's, so stacks take the deepest path. A cycle has none: it makes the stack dynamic, and
//! `cycles.rs` says what it counts for. One pass over the components, callees first, does it all.

use super::cycles::{self, Doubt};
use super::graph::{ComponentId, Components};
use super::{Callees, Node};
use crate::base::ids::IdVec;

bitflags::bitflags! {
    /// Facts that hold for a caller if they hold for anything that it calls.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct Traits: u16 {
        const VCC = 1;
        const FLAT_SCRATCH = 2;
        /// The compiler says that its stack has no fixed size.
        const DYNAMIC_STACK = 4;
        // These four are set only where they are known.
        const WAVE32 = 8;
        const WAVE64 = 16;
        const FULL_SIMD_MODE = 32;
        const CU_MODE = 64;
        /// It has records, or uses a variable that the linker places.
        const OBJECT_LINKED = 128;
        /// Its file has formats for buffered `printf`.
        const PRINTF = 256;
        /// It is part of a cycle of the call graph.
        const CYCLE = 512;
        /// It is in a closed unit, and calls through a pointer. LLVM counts no stack for that.
        const UNCOUNTED_POINTER_CALL = 1024;
        /// LLVM could not place some LDS that it uses, and has put a trap there.
        const LDS_TRAP = 2048;
        /// The link has compiled it, so its stack is held to LTO's.
        const FROM_BITCODE = 4096;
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

    pub fn has_dynamic_stack(&self) -> bool {
        self.traits.intersects(Traits::DYNAMIC_STACK | Traits::CYCLE)
    }
}

/// What each component needs, with everything that it can call.
pub fn propagate(
    own: &IdVec<Node, Needs>,
    callees: &Callees,
    components: &Components<Node>,
    doubt: &dyn Fn(Node) -> Doubt,
) -> IdVec<ComponentId, Needs> {
    let mut totals = IdVec::from(Vec::with_capacity(components.members.len()));
    for (component, members) in components.members.iter() {
        let mut inside = Needs::default();
        let mut below = Needs::default();
        for &member in members {
            inside = inside.union(own[member]);
            for &callee in callees.row(member) {
                if components.of(callee) == component {
                    inside.traits |= Traits::CYCLE;
                } else {
                    below = below.union(totals[components.of(callee)]);
                }
            }
        }
        if members.len() > 1 {
            inside.stack = cycles::counted_frames(members, own, callees, doubt).bytes;
        }
        totals.push(Needs { stack: inside.stack + below.stack, ..inside.union(below) });
    }
    totals
}

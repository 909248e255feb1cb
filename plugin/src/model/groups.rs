//! Union-find, with path halving.

use crate::base::ids::{Id, IdVec};

/// Each entry points toward the leader of its group, which is the lowest member.
pub struct Groups<I>(IdVec<I, I>);

impl<I: Id> Groups<I> {
    pub fn new(count: usize) -> Self {
        Self(I::up_to(count).collect())
    }

    pub fn leader(&mut self, mut member: I) -> I {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    pub fn join(&mut self, a: I, b: I) {
        let (a, b) = (self.leader(a), self.leader(b));
        self.0[a.max(b)] = a.min(b);
    }
}

//! What the options and the LLVM allow the planner to do, and what it counts as much work.

use crate::base::ids::IdVec;
use crate::bitcode::program::graph::ModuleId;

/// The instructions that LLVM compiles in about half a second. No unit is opened to save less. The plan
/// must not depend on the machine, so this is fixed.
pub const NOTICEABLE_WORK: u64 = 4000;
/// A batch with more is split, so that most take about a tenth of a second. A lower limit makes edits
/// cheaper, but each unit costs LLVM several milliseconds before it compiles anything.
const MOST_WORK_IN_BATCH: u64 = 750;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cutting {
    /// The program is one unit.
    Nowhere,
    /// All that would be open is merged into one closed unit, unless it shares code with an object.
    IntoClosedUnits,
    WhereItPays,
    /// Every root gets a unit, and every call that LLVM would not inline leaves it. This is for tests.
    Everywhere,
}

pub struct Policy {
    pub cutting: Cutting,
    /// By module: whether its functions stay calls in other files.
    pub is_never_imported: IdVec<ModuleId, bool>,
    /// LLVM has been told to inline every function that allows it.
    pub inlines_all: bool,
    /// LLVM can miss LDS that a kernel reaches through a pointer, and such versions also fail to tell a callee
    /// where dynamic LDS starts. So the pass has to lay out both.
    pub mislays_lds: bool,
}

impl Policy {
    pub fn noticeable_work(&self) -> u64 {
        if self.cutting == Cutting::Everywhere { 0 } else { NOTICEABLE_WORK }
    }

    pub fn most_work_in_batch(&self) -> u64 {
        if self.cutting == Cutting::Everywhere { 0 } else { MOST_WORK_IN_BATCH }
    }
}

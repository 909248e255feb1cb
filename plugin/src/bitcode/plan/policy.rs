//! What the options and the LLVM allow the planner to do.

use crate::base::ids::IdVec;
use crate::bitcode::program::graph::{Graph, ModuleId, NodeId};
use crate::bitcode::program::summary::ClosedOnly;
use hashbrown::HashSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cutting {
    /// The program is one unit.
    Nowhere,
    WhereRequired,
    WhereItPays,
    /// Every root gets a unit, and every call that LLVM cannot inline leaves it. This is for tests.
    Everywhere,
}

#[derive(Clone)]
pub struct Policy {
    pub cutting: Cutting,
    /// False if the optimiser and the code generator both run at level 0, as in a Debug build.
    pub optimises: bool,
    /// By module: whether its functions stay calls in other files.
    pub is_never_imported: IdVec<ModuleId, bool>,
    /// LLVM can miss LDS that a kernel reaches through a pointer, and such versions also fail to tell a callee
    /// where dynamic LDS starts. So the pass has to lay out both.
    pub mislays_lds: bool,
    /// LLVM can leave the ids of named barriers to the linker.
    pub relocates_barriers: bool,
    /// The kernels that have had a trial, and turned out not to be self-contained.
    pub failed_trials: HashSet<NodeId>,
    /// The kernels that turned out to have a private array which only a closed unit can move to LDS.
    pub better_closed: HashSet<NodeId>,
}

impl Policy {
    /// What a definition uses that this LLVM cannot compile in an open unit, as a clause.
    pub fn closed_only(&self, graph: &Graph, node: NodeId) -> Option<&'static str> {
        match graph.body(node).closed_only? {
            ClosedOnly::LdsSize => Some("asks for the size of its LDS"),
            ClosedOnly::PlacedLds => Some("has its LDS laid out already"),
            ClosedOnly::NamedBarrier if self.relocates_barriers => None,
            ClosedOnly::NamedBarrier => Some("uses a named barrier, with an LLVM before 23"),
        }
    }
}

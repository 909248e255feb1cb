//! What the planner gives: for each unit, all that decides its code.

use crate::bitcode::program::debug::Described;
use crate::bitcode::program::graph::{ModuleId, NodeId};
use crate::bitcode::program::recipe::Recipe;

pub struct Unit {
    /// The definitions that it exists for, the heaviest first, each with its work.
    pub roots: Vec<(NodeId, u64)>,
    /// Its object takes the place of this module.
    pub position: ModuleId,
    pub linking: Linking,
    /// Why each root is open, if it is.
    pub reasons: Vec<(NodeId, Reason)>,
    pub recipe: Recipe,
    /// Where each of the recipe's symbols comes from.
    pub entries: Vec<Entry>,
    /// Those that it takes anything from, in order.
    pub modules: Vec<ModuleId>,
    /// The `Kind::DebugInfo` symbols that are at home in it.
    pub debug_info: Vec<NodeId>,
    pub described: Described,
    /// Instructions, as an estimate of the time that it takes.
    pub work: u64,
}

pub struct Entry {
    pub node: NodeId,
    /// For a definition, what each of its references means. A declaration has none.
    pub bindings: Option<Vec<Binding>>,
}

impl Entry {
    pub fn is_definition(&self) -> bool {
        self.bindings.is_some()
    }
}

/// Positions among the unit's symbols. They differ where calls go to a clone.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Binding {
    pub address: u32,
    pub callee: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Linking {
    Closed,
    /// Closed, with roots that cannot be apart, such as all that call through pointers and all that they can reach.
    Merged,
    /// Closed, if the optimiser leaves its kernels self-contained. Otherwise the plan has to be made again.
    Trial,
    Open(Reason),
}

/// Why a unit is open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// Another unit calls this function of it.
    IsCalled(NodeId),
    /// An object, or under `-r` a later link, may call this function of it.
    IsCalledByObject(NodeId),
    /// Another unit or an object may call this function of it through a pointer.
    IsPointedTo(NodeId),
    /// It calls this function, of which it may not have a clone.
    Calls(NodeId),
    /// This function of it calls through a pointer.
    CallsByPointer(NodeId),
    /// It uses this function or LDS variable of an object.
    UsesObject(NodeId),
    /// This function of it uses dynamic LDS, which this LLVM may not find.
    UsesDynamicLds(NodeId),
    /// This root calls large functions that cannot be inlined, and that take seconds to compile.
    LargeCallees(NodeId),
}

impl Linking {
    pub fn reason(self) -> Option<Reason> {
        match self {
            Self::Closed | Self::Merged | Self::Trial => None,
            Self::Open(reason) => Some(reason),
        }
    }

    pub fn is_open(self) -> bool {
        self.reason().is_some()
    }
}

impl Unit {
    pub fn definitions(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.entries.iter().filter(|entry| entry.is_definition()).map(|entry| entry.node)
    }
}

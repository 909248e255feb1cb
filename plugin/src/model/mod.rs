//! The link's arithmetic, on dense ids and plain structs. Nothing here knows ELF or wild, and
//! nothing recurses: a call graph can be a million functions deep.

pub mod cycles;
pub mod dynamic;
pub mod graph;
pub mod groups;
pub mod needs;
pub mod place;
pub mod routes;
pub mod rows;
mod union;
pub mod usage;
pub mod walk;

#[cfg(test)]
mod tests;

use crate::base::ids::ids;

ids! {
    /// A node of the call graph: a function, or a junction between indirect calls and their targets.
    pub struct Node;
    /// A kernel of the link. They are numbered in input order.
    pub struct KernelId;
    /// An LDS variable among the LDS variables, or a named barrier among the barriers.
    pub struct Slot;
}

/// By node: what it calls.
pub type Callees = rows::Rows<Node, Node>;

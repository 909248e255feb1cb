//! The link's arithmetic, on dense ids and plain structs. Nothing here knows ELF or wild, and
//! nothing recurses: a call graph can be a million functions deep.

pub mod dynamic;
pub mod graph;
pub mod needs;
pub mod place;
pub mod rows;
pub mod usage;
pub mod walk;

#[cfg(test)]
mod tests;

/// A function, or a type id standing between its indirect callers and its possible targets.
pub type Node = u32;
pub type VariableId = u32;

/// Marks an empty slot in a table of ids.
pub const NONE: u32 = u32::MAX;

//! The program as the planner sees it: a summary of each module, and the graph that
//! wild's symbol resolution makes of them.

pub mod debug;
pub mod graph;
pub mod placeholders;
pub mod recipe;
pub mod resolve;
pub mod stub;
pub mod summary;
mod tags;
pub mod target;
pub mod uses;

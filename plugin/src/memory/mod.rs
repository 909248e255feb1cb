//! Where the program's memory comes from. Page faults are the largest cost of a large link.

mod heap;
pub mod huge_pages;

pub use heap::Heap;

//! Finds the libLLVM that is to compile a link's bitcode.

pub mod choose;
pub mod header;
pub mod library;
pub mod producer;

//! Finds the libLLVM that is to compile a link's bitcode.
//!
//! `header` and `producer` say who wrote the bitcode. `library` lists the libraries that could be that
//! compiler's, with the help of `folders` and `python`. `choose` tries them in turn.

pub mod choose;
mod folders;
pub mod header;
pub mod library;
pub mod producer;
mod python;

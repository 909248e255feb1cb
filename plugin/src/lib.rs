//! A linker for AMDGPU objects and bitcode that were compiled one file at a time. It lays out LDS, numbers
//! named barriers, adds up each kernel's registers and stack over the whole call graph, and
//! patches its descriptor and metadata.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../integration/examples/reduce"))?;
//! let linked = wild_amdgpu::Link::new()
//!     .bytes("kernels.o", std::fs::read("kernels.o")?)
//!     .path("block_sum.o")
//!     .run()?;
//! assert!(linked.code_object.starts_with(b"\x7fELF"));
//! for kernel in &linked.report.kernels {
//!     println!("{} needs {} bytes of LDS", kernel.demangled_name, kernel.lds_bytes);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! Both are on by default. With `default-features = false`, the crate links only objects, and has no
//! allocator, no command line and nothing that runs before `main`.
//!
//! - `bitcode` links LLVM bitcode too.
//! - `cli` is the `wild-amdgpu` program, and includes `bitcode`.
//!
//! # Workers
//!
//! Bitcode is compiled by libLLVM in worker processes, so that a crash in LLVM is only an error. A worker
//! is the calling program, started again with the one argument `--wild-amdgpu-worker`. This crate sees
//! that argument before `main` runs and never returns, so the program needs no code for it. If the crate
//! is inside a shared library, the workers are `wild-amdgpu` from `PATH`, of the same version.

#![warn(missing_docs)]
// The layers below have parts that only the command line, or the linking of bitcode, uses.
#![cfg_attr(not(feature = "cli"), allow(unused))]

mod analysis;
mod api;
mod base;
#[cfg(feature = "bitcode")]
mod bitcode;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod driver;
mod edits;
mod elf;
mod gpu;
mod model;
mod partial;
pub mod report;
mod schema;
mod scripts;

pub use api::{Error, Link, Linked};
pub use base::codegen::{Cache, Codegen, Imports, Split};
pub use base::error::{ErrorKind, Warning};
pub use base::options::{IndirectCalls, LdsLayout};

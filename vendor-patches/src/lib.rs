// Wild's source is compiled as part of this crate, so cargo does not quieten its lints.
#![allow(unused, clippy::all)]
// Its own tests need files that its package leaves out.
#![cfg(not(test))]

include!(concat!(env!("OUT_DIR"), "/libwild/src/lib.rs"));

#[warn(unused, clippy::all)]
mod compile_units;
#[warn(unused, clippy::all)]
mod elf_amdgpu;
#[warn(unused, clippy::all)]
pub mod embed;
#[warn(unused, clippy::all)]
pub mod hook;
#[warn(unused, clippy::all)]
pub mod ids;
#[warn(unused, clippy::all)]
pub mod prefetch;
#[warn(unused, clippy::all)]
pub mod relocation_types;
#[warn(unused, clippy::all)]
pub mod settings;

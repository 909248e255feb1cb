//! Families of GPUs, and the names that newer triples give to both.
//!
//! Code for a generic target, such as `gfx11-generic`, runs on each member of its family. From LLVM 23 on, a
//! triple can name a GPU (`amdgpu9.42`) or a family (`amdgpu9.4`, `amdgpu11`).

use super::table::GPUS;

const TRIPLE_PREFIX: &str = "amdgpu";
const GENERIC: &str = "-generic";

/// Each family, with how its members' names start. The first three are known only to triples.
const FAMILIES: [(&str, &[&str]); 12] = [
    ("gfx6-generic", &["gfx60"]),
    ("gfx7-generic", &["gfx70"]),
    ("gfx8-generic", &["gfx80"]),
    ("gfx9-generic", &["gfx900", "gfx902", "gfx904", "gfx906", "gfx909", "gfx90c"]),
    ("gfx9-4-generic", &["gfx94", "gfx95"]),
    ("gfx10-1-generic", &["gfx101"]),
    ("gfx10-3-generic", &["gfx103"]),
    ("gfx11-generic", &["gfx110", "gfx115"]),
    ("gfx11-7-generic", &["gfx117"]),
    ("gfx12-generic", &["gfx120"]),
    ("gfx12-5-generic", &["gfx125"]),
    ("gfx13-generic", &["gfx131"]),
];

/// Whether code for the first can be part of a program for the second: they are one, or it is the second's family.
pub fn covers(target: &str, gpu: &str) -> bool {
    let is_member = |starts: &[&str]| starts.iter().any(|start| gpu.starts_with(start));
    target == gpu || FAMILIES.iter().any(|&(family, starts)| family == target && is_member(starts))
}

/// The GPU or the family that a triple's first part names. `amdgcn` and `amdgpu` name none.
pub fn of_architecture(architecture: &str) -> Option<&'static str> {
    let version = architecture.strip_prefix(TRIPLE_PREFIX)?;
    let name = match version.split_once('.') {
        None => format!("gfx{version}{GENERIC}"),
        Some((major, minor)) if minor.len() == 1 => format!("gfx{major}-{minor}{GENERIC}"),
        Some((major, rest)) => format!("gfx{major}{rest}"),
    };
    let mut known = GPUS.iter().map(|row| row.0).chain(FAMILIES.map(|(family, _)| family));
    known.find(|&known| known == name)
}

//! Checks that the modules, and the options, agree on what they are compiled for.
//!
//! A library can be for the GPU's family, or for no GPU at all. As under ld.lld, the most specific wins.

use super::graph::Module;
use crate::base::codegen::{Codegen, Emit};
use crate::base::error::{Error, ErrorKind, Result};
use crate::gpu::{self, families};
use std::collections::BTreeMap;

/// The name of the GPU among a module's target facts.
pub const GPU: &str = "GPU architecture";
/// The name of the first part of its triple, such as `amdgcn` or `amdgpu9.42`.
pub const ARCHITECTURE: &str = "architecture";
pub const MODES: [&str; 2] = ["xnack", "sramecc"];
const CODE_OBJECT_VERSIONS: [&str; 2] = ["amdhsa_code_object_version", "amdgpu_code_object_version"];
/// Device libraries state none of these flags, and a unit of theirs would otherwise get LLVM's default.
const ABI_FLAGS: [&str; 4] =
    [CODE_OBJECT_VERSIONS[0], CODE_OBJECT_VERSIONS[1], "amdgpu.xnack", "amdgpu.sramecc"];
const THE_LINK: &str = "the link";

/// What all units are compiled for.
pub struct CommonTarget {
    /// It is empty only if no code is to be generated.
    pub gpu: String,
    /// The first part of every unit's triple. It is empty if no module has a triple.
    pub architecture: String,
    /// `+xnack` and the like, if the options or some function ask for it, and then the options' own features.
    pub features: Vec<String>,
    pub abi_flags: Vec<(String, u64)>,
}

impl CommonTarget {
    /// Such as `gfx90a:xnack-`.
    pub fn id(&self) -> String {
        let mut id = self.gpu.clone();
        for mode in MODES.into_iter().rev() {
            if let Some(feature) = self.features.iter().rfind(|feature| feature.get(1..) == Some(mode)) {
                id += &format!(":{mode}{}", &feature[..1]);
            }
        }
        id
    }
}

/// A value, and the input that has it.
#[derive(Clone, Copy)]
struct Stated<'a> {
    value: &'a str,
    by: &'a str,
}

pub fn agree(modules: &[&Module], codegen: &Codegen) -> Result<CommonTarget> {
    let gpu = agree_on_gpu(modules, codegen)?;
    let agreed = agree_on_the_rest(modules, codegen)?;

    let mut features = Vec::new();
    for mode in MODES {
        if let Some(stated) = agreed.get(mode).filter(|stated| stated.by != THE_LINK) {
            features.push(format!("{}{mode}", if stated.value == "on" { '+' } else { '-' }));
        }
    }
    features.extend(codegen.features.iter().cloned());
    let mut abi_flags = Vec::new();
    for name in ABI_FLAGS {
        if let Some(value) = agreed.get(name).and_then(|stated| stated.value.parse().ok()) {
            abi_flags.push((name.to_owned(), value));
        }
    }
    Ok(CommonTarget { gpu, architecture: most_specific_architecture(modules), features, abi_flags })
}

fn facts<'a>(modules: &[&'a Module]) -> impl Iterator<Item = (&'a str, Stated<'a>)> {
    modules.iter().flat_map(|module| {
        module.summary.target.iter().map(|(name, value)| (name.as_str(), Stated { value, by: &module.input }))
    })
}

fn agree_on_gpu(modules: &[&Module], codegen: &Codegen) -> Result<String> {
    let mut agreed = codegen.gpu.as_deref().map(|value| Stated { value, by: THE_LINK });
    for (name, stated) in facts(modules) {
        let stated = match (name, families::of_architecture(stated.value)) {
            (GPU, _) => stated,
            (ARCHITECTURE, Some(value)) => Stated { value, ..stated },
            _ => continue,
        };
        match agreed {
            Some(earlier) if families::covers(stated.value, earlier.value) => {}
            // A link that asks for a family wants code that runs on all of it.
            Some(earlier) if earlier.by == THE_LINK || !families::covers(earlier.value, stated.value) => {
                return Err(mismatch(GPU, earlier, stated));
            }
            _ => agreed = Some(stated),
        }
    }
    // The oldest families have no generic target.
    let is_target =
        |stated: &Stated| !stated.value.ends_with("-generic") || gpu::by_name(stated.value).is_some();
    match (agreed.filter(|stated| stated.by == THE_LINK || is_target(stated)), modules.first()) {
        (Some(stated), _) => Ok(stated.value.to_owned()),
        (None, Some(module)) if codegen.emit != Emit::Bitcode => {
            let input = &module.input;
            let message =
                format!("{input} is LLVM bitcode, but no GPU is given for it; add -plugin-opt=mcpu=GPU");
            Err(Error::new(ErrorKind::Codegen, message))
        }
        (None, _) => Ok(String::new()),
    }
}

/// The modes and the module flags, by name. They have to be equal wherever they are stated.
fn agree_on_the_rest<'a>(
    modules: &[&'a Module],
    codegen: &'a Codegen,
) -> Result<BTreeMap<&'a str, Stated<'a>>> {
    let mut agreed = BTreeMap::new();
    for feature in &codegen.features {
        let name = feature.trim_start_matches(['+', '-']);
        if MODES.contains(&name) {
            agreed.insert(
                name,
                Stated { value: if feature.starts_with('-') { "off" } else { "on" }, by: THE_LINK },
            );
        }
    }
    for (name, stated) in facts(modules).filter(|(name, _)| ![GPU, ARCHITECTURE].contains(name)) {
        let earlier = *agreed.entry(name).or_insert(stated);
        if earlier.value != stated.value {
            return Err(mismatch(name, earlier, stated));
        }
    }
    Ok(agreed)
}

/// Once the modules agree on the GPU, the longest name is that of the GPU, or else of its family.
fn most_specific_architecture(modules: &[&Module]) -> String {
    let mut longest = "";
    for (name, stated) in facts(modules) {
        if name == ARCHITECTURE && stated.value.len() > longest.len() {
            longest = stated.value;
        }
    }
    longest.to_owned()
}

fn mismatch(name: &str, first: Stated, second: Stated) -> Error {
    const ONE_TARGET: &str = "compile all files for one target";
    let is_version = CODE_OBJECT_VERSIONS.contains(&name);
    let (what, way_out) = match name {
        GPU => (GPU.to_owned(), ONE_TARGET),
        _ if is_version => ("code object version".into(), "compile all files with one -mcode-object-version"),
        _ if MODES.iter().any(|mode| name.ends_with(mode)) => (format!("{name} setting"), ONE_TARGET),
        _ => (format!("module flag '{name}'"), "compile all files with the same options"),
    };
    // The flag holds a hundred times the version.
    let [first, second] = [first, second].map(|Stated { value, by }| {
        format!("{by} has {}", if is_version { value.trim_end_matches("00") } else { value })
    });
    Error::new(ErrorKind::IncompatibleInputs, format!("incompatible {what}: {first} but {second}; {way_out}"))
}

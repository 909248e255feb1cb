//! Checks that the modules, and the options, agree on what they are compiled for.

use super::graph::Module;
use crate::base::codegen::Codegen;
use crate::base::error::{Error, ErrorKind, Result};
use std::collections::BTreeMap;

/// The name of the GPU among a module's target facts.
pub const GPU: &str = "GPU architecture";
pub const MODES: [&str; 2] = ["xnack", "sramecc"];
const CODE_OBJECT_VERSIONS: [&str; 2] = ["amdhsa_code_object_version", "amdgpu_code_object_version"];
/// Device libraries state none of these flags, and a unit of theirs would otherwise get LLVM's default.
const ABI_FLAGS: [&str; 4] =
    [CODE_OBJECT_VERSIONS[0], CODE_OBJECT_VERSIONS[1], "amdgpu.xnack", "amdgpu.sramecc"];

/// What all units are compiled for.
pub struct CommonTarget {
    pub gpu: String,
    /// `+xnack` and the like, if the options or some function ask for it, and then the options' own features.
    pub features: Vec<String>,
    pub abi_flags: Vec<(String, u64)>,
}

impl CommonTarget {
    /// Such as `gfx90a:xnack-`.
    pub fn id(&self) -> String {
        let setting = |mode: &&str| {
            let feature = self.features.iter().rfind(|it| it.get(1..) == Some(mode))?;
            Some(format!(":{mode}{}", &feature[..1]))
        };
        self.gpu.clone() + &MODES.iter().rev().filter_map(setting).collect::<String>()
    }
}

pub fn agree(modules: &[&Module], codegen: &Codegen) -> Result<CommonTarget> {
    // By name: the value, and who stated it first.
    let mut agreed = BTreeMap::<&str, (&str, &str)>::new();
    if let Some(gpu) = &codegen.gpu {
        agreed.insert(GPU, (gpu, "the link"));
    }
    for feature in &codegen.features {
        let name = feature.trim_start_matches(['+', '-']);
        if MODES.contains(&name) {
            agreed.insert(name, (if feature.starts_with('-') { "off" } else { "on" }, "the link"));
        }
    }
    for module in modules {
        for (name, value) in &module.summary.target {
            let (earlier, decider) = *agreed.entry(name).or_insert((value, &module.input));
            if earlier != value {
                return Err(mismatch(name, (decider, earlier), (&module.input, value)));
            }
        }
    }

    let gpu = match (agreed.get(GPU), modules.first()) {
        (Some((gpu, _)), _) => gpu.to_string(),
        (None, None) => String::new(),
        (None, Some(module)) => {
            let message = format!(
                "{} is LLVM bitcode, but no GPU is given for it; add -plugin-opt=mcpu=GPU",
                module.input
            );
            return Err(Error::new(ErrorKind::Codegen, message));
        }
    };
    let mut features = Vec::new();
    for mode in MODES {
        match agreed.get(mode) {
            Some((_, "the link")) | None => {}
            Some((setting, _)) => {
                features.push(format!("{}{mode}", if *setting == "on" { '+' } else { '-' }))
            }
        }
    }
    features.extend(codegen.features.iter().cloned());
    let flag = |name: &&str| Some((name.to_string(), agreed.get(name)?.0.parse().ok()?));
    Ok(CommonTarget { gpu, features, abi_flags: ABI_FLAGS.iter().filter_map(flag).collect() })
}

/// Each side is a file and its value.
fn mismatch(name: &str, first: (&str, &str), second: (&str, &str)) -> Error {
    const ONE_TARGET: &str = "compile all files for one target";
    let (what, way_out) = match name {
        GPU => (GPU.to_owned(), ONE_TARGET),
        _ if CODE_OBJECT_VERSIONS.contains(&name) => {
            ("code object version".into(), "compile all files with one -mcode-object-version")
        }
        _ if MODES.iter().any(|mode| name.ends_with(mode)) => (format!("{name} setting"), ONE_TARGET),
        _ => (format!("module flag '{name}'"), "compile all files with the same options"),
    };
    // The flag holds a hundred times the version.
    let shown = |value: &str| match CODE_OBJECT_VERSIONS.contains(&name) {
        true => value.trim_end_matches("00").to_owned(),
        false => value.to_owned(),
    };
    let message = format!(
        "incompatible {what}: {} has {} but {} has {}; {way_out}",
        first.0,
        shown(first.1),
        second.0,
        shown(second.1)
    );
    Error::new(ErrorKind::IncompatibleInputs, message)
}

//! The options that drivers pass for LTO, turned into options for compiling one module at a time.

use super::usage;
use crate::bitcode::Codegen;
use crate::error::Result;

/// That driver always passes this, and no other does.
pub const FROM_OLD_HIP_DRIVER: &str = "-amdgpu-internalize-symbols";

/// These steer how modules are merged, split, inlined into each other or cached. We do none of that.
const ONLY_FOR_LTO: &[&str] = &[
    "amdgpu-early-inline-all",
    "amdgpu-enable-object-linking",
    "amdgpu-function-calls",
    "amdgpu-internalize-symbols",
    "avail-extern-gv-in-addrspace-to-local",
    "avail-extern-to-local",
    "cache-dir",
    "cache-policy",
    "force-import-all",
    "import-instr-limit",
    "jobs",
    "lto-partitions",
    "new-pass-manager",
    "thinlto",
];

/// `-plugin-opt=OPTION`
pub fn plugin_option(option: &str, codegen: &mut Codegen) -> Result {
    if let Some(level) = option.strip_prefix('O') {
        codegen.opt_level = Some(opt_level(level)?);
    } else if option == "save-temps" {
        codegen.save_objects = true;
    } else if option.starts_with('-') || option.starts_with("mcpu=") || is_only_for_lto(option) {
        backend_option(option, codegen);
    } else {
        return Err(usage(format!(
            "-plugin-opt={option} is not supported: bitcode is compiled one module at a time, without LTO; remove it"
        )));
    }
    Ok(())
}

/// `-mllvm OPTION`
pub fn backend_option(option: &str, codegen: &mut Codegen) {
    let bare = option.trim_start_matches('-');
    if let Some(gpu) = bare.strip_prefix("mcpu=") {
        // A target id, such as gfx90a:xnack-, has its features after the name.
        let mut parts = gpu.split(':');
        codegen.gpu = parts.next().map(str::to_owned);
        let features = parts.filter_map(|part| part.split_at_checked(part.len().checked_sub(1)?));
        codegen.features.extend(features.map(|(name, sign)| format!("{sign}{name}")));
    } else if let Some(features) = bare.strip_prefix("mattr=") {
        codegen.features.extend(features.split(',').filter(|it| !it.is_empty()).map(str::to_owned));
    } else if !is_only_for_lto(bare) {
        codegen.arguments.push(option.to_owned());
    }
}

pub fn opt_level(level: &str) -> Result<u8> {
    level
        .parse()
        .ok()
        .filter(|level| *level <= 3)
        .ok_or_else(|| usage(format!("optimisation level '{level}' is not 0, 1, 2 or 3")))
}

fn is_only_for_lto(option: &str) -> bool {
    ONLY_FOR_LTO.contains(&option.split('=').next().unwrap_or_default())
}

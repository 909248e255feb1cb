//! The options that drivers pass for LTO.

use super::{Parser, Value};
use crate::base::codegen::{Codegen, Emit, Profile};
use crate::base::error::Result;
use crate::cli::usage;

/// That driver always passes this, and no other does.
const FROM_OLD_HIP_DRIVER: &str = "-amdgpu-internalize-symbols";

/// These steer how ld.lld merges, splits, imports or caches modules, which the planner decides, or change
/// nothing that a kernel does. We make no section for each function, so `--gc-sections` keeps or drops a
/// unit's code as a whole, but a unit holds no dead code.
const WITHOUT_EFFECT: &[&str] = &[
    "avail-extern-gv-in-addrspace-to-local",
    "avail-extern-to-local",
    "cache-dir",
    "cache-policy",
    "data-sections",
    "disable-verify",
    "force-import-all",
    "function-sections",
    "import-instr-limit",
    "jobs",
    "new-pass-manager",
    "no-new-pass-manager",
    "opaque-pointers",
    "thinlto",
];
/// ld.lld has these for other processors, and a libLLVM need not have them at all.
const FOR_THE_HOST: &[&str] = &[
    "emulated-tls",
    "enable-jmc-instrument",
    "enable-tlsdesc",
    "no-integrated-as",
    "split-machine-functions",
    "vector-library",
];
/// What ld.lld writes beside the kernels through LLVM's C++ interface, and the C interface cannot.
const BEYOND_THE_C_API: &[&str] = &[
    "debug-pass-manager",
    "debugger-tune",
    "dwo_dir",
    "opt-remarks-filename",
    "opt-remarks-format",
    "opt-remarks-hotness-threshold",
    "opt-remarks-passes",
    "opt-remarks-with-hotness",
    "stack-size-section",
    "stats-file",
    "strict-dwarf",
];

impl Parser {
    pub(super) fn lto_option(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        let codegen = &mut self.options.codegen;
        match name {
            "plugin-opt" => {
                let option = value.text()?;
                self.options.allows_empty_inputs |= option == FROM_OLD_HIP_DRIVER;
                match option.strip_prefix("time-trace=") {
                    Some(path) => self.command.time_trace = Some(path.into()),
                    None => plugin_option(&option, codegen)?,
                }
            }
            "mllvm" => backend_option(&value.text()?, codegen),
            "lto-O" => codegen.opt_level = Some(opt_level(&value.text()?)?),
            "lto-CGO" => codegen.backend_level = Some(opt_level(&value.text()?)?),
            "lto-partitions" => codegen.has_partitions = has_partitions(&value.text()?)?,
            "save-temps" => (codegen.save_temps, value.attached) = (true, None),
            "lto-emit-asm" => codegen.emit = Emit::Assembly,
            "lto-emit-llvm" => codegen.emit = Emit::Bitcode,
            "lto-cs-profile-file" => codegen.profiles.push(Profile::Counts(value.text()?.into())),
            "lto-cs-profile-generate" => codegen.profiles.push(Profile::Instrument),
            "lto-sample-profile" => codegen.profiles.push(Profile::Samples(value.text()?.into())),
            "lto-newpm-passes" => codegen.passes = Some(value.text()?),
            // ld.lld acts on this in its own LTO driver, and not in a pass that the C API could run.
            "lto-whole-program-visibility" => self.command.diagnostics.warn(
                "--lto-whole-program-visibility needs more than LLVM's C API offers, so virtual calls that ld.lld \
                 makes direct can stay indirect; remove it, or link with ld.lld",
            ),
            "no-lto-whole-program-visibility" => {}
            "lto-debug-pass-manager" | "opt-remarks-with-hotness" => codegen.unsupported.push(name.into()),
            _ if name.starts_with("opt-remarks-") && BEYOND_THE_C_API.contains(&name) => {
                codegen.unsupported.push(format!("{name}={}", value.text()?))
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// `-plugin-opt=OPTION`
fn plugin_option(option: &str, codegen: &mut Codegen) -> Result {
    let (name, value) = option.split_once('=').unwrap_or((option, ""));
    match option {
        "save-temps" => codegen.save_temps = true,
        "emit-asm" => codegen.emit = Emit::Assembly,
        "emit-llvm" => codegen.emit = Emit::Bitcode,
        _ if option.starts_with('O') => codegen.opt_level = Some(opt_level(&option[1..])?),
        _ if name == "lto-partitions" => codegen.has_partitions = has_partitions(value)?,
        "cs-profile-generate" => codegen.profiles.push(Profile::Instrument),
        _ if name == "cs-profile-path" => codegen.profiles.push(Profile::Counts(value.into())),
        _ if name == "sample-profile" => codegen.profiles.push(Profile::Samples(value.into())),
        _ if option.starts_with('-')
            || name == "mcpu"
            || WITHOUT_EFFECT.contains(&name)
            || BEYOND_THE_C_API.contains(&name) =>
        {
            backend_option(option, codegen);
        }
        _ => return Err(usage(format!("-plugin-opt={option} is not supported; remove it"))),
    }
    Ok(())
}

/// `-mllvm OPTION`
pub fn backend_option(option: &str, codegen: &mut Codegen) {
    let bare = option.trim_start_matches('-');
    let (name, value) = bare.split_once('=').unwrap_or((bare, ""));
    match name {
        "mcpu" => {
            // A target id, such as gfx90a:xnack-, has its features after the name.
            let mut parts = value.split(':');
            codegen.gpu = parts.next().map(str::to_owned);
            let features = parts.filter_map(|part| part.split_at_checked(part.len().checked_sub(1)?));
            codegen.features.extend(features.map(|(name, sign)| format!("{sign}{name}")));
        }
        "mattr" => {
            codegen.features.extend(value.split(',').filter(|feature| !feature.is_empty()).map(str::to_owned))
        }
        "amdgpu-internalize-symbols" => codegen.internalizes = !matches!(value, "0" | "false"),
        "amdgpu-enable-object-linking" => {
            codegen.avoids_native_object_linking = matches!(value, "0" | "false")
        }
        // This is what -ggdb asks for, and the default for AMDGPU.
        "debugger-tune" if value == "gdb" => {}
        _ if WITHOUT_EFFECT.contains(&name) || FOR_THE_HOST.contains(&name) => {}
        _ if BEYOND_THE_C_API.contains(&name) => codegen.unsupported.push(bare.to_owned()),
        _ => codegen.arguments.push(option.to_owned()),
    }
}

fn has_partitions(count: &str) -> Result<bool> {
    match count.parse::<u32>() {
        Ok(count @ 1..) => Ok(count > 1),
        _ => Err(usage(format!("--lto-partitions: '{count}' is not a number above 0"))),
    }
}

fn opt_level(level: &str) -> Result<u8> {
    level
        .parse()
        .ok()
        .filter(|level| *level <= 3)
        .ok_or_else(|| usage(format!("optimisation level '{level}' is not 0, 1, 2 or 3")))
}

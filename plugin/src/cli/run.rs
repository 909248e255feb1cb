//! `--run`: runs a build with us as its device linker, and says what came of that.
//!
//! Clang looks for its linker along `COMPILER_PATH` first, under both of its HIP drivers and for OpenMP,
//! and cargo takes a target's linker from a variable. The links get their options from the environment too,
//! and leave what they have to tell in the build's folder.

use super::parse::{self, PathArgument};
use super::summary::Summary;
use super::{aliases, cache_kernels, say, signals, usage};
use crate::base::codegen::{path_from_environment, user_cache};
use crate::base::diagnostics::{Diagnostics, Kind};
use crate::base::error::{Error, Result};
use crate::base::response::Expanded;
use crate::base::{build, words};
use crate::report::build::Gathering;
use std::convert::Infallible;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt as _, OsStringExt as _};
use std::path::{Path, PathBuf};
use std::process::Command;

const OPTIONS_VARIABLE: &str = "WILD_AMDGPU_OPTIONS";
const CARGO_VARIABLE: &str = "CARGO_TARGET_AMDGCN_AMD_AMDHSA_LINKER";

/// The options that every device link gets after its own.
pub fn options_from_environment() -> Result<Vec<OsString>> {
    let text = env::var_os(OPTIONS_VARIABLE).unwrap_or_default();
    let Some(words) = words::split(text.as_bytes()) else {
        return Err(usage(format!("{OPTIONS_VARIABLE}: a quote is never closed")));
    };
    Ok(words.into_iter().map(OsString::from_vec).collect())
}

/// Ends the process as the build ended. `before` and `after` are the arguments on each side of `--run`.
pub fn run(before: &[OsString], after: &[OsString]) -> Result<Infallible> {
    let mut link_arguments = Expanded::new(before.to_vec())?.arguments;
    let (parsed, options) = parse::parse(link_arguments.clone())?;
    if !options.inputs.is_empty() {
        return Err(usage("only options can come before --run"));
    }
    let [program, arguments @ ..] = after.strip_prefix(&["--".into()]).unwrap_or(after) else {
        return Err(usage("--run needs a command, as in: wild-amdgpu --run make -j8"));
    };
    make_paths_absolute(&mut link_arguments, &parsed.path_arguments)?;
    let gathering = Gathering::start(&options)?;
    if options.report.is_wanted() {
        link_arguments.insert(0, "--gather-report".into());
    }

    let folder =
        tempfile::tempdir().map_err(|cause| Error::io("create a folder in", &env::temp_dir(), cause))?;
    let mut command = Command::new(program);
    command.args(arguments).env(build::FOLDER_VARIABLE, folder.path());
    let aliases = select_us(&mut command, folder.path())?;
    if parsed.caches_kernels {
        cache_kernels::enable(&mut command, &aliases)?;
    }
    if !link_arguments.is_empty() {
        let all = [options_from_environment()?, link_arguments].concat();
        command.env(OPTIONS_VARIABLE, OsString::from_vec(words::join(&all)));
    }

    let status =
        signals::run_forwarding(&mut command).map_err(|cause| Error::io("run", Path::new(program), cause))?;

    let diagnostics = Diagnostics::default();
    let verdict = gathering.finish(folder.path(), status.success(), &diagnostics);
    for warning in diagnostics.messages(Kind::Warning).iter().filter(|_| !parsed.hides_warnings) {
        say("warning", warning);
    }
    for error in verdict.as_ref().err().into_iter().flat_map(Error::messages) {
        say("error", error);
    }
    Summary::read(folder.path(), parsed.caches_kernels).print(status.success());
    drop(folder);
    if verdict.is_err() && status.success() {
        std::process::exit(1);
    }
    signals::exit_like(status)
}

/// Each link runs in a folder of the build's choosing, but the user typed these paths in ours.
fn make_paths_absolute(arguments: &mut [OsString], paths: &[PathArgument]) -> Result {
    for path in paths {
        let argument = arguments[path.position].as_bytes();
        let (option, value) = argument.split_at(argument.len() - path.length);
        // This is standard output.
        if value == b"-" {
            continue;
        }
        let value = Path::new(OsStr::from_bytes(value));
        let absolute = std::path::absolute(value).map_err(|cause| Error::io("find", value, cause))?;
        arguments[path.position] = OsString::from_vec([option, absolute.as_os_str().as_bytes()].concat());
    }
    Ok(())
}

/// Sets the variables that make compilers call us, and returns the folder of the aliases. Build systems
/// remember the linker's path, so that is one that lasts, if there is one.
pub fn select_us(command: &mut Command, scratch: &Path) -> Result<PathBuf> {
    let ourselves = env::current_exe().map_err(|cause| Error::io("find", Path::new("wild-amdgpu"), cause))?;
    let name = format!("bin-{:.16}", blake3::hash(ourselves.as_os_str().as_bytes()).to_hex().as_str());
    let folder = match user_cache().map(|cache| cache.join(&name)) {
        Some(lasting) if aliases::install(&lasting).is_ok() => lasting,
        _ => {
            let temporary = scratch.join(&name);
            aliases::install(&temporary)?;
            temporary
        }
    };

    let mut search = vec![folder.clone()];
    if let Some(others) = path_from_environment("COMPILER_PATH") {
        search.extend(env::split_paths(&others));
    }
    let search = env::join_paths(search).map_err(|_| {
        usage(format!("{} has a colon in its name; set XDG_CACHE_HOME to another folder", folder.display()))
    })?;
    command.env("COMPILER_PATH", search).env(CARGO_VARIABLE, ourselves);
    Ok(folder)
}

//! `--run`: runs a build with us as its device linker, and says what came of that.
//!
//! Clang looks for its linker along `COMPILER_PATH` first, under both of its HIP drivers and for OpenMP,
//! and cargo takes a target's linker from a variable. Each link adds a line to a file, for the summary.

use super::{aliases, tally, usage};
use crate::base::codegen::{path_from_environment, user_cache};
use crate::base::error::{Error, Result};
use crate::base::words;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt as _;
use std::os::unix::process::ExitStatusExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

const OPTIONS_VARIABLE: &str = "WILD_AMDGPU_OPTIONS";
const CARGO_VARIABLE: &str = "CARGO_TARGET_AMDGCN_AMD_AMDHSA_LINKER";
const FORWARDED: [libc::c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

/// The build's process id, or minus a signal that came before there was one.
static BUILD: AtomicI32 = AtomicI32::new(0);

/// The options that every device link gets after its own.
pub fn options_from_environment() -> Result<Vec<OsString>> {
    let words = words::split(env::var_os(OPTIONS_VARIABLE).unwrap_or_default().as_encoded_bytes());
    Ok(words
        .ok_or_else(|| usage(format!("{OPTIONS_VARIABLE}: a quote is never closed")))?
        .into_iter()
        .map(OsString::from_vec)
        .collect())
}

/// Ends the process as the build ended. `options` are for each device link.
pub fn run(options: &[OsString], build: &[OsString]) -> Result<std::convert::Infallible> {
    let [program, arguments @ ..] = build else {
        return Err(usage("--run needs a command, as in: wild-amdgpu --run make -j8"));
    };
    let scratch =
        tempfile::tempdir().map_err(|cause| Error::io("create a folder in", &env::temp_dir(), cause))?;
    let tally = scratch.path().join("tally");
    std::fs::write(&tally, "").map_err(|cause| Error::io("write", &tally, cause))?;
    let mut command = Command::new(program);
    select_us(command.args(arguments).env(tally::VARIABLE, &tally), scratch.path())?;
    if !options.is_empty() {
        command.env(
            OPTIONS_VARIABLE,
            OsString::from_vec(words::join(&[&options_from_environment()?, options].concat())),
        );
    }

    forward_signals();
    let cannot_run = |cause| Error::io("run", Path::new(program), cause);
    let mut child = command.spawn().map_err(cannot_run)?;
    let early_signal = -BUILD.swap(child.id().cast_signed(), Relaxed);
    // SAFETY: the child has not been reaped, and signal zero is none.
    unsafe { libc::kill(child.id().cast_signed(), early_signal) };
    let status = child.wait().map_err(cannot_run)?;
    BUILD.store(0, Relaxed);

    tally::summarise(&std::fs::read_to_string(&tally).unwrap_or_default());
    drop(scratch);
    if let Some(signal) = status.signal() {
        // SAFETY: this only ends our own process, in the way that the build's ended.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().unwrap_or(1))
}

/// Sets the variables that make compilers call us. Build systems remember the linker's path, so the
/// aliases go in a folder that lasts, if there is one.
pub fn select_us(command: &mut Command, scratch: &Path) -> Result {
    let ourselves = env::current_exe().map_err(|cause| Error::io("find", Path::new("wild-amdgpu"), cause))?;
    let name =
        format!("bin-{:.16}", blake3::hash(ourselves.as_os_str().as_encoded_bytes()).to_hex().as_str());
    let install = |folder: PathBuf| aliases::install(&folder).map(|()| folder);
    let folder = user_cache()
        .and_then(|it| install(it.join(&name)).ok())
        .map_or_else(|| install(scratch.join(&name)), Ok)?;
    let others =
        path_from_environment("COMPILER_PATH").map_or_else(Vec::new, |it| env::split_paths(&it).collect());
    let search = env::join_paths([folder.clone()].into_iter().chain(others));
    let search = search.map_err(|_| {
        usage(format!("{} has a colon in its name; set XDG_CACHE_HOME to another folder", folder.display()))
    })?;
    command.env("COMPILER_PATH", search).env(CARGO_VARIABLE, ourselves);
    Ok(())
}

fn forward_signals() {
    extern "C" fn forward(signal: libc::c_int, details: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the kernel passes the details, and `kill` is safe in a handler.
        unsafe {
            match BUILD.load(Relaxed) {
                // The terminal sends its signals to the build too.
                1.. if (*details).si_code == libc::SI_KERNEL => {}
                build @ 1.. => _ = libc::kill(build, signal),
                _ => BUILD.store(-signal, Relaxed),
            }
        }
    }
    for signal in FORWARDED {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that the flag asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action);
            // The build is to inherit what `nohup` has set.
            if action.sa_sigaction != libc::SIG_IGN {
                (action.sa_sigaction, action.sa_flags) =
                    (forward as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
                libc::sigaction(signal, &raw const action, std::ptr::null_mut());
            }
        }
    }
}

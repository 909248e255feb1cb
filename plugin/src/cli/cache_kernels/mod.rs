//! `--cache-kernels`: moves the optimiser and the code generator of a HIP file without `-fgpu-rdc` from clang into
//! its device link, where they are split and cached. The kernels stay those that clang would have made.
//!
//! No option of clang's does that for only those files: each would also change `-fgpu-rdc`, OpenMP, CUDA and `-S`,
//! and would lose the passes that clang adds for a sanitiser. So the driver is told to load a plugin into each
//! compile for a GPU, which starts us. We look at that compile's command line, and either leave it alone, or run it
//! again so that it writes bitcode that is not yet optimised. Clang's settings go at the end of that file, for the link.

mod driver;
mod front_end;
mod pipeline;

pub use pipeline::adopt_from_input;

use super::callers::Caller;
use super::tally::{self, Event};
use super::usage;
use crate::base::error::{Error, Result};
use crate::base::files;
use driver::JobListing;
use front_end::FrontEnd;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The one argument with which the plugin starts us.
pub const OFFER: &str = "--wild-amdgpu-offered-compile";
/// The exit status that makes the plugin return to clang.
const DECLINED: i32 = 2;

const PLUGIN_NAME: &str = "cache-kernels.so";
const PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cache-kernels.so"));
/// A list of edits that clang's driver makes to its own command line, with spaces between them.
const OVERRIDE_VARIABLE: &str = "CCC_OVERRIDE_OPTIONS";

/// Why a compile is left to clang.
enum Refusal {
    /// It is not one that makes a HIP file's finished kernels.
    NotOurs,
    /// The user is to be told, in a clause that can follow "because".
    Because(String),
}

/// Puts the plugin into a folder of aliases.
pub fn install_plugin(aliases: &Path) -> Result<PathBuf> {
    let path = aliases.join(PLUGIN_NAME);
    if !fs::read(&path).is_ok_and(|installed| installed == PLUGIN) {
        files::write_whole(&path, PLUGIN)?;
    }
    Ok(path)
}

/// Makes every clang below the command load the plugin into its compiles for a GPU.
pub fn enable(command: &mut Command, aliases: &Path) -> Result {
    let plugin = install_plugin(aliases)?;
    let advice = "--cache-kernels needs another folder, so set XDG_CACHE_HOME";
    if plugin.to_string_lossy().contains([' ', ',']) {
        return Err(usage(format!("{} has a space or a comma in its name; {advice}", aliases.display())));
    }
    if is_on_noexec_mount(&plugin).map_err(|cause| Error::io("read", &plugin, cause))? {
        return Err(usage(format!("no program may run from {}; {advice}", aliases.display())));
    }

    // A `#` at the start keeps clang from printing the edits. Each `^` puts an argument in front, so these come
    // in reverse. They are unused in a compile for the host, which must not be a warning.
    // `-fplugin` may not follow `-Xarch_device`, but `-Wp` may, and passes on anything.
    let earlier = env::var_os(OVERRIDE_VARIABLE).unwrap_or_default();
    let mut edits = if earlier.is_empty() { OsString::from("#") } else { earlier };
    edits.push(" ^--end-no-unused-arguments ^-Wp,-load,");
    edits.push(&plugin);
    edits.push(" ^-Xarch_device ^--start-no-unused-arguments");
    command.env(OVERRIDE_VARIABLE, edits);
    Ok(())
}

fn is_on_noexec_mount(path: &Path) -> std::io::Result<bool> {
    use std::os::fd::AsRawFd as _;
    let file = fs::File::open(path)?;
    // SAFETY: all zeros is a valid `statvfs`, and the call gets an open descriptor and room for its answer.
    let mount = unsafe {
        let mut mount: libc::statvfs = std::mem::zeroed();
        libc::fstatvfs(file.as_raw_fd(), &raw mut mount);
        mount
    };
    Ok(mount.f_flag & libc::ST_NOEXEC != 0)
}

/// Does the compile that our parent was about to do, or declines. Returns the exit status for the plugin.
pub fn answer_offer() -> i32 {
    match take_over() {
        Ok(status) => status,
        Err(Refusal::NotOurs) => DECLINED,
        Err(Refusal::Because(reason)) => {
            tally::record(&Event::LeftToClang { reason });
            DECLINED
        }
    }
}

fn take_over() -> std::result::Result<i32, Refusal> {
    let mut callers = Caller::all();
    let (Some(compiler), Some(driver)) = (callers.next(), callers.next()) else {
        return Err(Refusal::NotOurs);
    };
    let front_end = FrontEnd::of(compiler)?;
    let listing = JobListing::of(driver)?;
    listing.check_that_we_link()?;
    let pipeline = front_end.pipeline(listing.llvm().major_version().unwrap_or_default())?;
    listing.check_that_link_has_clangs_llvm()?;

    let failed = |cause| Refusal::Because(format!("its bitcode could not be written: {cause}"));
    let status = front_end.write_bitcode().map_err(failed)?;
    if status.success() {
        pipeline.append_to(front_end.output()).map_err(failed)?;
    }
    // After a crash, clang gets to meet it again and to report it.
    Ok(status.code().unwrap_or(DECLINED))
}

//! Finds out what clang's driver will do with a compile's output, by asking it for its list of jobs.
//!
//! A compile's own command line doesn't say that. It is the same when the output is what the user asked for, as with
//! `-emit-llvm` or `-fhip-emit-relocatable`, and when `-B` sends it to another linker.

use super::Refusal;
use crate::base::codegen::path_from_environment;
use crate::base::words;
use crate::cli::callers::Caller;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;

/// What `clang -###` prints.
pub struct JobListing(String);

impl JobListing {
    pub fn of(driver: Caller) -> Result<Self, Refusal> {
        let command_line = driver.command_line().ok_or(Refusal::NotOurs)?;
        // This build has chosen LTO's kernels, and its links get bitcode as it is.
        let mut options = command_line.arguments.iter().map(|argument| argument.to_string_lossy());
        let lto = options.rfind(|option| option.starts_with("-foffload-lto") || option == "-fno-offload-lto");
        if lto.is_some_and(|option| option != "-fno-offload-lto") {
            return Err(Refusal::NotOurs);
        }

        let listing =
            command_line.program().arg("-###").args(&command_line.arguments).stdin(Stdio::null()).output();
        let listing =
            listing.map_err(|cause| Refusal::Because(format!("clang could not list its jobs: {cause}")))?;
        Ok(Self(String::from_utf8_lossy(&listing.stderr).into_owned()))
    }

    pub fn clang_version(&self) -> Option<u32> {
        let (_, version) = self.0.split_once("clang version ")?;
        version.split('.').next()?.parse().ok()
    }

    pub fn check_that_we_link(&self) -> Result<(), Refusal> {
        let mut jobs = self.0.lines().filter(|line| line.starts_with(" \"")).filter_map(words::split_text);
        let linker = jobs.find_map(|job| device_linker(&job)).ok_or(Refusal::NotOurs)?;
        if linker.canonicalize().ok() == env::current_exe().ok() {
            Ok(())
        } else {
            Err(Refusal::Because(format!("the device linker is {}", linker.display())))
        }
    }
}

/// The linker that makes a code object in this job, if it is such a job.
fn device_linker(job: &[String]) -> Option<PathBuf> {
    let has = |option: &str| job.iter().any(|word| word == option);
    if has("elf64_amdgpu") && has("-shared") {
        return Some(job[0].clone().into());
    }
    if !has("--emit-fatbin-only") {
        return None;
    }
    // This is the new driver's linker wrapper, which has another clang find the linker.
    if let Some((_, named)) = job.iter().rev().find_map(|word| word.split_once("=--ld-path=")) {
        return Some(named.into());
    }
    let search = path_from_environment("COMPILER_PATH").unwrap_or_default();
    let found = env::split_paths(&search).map(|folder| folder.join("ld.lld")).find(|linker| linker.exists());
    Some(found.unwrap_or_else(|| Path::new(&job[0]).with_file_name("ld.lld")))
}

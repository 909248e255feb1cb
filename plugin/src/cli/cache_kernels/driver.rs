//! Finds out what clang's driver will do with a compile's output, by asking it for its list of jobs.
//!
//! A compile's own command line doesn't say that. It is the same when the output is what the user asked for, as with
//! `-emit-llvm` or `-fhip-emit-relocatable`, and when `-B` sends it to another linker.

use super::Refusal;
use crate::base::codegen::path_from_environment;
use crate::base::words;
use crate::bitcode::{self, Producer};
use crate::cli::callers::Caller;
use crate::cli::{parse, run};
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

    /// The LLVM that clang was built with.
    pub fn llvm(&self) -> Producer {
        let after_name = self.0.split_once("clang version ").unwrap_or_default().1;
        let name = format!("LLVM{}", after_name.split_whitespace().next().unwrap_or_default());
        Producer::of_amd_compiler(self.0.as_bytes()).unwrap_or(Producer { name, ..Producer::default() })
    }

    fn jobs(&self) -> impl Iterator<Item = Vec<String>> {
        self.0.lines().filter(|line| line.starts_with(" \"")).filter_map(words::split_text)
    }

    /// Another LLVM would make other kernels, and with none a build would fail that works without us.
    pub fn check_that_link_has_clangs_llvm(&self) -> Result<(), Refusal> {
        let parsed = run::options_from_environment().and_then(parse::parse);
        let (_, mut options) = parsed.map_err(|_| Refusal::NotOurs)?;
        if options.codegen.llvm.is_none() {
            // Under the new driver, this is the end of one of the linker wrapper's options.
            let named = self.jobs().flatten().filter_map(|word| Some(word.split_once("--llvm=")?.1.into()));
            options.codegen.llvm = named.last();
        }
        bitcode::check_for_own_library(&self.llvm(), &options).map_err(Refusal::Because)
    }

    pub fn check_that_we_link(&self) -> Result<(), Refusal> {
        let linker = self.jobs().find_map(|job| device_linker(&job)).ok_or(Refusal::NotOurs)?;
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

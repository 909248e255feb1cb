//! Called `lld`, we also catch the links of host code. Those go to the linker that the compiler
//! would have used without us.

use super::{aliases, usage};
use crate::base::codegen::path_from_environment;
use crate::base::error::{Error, Result};
use crate::elf::screen::{BITCODE_MAGIC, is_for_other_machine};
use std::ffi::OsString;
use std::io::Read as _;
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const LINKER_VARIABLE: &str = "WILD_AMDGPU_HOST_LINKER";
/// Set for the linker that we start, in case it is a copy of us.
const HANDED_OVER_VARIABLE: &str = "WILD_AMDGPU_HANDED_OVER";
const NAMED_VERSIONS: std::ops::RangeInclusive<u32> = 11..=32;

/// Returns only if this is a link for us, or if there is nobody to take it.
pub fn hand_over_if_host_link(arguments: &[OsString]) -> Result {
    let called_as = PathBuf::from(env::args_os().next().unwrap_or_default());
    if !aliases::NAMES.iter().any(|name| called_as.ends_with(name)) {
        return Ok(());
    }
    let Some(evidence) = evidence_of_host_link(arguments) else { return Ok(()) };
    let Some(linker) = real_lld(&called_as) else {
        return Err(usage(format!(
            "{} is wild-amdgpu, which links only AMDGPU code, but this is a host link ({evidence}) and there is no real \
             ld.lld on PATH; install lld, or name a linker in {LINKER_VARIABLE}",
            called_as.display()
        )));
    };
    let mut original: Vec<_> = env::args_os().skip(1).collect();
    // Only under the name `lld` does the linker have to be told which kind it is to be.
    if !linker.ends_with("lld") && original.starts_with(&["-flavor".into(), "gnu".into()]) {
        original.drain(..2);
    }
    Err(Error::io("run", &linker, Command::new(&linker).args(original).env(HANDED_OVER_VARIABLE, "1").exec()))
}

fn evidence_of_host_link(original: &[OsString]) -> Option<String> {
    let arguments: Vec<_> = original.iter().map(|argument| argument.to_string_lossy()).collect();
    for pair in arguments.windows(2) {
        match (&*pair[0], &*pair[1]) {
            ("-m", "elf64_amdgpu") => return None,
            ("-flavor", "gnu") => {}
            ("-m" | "-flavor", _) => return Some(pair.join(" ")),
            _ => {}
        }
    }
    let before = std::iter::once("").chain(arguments.iter().map(|argument| &**argument));
    let files = before.zip(original).filter(|(before, argument)| {
        !matches!(*before, "-o" | "-plugin" | "--plugin") && !argument.as_encoded_bytes().starts_with(b"-")
    });
    for (_, name) in files.filter(|(_, name)| Path::new(name).is_file()) {
        let mut start = [0; 20];
        if fs::File::open(name).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && (start.starts_with(&object::elf::ELFMAG) || start.starts_with(BITCODE_MAGIC))
        {
            return is_for_other_machine(&start)
                .then(|| format!("{} is for another machine", name.display()));
        }
    }
    None
}

/// Looks where a compiler does, passing over ourselves: along `COMPILER_PATH`, in the compiler's own
/// folder, and along `PATH`. The name that we were called by comes first.
fn real_lld(called_as: &Path) -> Option<PathBuf> {
    if env::var_os(HANDED_OVER_VARIABLE).is_some() {
        return None;
    }
    if let Some(named) = path_from_environment(LINKER_VARIABLE) {
        return Some(named);
    }
    let along = |variable: &str| {
        env::var_os(variable).map_or_else(Vec::new, |list| env::split_paths(&list).collect())
    };
    let compiler = fs::read_link(format!("/proc/{}/exe", std::os::unix::process::parent_id())).ok();
    let own_folder = compiler.as_deref().and_then(Path::parent).map(Path::to_owned);
    let folders: Vec<_> = along("COMPILER_PATH").into_iter().chain(own_folder).chain(along("PATH")).collect();

    let versioned = NAMED_VERSIONS.rev().map(|version| format!("ld.lld-{version}").into());
    let names = [called_as.file_name()?.to_owned(), "ld.lld".into()].into_iter().chain(versioned);
    let ourselves = env::current_exe().ok()?;
    let mut candidates =
        names.flat_map(|name: OsString| folders.iter().map(move |folder| folder.join(&name)));
    candidates.find(|candidate| {
        candidate.canonicalize().is_ok_and(|real| real.file_name() != ourselves.file_name())
    })
}

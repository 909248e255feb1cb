//! Called `lld`, we also catch the links of host code. Those go to the real one.

use super::{aliases, usage};
use crate::base::error::{Error, Result};
use crate::elf::screen::{BITCODE_MAGIC, is_for_other_machine};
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
pub fn hand_over_if_host_link(arguments: &[String]) -> Result {
    let called_as = PathBuf::from(env::args_os().next().unwrap_or_default());
    if !aliases::NAMES.iter().any(|name| called_as.ends_with(name)) {
        return Ok(());
    }
    let Some(evidence) = evidence_of_host_link(arguments) else { return Ok(()) };
    let Some(linker) = real_lld() else {
        return Err(usage(format!(
            "{} is wild-amdgpu, which links only AMDGPU code, but this is a host link ({evidence}) and there is no real \
             ld.lld on PATH; install lld, or name a linker in {LINKER_VARIABLE}",
            called_as.display()
        )));
    };
    let mut original: Vec<_> = env::args_os().skip(1).collect();
    if original.starts_with(&["-flavor".into(), "gnu".into()]) {
        original.drain(..2);
    }
    Err(Error::io("run", &linker, Command::new(&linker).args(original).env(HANDED_OVER_VARIABLE, "1").exec()))
}

fn evidence_of_host_link(arguments: &[String]) -> Option<String> {
    for pair in arguments.windows(2) {
        match (pair[0].as_str(), pair[1].as_str()) {
            ("-m", "elf64_amdgpu") => return None,
            ("-flavor", "gnu") => {}
            ("-m" | "-flavor", _) => return Some(pair.join(" ")),
            _ => {}
        }
    }
    let before = std::iter::once("").chain(arguments.iter().map(String::as_str));
    let files = before.zip(arguments).filter(|(before, argument)| {
        !matches!(*before, "-o" | "-plugin" | "--plugin") && !argument.starts_with('-')
    });
    for (_, name) in files.filter(|(_, name)| Path::new(name).is_file()) {
        let mut start = [0; 20];
        if fs::File::open(name).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && (start.starts_with(&object::elf::ELFMAG) || start.starts_with(BITCODE_MAGIC))
        {
            return is_for_other_machine(&start).then(|| format!("{name} is for another machine"));
        }
    }
    None
}

fn real_lld() -> Option<PathBuf> {
    if env::var_os(HANDED_OVER_VARIABLE).is_some() {
        return None;
    }
    if let Some(named) = env::var_os(LINKER_VARIABLE).filter(|it| !it.is_empty()) {
        return Some(named.into());
    }
    let ourselves = env::current_exe().ok()?;
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
    let names = std::iter::once("ld.lld".to_owned())
        .chain(NAMED_VERSIONS.rev().map(|version| format!("ld.lld-{version}")));
    let mut candidates = names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name)));
    candidates.find(|candidate| {
        candidate.canonicalize().is_ok_and(|real| real.file_name() != ourselves.file_name())
    })
}

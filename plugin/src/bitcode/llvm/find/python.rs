//! Finds AMD's libLLVM among Python's packages.
//!
//! Up to 7.2, ROCm has no libLLVM, but the package `rocm-llvm-python` of the same release does. Later releases
//! can be installed with pip as a whole, and their `rocm-bindings-compiler` has the library too.

use super::folders::{libraries_under, matching};
use crate::base::child;
use crate::bitcode::cache::Store;
use crate::bitcode::llvm::key;
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Where the library of `rocm-llvm-python` is, in the folder in which that is installed.
pub const IN_OLD_PACKAGE: &str = "rocm/llvm/librocmllvm.so";
const OLD_PACKAGE_RECORD: &str = "rocm_llvm_python-";
const NEW_PACKAGES: [&str; 2] = ["_rocm_sdk_core", "rocm/bindings/llvm"];
/// What decides where `python3` imports from.
const VARIABLES: [&str; 6] = ["PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "VIRTUAL_ENV", "HOME"];

/// The libraries of AMD's packages in one folder. `release`, such as `6.4`, is known only up to ROCm 7.2.
pub fn in_packages(folder: &Path, release: Option<&str>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    if release.is_none() {
        found.extend(NEW_PACKAGES.iter().flat_map(|package| libraries_under(&folder.join(package))));
    }
    let is_wanted =
        |version: &String| release.is_none_or(|release| version.starts_with(&format!("{release}.")));
    if old_package_versions(folder).iter().any(is_wanted) {
        found.extend(folder.join(IN_OLD_PACKAGE).canonicalize());
    }
    found
}

fn old_package_versions(folder: &Path) -> Vec<String> {
    let mut versions = Vec::new();
    for record in matching(folder, &format!("{OLD_PACKAGE_RECORD}*.dist-info")) {
        let name = record.file_stem().unwrap_or_default().to_string_lossy();
        versions.push(name.trim_start_matches(OLD_PACKAGE_RECORD).to_owned());
    }
    versions
}

/// The libraries that `python3` can import, or else a sentence that says what was seen.
pub fn importable(release: Option<&str>, store: &Store) -> Result<Vec<PathBuf>, String> {
    // Starting Python takes longer than a warm link, so the cache remembers the folder.
    let key = key(&("wheel", release, VARIABLES.map(env::var_os)));
    if let Some(folder) = store.get(&key) {
        let known = in_packages(OsStr::from_bytes(&folder).as_ref(), release);
        if !known.is_empty() {
            return Ok(known);
        }
    }

    let mut python = Command::new("python3");
    python.args(["-c", "import sys; print(sys.executable, *sys.path, sep='\\n')"]);
    let printed = child::ask(&mut python, "say where its packages are; WILD_AMDGPU_LLVM avoids that")
        .map_err(|problem| format!("Python's packages were not searched: {problem}"))?;
    let mut lines = printed.split(|&byte| byte == b'\n').map(|line| Path::new(OsStr::from_bytes(line)));
    let executable = lines.next().unwrap_or(Path::new("")).display();

    let mut seen = format!("python3, which is {executable}, has none of AMD's packages");
    for folder in lines.filter(|folder| folder.is_absolute()) {
        let found = in_packages(folder, release);
        if !found.is_empty() {
            store.put(&key, folder.as_os_str().as_bytes());
            return Ok(found);
        }
        if let Some(version) = old_package_versions(folder).first() {
            seen = format!(
                "python3 has rocm-llvm-python {version}, of another release, in {}",
                folder.display()
            );
        }
    }
    Err(seen)
}

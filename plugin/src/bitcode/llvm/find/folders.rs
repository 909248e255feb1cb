//! Recognises a libLLVM by its name, and lists those in some folders.

use std::cmp::Reverse;
use std::fs;
use std::io::Read as _;
use std::path::{Path, PathBuf};

const PREFIXES: [&str; 3] = ["libLLVM.", "libLLVM-", "librocmllvm."];
/// Where a library can be below the root of an LLVM or ROCm installation, or of one of AMD's Python packages.
const SUBFOLDERS: [&str; 7] =
    ["", "lib", "lib64", "lib/llvm/lib", "llvm/lib", "rocm/llvm", "rocm/bindings/llvm"];
const LONGEST_LINKER_SCRIPT: u64 = 256;

pub fn is_library_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    PREFIXES.iter().any(|prefix| name.starts_with(prefix)) && name.contains(".so")
}

/// The paths that match a glob pattern below a folder.
pub fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    glob::glob(&format!("{}/{pattern}", folder.trim_end_matches('/')))
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

/// The libraries of an installation.
pub fn libraries_under(root: &Path) -> Vec<PathBuf> {
    libraries_in(SUBFOLDERS.map(|folder| root.join(folder)))
}

/// The libraries of the installation that a program belongs to.
pub fn libraries_beside(program: &Path) -> Vec<PathBuf> {
    libraries_in(program.parent().map(|bin| bin.join("../lib")))
}

/// Their real paths, the newest first.
pub fn libraries_in(folders: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for folder in folders {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if is_library_name(&entry.path()) {
                found.extend(behind_script(&entry.path()).canonicalize());
            }
        }
    }
    found.sort_by_cached_key(|path| (Reverse(major_in_name(path)), path.clone()));
    found
}

/// The first number in the file's name.
pub fn major_in_name(library: &Path) -> Option<u32> {
    let name = library.file_name()?.to_string_lossy();
    name.split(|letter: char| !letter.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}

/// Rust's `libLLVM-*.so` is a linker script that names the library.
pub fn behind_script(path: &Path) -> PathBuf {
    let mut start = String::new();
    let _ = fs::File::open(path).and_then(|file| file.take(LONGEST_LINKER_SCRIPT).read_to_string(&mut start));
    match start.trim().strip_prefix("INPUT(").and_then(|rest| rest.strip_suffix(')')) {
        Some(name) => path.with_file_name(name),
        None => path.to_owned(),
    }
}

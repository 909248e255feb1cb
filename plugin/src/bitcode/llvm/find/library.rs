//! Lists the libLLVMs that could compile a link's bitcode, the likeliest first.
//!
//! It has to be the compiler's own: another vendor's generates other code, and upstream LLVM cannot read the
//! debug information of AMD's fork. The linker's parent process is the compiler, so its library comes before
//! any other that the user hasn't named.

use super::folders::{self, libraries_beside, libraries_in, libraries_under, matching};
use super::producer::{Producer, Vendor};
use super::python;
use crate::base::child;
use crate::base::codegen::{Codegen, path_from_environment};
use crate::bitcode::cache::Store;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const VARIABLE: &str = "WILD_AMDGPU_LLVM";
/// Parts of the names of programs that compile with the LLVM that they have loaded.
const COMPILERS: [&str; 3] = ["clang", "flang", "rustc"];
const DEFAULT_ROCM: &str = "/opt/rocm";
/// From 7.14 on, each release has a folder of its own under ROCm's root.
const ROCM_RELEASES: &str = "core*";
/// Where Python's packages can be under the root of a ROCm or of a Python environment.
const PACKAGE_FOLDERS: [&str; 3] = [".", "lib*/python*", "lib*/python*/*-packages"];
const SYSTEM_FOLDERS: [&str; 6] = [
    "usr/lib/*-linux-gnu",
    "usr/lib*",
    "usr/local/lib*",
    "usr/lib*/llvm*/lib*",
    "usr/lib*/llvm/*/lib*",
    "opt/rocm/lib/llvm/lib",
];

pub struct Candidate {
    pub path: PathBuf,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// `--llvm` or the environment names it.
    Named,
    LoadedByCompiler,
    /// Only with this origin do its version and its vendor have to suit the bitcode.
    Found,
}

/// Each place is searched only when it is reached, since some take a program to search.
#[derive(Clone, Copy)]
enum Place {
    Named,
    LoadedByCompiler,
    /// Beside the parent process, under `ROCM_PATH`, and in the system's folders.
    Installed,
    Rustc,
    /// Beside the parent process, and under ROCm's root.
    Rocm,
    /// What an extra of our own wheel brings.
    WithUs,
    Python,
}

/// A library that the user names is the only candidate. An error says why a place gave none.
pub fn candidates<'a>(
    codegen: &'a Codegen,
    producer: &'a Producer,
    store: &'a Store,
) -> impl Iterator<Item = Result<Candidate, String>> + 'a {
    let places: &[Place] = match producer.vendor {
        _ if named(codegen).is_some() => &[Place::Named],
        Vendor::Upstream => &[Place::LoadedByCompiler, Place::Installed, Place::Rustc, Place::WithUs],
        Vendor::Amd(_) => &[Place::LoadedByCompiler, Place::Rocm, Place::WithUs, Place::Python],
    };
    let mut seen = hashbrown::HashSet::new();
    places.iter().flat_map(move |&place| {
        let (paths, origin) = match place {
            Place::Named => (Ok(Vec::from_iter(named(codegen))), Origin::Named),
            Place::LoadedByCompiler => {
                (Ok(Vec::from_iter(Parent::find().compilers_library())), Origin::LoadedByCompiler)
            }
            Place::Installed => (Ok(installed(producer)), Origin::Found),
            Place::Rustc => (Ok(of_rustc(Path::new("rustc"))), Origin::Found),
            Place::Rocm => (Ok(in_rocm(producer.release())), Origin::Found),
            Place::WithUs => (Ok(installed_with_us(producer.release())), Origin::Found),
            Place::Python => (python::importable(producer.release(), store), Origin::Found),
        };
        match paths {
            Ok(paths) => {
                let new = paths.into_iter().filter(|path| seen.insert(path.clone()));
                new.map(|path| Ok(Candidate { path, origin })).collect()
            }
            Err(problem) => vec![Err(problem)],
        }
    })
}

/// The user can name a library, or a folder that has one.
fn named(codegen: &Codegen) -> Option<PathBuf> {
    let named = codegen.llvm.clone().or_else(|| path_from_environment(VARIABLE))?;
    let library =
        libraries_under(&named).into_iter().next().unwrap_or_else(|| folders::behind_script(&named));
    Some(library.canonicalize().unwrap_or(library))
}

/// The process that has started the linker.
struct Parent {
    program: PathBuf,
    loaded_library: Option<PathBuf>,
}

impl Parent {
    fn find() -> Self {
        let folder = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
        let maps = fs::read(folder.join("maps")).unwrap_or_default();
        let maps = String::from_utf8_lossy(&maps);
        let mut mapped = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
        Self {
            program: fs::read_link(folder.join("exe")).unwrap_or_default(),
            loaded_library: mapped
                .find(|path| folders::is_library_name(path))
                .and_then(|path| path.canonicalize().ok()),
        }
    }

    /// Another program, such as Python, may have loaded an LLVM that has nothing to do with this bitcode.
    fn compilers_library(self) -> Option<PathBuf> {
        let name = self.program.file_name()?.to_string_lossy();
        self.loaded_library.filter(|_| COMPILERS.iter().any(|compiler| name.contains(compiler)))
    }

    fn libraries(self) -> Vec<PathBuf> {
        self.loaded_library.into_iter().chain(libraries_beside(&self.program)).collect()
    }
}

/// Those of the bitcode's major version come first.
fn installed(producer: &Producer) -> Vec<PathBuf> {
    let mut found = Parent::find().libraries();
    if let Some(root) = path_from_environment("ROCM_PATH") {
        found.extend(libraries_under(&root));
    }
    let library_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut folders: Vec<_> = env::split_paths(&library_path).filter(|folder| folder.is_absolute()).collect();
    folders.extend(path_from_environment("CONDA_PREFIX").map(|root| root.join("lib")));
    folders.extend(SYSTEM_FOLDERS.iter().flat_map(|pattern| matching(Path::new("/"), pattern)));
    found.extend(libraries_in(folders));
    found.sort_by_key(|library| folders::major_in_name(library) != producer.major_version());
    found
}

fn in_rocm(release: Option<&str>) -> Vec<PathBuf> {
    let root = path_from_environment("ROCM_PATH").unwrap_or(DEFAULT_ROCM.into());
    let mut found = Parent::find().libraries();
    // A package's library counts only if it is of the right release, which is checked below.
    found.extend(
        libraries_under(&root).into_iter().filter(|library| !library.ends_with(python::IN_OLD_PACKAGE)),
    );
    for folder in matching(&root, ROCM_RELEASES) {
        found.extend(libraries_under(&folder));
    }
    found.extend(in_packages_under(&root, release));
    found
}

fn in_packages_under(root: &Path, release: Option<&str>) -> Vec<PathBuf> {
    let folders = PACKAGE_FOLDERS.iter().flat_map(|pattern| matching(root, pattern));
    folders.flat_map(|folder| python::in_packages(&folder, release)).collect()
}

/// Pip puts this program in an environment's `bin`, and a build can run it without activating that environment.
fn installed_with_us(release: Option<&str>) -> Vec<PathBuf> {
    let program = env::current_exe().unwrap_or_default();
    program.ancestors().nth(2).map(|root| in_packages_under(root, release)).unwrap_or_default()
}

/// Whoever has built us has this one.
fn of_rustc(rustc: &Path) -> Vec<PathBuf> {
    match child::ask(Command::new(rustc).arg("--print=sysroot"), "say where its libLLVM is") {
        Ok(root) => libraries_under(Path::new(OsStr::from_bytes(root.trim_ascii_end()))),
        Err(_) => Vec::new(),
    }
}

/// The library that a link would find if this compiler were its parent.
pub fn used_by_program(compiler: &Path) -> Option<PathBuf> {
    // What is on the path is usually rustup, which runs the real one.
    if compiler.ends_with("rustc") {
        return of_rustc(compiler).into_iter().next();
    }
    let listed =
        child::ask(Command::new("ldd").arg(compiler), "list a compiler's libraries").unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let mut paths = listed.split_whitespace().map(Path::new);
    match paths.find(|path| path.is_absolute() && folders::is_library_name(path)) {
        Some(loaded) => loaded.canonicalize().ok(),
        None => libraries_beside(&compiler.canonicalize().ok()?).into_iter().next(),
    }
}

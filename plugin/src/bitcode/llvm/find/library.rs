//! Finds the libLLVMs that could compile a link's bitcode, the likeliest first.
//!
//! It has to be the compiler's own: another vendor's generates other code, and upstream LLVM cannot read the
//! debug information of AMD's fork. The linker's parent process is the compiler, so its library comes before
//! any other that the user hasn't named. Up to 7.2, ROCm has no libLLVM, but AMD's `rocm-llvm-python` does.

use super::producer::{Producer, Vendor};
use crate::base::codegen::{Codegen, path_from_environment};
use crate::bitcode::cache::Store;
use std::ffi::OsStr;
use std::io::Read as _;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const VARIABLE: &str = "WILD_AMDGPU_LLVM";
/// Parts of the names of programs that compile with the LLVM that they have loaded.
const COMPILERS: [&str; 3] = ["clang", "flang", "rustc"];
const DEFAULT_ROCM: &str = "/opt/rocm";
/// Where the library is in a folder that `rocm-llvm-python` is installed in, and where that can be under a prefix.
const IN_WHEEL: &str = "rocm/llvm/librocmllvm.so";
const WHEEL_FOLDERS: [&str; 3] = [".", "lib*/python*", "lib*/python*/*-packages"];
/// What decides where `python3` imports from.
const PYTHON_VARIABLES: [&str; 6] =
    ["PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "VIRTUAL_ENV", "HOME"];
/// Where a library can be below the root of an LLVM or ROCm installation.
const SUBFOLDERS: [&str; 6] = ["", "lib", "lib64", "lib/llvm/lib", "llvm/lib", "rocm/llvm"];
const SYSTEM_FOLDERS: [&str; 6] = [
    "/usr/lib/*-linux-gnu",
    "/usr/lib*",
    "/usr/local/lib*",
    "/usr/lib*/llvm*/lib*",
    "/usr/lib*/llvm/*/lib*",
    "/opt/rocm/lib/llvm/lib",
];

pub struct Candidate {
    pub path: PathBuf,
    /// The user has named it, or the compiler has loaded it, so its version and vendor don't matter.
    pub is_chosen_by_user: bool,
}

type Place<'a> = Box<dyn FnOnce() -> Vec<PathBuf> + 'a>;

/// A library that the user names is the only candidate. Each place is searched only when it is reached.
pub fn candidates<'a>(
    codegen: &Codegen,
    producer: &'a Producer,
    store: &'a Store,
) -> Box<dyn Iterator<Item = Candidate> + 'a> {
    if let Some(named) = codegen.llvm.clone().or_else(|| path_from_environment(VARIABLE)) {
        let found = if named.is_dir() { under(&named).into_iter().next() } else { behind_script(&named) };
        let library = found.unwrap_or(named);
        let path = library.canonicalize().unwrap_or(library);
        return Box::new(std::iter::once(Candidate { path, is_chosen_by_user: true }));
    }
    let parent = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
    let (loaded, program) =
        (mapped_by(&parent.join("maps")), fs::read_link(parent.join("exe")).unwrap_or_default());
    // Another program, such as Python, may have loaded an LLVM that has nothing to do with this bitcode.
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let is_compiler = COMPILERS.iter().any(|it| name.contains(it));
    let (loaded, others) = if is_compiler { (loaded, Vec::new()) } else { (Vec::new(), loaded) };
    let beside_parent = move || [others, in_folders(program.parent().map(|bin| bin.join("../lib")))].concat();
    let places: [Place; 2] = match &producer.vendor {
        Vendor::Upstream => {
            let installed = move || {
                let under_rocm =
                    path_from_environment("ROCM_PATH").map(|root| under(&root)).unwrap_or_default();
                let mut found = [beside_parent(), under_rocm, on_the_system()].concat();
                found.sort_by_key(|it| major_in_name(it) != producer.major_version());
                found
            };
            [Box::new(installed), Box::new(|| [of_rustc(), installed_with_us(None)].concat())]
        }
        Vendor::Amd(release) => {
            let in_rocm = move || {
                let root = path_from_environment("ROCM_PATH").unwrap_or(DEFAULT_ROCM.into());
                let wheels =
                    [wheels_under(&root, release.as_deref()), installed_with_us(release.as_deref())].concat();
                let libraries = under(&root).into_iter().filter(|it| !it.ends_with(IN_WHEEL));
                beside_parent().into_iter().chain(libraries).chain(wheels).collect()
            };
            [Box::new(in_rocm), Box::new(move || of_python(release.as_deref(), store).into_iter().collect())]
        }
    };
    let found = loaded
        .into_iter()
        .map(|it| (it, true))
        .chain(places.into_iter().flat_map(|place| place()).map(|it| (it, false)));
    let found = found.filter_map(|(path, is_chosen_by_user)| {
        Some(Candidate { path: path.canonicalize().ok()?, is_chosen_by_user })
    });
    let mut seen = hashbrown::HashSet::new();
    Box::new(found.filter(move |it| seen.insert(it.path.clone())))
}

fn matching(patterns: &[impl AsRef<str>]) -> Vec<PathBuf> {
    patterns.iter().filter_map(|it| glob::glob(it.as_ref()).ok()).flatten().flatten().collect()
}

/// `root` is the prefix of a ROCm or of a Python environment.
fn wheels_under(root: &Path, release: Option<&str>) -> Vec<PathBuf> {
    let root = glob::Pattern::escape(&root.to_string_lossy());
    let folders = matching(&WHEEL_FOLDERS.map(|folder| format!("{root}/{folder}")));
    folders.iter().filter_map(|folder| wheel_in(folder, release)).collect()
}

/// What an extra of our own wheel brings. Pip puts this program in the environment's `bin`, and a build
/// can run it without activating that environment.
fn installed_with_us(release: Option<&str>) -> Vec<PathBuf> {
    let program = env::current_exe().unwrap_or_default();
    program.ancestors().nth(2).map(|prefix| wheels_under(prefix, release)).unwrap_or_default()
}

/// The library of `rocm-llvm-python`, if that is installed in a folder and is of this release.
fn wheel_in(folder: &Path, release: Option<&str>) -> Option<PathBuf> {
    let escaped = glob::Pattern::escape(&folder.to_string_lossy());
    let records = matching(&[format!("{escaped}/rocm_llvm_python-{}.*.dist-info", release.unwrap_or("*"))]);
    Some(folder.join(IN_WHEEL)).filter(|it| !records.is_empty() && it.exists())
}

/// Starting Python takes longer than a warm link, so the cache remembers the folder.
fn of_python(release: Option<&str>, store: &Store) -> Option<PathBuf> {
    let key = crate::bitcode::llvm::key(&("wheel", release, PYTHON_VARIABLES.map(env::var_os)));
    if let Some(known) =
        store.get(&key).and_then(|folder| wheel_in(OsStr::from_bytes(&folder).as_ref(), release))
    {
        return Some(known);
    }
    let printed = Command::new("python3")
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let mut folders = printed.stdout.split(|&byte| byte == b'\n').filter(|it| it.starts_with(b"/"));
    folders.find_map(|folder| {
        wheel_in(OsStr::from_bytes(folder).as_ref(), release).inspect(|_| store.put(&key, folder))
    })
}

/// The library that a link would find if this compiler were its parent.
pub fn used_by_program(compiler: &Path) -> Option<PathBuf> {
    let listed = Command::new("ldd").arg(compiler).output().ok()?.stdout;
    let loaded = String::from_utf8_lossy(&listed)
        .split_whitespace()
        .map(PathBuf::from)
        .find(|it| it.is_absolute() && is_library_name(it));
    let beside = || {
        in_folders(compiler.canonicalize().ok()?.parent().map(|bin| bin.join("../lib"))).into_iter().next()
    };
    loaded.or_else(beside)?.canonicalize().ok()
}

fn is_library_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["libLLVM.", "libLLVM-", "librocmllvm."].iter().any(|prefix| name.starts_with(prefix))
        && name.contains(".so")
}

fn mapped_by(maps: &Path) -> Vec<PathBuf> {
    let maps = String::from_utf8_lossy(&fs::read(maps).unwrap_or_default()).into_owned();
    let paths = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    paths.filter(|it| is_library_name(it)).take(1).map(Path::to_owned).collect()
}

fn under(root: &Path) -> Vec<PathBuf> {
    in_folders(SUBFOLDERS.map(|folder| root.join(folder)))
}

/// Whoever has built us has this one.
fn of_rustc() -> Vec<PathBuf> {
    let printed = Command::new("rustc").arg("--print=sysroot").output();
    let root = printed.ok().filter(|it| it.status.success()).map(|it| it.stdout);
    root.map(|it| under(Path::new(OsStr::from_bytes(it.trim_ascii_end())))).unwrap_or_default()
}

fn on_the_system() -> Vec<PathBuf> {
    let searched: Vec<_> = env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default())
        .filter(|it| it.is_absolute())
        .collect();
    let conda = path_from_environment("CONDA_PREFIX").map(|root| root.join("lib"));
    in_folders(searched.into_iter().chain(conda).chain(matching(&SYSTEM_FOLDERS)))
}

/// The newest first, going by the first number in the file's name.
fn in_folders(folders: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let files = folders
        .into_iter()
        .filter_map(|folder| fs::read_dir(folder).ok())
        .flatten()
        .flatten()
        .map(|it| it.path());
    let mut found: Vec<_> = files
        .filter(|it| is_library_name(it))
        .filter_map(|it| behind_script(&it)?.canonicalize().ok())
        .collect();
    found.sort_by_cached_key(|path| (std::cmp::Reverse(major_in_name(path)), path.clone()));
    found
}

fn major_in_name(library: &Path) -> Option<u32> {
    let name = library.file_name()?.to_string_lossy();
    name.split(|it: char| !it.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}

/// Rust's `libLLVM-*.so` is a linker script that names the library.
fn behind_script(path: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    fs::File::open(path).ok()?.take(256).read_to_end(&mut start).ok()?;
    let named =
        str::from_utf8(&start).ok().and_then(|it| it.trim().strip_prefix("INPUT(")?.strip_suffix(')'));
    Some(named.map_or_else(|| path.to_owned(), |name| path.with_file_name(name)))
}

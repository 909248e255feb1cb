//! Finds the libLLVMs that could compile a link's bitcode, the likeliest first.
//!
//! It has to be the compiler's own: upstream LLVM cannot read the debug information of AMD's fork,
//! and a module's producer string doesn't name the vendor. The linker's parent process is the
//! compiler, so its library comes before any other that the user hasn't named.

use crate::base::codegen::{Codegen, path_from_environment};
use std::cmp::Reverse;
use std::ffi::OsStr;
use std::io::{Read as _, Seek as _, SeekFrom};
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub const VARIABLE: &str = "WILD_AMDGPU_LLVM";
/// Where a library can be below the root of an LLVM or ROCm installation.
const SUBFOLDERS: [&str; 5] = ["", "lib", "lib64", "lib/llvm/lib", "llvm/lib"];
const SYSTEM_FOLDERS: [&str; 6] = [
    "/usr/lib/*-linux-gnu",
    "/usr/lib*",
    "/usr/local/lib*",
    "/usr/lib*/llvm*/lib*",
    "/usr/lib*/llvm/*/lib*",
    "/opt/rocm/lib/llvm/lib",
];

/// The library that the option or the environment names.
pub fn named(codegen: &Codegen) -> Option<PathBuf> {
    codegen.llvm.clone().or_else(|| path_from_environment(VARIABLE))
}

/// A library that the user names is the only candidate. Folders are read only as they are reached.
pub fn candidates(codegen: &Codegen) -> Box<dyn Iterator<Item = PathBuf>> {
    if let Some(named) = named(codegen) {
        let found = if named.is_dir() { under(&named).into_iter().next() } else { behind_script(&named) };
        let library = found.unwrap_or(named);
        return Box::new(std::iter::once(library.canonicalize().unwrap_or(library)));
    }
    let parent = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
    let places: [Box<dyn FnOnce() -> Vec<PathBuf>>; 5] = [
        Box::new({
            let maps = parent.join("maps");
            move || mapped_by(&maps)
        }),
        Box::new(move || {
            let program = fs::read_link(parent.join("exe")).unwrap_or_default();
            in_folders(program.parent().map(|bin| bin.join("../lib")))
        }),
        Box::new(|| path_from_environment("ROCM_PATH").map(|root| under(&root)).unwrap_or_default()),
        Box::new(on_the_system),
        Box::new(of_rustc),
    ];
    let mut seen = hashbrown::HashSet::new();
    let paths = places.into_iter().flat_map(|place| place()).filter_map(|it| it.canonicalize().ok());
    Box::new(paths.filter(move |it| seen.insert(it.clone())))
}

/// The library that a link would find if this compiler were its parent.
pub fn used_by_program(compiler: &Path) -> Option<PathBuf> {
    let listed = std::process::Command::new("ldd").arg(compiler).output().ok()?.stdout;
    let loaded = String::from_utf8_lossy(&listed)
        .split_whitespace()
        .map(PathBuf::from)
        .find(|it| it.is_absolute() && is_library_name(it));
    let beside = || {
        in_folders(compiler.canonicalize().ok()?.parent().map(|bin| bin.join("../lib"))).into_iter().next()
    };
    loaded.or_else(beside)?.canonicalize().ok()
}

/// Something that changes when the library does.
pub fn identity(library: &Path) -> std::io::Result<String> {
    let file = library.metadata()?;
    Ok(format!("{:?}", (library, file.len(), file.mtime(), file.mtime_nsec())))
}

/// Tells builds apart across machines, where paths and times mean nothing. The two ends of the file hold
/// its build id, the addresses of its symbols and the sizes of its sections.
pub fn fingerprint(library: &Path) -> std::io::Result<[u8; blake3::OUT_LEN]> {
    const SAMPLE_BYTES: u64 = 1 << 20;
    let (mut file, mut hasher) = (fs::File::open(library)?, blake3::Hasher::new());
    let size = file.metadata()?.len();
    for start in [0, size.saturating_sub(SAMPLE_BYTES)] {
        let mut sample = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        hasher.update(&sample);
    }
    Ok(*hasher.update(&size.to_le_bytes()).finalize().as_bytes())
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
    let printed = std::process::Command::new("rustc").arg("--print=sysroot").output();
    let root = printed.ok().filter(|it| it.status.success()).map(|it| it.stdout);
    root.map(|it| under(Path::new(OsStr::from_bytes(it.trim_ascii_end())))).unwrap_or_default()
}

fn on_the_system() -> Vec<PathBuf> {
    let searched: Vec<_> = env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default())
        .filter(|it| it.is_absolute())
        .collect();
    let conda = path_from_environment("CONDA_PREFIX").map(|root| root.join("lib"));
    let system = SYSTEM_FOLDERS.iter().filter_map(|pattern| glob::glob(pattern).ok()).flatten().flatten();
    in_folders(searched.into_iter().chain(conda).chain(system))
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
    found.sort_by_cached_key(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let major = name.split(|it: char| !it.is_ascii_digit()).find_map(|digits| digits.parse::<u32>().ok());
        (Reverse(major), path.clone())
    });
    found
}

/// Rust's `libLLVM-*.so` is a linker script that names the library.
fn behind_script(path: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    fs::File::open(path).ok()?.take(256).read_to_end(&mut start).ok()?;
    let named =
        str::from_utf8(&start).ok().and_then(|it| it.trim().strip_prefix("INPUT(")?.strip_suffix(')'));
    Some(named.map_or_else(|| path.to_owned(), |name| path.with_file_name(name)))
}

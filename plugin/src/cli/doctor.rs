//! `--doctor`: shows what a link would find on this machine, and tries it.

use super::{print_lines, run};
use crate::api::Link;
use crate::base::child;
use crate::base::codegen::{Cache, path_from_environment, user_cache};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::Options;
use crate::base::text::text;
use crate::bitcode::{self, CacheFolder, Producer};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TRIAL_BITCODE: &[u8] = include_bytes!("../../tools/trial.bc");
const TRIAL_LDS_BYTES: u64 = 64;
const TRIAL_GPU: &str = "gfx900";
const TRIAL_SOURCE: &str = "kernel void trial(global int *p) { *p += 1; }";
const COMPILERS: [&str; 5] = ["hipcc", "amdclang", "clang", "clang-[0-9]*", "rustc"];

/// An error is a sentence, or several lines.
type Trial<T> = std::result::Result<T, String>;

struct Compiler {
    path: PathBuf,
    /// The one that its links get.
    library: Option<PathBuf>,
    /// `None` if it is not tried, and then it works if its library does.
    has_passed: Option<bool>,
}

/// Fails unless some libLLVM links the trial kernel, and some compiler works.
pub fn run(options: &Options) -> Result {
    let scratch =
        tempfile::tempdir().map_err(|cause| Error::io("create a folder in", &env::temp_dir(), cause))?;
    print_lines(&[crate::driver::VERSION.into(), String::new(), "Compilers".into()])?;
    let mut compilers = Vec::new();
    for path in find_compilers() {
        compilers.push(examine_compiler(path, scratch.path(), options)?);
    }
    if compilers.is_empty() {
        print_lines(&["  none on PATH or under ROCM_PATH".into()])?;
    }

    print_lines(&[String::new(), "libLLVM".into()])?;
    let mut libraries = bitcode::libraries(&Producer::default(), options);
    libraries.extend(compilers.iter().filter_map(|compiler| compiler.library.clone()));
    let mut seen = hashbrown::HashSet::new();
    let mut usable = Vec::new();
    for library in libraries.iter().filter(|&library| seen.insert(library)) {
        print_lines(&[format!("  {}", library.display())])?;
        match try_library(library, options) {
            Ok(()) => {
                print_indented("links a trial kernel")?;
                usable.push(library);
            }
            Err(problem) => print_indented(&format!("UNUSABLE: {problem}"))?,
        }
    }

    print_lines(&[String::new(), "Cache".into(), format!("  {}", describe_cache(options))])?;
    for folder in &options.codegen.read_only_caches {
        print_lines(&[format!("  {}", describe_read_only_cache(folder))])?;
    }
    verdict(&compilers, &usable).map_err(|problem| Error::new(ErrorKind::Codegen, problem))
}

fn verdict(compilers: &[Compiler], usable: &[&PathBuf]) -> std::result::Result<(), &'static str> {
    if usable.is_empty() {
        return Err(
            "no libLLVM links the trial kernel, so only objects can be linked. Install your compiler's: libllvmN \
            from Debian or conda-forge, or for ROCm up to 7.2, rocm-llvm-python from PyPI. --llvm=PATH or \
            WILD_AMDGPU_LLVM names a library",
        );
    }
    if compilers.is_empty() {
        return Err("no compiler was found; put clang, hipcc or rustc on PATH, or set ROCM_PATH");
    }
    // Whoever has built us has a rustc, which must not hide that their HIP compiler is broken.
    let is_rustc = |compiler: &Compiler| compiler.path.ends_with("rustc");
    let has_only_rustc = compilers.iter().all(is_rustc);
    for compiler in compilers.iter().filter(|compiler| has_only_rustc || !is_rustc(compiler)) {
        let has_usable_library = compiler.library.as_ref().is_some_and(|library| usable.contains(&library));
        if compiler.has_passed.unwrap_or(has_usable_library) {
            return Ok(());
        }
    }
    Err("no compiler works with wild-amdgpu; follow the advice under the one that you use")
}

fn print_indented(lines: &str) -> Result {
    print_lines(&Vec::from_iter(lines.lines().map(|line| format!("    {line}"))))
}

fn find_compilers() -> Vec<PathBuf> {
    let mut folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    if let Some(root) = path_from_environment("ROCM_PATH") {
        folders.extend([root.join("bin"), root.join("llvm/bin")]);
    }
    let mut found = Vec::new();
    let mut real_paths = hashbrown::HashSet::new();
    for name in COMPILERS {
        for folder in &folders {
            let pattern = format!("{}/{name}", glob::Pattern::escape(&folder.to_string_lossy()));
            for path in glob::glob(&pattern).into_iter().flatten().flatten() {
                if path.canonicalize().is_ok_and(|real| real_paths.insert(real)) {
                    found.push(path);
                }
            }
        }
    }
    found
}

/// Prints what it finds.
fn examine_compiler(path: PathBuf, scratch: &Path, options: &Options) -> Result<Compiler> {
    let version = match child::ask(Command::new(&path).arg("--version"), "say its version") {
        Ok(version) => version,
        Err(problem) => {
            print_lines(&[format!("  {}", path.display())])?;
            print_indented(&format!("FAILS to start: {problem}"))?;
            return Ok(Compiler { path, library: None, has_passed: Some(false) });
        }
    };
    print_lines(&[format!("  {}: {}", path.display(), text(&version).lines().next().unwrap_or_default())])?;

    let mut library = bitcode::used_by_program(&path);
    if library.is_none()
        && let Some(producer) = Producer::of_amd_compiler(&version)
    {
        library = bitcode::libraries(&producer, options).into_iter().next();
        if library.is_none() {
            print_indented(&format!("NEEDS {producer}; {}", producer.advice()))?;
            return Ok(Compiler { path, library, has_passed: Some(false) });
        }
    }
    if let Some(library) = &library {
        print_indented(&format!("uses {}", library.display()))?;
    }

    // hipcc runs one of the clangs, and rustc needs a nightly feature to build for a GPU.
    if !path.file_name().is_some_and(|name| name.to_string_lossy().contains("clang")) {
        return Ok(Compiler { path, library, has_passed: None });
    }
    let trial = try_compiler(&path, scratch, options);
    print_indented(&match &trial {
        Ok(()) => "links a trial kernel through wild-amdgpu --run".into(),
        Err(problem) => format!(
            "FAILS to link a trial kernel: {problem}\nIt has to be clang 15 or later, with the AMDGPU target and a libLLVM"
        ),
    })?;
    Ok(Compiler { path, library, has_passed: Some(trial.is_ok()) })
}

fn try_compiler(compiler: &Path, scratch: &Path, options: &Options) -> Trial<()> {
    let source = scratch.join("trial.cl");
    let output = scratch.join("trial.hsaco");
    fs::write(&source, TRIAL_SOURCE)
        .and_then(|()| fs::write(&output, ""))
        .map_err(|cause| cause.to_string())?;
    let mut command = Command::new(compiler);
    run::select_us(&mut command, scratch).map_err(|error| error.to_string())?;
    command.args(["--target=amdgcn-amd-amdhsa", &format!("-mcpu={TRIAL_GPU}"), "-nogpulib", "-cl-no-stdinc"]);
    command.args(["-flto", "-Wl,--no-codegen-cache"]);
    if let Some(library) = &options.codegen.llvm {
        command.arg("-Xlinker").arg(OsString::from_iter(["--llvm=".as_ref(), library.as_os_str()]));
    }
    child::ask(command.arg(source).arg("-o").arg(&output), "link a trial kernel")?;
    if !text(&fs::read(&output).unwrap_or_default()).contains("wild-amdgpu") {
        return Err("it used another linker, despite COMPILER_PATH".into());
    }
    Ok(())
}

fn try_library(library: &Path, options: &Options) -> Trial<()> {
    let mut options = options.clone();
    options.codegen.llvm = Some(library.to_owned());
    options.codegen.gpu = Some(TRIAL_GPU.into());
    options.codegen.cache = Cache::Off;
    // A link's own error would be about the trial bitcode, and its advice would be for that.
    bitcode::version_of(library, &options)?;
    let link = Link::new().bytes("trial.bc", TRIAL_BITCODE).codegen(options.codegen);
    let linked = link.run().map_err(|error| error.to_string())?;
    if !linked.report.kernels.iter().map(|kernel| kernel.lds_bytes).eq([TRIAL_LDS_BYTES]) {
        return Err("the trial kernel got the wrong amount of LDS".into());
    }
    Ok(())
}

fn describe_cache(options: &Options) -> String {
    let folder = match &options.codegen.cache {
        Cache::Off => return "off".into(),
        Cache::Folder(folder) => Some(folder.clone()),
        Cache::User => user_cache(),
    };
    let Some(folder) = folder else {
        return "none, since there is no home folder; set XDG_CACHE_HOME".into();
    };
    let writable = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
    let entries = CacheFolder(folder.clone()).list().unwrap_or_default();
    let (count, bytes) = (entries.len(), entries.iter().map(|entry| entry.size).sum::<u64>());
    match writable {
        Ok(_) => format!(
            "{}: {count} entries, {} of {} MiB",
            folder.display(),
            bytes >> 20,
            CacheFolder(folder.clone()).cap(&options.codegen) >> 20
        ),
        Err(cause) => format!(
            "{} CANNOT BE WRITTEN: {cause}; set XDG_CACHE_HOME, or pass --codegen-cache=DIR",
            folder.display()
        ),
    }
}

fn describe_read_only_cache(path: &Path) -> String {
    let folder = CacheFolder(path.to_owned());
    let count = folder.list().and_then(|entries| {
        // A folder can be open to all while its files are not.
        if let Some(newest) = entries.iter().max_by_key(|entry| entry.last_use) {
            folder.read(&newest.key)?;
        }
        Ok(entries.len())
    });
    match count {
        Ok(count) => format!("{}: {count} entries, only read", path.display()),
        Err(cause) => format!("{} CANNOT BE READ: {cause}; check its path and permissions", path.display()),
    }
}

//! `--doctor`: shows what a link would find on this machine, and tries it.

use super::{print_lines, run};
use crate::api::Link;
use crate::base::codegen::{Cache, path_from_environment, user_cache};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::Options;
use crate::base::text::text;
use crate::bitcode::{self, CacheFolder, Producer};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const TRIAL_BITCODE: &[u8] = include_bytes!("../../tools/trial.bc");
const TRIAL_LDS_BYTES: u64 = 64;
const TRIAL_GPU: &str = "gfx900";
const TRIAL_SOURCE: &str = "kernel void trial(global int *p) { *p += 1; }";
const COMPILERS: [&str; 5] = ["hipcc", "amdclang", "clang", "clang-[0-9]*", "rustc"];

/// Fails unless some libLLVM links the trial kernel.
pub fn run(options: &Options) -> Result {
    let scratch =
        tempfile::tempdir().map_err(|cause| Error::io("create a folder in", &env::temp_dir(), cause))?;
    print_lines(&[crate::driver::VERSION.into(), String::new(), "Compilers".into()])?;
    let mut libraries = Vec::new();
    let compilers = compilers();
    for compiler in &compilers {
        let (lines, library) = describe_compiler(compiler, scratch.path(), options);
        print_lines(&lines)?;
        libraries.extend(library);
    }
    if compilers.is_empty() {
        print_lines(&[
            "  none on PATH or under ROCM_PATH; install clang or ROCm to compile device code".into()
        ])?;
    }

    print_lines(&[String::new(), "libLLVM".into()])?;
    let (mut seen, mut is_any_usable) = (hashbrown::HashSet::new(), false);
    let found = bitcode::libraries(&Producer::default(), options);
    for library in found.into_iter().chain(libraries).filter(|it| seen.insert(it.clone())) {
        let outcome = try_library(&library, options);
        is_any_usable |= outcome.is_ok();
        let (Ok(verdict) | Err(verdict)) = outcome;
        print_lines(&[format!("  {}", library.display()), format!("    {verdict}")])?;
    }
    print_lines(&[String::new(), "Cache".into(), format!("  {}", describe_cache(options))])?;
    for folder in &options.codegen.read_only_caches {
        print_lines(&[format!("  {}", describe_read_only_cache(folder))])?;
    }
    let advice = "no libLLVM links the trial kernel, so only objects can be linked. Install your compiler's: libllvmN from Debian or \
        conda-forge, or for ROCm, rocm-llvm-python from PyPI. --llvm=PATH or WILD_AMDGPU_LLVM names a library";
    if is_any_usable { Ok(()) } else { Err(Error::new(ErrorKind::Codegen, advice)) }
}

fn compilers() -> Vec<PathBuf> {
    let rocm = path_from_environment("ROCM_PATH")
        .into_iter()
        .flat_map(|root| ["bin", "llvm/bin"].map(|it| root.join(it)));
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).chain(rocm).collect();
    let patterns = COMPILERS.iter().flat_map(|name| {
        folders.iter().map(move |it| format!("{}/{name}", glob::Pattern::escape(&it.to_string_lossy())))
    });
    let found = patterns.filter_map(|it| glob::glob(&it).ok()).flatten().flatten();
    let mut seen = hashbrown::HashSet::new();
    found.filter(|it| it.canonicalize().is_ok_and(|real| seen.insert(real))).collect()
}

fn first_line(bytes: &[u8]) -> String {
    text(bytes).lines().next().unwrap_or_default().into()
}

/// With the library that its links get.
fn describe_compiler(compiler: &Path, scratch: &Path, options: &Options) -> (Vec<String>, Option<PathBuf>) {
    let version = Command::new(compiler).arg("--version").stdin(Stdio::null()).output();
    let version = version.map_or_else(|cause| cause.to_string().into(), |it| [it.stdout, it.stderr].concat());
    let mut lines = vec![format!("  {}: {}", compiler.display(), first_line(&version))];
    let amd = Producer::of_amd_compiler(&version);
    let library = bitcode::used_by_program(compiler)
        .or_else(|| bitcode::libraries(amd.as_ref()?, options).into_iter().next());
    match (&library, amd) {
        (Some(library), _) => lines.push(format!("    uses {}", library.display())),
        (None, Some(producer)) => {
            lines.push(format!("    NEEDS {producer}; {}", producer.advice()));
            return (lines, None);
        }
        (None, None) => {}
    }
    // hipcc runs one of the clangs, and rustc needs a nightly feature to build for a GPU.
    if compiler.file_name().is_some_and(|it| it.to_string_lossy().contains("clang")) {
        lines.push(match try_compiler(compiler, scratch) {
            Ok(()) => "    links a trial kernel through wild-amdgpu --run".into(),
            Err(problem) => format!("    FAILS to link a trial kernel: {problem}; use a clang from 15 on, and name its libLLVM in WILD_AMDGPU_LLVM"),
        });
    }
    (lines, library)
}

fn try_compiler(compiler: &Path, scratch: &Path) -> std::result::Result<(), String> {
    let (source, output) = (scratch.join("trial.cl"), scratch.join("trial.hsaco"));
    fs::write(&source, TRIAL_SOURCE)
        .and_then(|()| fs::write(&output, ""))
        .map_err(|cause| cause.to_string())?;
    let mut command = Command::new(compiler);
    run::select_us(&mut command, scratch).map_err(|error| error.to_string())?;
    command.args([
        "--target=amdgcn-amd-amdhsa",
        &format!("-mcpu={TRIAL_GPU}"),
        "-nogpulib",
        "-cl-no-stdinc",
        "-flto",
        "-Wl,--no-codegen-cache",
    ]);
    let finished = command
        .arg(source)
        .arg("-o")
        .arg(&output)
        .stdin(Stdio::null())
        .output()
        .map_err(|cause| cause.to_string())?;
    let is_ours = || text(&fs::read(&output).unwrap_or_default()).contains("wild-amdgpu");
    match finished.status.success() {
        true if is_ours() => Ok(()),
        true => Err("it used another linker, despite COMPILER_PATH".into()),
        false => Err(first_line(&finished.stderr)),
    }
}

/// Both outcomes are sentences.
fn try_library(library: &Path, options: &Options) -> std::result::Result<String, String> {
    let mut options = options.clone();
    let codegen = &mut options.codegen;
    (codegen.llvm, codegen.gpu, codegen.cache) =
        (Some(library.to_owned()), Some(TRIAL_GPU.into()), Cache::Off);
    let unusable =
        |problem: &str| format!("UNUSABLE: {}; links pass it over", first_line(problem.as_bytes()));
    let linked = Link::new()
        .bytes("trial.bc", TRIAL_BITCODE)
        .codegen(options.codegen)
        .run()
        .map_err(|it| unusable(&it.to_string().replace('\n', "")))?;
    if !linked.report.kernels.iter().map(|it| it.lds_bytes).eq([TRIAL_LDS_BYTES]) {
        return Err(unusable("the trial kernel got the wrong amount of LDS"));
    }
    Ok("links a trial kernel".into())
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
            options.codegen.cache_bytes >> 20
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

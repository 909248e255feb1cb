//! The options for compiling bitcode.

use super::error::{Error, ErrorKind, Result};
use super::response::Expanded;
use super::words;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// How LLVM bitcode inputs are compiled. The default suits most links.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Codegen {
    /// The GPU, such as `gfx942`. By default, the one that the bitcode was compiled for.
    pub gpu: Option<String>,
    /// Target features, such as `+xnack`.
    pub features: Vec<String>,
    /// The optimisation level, 0 to 3. The default is 2.
    pub opt_level: Option<u8>,
    /// The libLLVM to compile with, or its folder. By default `WILD_AMDGPU_LLVM`, or the first that
    /// can read the bitcode: the calling compiler's, ROCm's, or the system's.
    pub llvm: Option<PathBuf>,
    /// How the program is divided into units, which are compiled and cached apart.
    pub split: Split,
    /// Whether functions are inlined across files.
    pub imports: Imports,
    /// The source files whose functions stay calls in other files, by their paths or their names.
    pub(crate) no_imports_from: Vec<glob::Pattern>,
    /// Further options for LLVM, as after `-mllvm`.
    pub arguments: Vec<String>,
    /// Where results are kept for later links.
    pub cache: Cache,
    /// Further caches that are only read, such as one that a team's CI has filled.
    pub read_only_caches: Vec<PathBuf>,
    /// The size beyond which the entries that were used longest ago are removed. If it is left at its
    /// default, a folder keeps any larger size that an earlier link has given it.
    pub cache_bytes: u64,
    /// `cache_bytes` was asked for, even if it equals the default.
    pub(crate) has_cache_size_option: bool,
    /// A command that starts a worker elsewhere, such as `srun -n1 --unbuffered`, as its words. The
    /// worker's own command line is added to it. By default `WILD_AMDGPU_CODEGEN_LAUNCHER`.
    pub launcher: Vec<String>,
    /// The number of workers. By default `WILD_AMDGPU_CODEGEN_JOBS`, or else that of threads.
    pub jobs: Option<std::num::NonZeroUsize>,
    /// The level of code generation, where it differs from that of optimisation.
    pub(crate) backend_level: Option<u8>,
    /// `--lto-partitions` is above 1, so ld.lld would write the optimised module as bitcode and read it again.
    pub(crate) has_partitions: bool,
    /// A pass pipeline in place of the level's.
    pub(crate) passes: Option<String>,
    /// In place of the level's.
    pub(crate) tuning: Option<Tuning>,
    /// The link finishes one file for `--cache-kernels`, so its kernels are to be clang's and not LTO's.
    pub(crate) stands_in_for_clang: bool,
    pub(crate) llvm_warnings: LlvmWarnings,
    /// Device functions are not exported, whatever their visibility.
    pub(crate) internalizes: bool,
    pub(crate) profiles: Vec<Profile>,
    /// Options that LLVM's C API cannot carry out.
    pub(crate) unsupported: Vec<String>,
    /// Open units get our own object linking, even from an LLVM that has one.
    pub(crate) avoids_native_object_linking: bool,
    /// The program is cut wherever it can be, so that small tests reach open units.
    pub(crate) cuts_everywhere: bool,
    pub(crate) prints_slowest_units: bool,
    pub(crate) emit: Emit,
    pub(crate) save_temps: bool,
    pub(crate) explains_recompiles: bool,
    pub(crate) show_progress: bool,
}

/// How bitcode is divided into units.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// Between kernels, and inside a kernel where that saves seconds after an edit.
    #[default]
    Auto,
    /// Only between kernels, so that each is compiled with all that it calls, as under LTO.
    Kernels,
    /// Nowhere. LLVM's own linker joins the modules, which gives whole-program LTO.
    None,
}

/// Which function bodies a unit takes from other files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Imports {
    /// Those that full LTO would inline, so that the kernels are LTO's.
    #[default]
    Auto,
    /// None. An edit compiles only its own file, and the kernels are slower.
    None,
}

/// Where compiled bitcode is cached.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Cache {
    /// `wild-amdgpu` in the user's cache folder.
    #[default]
    User,
    /// This folder, which is made if need be.
    Folder(PathBuf),
    /// Nowhere.
    Off,
}

/// The optimiser's switches that the text of a pipeline cannot set.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Tuning {
    /// Also whether they are interleaved, as in clang.
    pub unrolls_loops: bool,
    pub vectorises_loops: bool,
    /// LLVM's SLP vectoriser.
    pub vectorises_straight_code: bool,
}

impl Tuning {
    /// That of ld.lld.
    pub const fn for_level(level: u8) -> Self {
        Self { unrolls_loops: true, vectorises_loops: level > 1, vectorises_straight_code: level > 1 }
    }
}

/// Which of LLVM's warnings the user gets to see.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LlvmWarnings {
    All,
    /// Not those of clang's `-Wpass-failed`, which say that a pragma or an attribute could not be followed.
    NotOfFailedPasses,
    None,
}

/// What a driver asks of LTO about profiles.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Profile {
    /// From `-fprofile-use`.
    Counts(PathBuf),
    /// From `-fprofile-sample-use`.
    Samples(PathBuf),
    /// From `-fcs-profile-generate`.
    Instrument,
}

/// What becomes of the bitcode. After anything but objects, nothing is linked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Emit {
    #[default]
    Objects,
    Assembly,
    Bitcode,
}

impl Default for Codegen {
    fn default() -> Self {
        Self {
            gpu: None,
            features: Vec::new(),
            opt_level: None,
            llvm: None,
            split: Split::default(),
            imports: Imports::default(),
            no_imports_from: Vec::new(),
            arguments: Vec::new(),
            read_only_caches: Vec::new(),
            cache: Cache::default(),
            cache_bytes: DEFAULT_CACHE_BYTES,
            has_cache_size_option: false,
            launcher: Vec::new(),
            jobs: None,
            backend_level: None,
            has_partitions: false,
            passes: None,
            tuning: None,
            stands_in_for_clang: false,
            llvm_warnings: LlvmWarnings::All,
            internalizes: false,
            profiles: Vec::new(),
            unsupported: Vec::new(),
            avoids_native_object_linking: false,
            cuts_everywhere: false,
            prints_slowest_units: false,
            emit: Emit::default(),
            save_temps: false,
            explains_recompiles: false,
            show_progress: false,
        }
    }
}

const LAUNCHER_VARIABLE: &str = "WILD_AMDGPU_CODEGEN_LAUNCHER";
const JOBS_VARIABLE: &str = "WILD_AMDGPU_CODEGEN_JOBS";
pub const MAX_JOBS: usize = 4096;
pub const DEFAULT_CACHE_BYTES: u64 = 2 << 30;

impl Codegen {
    pub(crate) fn given_cache_bytes(&self) -> Option<u64> {
        (self.has_cache_size_option || self.cache_bytes != DEFAULT_CACHE_BYTES).then_some(self.cache_bytes)
    }

    /// Fills in the launcher and the number of workers from the environment, where they are not given, and
    /// replaces each `@FILE` among LLVM's options with what is in it.
    pub(crate) fn complete(&mut self) -> Result {
        let expanded = Expanded::new(self.arguments.iter().map(Into::into))?.arguments;
        self.arguments = expanded.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
        let bad =
            |variable: &str, problem: &str| Error::new(ErrorKind::Usage, format!("{variable}: {problem}"));
        let text =
            |variable: &str| Some(path_from_environment(variable)?.to_string_lossy().trim().to_owned());
        if let Some(command) = text(LAUNCHER_VARIABLE).filter(|_| self.launcher.is_empty()) {
            self.launcher = words::split_text(&command)
                .ok_or_else(|| bad(LAUNCHER_VARIABLE, "a quote is never closed"))?;
        }
        if let Some(count) = text(JOBS_VARIABLE).filter(|_| self.jobs.is_none()) {
            let jobs = count.parse().ok().filter(|jobs: &std::num::NonZeroUsize| jobs.get() <= MAX_JOBS);
            self.jobs = Some(jobs.ok_or_else(|| {
                bad(JOBS_VARIABLE, &format!("'{count}' is not a number from 1 to {MAX_JOBS}"))
            })?);
        }
        Ok(())
    }
}

/// The folder of the default cache.
pub fn user_cache() -> Option<PathBuf> {
    let configured = path_from_environment("XDG_CACHE_HOME").filter(|folder| folder.is_absolute());
    Some(configured.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("wild-amdgpu"))
}

/// The value of an environment variable, unless it is unset or empty.
pub fn path_from_environment(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

//! The options for compiling bitcode.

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
    /// Whether functions are inlined across files.
    pub imports: Imports,
    /// `llc` from LLVM 23 or later, or a program with its command line. If this or
    /// `WILD_AMDGPU_CODEGEN` names one, it compiles each module on its own, instead of libLLVM.
    pub program: Option<PathBuf>,
    /// Further options for LLVM, as after `-mllvm`.
    pub arguments: Vec<String>,
    /// Where results are kept for later links.
    pub cache: Cache,
    /// The size beyond which the entries that were used longest ago are removed.
    pub cache_bytes: u64,
    /// The level of code generation, where it differs from that of optimisation.
    pub(crate) backend_level: Option<u8>,
    /// Options for libLLVM that `program` must not get, since they steer inlining across modules.
    pub(crate) lto_arguments: Vec<String>,
    /// A pass pipeline in place of the level's.
    pub(crate) passes: Option<String>,
    /// Device functions are not exported, whatever their visibility.
    pub(crate) internalizes: bool,
    /// Options that LLVM's C API cannot carry out.
    pub(crate) unsupported: Vec<String>,
    pub(crate) emit: Emit,
    pub(crate) save_temps: bool,
    pub(crate) explains_recompiles: bool,
    pub(crate) show_progress: bool,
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
            imports: Imports::default(),
            program: None,
            arguments: Vec::new(),
            cache: Cache::default(),
            cache_bytes: 2 << 30,
            backend_level: None,
            lto_arguments: Vec::new(),
            passes: None,
            internalizes: false,
            unsupported: Vec::new(),
            emit: Emit::default(),
            save_temps: false,
            explains_recompiles: false,
            show_progress: false,
        }
    }
}

/// The value of an environment variable, unless it is unset or empty.
pub fn path_from_environment(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from)
}

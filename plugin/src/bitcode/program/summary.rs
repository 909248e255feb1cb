//! What planning needs to know of one module. It depends only on the module and on LLVM, so it is
//! cached, and a link with nothing to compile never loads LLVM.

use super::debug::DebugSummary;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A position in [`ModuleSummary::symbols`].
pub type SymbolIndex = u32;

/// The first half of a BLAKE3 hash.
pub type Digest = [u8; 16];

/// A hash of the name of a file in the debug information, which no other file of the module has.
pub type FileId = u32;

pub type Md5 = [u8; 16];

#[derive(Default, Serialize, Deserialize)]
pub struct ModuleSummary {
    /// The name of the source file, as the compiler was given it.
    pub source: String,
    /// What the module was compiled for, as names and values: the GPU, its modes, and the module
    /// flags on which all modules must agree. A name comes once for each of its values.
    pub target: Vec<(String, String)>,
    /// Functions, variables and aliases in LLVM's order, without intrinsics and LLVM's own arrays.
    /// Those that are not LLVM values come last.
    pub symbols: Vec<Symbol>,
    /// What `llvm.used`, `llvm.compiler.used` and module assembly keep alive.
    pub used: Vec<(SymbolIndex, Keep)>,
    pub structors: Vec<Structor>,
    /// Whether it has `llvm.printf.fmts`.
    pub has_printf_formats: bool,
    /// Why the program cannot be compiled in parts, such as "uses AddressSanitizer", if it cannot.
    pub needs_whole_program: Option<String>,
    /// The first thing in it that the splitter doesn't know, such as "the module flag 'a'".
    pub unknown_ir: Option<String>,
    /// Whether it has the flag `openmp-device`, which turns OpenMPOpt on.
    pub uses_openmp: bool,
    /// The words in its inline assembly that could be symbols.
    pub names_in_assembly: Vec<Vec<u8>>,
    /// Its module-level assembly has `.include` or `.incbin`, so even its symbols can change while it does not.
    pub assembly_reads_files: bool,
    /// Covers all that a unit gets from the module besides definitions, such as its flags.
    pub context_hash: Digest,
    /// The hash of the path and command line that clang has put into some names.
    pub cuid: Option<String>,
    /// Each `DEVICE_INODE` in the names of its OpenMP regions, and what its text has instead.
    pub region_files: Vec<(String, String)>,
    /// The MD5 of each file in the debug information.
    pub checksums: BTreeMap<FileId, Md5>,
    pub debug: DebugSummary,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Symbol {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub kind: Kind,
    pub linkage: Linkage,
    pub visibility: Visibility,
    pub is_in_comdat: bool,
    /// For a local symbol in a comdat: a global one there, with which it stands or falls.
    pub comdat_leader: Option<SymbolIndex>,
    pub unnamed_addr: UnnamedAddr,
    /// The compiler made it for its own use and gave it no name, as it does for OpenMP's source locations.
    pub is_anonymous: bool,
    /// Its section, if `__start_` and `__stop_` symbols could name that.
    pub section: Option<String>,
    /// Covers the declaration that a unit gets if the definition is not in it.
    pub declaration_hash: Digest,
    /// Absent for a declaration.
    pub body: Option<Body>,
}

/// Who must keep a definition that nothing refers to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keep {
    /// `llvm.compiler.used`
    Compiler,
    /// `llvm.used`, which `--gc-sections` honours too.
    Linker,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Function,
    Kernel,
    #[default]
    Variable,
    /// A variable that neither the device nor the host can change.
    Constant,
    /// An LDS variable or a named barrier.
    Lds,
    /// Its one reference is to the definition that it names. A plain alias adds no offset.
    Alias {
        is_plain: bool,
    },
    /// Defined by module assembly.
    Assembly,
    /// What belongs to the file and to none of its definitions: classes, enumerations and printf formats.
    DebugInfo,
}

/// LLVM's linkage types, as far as they differ for a linker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Linkage {
    #[default]
    External,
    Internal,
    /// Local too, and its name means nothing.
    Private,
    /// `weak`, `linkonce` or `extern_weak`.
    Weak,
    WeakOdr,
    LinkOnceOdr,
    Common,
    AvailableExternally,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Visibility {
    #[default]
    Default,
    Hidden,
    Protected,
}

/// Where a symbol's address doesn't matter: nowhere, in this module, or in all.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnnamedAddr {
    #[default]
    None,
    Local,
    Global,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Body {
    /// Instructions for a function, bytes for a variable, and nodes for debug information.
    pub size: u64,
    /// Of a variable, in bytes.
    pub alignment: u64,
    /// Covers the whole definition, with its types, attributes and metadata. It knows the symbols that
    /// the definition uses only by their positions in `references`.
    pub hash: Digest,
    /// Of a function, for the report. It leaves out debug information, and covers the names that it uses.
    pub code_hash: u64,
    pub references: Vec<Reference>,
    pub calls_by_pointer: bool,
    /// It uses something that only the compiler of a closed unit knows.
    pub closed_only: Option<ClosedOnly>,
    pub inlining: Inlining,
    /// LTO would rewrite its signature, or fold its result into its callers.
    pub changes_its_callers: bool,
    /// It has no `ret`.
    pub never_returns: bool,
    /// It copies from memory straight into LDS, as `global_load_lds` does.
    pub copies_to_lds: bool,
    /// Those of its target features that not every GPU has, as bits.
    pub instruction_sets: u32,
    /// The bytes of its local variables.
    pub local_bytes: u64,
    /// Its inline assembly has `.include` or `.incbin`.
    pub reads_files: bool,
    /// Its own and those of the functions inlined into it, as positions among the module's debug variables.
    pub static_locals: Vec<u32>,
    /// The same for types, among the module's scoped types.
    pub local_types: Vec<u32>,
    /// The nodes of debug information that it shares with its neighbours, and that each unit has to parse again.
    pub debug_nodes: u64,
    pub bounds: Bounds,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reference {
    pub symbol: SymbolIndex,
    /// The number of direct calls.
    pub calls: u32,
    /// Whether there is any other use.
    pub takes_address: bool,
    /// Whether any of those does more than load from it.
    pub may_write: bool,
    /// Whether it is called in the first block, or in one that returns.
    pub is_always_called: bool,
    /// As bits, of which the last stands for all the rest: the arguments that in every call are constants, addresses
    /// of local variables, or computed from those and the caller's parameters.
    pub known_arguments: u64,
    /// The arguments that depend on the caller's parameters in that way, in some call.
    pub forwarded_arguments: u64,
    /// Whether some call has a known argument that depends on no parameter.
    pub passes_constant: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClosedOnly {
    /// `llvm.amdgcn.groupstaticsize`, which object linking folds to 0.
    LdsSize,
    /// LDS at an address that is already fixed.
    PlacedLds,
    /// Only LLVM's own object linking can leave the ids to the linker.
    NamedBarrier,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Inlining {
    #[default]
    Allowed,
    Always,
    Never,
    /// `optnone`, as at `-O0`.
    Unoptimised,
}

/// The limits on launches that set the register budget of a kernel, and of all that it calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The upper end of `amdgpu-flat-work-group-size`.
    pub workgroup_size: u32,
    /// The lower end of `amdgpu-waves-per-eu`.
    pub waves_per_eu: u32,
}

/// An entry of `llvm.global_ctors` or `llvm.global_dtors`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Structor {
    pub is_destructor: bool,
    pub priority: u32,
    pub function: SymbolIndex,
    /// The entry counts only if this module's definition of this symbol prevails.
    pub key: Option<SymbolIndex>,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { workgroup_size: crate::gpu::occupancy::MAX_WORKGROUP_SIZE, waves_per_eu: 1 }
    }
}

impl Inlining {
    pub fn is_forbidden(self) -> bool {
        matches!(self, Self::Never | Self::Unoptimised)
    }
}

impl Bounds {
    /// What holds for the launches of both.
    pub fn union(self, other: Self) -> Self {
        Self {
            workgroup_size: self.workgroup_size.max(other.workgroup_size),
            waves_per_eu: self.waves_per_eu.min(other.waves_per_eu),
        }
    }
}

impl Symbol {
    pub fn is_local(&self) -> bool {
        matches!(self.linkage, Linkage::Internal | Linkage::Private)
    }

    /// Whether it takes part in symbol resolution as a definition.
    pub fn is_defined(&self) -> bool {
        self.body.is_some() && self.linkage != Linkage::AvailableExternally
    }

    /// Whether the One Definition Rule makes all its definitions equivalent.
    pub fn is_odr(&self) -> bool {
        matches!(self.linkage, Linkage::WeakOdr | Linkage::LinkOnceOdr | Linkage::AvailableExternally)
    }

    /// Whether whoever needs it has a copy, so that it need not be exported.
    pub fn is_omittable(&self) -> bool {
        let is_read_only = matches!(self.kind, Kind::Function | Kind::Constant);
        self.linkage == Linkage::LinkOnceOdr
            && (self.unnamed_addr == UnnamedAddr::Global
                || self.unnamed_addr == UnnamedAddr::Local && is_read_only)
    }
}

pub fn digest(hasher: &blake3::Hasher) -> Digest {
    *hasher.finalize().as_bytes().first_chunk().expect("a hash has 32 bytes")
}

pub fn digest_of(bytes: &[u8]) -> Digest {
    *blake3::hash(bytes).as_bytes().first_chunk().expect("a hash has 32 bytes")
}

//! What planning needs to know of one module. It depends only on the module and on LLVM, so it is
//! cached, and a link with nothing to compile never loads LLVM.

use serde::{Deserialize, Serialize};

/// A position in [`Summary::symbols`].
pub type SymbolIndex = u32;

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    /// The name of the source file, as the compiler was given it.
    pub source: String,
    /// The `target-cpu` attributes of its functions.
    pub gpus: Vec<String>,
    /// Functions, variables and aliases in LLVM's order, without the `llvm.*` ones. The symbols
    /// that only module assembly mentions come last.
    pub symbols: Vec<Symbol>,
    /// What `llvm.used`, `llvm.compiler.used` and module assembly keep alive.
    pub used: Vec<SymbolIndex>,
    pub structors: Vec<Structor>,
    /// The module flags that choose an ABI, such as `amdhsa_code_object_version`.
    pub abi_flags: Vec<(String, u64)>,
    /// Whether it has `llvm.printf.fmts`.
    pub has_printf_formats: bool,
    /// Why the program cannot be compiled in parts, such as "uses OpenMP", if it cannot.
    pub needs_whole_program: Option<String>,
    /// It asks for a kernel's LDS size, which the compiler doesn't know under object linking.
    pub needs_closed_units: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Symbol {
    pub name: Vec<u8>,
    pub kind: Kind,
    pub linkage: Linkage,
    pub visibility: Visibility,
    pub is_in_comdat: bool,
    pub unnamed_addr: UnnamedAddr,
    /// Absent for a declaration.
    pub body: Option<Body>,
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
}

/// LLVM's linkage types, as far as they differ for a linker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Linkage {
    #[default]
    External,
    Local,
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
    /// Instructions for a function, and bytes for a variable.
    pub size: u64,
    /// A hash of a function's opcodes and numbers.
    pub fingerprint: u64,
    pub references: Vec<Reference>,
    pub calls_by_pointer: bool,
    pub inlining: Inlining,
    pub bounds: Bounds,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reference {
    pub symbol: SymbolIndex,
    /// The number of direct calls.
    pub calls: u32,
    /// Whether there is any other use.
    pub takes_address: bool,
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

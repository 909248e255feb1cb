//! What the symbols of a unit still use after optimisation, and what the unit is then told about the others.

use serde::{Deserialize, Serialize};

/// A position among a unit's [`SymbolUses`].
pub type UseIndex = u32;

/// A function, variable or alias that an optimised unit defines or declares.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SymbolUses {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub is_defined: bool,
    pub is_local: bool,
    pub is_kernel: bool,
    /// It is a device function, or an alias for one.
    pub is_function: bool,
    /// Present for LDS, and zero if that is dynamic.
    pub lds_bytes: Option<u64>,
    pub callees: Vec<UseIndex>,
    /// The symbols that it uses in any other way than to call them.
    pub addresses: Vec<UseIndex>,
    pub calls_by_pointer: bool,
    /// What LLVM has inferred of a function that other units can call.
    pub inferred: Inferred,
    /// Each origin of each generic pointer that it passes in a direct call.
    pub pointer_arguments: Vec<PointerArgument>,
    /// For a kernel with a private array that LLVM might move to LDS: the bytes that the smallest would need there.
    pub promotable_bytes: Option<u64>,
}

/// The names and values of function attributes, such as `noreturn`.
pub type Inferred = Vec<(String, u64)>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PointerArgument {
    pub callee: UseIndex,
    pub parameter: u32,
    pub origin: Origin,
}

/// Where a generic pointer comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Origin {
    AddressSpace(u32),
    /// This parameter of the caller.
    Parameter(u32),
    Unknown,
}

/// What LTO's code generator would know from the rest of the program, by the names of the unit's symbols.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Briefing {
    /// The definitions that no unit needs any more.
    pub dead: Vec<Vec<u8>>,
    /// For callees in other units.
    pub inferred: Vec<(Vec<u8>, Inferred)>,
    /// The address space into which all callers point a generic parameter: the function, the parameter and the space.
    pub address_spaces: Vec<(Vec<u8>, u32, u32)>,
    /// The static LDS of each kernel, which limits its waves and so raises its register budget.
    pub lds_bytes: Vec<(Vec<u8>, u64)>,
}

impl SymbolUses {
    pub fn used(&self) -> impl Iterator<Item = UseIndex> + '_ {
        self.callees.iter().chain(&self.addresses).copied()
    }
}

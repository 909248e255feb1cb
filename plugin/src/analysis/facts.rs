//! What the compiler knows about each function of a unit, and its object doesn't say.

use serde::{Deserialize, Serialize};

/// A function that a unit defines or declares.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FunctionFacts {
    #[serde(with = "serde_bytes")]
    pub name: Vec<u8>,
    pub is_defined: bool,
    pub is_local: bool,
    pub is_kernel: bool,
    /// Code or data holds its address. LLVM's own arrays don't count.
    pub is_address_taken: bool,
    /// It is in one of LLVM's own arrays, such as `llvm.used` or `llvm.global_ctors`.
    pub is_listed: bool,
    pub calls_by_pointer: bool,
    /// Positions in the same list.
    pub callees: Vec<u32>,
    /// What it does without, if other units can call it. Before code generation, that supposes that its
    /// callees in other units need nothing.
    pub attributes: Option<Attributes>,
    /// What its target features say. Where a GPU has the choice, the defaults are wave32 and WGP mode.
    pub asks_for_wave64: bool,
    pub asks_for_cu_mode: bool,
    /// Its own stack frame. This and the next three are known after code generation, in a closed unit.
    pub frame_bytes: u64,
    /// The VGPRs, AGPRs and SGPRs that it names itself, as far as that can be read. They are all zero for a
    /// kernel that calls nothing, since its descriptor has them.
    pub registers: [u32; 3],
    /// LLVM has not placed some LDS that it uses, and has compiled the use to a trap.
    pub has_lds_trap: bool,
    /// The most that realigning the stack can add to its frame.
    pub frame_padding: u64,
    /// Whether it has an `alloca` whose size or count is known only at run time.
    pub has_dynamic_frame: bool,
    /// For a kernel of a closed unit, after code generation: where its LDS variables are, in order.
    pub lds_fields: Vec<LdsField>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LdsField {
    pub address: u64,
    pub size: u64,
    pub owner: LdsOwner,
    /// Other kernels have it too, so this one need not use it.
    pub is_common: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum LdsOwner {
    /// The name in the unit of the variable that the field is, or is a part of.
    Variable(Vec<u8>),
    /// Local variables that code generation has moved to LDS.
    PrivateArrays,
    /// Some variable that the kernel reaches.
    Unknown,
}

/// Keys and values of the attributes that say what a function doesn't need, such as `amdgpu-no-heap-ptr`.
pub type Attributes = Vec<(String, String)>;

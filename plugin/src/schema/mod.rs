//! The kernel report as plain data. These types are the JSON format, field for field.
//!
//! A field with `serde(default)` is one that the report of an earlier release lacks.

pub(crate) mod lines;

use serde::{Deserialize, Serialize};

/// The resources of all the kernels of a link, or of a whole build.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Goes up only if a field is removed or changes its meaning.
    pub schema_version: u32,
    /// The GPU and the features that the code depends on, such as `gfx90a:xnack-`. A build can have
    /// several, with commas between them.
    pub target: String,
    /// The name of the code object's file. It is empty if a build has made several.
    #[serde(default)]
    pub output: String,
    /// Why the link, or its check for regressions, failed.
    pub failure: Option<Failure>,
    /// What has changed since the baseline, if one was given.
    pub comparison: Option<Comparison>,
    /// One for each link.
    #[serde(default)]
    pub code_objects: Vec<CodeObject>,
    /// In input order, link after link.
    pub kernels: Vec<Kernel>,
}

/// What one link has made.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CodeObject {
    /// The GPU and its features.
    pub target: String,
    /// The name of its file, without the random part of a compiler's temporary name.
    pub output: String,
    /// Clang's `-cuid` of each HIP file in it, by which a later build finds the link that makes it again.
    pub compile_ids: Vec<String>,
    /// The functions in the bitcode of its kernels, by which a later link finds what was edited.
    pub definitions: Vec<Definition>,
}

/// A function as the linker got it, in bitcode.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Definition {
    /// Mangled.
    pub name: String,
    /// Its source file.
    pub object: String,
    /// Covers its code, its attributes and the names that it uses, but not its debug information.
    pub hash: String,
    /// Its size in LLVM instructions.
    pub instructions: u64,
    /// The size of its local variables.
    pub local_bytes: u64,
}

/// Why a link failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The cause. It can have several lines.
    pub message: String,
    /// Each limit that a kernel is over, the furthest first.
    pub excesses: Vec<Excess>,
}

/// A limit that a kernel is over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Excess {
    /// A position in the report's kernels.
    pub kernel: usize,
    /// The kernel's field that is too large, such as `lds_bytes`.
    pub resource: String,
    /// The most that it may be.
    pub limit: u64,
    /// What is wrong, as the rest of a sentence that starts with the kernel's name.
    pub message: String,
}

/// How the kernels differ from those of a baseline. They are matched by their mangled names, without the
/// suffix that the compiler gives a `static` kernel.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Comparison {
    /// The baseline's path.
    pub baseline: String,
    /// The worst first.
    pub changed: Vec<KernelChange>,
    /// The demangled names of the kernels that only this link has.
    pub added: Vec<String>,
    /// The demangled names of the kernels that only the baseline has.
    pub removed: Vec<String>,
    /// The number of kernels that are the same in both.
    pub unchanged: usize,
    /// If the baseline is a code object: the positions of the kernels that have its very instructions, apart
    /// from addresses, in themselves and in all that they can call.
    pub same_code: Option<Vec<usize>>,
    /// The baseline's code has no symbols, so `same_code` could not be found.
    pub baseline_is_stripped: bool,
    /// The number of the baseline's kernels that are in code objects which were not linked again.
    pub not_linked: usize,
}

/// How one kernel differs from the baseline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelChange {
    /// A position in the report's kernels.
    pub kernel: usize,
    /// The mangled name.
    pub name: String,
    /// The name as written in the source.
    pub demangled_name: String,
    /// Whether any of its changes is a regression.
    pub is_regression: bool,
    /// The figures that differ.
    pub changes: Vec<Change>,
    /// The hidden arguments that only this link gives it.
    pub hidden_arguments_added: Vec<String>,
    /// The hidden arguments that only the baseline gives it.
    pub hidden_arguments_removed: Vec<String>,
}

/// One figure of a kernel that differs from the baseline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// The kernel's field, such as `vgprs`. `dynamic_stack` counts as 0 or 1, and
    /// `execution_mode` as 1 if it is generic.
    pub resource: String,
    /// In the baseline.
    pub before: u64,
    /// In this link.
    pub after: u64,
    /// The kernel loses a wave, gets a smaller workgroup limit or a dynamic stack, falls back to generic
    /// mode, or starts to use scratch or to spill, or does either by over a quarter more.
    pub is_regression: bool,
    /// For a change for the worse, the function or the variables behind it, where the link knows.
    pub cause: Option<String>,
}

/// One kernel's resources. The counts are those in the code object's metadata.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Kernel {
    /// The mangled name.
    pub name: String,
    /// The name as written in the source.
    pub demangled_name: String,
    /// The input that it came from.
    pub object: String,
    /// A position in the report's code objects.
    #[serde(default)]
    pub code_object: usize,
    /// The compiler saw all its code, and added up its figures itself.
    pub whole_program: bool,
    /// For a kernel of an open unit, whose code can differ from LTO's: why the unit is open.
    pub open_reason: Option<String>,
    /// For an OpenMP target region, how it is launched. Absent if the link has failed.
    pub execution_mode: Option<ExecutionMode>,
    /// The size of its own instructions, without those of its callees. Absent if the link has failed.
    pub code_bytes: Option<u64>,
    /// The fixed LDS size: `lds_used_bytes` plus `lds_gap_bytes`.
    pub lds_bytes: u64,
    /// LDS in variables, and `lds_reserved_bytes`.
    pub lds_used_bytes: u64,
    /// LDS lost to alignment, and to making room for other kernels' variables.
    pub lds_gap_bytes: u64,
    /// LDS from address 0 that the compiler laid out itself.
    pub lds_reserved_bytes: u64,
    /// Vector registers, with the AGPRs where they share a register file.
    pub vgprs: u32,
    /// Accumulation registers.
    pub agprs: u32,
    /// Scalar registers, with those that the hardware takes.
    pub sgprs: u32,
    /// The VGPRs that its own body spills. LLVM states no spills for a function that stays a call.
    #[serde(default)]
    pub vgpr_spills: u32,
    /// The same for SGPRs.
    #[serde(default)]
    pub sgpr_spills: u32,
    /// The fixed stack of each work-item.
    pub scratch_bytes: u64,
    /// Whether the stack can grow beyond `scratch_bytes`.
    pub dynamic_stack: bool,
    /// The highest named barrier id.
    pub named_barriers: u64,
    /// 32 or 64.
    pub wave_size: u32,
    /// Whether a workgroup runs on half of a workgroup processor.
    pub cu_mode: bool,
    /// The size that `waves_per_eu` assumes: the required one, or else the largest allowed.
    pub workgroup_size: u32,
    /// The occupancy, with no dynamic LDS.
    pub waves_per_eu: u32,
    /// Everything that keeps `waves_per_eu` from being higher.
    pub limited_by: Vec<Limit>,
    /// Absent if no saving would raise `waves_per_eu`.
    pub to_gain_a_wave: Option<Savings>,
    /// Its hidden arguments, such as `hidden_hostcall_buffer`, without those for the launch's geometry.
    #[serde(default)]
    pub hidden_arguments: Vec<String>,
    /// For a kernel of a closed unit, the LDS variables that its source code reaches. The compiler
    /// has laid them out, and may have removed some.
    #[serde(default)]
    pub declared_lds: Vec<Declaration>,
    /// Absent for a kernel of an object without records, or if explanations were not asked for.
    pub causes: Option<Causes>,
    /// From bitcode: the kernel itself and what was inlined into it or removed, as positions in its code
    /// object's definitions.
    #[serde(default)]
    pub body_definitions: Vec<usize>,
    /// The same for the functions that stay calls, and for all that those reach.
    #[serde(default)]
    pub callee_definitions: Vec<usize>,
}

/// How an OpenMP kernel runs its region.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ExecutionMode {
    /// All threads run it from the start.
    Spmd,
    /// It was written for generic mode, and the optimiser has made it SPMD.
    MadeSpmd,
    /// One thread runs it, and the others wait to be given parallel work. This is the slow mode.
    Generic,
    /// It does without the runtime, by `ompx_bare`.
    Bare,
}

/// An LDS variable as the source declares it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Declaration {
    /// Demangled.
    pub name: String,
    /// Its source file.
    pub object: String,
    /// In bytes.
    pub size: u64,
}

/// Something that limits occupancy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// The GPU holds no more waves.
    Hardware,
    /// No further whole workgroup fits.
    WorkgroupSize,
    /// The fixed LDS size.
    Lds,
    /// Vector registers.
    Vgprs,
    /// Scalar registers.
    Sgprs,
    /// The compiler padded the register counts to enforce `amdgpu-waves-per-eu`.
    WavesPerEuAttribute,
}

/// What must be saved, all of it together, for at least one more wave per EU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Savings {
    /// Bytes off the fixed LDS size.
    pub lds_bytes: u64,
    /// Vector registers.
    pub vgprs: u32,
    /// Scalar registers.
    pub sgprs: u32,
}

/// Where a kernel's resources come from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Causes {
    /// The nearest function with the most architectural VGPRs.
    pub vgprs: Option<Cause>,
    /// The nearest function with the most AGPRs.
    pub agprs: Option<Cause>,
    /// The nearest function with the most SGPRs.
    pub sgprs: Option<Cause>,
    /// The calls that need the most stack. Of a cycle, only the largest frame is counted.
    pub deepest_stack: Option<Chain>,
    /// Why the stack is dynamic.
    pub dynamic_stack: Option<DynamicStack>,
    /// In address order.
    pub lds_variables: Vec<Variable>,
    /// In id order. `address` is the first id, and `size` is the number of ids.
    pub named_barriers: Vec<Variable>,
    /// For a kernel from bitcode, the largest functions that became part of its own body.
    #[serde(default)]
    pub inlined: Vec<Inlined>,
}

/// A function that a kernel's source calls, and that the optimiser has inlined or removed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Inlined {
    /// Demangled.
    pub name: String,
    /// Its source file.
    pub object: String,
    /// Its size before the link, in LLVM instructions.
    pub instructions: u64,
}

/// The function that sets a register count.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cause {
    /// The function's own count.
    pub count: u32,
    /// From the kernel to the function.
    pub chain: Chain,
}

/// The reason for a dynamic stack.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DynamicStack {
    /// From the kernel to a function that is recursive, or that sizes its frame at run time.
    pub chain: Chain,
    /// From that function back to itself, if it is recursive.
    pub cycle: Option<Chain>,
}

/// An LDS variable or a named barrier, as one kernel sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Variable {
    /// Demangled.
    pub name: String,
    /// The input with its largest declaration.
    pub object: String,
    /// Its offset in LDS.
    pub address: u64,
    /// Zero for a dynamic array.
    pub size: u64,
    /// From the kernel to the nearest function that uses it. Absent if no record says who does,
    /// so that every kernel has to make room for it.
    pub chain: Option<Chain>,
}

/// A path through the call graph.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Chain {
    /// Each calls the next.
    pub functions: Vec<Function>,
    /// How many functions of a long chain are left out, between the first and the second.
    pub omitted: u32,
}

/// A function in a chain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Function {
    /// Demangled.
    pub name: String,
    /// The input that it came from.
    pub object: String,
    /// Whether the one before calls it through a pointer.
    pub indirect: bool,
    /// Its own stack frame.
    pub frame_bytes: u64,
}

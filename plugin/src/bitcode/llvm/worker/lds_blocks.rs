//! Reads where LLVM has put the LDS of a closed unit's kernels, for the report.
//!
//! `AMDGPULowerModuleLDSPass` gathers the variables into two structures. One is at address 0 in all the
//! kernels that need it, and the other is the kernel's own, and comes next. The fields have no names.

use super::ffi::{Module, Variable};
use crate::bitcode::llvm::protocol::{FunctionFacts, LdsField};
use hashbrown::HashMap;

const MODULE_BLOCK: &[u8] = b"llvm.amdgcn.module.lds";
/// Where the kernel's own structure ends.
pub const LDS_SIZE: &str = "amdgpu-lds-size";

/// `module` has been through code generation.
pub fn note_fields(module: &Module, functions: &mut [FunctionFacts]) {
    let blocks: HashMap<_, _> =
        module.variables().filter(|it| it.is_lds()).map(|it| (it.name(), it)).collect();
    if blocks.is_empty() {
        return;
    }
    let kernels: HashMap<_, _> =
        module.functions().filter(|it| it.is_kernel()).map(|it| (it.name(), it)).collect();
    let size_of = |block: Option<Variable>| block.map_or(0, |it| module.size_of(it));
    for facts in functions {
        let Some(kernel) = kernels.get(&facts.name) else { continue };
        let Some(end) = kernel.string_attribute(LDS_SIZE) else { continue };
        let end: u64 = end.split(',').next().and_then(|it| it.parse().ok()).unwrap_or(0);
        let own = blocks.get(&[b"llvm.amdgcn.kernel.", &facts.name[..], b".lds"].concat()).copied();
        let shared = blocks.get(MODULE_BLOCK).copied().filter(|&it| end >= module.size_of(it) + size_of(own));
        let own_address = size_of(shared).next_multiple_of(own.map_or(1, |it| module.alignment_of(it)));
        facts.lds_fields.extend(shared.into_iter().flat_map(|it| fields(module, it, 0, true)));
        facts.lds_fields.extend(own.into_iter().flat_map(|it| fields(module, it, own_address, false)));
    }
}

fn fields(module: &Module, block: Variable, address: u64, is_shared: bool) -> Vec<LdsField> {
    let fields = module.fields_of(block.value_type()).into_iter();
    fields.map(|(offset, size)| LdsField { address: address + offset, size, is_shared }).collect()
}

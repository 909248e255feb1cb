//! Finds where LLVM has put the LDS of a closed unit's kernels, for the report.
//!
//! `AMDGPULowerModuleLDSPass` gathers the variables into two structures. One is at address 0 in all the
//! kernels that need it, and the other is the kernel's own, and comes next. The fields have no names, and the
//! pass runs in the middle of LTO's pipeline, after variables have been removed or split. So before the
//! optimiser, each load and store gets its variable's name as metadata, which no pass acts on: one that merges or
//! rewrites an access drops it. Afterwards, a field belongs to the variable that its accesses name.
//!
//! Code generation can then move private arrays to LDS. Those come last.

use super::ffi::{Function, Instruction, Module, Outcome, TargetMachine, Value, Variable};
use crate::analysis::facts::LdsOwner;
use crate::bitcode::llvm::protocol::{FunctionFacts, LdsField};
use crate::model::walk::reachable;
use hashbrown::{HashMap, HashSet};

const MODULE_BLOCK: &[u8] = b"llvm.amdgcn.module.lds";
const LOWERING: &str = "amdgpu-lower-module-lds";
const TAG: &str = "wild-amdgpu.lds";
/// Where the kernel's own structure ends.
pub const LDS_SIZE: &str = "amdgpu-lds-size";

pub struct Layout {
    /// By the kernel's name.
    fields: HashMap<Vec<u8>, Vec<LdsField>>,
    /// The names of the variables that were in no structure before code generation.
    loose_before: HashSet<Vec<u8>>,
}

/// The LDS variables of a fixed size that are in no structure.
fn loose_variables(module: &Module) -> impl Iterator<Item = Variable<'_>> {
    module.variables().filter(|variable| {
        let is_fixed = variable.is_lds() && !variable.is_declaration() && !variable.is_named_barrier();
        is_fixed && !variable.name().starts_with(b"llvm.")
    })
}

/// The loads, stores and atomic operations whose address is a pointer plus any offset.
fn accesses(pointer: Value<'_>) -> Vec<Instruction<'_>> {
    let derived = reachable([pointer], |base: Value| {
        base.users().filter(|user| user.is_offset_pointer() || user.is_address_space_cast())
    });
    let mut found = Vec::new();
    for address in derived.nodes {
        let users = address.users().filter_map(Value::as_instruction);
        found.extend(users.filter(|user| user.accessed_pointer() == Some(address)));
    }
    found
}

/// A tag stays, since a piece that the optimiser has split off a variable has a name of its own.
pub fn tag_accesses(module: &Module) {
    for variable in loose_variables(module) {
        let name = variable.name();
        for access in accesses(variable.value()).into_iter().filter(|access| access.tag(TAG).is_none()) {
            access.set_tag(TAG, &name);
        }
    }
}

impl Layout {
    /// For a module that is about to have its code generated. If that is to gather the variables, as it does in
    /// LLVM 18 and outside LTO's pipeline, the pass is run on a copy.
    pub fn read(module: &Module, target: &TargetMachine) -> Outcome<Self> {
        let loose_before: HashSet<_> = loose_variables(module).map(|variable| variable.name()).collect();
        let is_lowered = module.functions().any(|function| function.string_attribute(LDS_SIZE).is_some());
        if is_lowered || loose_before.is_empty() {
            return Ok(Self { fields: Self::fields_by_kernel(module), loose_before });
        }
        let mut copy = Module::read(&module.to_bitcode())?;
        tag_accesses(&copy);
        target.run_passes(&mut copy, LOWERING)?;
        Ok(Self { fields: Self::fields_by_kernel(&copy), loose_before })
    }

    fn fields_by_kernel(module: &Module) -> HashMap<Vec<u8>, Vec<LdsField>> {
        let lds = module.variables().filter(|variable| variable.is_lds());
        let blocks: HashMap<_, _> = lds.map(|block| (block.name(), block)).collect();
        let shared = blocks.get(MODULE_BLOCK).copied();
        // A field of that block can be there for other kernels alone, so a nameless one says nothing.
        let mut shared_fields = shared.map(|block| fields(module, block, 0)).unwrap_or_default();
        shared_fields.retain(|field| field.owner != LdsOwner::Unknown);
        // The pass makes each kernel that has the block mention it.
        let with_shared: HashSet<Function> = shared.into_iter().flat_map(users).collect();

        let mut by_kernel = HashMap::new();
        for kernel in module.functions().filter(|function| function.is_kernel()) {
            let mut all = Vec::new();
            let mut end = 0;
            if let Some(block) = shared.filter(|_| with_shared.contains(&kernel)) {
                all.clone_from(&shared_fields);
                end = module.size_of(block);
            }
            if let Some(&own) = blocks.get(&[b"llvm.amdgcn.kernel.", &kernel.name()[..], b".lds"].concat()) {
                all.extend(fields(module, own, end.next_multiple_of(module.alignment_of(own))));
            }
            by_kernel.insert(kernel.name(), all);
        }
        by_kernel
    }

    /// `module` has been through code generation, so any new variable outside the structures is a private array.
    pub fn note(mut self, module: &Module, functions: &mut [FunctionFacts]) {
        let mut loose_by_user = HashMap::<Function, Vec<Variable>>::new();
        for variable in loose_variables(module) {
            for user in users(variable).collect::<HashSet<_>>() {
                loose_by_user.entry(user).or_default().push(variable);
            }
        }
        for (kernel, arrays) in loose_by_user {
            if arrays.iter().all(|array| !self.loose_before.contains(&array.name())) {
                self.fields.entry(kernel.name()).or_default().extend(private_arrays(module, kernel, &arrays));
            }
        }
        // An option can turn the pass off, and then the copy's layout is not the real one.
        for kernel in module.functions().filter(|function| function.string_attribute(LDS_SIZE).is_none()) {
            if let Some(fields) = self.fields.get_mut(&kernel.name()) {
                fields.retain(|field| field.owner == LdsOwner::PrivateArrays);
            }
        }
        for function in functions {
            function.lds_fields = self.fields.remove(&function.name).unwrap_or_default();
        }
    }
}

/// The functions whose instructions name a variable itself, with repeats.
fn users(variable: Variable<'_>) -> impl Iterator<Item = Function<'_>> {
    variable.users().filter_map(Value::as_instruction).map(Instruction::function)
}

/// Without padding, which nothing refers to.
fn fields(module: &Module, block: Variable, address: u64) -> Vec<LdsField> {
    let extents = module.fields_of(block.value_type());
    let mut names_by_field = vec![None::<HashSet<Vec<u8>>>; extents.len()];
    for user in block.users() {
        // The pass selects a field with a constant, by its index or by its offset. Any other use is one of the
        // first field, even if it leads to that field's end.
        let indexes: Vec<Option<u64>> = user.operands().skip(1).map(Value::number).collect();
        let indexed_type = user.indexed_type().filter(|_| user.as_instruction().is_none());
        let field = match (indexed_type, &indexes[..]) {
            (Some(kind), [Some(0), Some(index), ..]) if kind == block.value_type() => Some(*index as usize),
            (Some(kind), [Some(offset)]) if kind.integer_bits() == Some(8) => {
                extents.iter().position(|(start, size)| (*start..start + size).contains(offset))
            }
            _ => Some(0),
        };
        let Some(names) = field.and_then(|field| names_by_field.get_mut(field)) else { continue };
        let names = names.get_or_insert_default();
        if user.is_offset_pointer() || user.is_address_space_cast() {
            names.extend(accesses(user).into_iter().filter_map(|access| access.tag(TAG)));
        } else if let Some(access) =
            user.as_instruction().filter(|user| user.accessed_pointer() == Some(block.value()))
        {
            names.extend(access.tag(TAG));
        }
    }

    let mut fields = Vec::new();
    for ((offset, size), names) in extents.into_iter().zip(names_by_field) {
        let Some(names) = names else { continue };
        let is_agreed = names.len() == 1;
        let owner =
            names.into_iter().next().filter(|_| is_agreed).map_or(LdsOwner::Unknown, LdsOwner::Variable);
        let is_common = block.name() == MODULE_BLOCK;
        fields.push(LdsField { address: address + offset, size, owner, is_common });
    }
    fields
}

/// They are placed in the order in which instruction selection meets them, so they are one field, and only if
/// no order would need padding.
fn private_arrays(module: &Module, kernel: Function, arrays: &[Variable]) -> Option<LdsField> {
    let stated = kernel.string_attribute(LDS_SIZE).unwrap_or("0".into());
    let end: u64 = stated.split(',').next()?.parse().ok()?;
    let alignments = || arrays.iter().map(|&array| module.alignment_of(array));
    let sizes = || arrays.iter().map(|&array| module.size_of(array));
    let address = end.next_multiple_of(alignments().min()?);
    let strictest = alignments().max()?;
    let is_packed = sizes().chain([address]).all(|bytes| bytes.is_multiple_of(strictest));
    is_packed.then(|| LdsField {
        address,
        size: sizes().sum(),
        owner: LdsOwner::PrivateArrays,
        is_common: false,
    })
}

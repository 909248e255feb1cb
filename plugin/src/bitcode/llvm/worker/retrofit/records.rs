//! Writes the `.amdgpu.info` records that LLVM 23 would: <https://llvm.org/docs/AMDGPUUsage.html#amdgpu-info>.

use super::lds::{LdsVariable, Users};
use super::object::Rewriter;
use super::scaffold::WITNESS;
use crate::analysis::resources::{Resources, total_sgprs};
use crate::base::ids::SymbolId;
use crate::base::text::text;
use crate::bitcode::llvm::worker::facts;
use crate::bitcode::llvm::worker::ffi::{FunctionType, Module, Outcome};
use crate::bitcode::llvm::worker::frames::Frames;
use crate::elf::descriptor::{self, Descriptor};
use crate::elf::file::ObjectFile;
use crate::elf::metadata::{Entry, Metadata};
use crate::elf::records::{Flags, Record, Reference, Writer};
use crate::elf::require;
use crate::gpu::{Agprs, Target};
use crate::model::needs::{Needs, Traits};
use hashbrown::HashMap;
use std::collections::BTreeSet;

/// What a function's records say that can be read from the module.
pub struct Described {
    name: Vec<u8>,
    is_defined: bool,
    is_kernel: bool,
    has_dynamic_stack: bool,
    callees: BTreeSet<Vec<u8>>,
    variables: Vec<Vec<u8>>,
    called_type_ids: BTreeSet<Vec<u8>>,
    /// Present if its address is taken.
    type_id: Option<Vec<u8>>,
}

pub fn describe(module: &Module, variables: &[(LdsVariable, Users)]) -> Vec<Described> {
    let mut described = Vec::new();
    for (function, facts) in facts::functions(module).into_iter().zip(facts::describe(module)) {
        let mut callees = BTreeSet::new();
        let mut called_type_ids = BTreeSet::new();
        for call in function.instructions().filter_map(|instruction| instruction.as_call()) {
            if facts::is_pointer_call(call) {
                called_type_ids.insert(type_id(module, call.called_type()));
            } else if facts::direct_callee(call).is_some_and(|callee| !callee.is_intrinsic()) {
                callees.insert(call.callee().name());
            }
        }
        let used = variables.iter().filter(|(_, users)| users.contains(&function));
        let is_taken = facts.is_address_taken && !facts.is_kernel;
        described.push(Described {
            name: facts.name,
            is_defined: facts.is_defined,
            is_kernel: facts.is_kernel,
            has_dynamic_stack: facts.has_dynamic_frame,
            callees,
            variables: used.map(|(variable, _)| variable.name.clone()).collect(),
            called_type_ids,
            type_id: is_taken.then(|| type_id(module, function.function_type())),
        });
    }
    described
}

/// The result and then each parameter: `v` for void, `l` for two words, and otherwise an `i` for each word.
/// Variable arguments are passed by a pointer.
fn type_id(module: &Module, function_type: FunctionType) -> Vec<u8> {
    let mut letters = Vec::new();
    for part in [function_type.result()].into_iter().chain(function_type.parameters()) {
        match module.bits_of_type(part).div_ceil(32) {
            _ if part.is_void() => letters.push(b'v'),
            2 => letters.push(b'l'),
            words => letters.extend(b"i".repeat(words as usize)),
        }
    }
    if function_type.is_variadic() {
        letters.push(b'l');
    }
    letters
}

/// `file` is the object as LLVM wrote it, with the witnesses.
pub fn add(
    object: &mut Rewriter,
    file: &ObjectFile,
    functions: &[Described],
    variables: &[LdsVariable],
    frames: &Frames,
) -> Outcome<()> {
    let target = Target::of(file.header)?;
    let metadata = Metadata::read(file)?;
    let stated = StatedKernels {
        file,
        entries: metadata.entries.iter().map(|entry| (entry.symbol, entry)).collect(),
        symbols: file.all_symbols().map(|(index, _)| (file.symbol_name(index), index)).collect(),
    };
    let reference = |name: &[u8]| Some(Reference { symbol: object.symbol(name)?, addend: 0 });
    let mut writer = Writer::default();
    for function in functions {
        // Code generation can drop a function, or the last use of one.
        let Some(subject) = reference(&function.name) else {
            require!(frames.of(&function.name).is_err(), "it gives '{}' no symbol", text(&function.name));
            continue;
        };
        if function.is_defined || function.type_id.is_some() {
            writer.add(Record::Function(subject));
        }
        if function.is_defined {
            add_own_needs(&mut writer, function, &stated, frames, &target)?;
            for variable in function.variables.iter().filter_map(|name| reference(name)) {
                writer.add(Record::Uses(variable));
            }
            for callee in function.callees.iter().filter_map(|name| reference(name)) {
                writer.add(Record::Calls(callee));
            }
            for type_id in &function.called_type_ids {
                writer.add(Record::CallsIndirectly(type_id));
            }
        }
        if let Some(type_id) = &function.type_id {
            writer.add(Record::AddressTaken(type_id));
        }
    }
    // In a link with no record of any use, every kernel would make room for every variable.
    for variable in variables.iter().filter(|variable| !variable.is_used) {
        if let Some(itself) = reference(&variable.name) {
            writer.add(Record::Function(itself));
            writer.add(Record::Uses(itself));
        }
    }
    object.add_records(writer);
    Ok(())
}

/// What LLVM has stated for the real kernels and for the witnesses, by the names of their descriptors.
struct StatedKernels<'a> {
    file: &'a ObjectFile<'a>,
    entries: HashMap<&'a [u8], &'a Entry<'a>>,
    symbols: HashMap<&'a [u8], SymbolId>,
}

impl StatedKernels<'_> {
    fn of(&self, kernel: &[u8]) -> Option<(&Entry<'_>, Descriptor)> {
        let name = [kernel, descriptor::SUFFIX].concat();
        let address = self.file.address_of(*self.symbols.get(&name[..])?, 0)?;
        let bytes = self.file.contents(address.section).get(address.offset as usize..)?.first_chunk()?;
        Some((self.entries.get(&name[..])?, Descriptor(*bytes)))
    }
}

/// Adds the records of a function's registers and frame.
fn add_own_needs(
    writer: &mut Writer,
    function: &Described,
    stated: &StatedKernels,
    frames: &Frames,
    target: &Target,
) -> Outcome<()> {
    let kernel = [if function.is_kernel { b"" } else { WITNESS }, &function.name].concat();
    let Some((entry, descriptor)) = stated.of(&kernel) else {
        return Err(format!("LLVM states no resources for '{}'", text(&function.name)));
    };
    let needs = stated_needs(target, entry, &descriptor, !function.is_kernel);
    let frame = padded_frame(function, &kernel, frames, needs.stack, &descriptor, target)?;
    let mut flags = Flags::VCC | Flags::FLAT_SCRATCH;
    flags.set(Flags::DYNAMIC_STACK, function.has_dynamic_stack);
    writer.add(Record::Flags(flags));
    writer.add(Record::Sgprs(needs.sgprs));
    writer.add(Record::Vgprs(needs.vgprs));
    writer.add(Record::Agprs(needs.agprs));
    writer.add(Record::Frame(frame.try_into().unwrap_or(u32::MAX)));
    Ok(())
}

/// `kernel` is the function's witness, or the function itself. Its stack of `stated_stack` bytes has the
/// witness's frame, then the function's with its padding, and then the callees'.
fn padded_frame(
    function: &Described,
    kernel: &[u8],
    frames: &Frames,
    stated_stack: u64,
    descriptor: &Descriptor,
    target: &Target,
) -> Outcome<u64> {
    let frame = frames.of(&function.name)?;
    let witness_bytes = if function.is_kernel { 0 } else { frames.of(kernel)?.bytes };
    let unexplained = stated_stack.saturating_sub(witness_bytes + frame.bytes);
    // For a dynamic stack, LLVM can add a guess.
    let is_exact = target.can_state_dynamic_stack() && descriptor.get(descriptor::DYNAMIC_STACK) == 0;
    if is_exact && function.callees.is_empty() && unexplained > frame.most_padding {
        return Err(format!(
            "it gives '{}' {} bytes of stack, but a frame of only {}",
            text(&function.name),
            stated_stack - witness_bytes,
            frame.bytes
        ));
    }
    Ok(frame.bytes + frame.most_padding.min(unexplained))
}

/// A kernel's counts without the SGPRs that it is certain to have for the hardware, which the pass adds again.
fn stated_needs(target: &Target, entry: &Entry, descriptor: &Descriptor, uses_vcc: bool) -> Needs {
    let Resources { vgprs, agprs, sgprs, scratch, .. } =
        Resources::as_stated(target, descriptor, Some(entry));
    let mut traits = Traits::empty();
    traits.set(Traits::VCC, uses_vcc);
    traits.set(Traits::FLAT_SCRATCH, descriptor.get(descriptor::FLAT_SCRATCH_INIT) == 1);
    let extra_sgprs =
        if target.gpu.sgpr_init_bug { 0 } else { total_sgprs(target, &Needs { traits, ..Needs::default() }) };
    Needs {
        sgprs: sgprs.saturating_sub(extra_sgprs).min(target.gpu.addressable_sgprs),
        vgprs: if target.gpu.agprs == Agprs::Unified { vgprs - agprs } else { vgprs },
        agprs,
        traits,
        stack: scratch,
    }
}

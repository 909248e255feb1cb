//! Summarises one definition, in one walk over its instructions or its initialiser.
//!
//! The planner keeps a callee with its callers if LTO would fit it to their arguments. So the walk follows which
//! values are *known*: constants, addresses of local variables, and what is computed from those and from
//! parameters alone. Whether a parameter is known depends on the callers, which only the planner sees.

use super::ffi::{Call, Function, Instruction, Module, Value};
use crate::bitcode::program::summary::{Body, Bounds, ClosedOnly, Inlining, Reference, SymbolIndex};
use hashbrown::{HashMap, HashSet};

pub const WORKGROUP_SIZE: &str = "amdgpu-flat-work-group-size";
pub const WAVES_PER_EU: &str = "amdgpu-waves-per-eu";
/// `AMDGPURemoveIncompatibleFunctions` removes a function that asks for one of these on a GPU without it.
const INSTRUCTION_SETS: [&str; 20] = [
    "+16-bit-insts",
    "+dot1-insts",
    "+dot2-insts",
    "+dot3-insts",
    "+dot4-insts",
    "+dot5-insts",
    "+dot6-insts",
    "+dot7-insts",
    "+dot8-insts",
    "+dpp",
    "+extended-image-insts",
    "+gfx8-insts",
    "+gfx9-insts",
    "+gfx10-insts",
    "+gfx11-insts",
    "+gfx12-insts",
    "+gws",
    "+s-memrealtime",
    "+s-memtime-inst",
    "+wavefrontsize32",
];
/// The address spaces of the buffer pointers that the code generator rewrites in all of a module's signatures.
const FAT_POINTER_SPACES: [u32; 2] = [7, 9];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Known {
    Always,
    /// It is computed from the function's parameters.
    IfForwarded,
}

pub struct Walk<'a, 'module> {
    module: &'module Module,
    indexes: &'a HashMap<Value<'module>, SymbolIndex>,
    /// Collects the inline assembly of the whole module.
    assembly: &'a mut HashSet<Value<'module>>,
    pub body: Body,
    /// Where each symbol is in `body.references`.
    positions: HashMap<SymbolIndex, usize>,
    /// Each with whether it may be written through.
    seen_constants: HashSet<(Value<'module>, bool)>,
    /// The parameters and instructions that are known.
    known: HashMap<Value<'module>, Known>,
}

/// Whether an intrinsic copies from memory straight into LDS, such as `llvm.amdgcn.global.load.lds`.
pub fn copies_to_lds(intrinsic: &[u8]) -> bool {
    let Some(name) = intrinsic.strip_prefix(b"llvm.amdgcn.") else { return false };
    let has_word = |word: &[u8]| name.split(|&byte| byte == b'.').any(|part| part == word);
    has_word(b"load") && has_word(b"lds")
}

impl<'a, 'module> Walk<'a, 'module> {
    pub fn new(
        module: &'module Module,
        indexes: &'a HashMap<Value<'module>, SymbolIndex>,
        assembly: &'a mut HashSet<Value<'module>>,
    ) -> Self {
        Self {
            module,
            indexes,
            assembly,
            body: Body::default(),
            positions: HashMap::new(),
            seen_constants: HashSet::new(),
            known: HashMap::new(),
        }
    }

    pub fn function(&mut self, function: Function<'module>) {
        if !function.is_kernel() {
            self.known.extend(function.parameters().map(|parameter| (parameter, Known::IfForwarded)));
        }
        for instruction in function.instructions() {
            self.instruction(instruction);
        }
        if let Some(personality) = function.personality() {
            self.constant(personality);
        }
        self.body.changes_its_callers = changes_its_callers(function);
        let mut ends = function.blocks().filter_map(|block| block.terminator());
        self.body.never_returns = !ends.any(|end| end.is_return());
        self.attributes(function);
    }

    fn known(&self, value: Value<'module>) -> Option<Known> {
        if value.is_instruction() || value.is_argument() {
            self.known.get(&value).copied()
        } else {
            Some(Known::Always)
        }
    }

    /// Of a value that is computed from these.
    fn all_known(&self, operands: impl Iterator<Item = Value<'module>>) -> Option<Known> {
        let mut all = None;
        for operand in operands {
            all = all.max(Some(self.known(operand)?));
        }
        all
    }

    fn instruction(&mut self, instruction: Instruction<'module>) {
        let known = if let Some(call) = instruction.as_call() {
            let callee = call.callee();
            let is_intrinsic = callee.is_function() && !self.indexes.contains_key(&callee);
            let intrinsic = if is_intrinsic { callee.name() } else { Vec::new() };
            // These generate no code.
            if intrinsic.starts_with(b"llvm.dbg.") || intrinsic.starts_with(b"llvm.lifetime.") {
                return;
            }
            if intrinsic == b"llvm.amdgcn.groupstaticsize" {
                self.body.closed_only = Some(ClosedOnly::LdsSize);
            }
            self.body.copies_to_lds |= copies_to_lds(&intrinsic);
            if !is_intrinsic {
                self.call(call);
            }
            call.arguments().for_each(|argument| self.constant(argument));
            self.all_known(call.arguments()).filter(|_| is_intrinsic)
        } else {
            for operand in instruction.operands().filter(|operand| operand.is_constant_value()) {
                self.addresses_in(operand, !operand.is_pointer() || !only_loads(instruction.value()));
            }
            self.all_known(instruction.operands()).filter(|_| !instruction.is_load())
        };
        self.body.size += 1;
        if let Some(known) = known {
            self.known.insert(instruction.value(), known);
        }
        if let Some(alloca) = instruction.as_alloca() {
            let bytes =
                self.module.size_of_type(alloca.allocated_type()).saturating_mul(alloca.count().unwrap_or(0));
            self.body.local_bytes = self.body.local_bytes.saturating_add(bytes);
        }
    }

    fn call(&mut self, call: Call<'module>) {
        let callee = call.callee();
        let mut constant = 0;
        let mut forwarded = 0;
        for (position, argument) in call.arguments().enumerate() {
            let bit = 1u64 << position.min(63);
            match self.known(argument) {
                Some(Known::Always) => constant |= bit,
                Some(Known::IfForwarded) => forwarded |= bit,
                None => {}
            }
        }
        let block = call.block();
        let is_always_made = call.function().blocks().next() == Some(block)
            || block.terminator().is_some_and(|end| end.is_return());
        if callee.is_inline_assembly() {
            self.assembly.insert(callee);
        } else if callee.as_global().is_some_and(|global| global.has_function_type())
            && let Some(reference) = self.reference(callee)
        {
            let known_so_far = if reference.calls == 0 { u64::MAX } else { reference.known_arguments };
            reference.calls += 1;
            reference.is_always_called |= is_always_made;
            reference.known_arguments = known_so_far & (constant | forwarded);
            reference.forwarded_arguments |= forwarded;
            reference.passes_constant |= constant != 0;
        } else {
            self.body.calls_by_pointer = true;
            self.constant(callee);
        }
    }

    fn attributes(&mut self, function: Function) {
        self.body.inlining = if function.has_attribute("optnone") {
            Inlining::Unoptimised
        } else if function.has_attribute("noinline") {
            Inlining::Never
        } else if function.has_attribute("alwaysinline") {
            Inlining::Always
        } else {
            Inlining::Allowed
        };
        let Bounds { workgroup_size, waves_per_eu } = &mut self.body.bounds;
        for (key, value) in function.string_attributes() {
            let end = |position: usize| value.split(',').nth(position)?.trim().parse().ok();
            match key.as_str() {
                WORKGROUP_SIZE => *workgroup_size = end(1).unwrap_or(*workgroup_size),
                WAVES_PER_EU => *waves_per_eu = end(0).unwrap_or(*waves_per_eu),
                "target-features" => {
                    for feature in value.split(',') {
                        if let Some(bit) = INSTRUCTION_SETS.iter().position(|&set| set == feature) {
                            self.body.instruction_sets |= 1 << bit;
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Notes the globals whose addresses are in a value, if it is a constant.
    pub fn constant(&mut self, value: Value<'module>) {
        if value.is_constant_value() {
            self.addresses_in(value, true);
        }
    }

    fn addresses_in(&mut self, value: Value<'module>, may_write: bool) {
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            if let Some(reference) = self.reference(value) {
                reference.takes_address = true;
                reference.may_write |= may_write;
                if value.as_global().is_some_and(|global| global.is_named_barrier()) {
                    self.body.closed_only.get_or_insert(ClosedOnly::NamedBarrier);
                }
            } else if !value.is_global() {
                let parts = value.operands().filter(|part| part.is_constant_value());
                pending.extend(parts.filter(|&part| self.seen_constants.insert((part, may_write))));
            }
        }
    }

    fn reference(&mut self, value: Value<'module>) -> Option<&mut Reference> {
        let symbol = *self.indexes.get(&value)?;
        let references = &mut self.body.references;
        let position = *self.positions.entry(symbol).or_insert_with(|| {
            references.push(Reference { symbol, ..Reference::default() });
            references.len() - 1
        });
        Some(&mut references[position])
    }
}

/// Whether an instruction is a load, or computes an offset that only loads use.
fn only_loads(instruction: Value) -> bool {
    instruction.is_load() || instruction.is_offset_pointer() && instruction.users().all(Value::is_load)
}

/// Whether LTO would rewrite the function's signature, or fold its result into its callers.
fn changes_its_callers(function: Function) -> bool {
    let signature = function.function_type();
    let mut types = signature.parameters();
    types.push(signature.result());
    let has_fat_pointer =
        types.iter().filter_map(|kind| kind.address_space()).any(|space| FAT_POINTER_SPACES.contains(&space));

    let ends = function.blocks().filter_map(|block| block.terminator());
    let mut results = ends.filter(|end| end.is_return()).flat_map(|end| end.operands());
    let first_result = results.next().filter(|result| result.is_constant_value());
    let returns_constant = first_result.is_some_and(|first| results.all(|result| result == first));
    signature.is_variadic() || has_fat_pointer || returns_constant
}

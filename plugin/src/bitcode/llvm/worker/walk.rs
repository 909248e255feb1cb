//! Summarises one definition, in one walk over its instructions or its initialiser.
//!
//! The planner has to know which calls LLVM might inline, and the inliner folds constant arguments before
//! it counts a callee. So the walk follows which values are *foldable*: computed from constants and
//! parameters alone. A branch on such a value may vanish, and with it most of the function.

use super::ffi::{Function, Instruction, Module, Value};
use crate::bitcode::program::summary::{Body, Bounds, ClosedOnly, Inlining, Reference, SymbolIndex};
use hashbrown::{HashMap, HashSet};

pub const WORKGROUP_SIZE: &str = "amdgpu-flat-work-group-size";
pub const WAVES_PER_EU: &str = "amdgpu-waves-per-eu";

pub struct Walk<'a, 'module> {
    module: &'module Module,
    indexes: &'a HashMap<Value<'module>, SymbolIndex>,
    /// Collects the inline assembly of the whole module.
    assembly: &'a mut HashSet<Value<'module>>,
    pub body: Body,
    /// Where each symbol is in `body.references`.
    positions: HashMap<SymbolIndex, usize>,
    seen_constants: HashSet<Value<'module>>,
    /// The foldable parameters and instructions, each with the parameters that it depends on, as bits.
    foldable: HashMap<Value<'module>, u64>,
    /// The pointers that may point to a local variable, of this function or of a caller.
    local_pointers: HashSet<Value<'module>>,
}

fn bit(position: usize) -> u64 {
    1 << position.min(63)
}

impl<'a, 'module> Walk<'a, 'module> {
    pub fn new(
        module: &'module Module,
        indexes: &'a HashMap<Value<'module>, SymbolIndex>,
        assembly: &'a mut HashSet<Value<'module>>,
    ) -> Self {
        let (body, positions, seen_constants, foldable, local_pointers) = Default::default();
        Self { module, indexes, assembly, body, positions, seen_constants, foldable, local_pointers }
    }

    pub fn function(&mut self, function: Function<'module>) {
        if !function.is_kernel() {
            self.foldable.extend(function.parameters().enumerate().map(|(position, it)| (it, bit(position))));
            self.local_pointers.extend(function.parameters().filter(|it| it.is_pointer()));
        }
        // By block: its size, and its successors unless a foldable value chooses among them.
        let mut blocks = HashMap::new();
        for block in function.blocks() {
            let (size_before, mut last) = (self.body.size, None);
            for instruction in block.instructions() {
                self.instruction(instruction);
                last = Some(instruction.value());
            }
            let (mut successors, conditions): (Vec<_>, Vec<_>) =
                last.into_iter().flat_map(Value::operands).partition(|it| it.is_block());
            if successors.len() > 1
                && let Some(parameters) = conditions.first().and_then(|&it| self.parameters_behind(it))
            {
                self.body.branch_parameters |= parameters;
                successors.clear();
            }
            blocks.insert(block.value(), (self.body.size - size_before, successors));
        }
        let mut pending: Vec<_> = function.blocks().take(1).map(|block| block.value()).collect();
        while let Some(block) = pending.pop() {
            let (size, successors) = blocks.remove(&block).unwrap_or_default();
            self.body.unconditional_size += size;
            pending.extend(successors);
        }
        function.personality().into_iter().for_each(|it| self.constant(it));
        self.attributes(function);
    }

    /// `None` unless the value is foldable.
    fn parameters_behind(&self, value: Value<'module>) -> Option<u64> {
        if value.is_instruction() || value.is_argument() {
            self.foldable.get(&value).copied()
        } else {
            Some(0)
        }
    }

    fn instruction(&mut self, instruction: Instruction<'module>) {
        let callee = instruction.as_call().map(|call| call.callee());
        let mut operands: Vec<_> = instruction.operands().collect();
        let mut may_fold = !instruction.is_load() && !instruction.is_alloca();
        if let Some(callee) = callee {
            operands.pop();
            let name = if self.indexes.contains_key(&callee) || !callee.is_function() {
                Vec::new()
            } else {
                callee.name()
            };
            // These generate no code.
            if name.starts_with(b"llvm.dbg.") || name.starts_with(b"llvm.lifetime.") {
                return;
            }
            if name == b"llvm.amdgcn.groupstaticsize" {
                self.body.closed_only = Some(ClosedOnly::LdsSize);
            }
            may_fold = !name.is_empty() && !operands.is_empty();
            if name.is_empty() {
                self.call(callee, &operands);
            }
        }
        self.body.size += 1;
        operands.iter().for_each(|&operand| self.constant(operand));

        let mut parameters = operands.iter().map(|&it| self.parameters_behind(it));
        if may_fold && let Some(all) = parameters.try_fold(0, |all, more| Some(all | more?)) {
            self.foldable.insert(instruction.value(), all);
        }
        if let Some(alloca) = instruction.as_alloca() {
            let bytes =
                self.module.size_of_type(alloca.allocated_type()).saturating_mul(alloca.count().unwrap_or(0));
            self.body.local_bytes = self.body.local_bytes.saturating_add(bytes);
            self.local_pointers.insert(instruction.value());
        } else if instruction.is_pointer()
            && !instruction.is_load()
            && operands.iter().any(|it| self.local_pointers.contains(it))
        {
            self.local_pointers.insert(instruction.value());
        }
        if instruction.is_element_pointer()
            && operands[0].is_constant_value()
            && !self.foldable.contains_key(&instruction.value())
            && let Some(array) = operands[0].base().and_then(|(base, _)| self.reference(base.value()))
        {
            array.is_indexed = true;
        }
    }

    fn call(&mut self, callee: Value<'module>, arguments: &[Value<'module>]) {
        let passes_local = arguments.iter().any(|it| self.local_pointers.contains(it));
        let foldable = arguments.iter().enumerate().filter(|(_, it)| self.parameters_behind(**it).is_some());
        let constant_arguments = foldable.fold(0, |all, (position, _)| all | bit(position));
        if callee.is_inline_assembly() {
            self.assembly.insert(callee);
        } else if callee.as_global().is_some_and(|global| global.has_function_type())
            && let Some(reference) = self.reference(callee)
        {
            reference.calls += 1;
            reference.passes_local |= passes_local;
            reference.constant_arguments |= constant_arguments;
        } else {
            self.body.calls_by_pointer = true;
            self.constant(callee);
        }
    }

    fn attributes(&mut self, function: Function) {
        let choices = [
            ("optnone", Inlining::Unoptimised),
            ("noinline", Inlining::Never),
            ("alwaysinline", Inlining::Always),
        ];
        self.body.inlining = choices
            .iter()
            .find(|(name, _)| function.has_attribute(name))
            .map_or(Inlining::Allowed, |it| it.1);
        let Bounds { workgroup_size, waves_per_eu } = &mut self.body.bounds;
        for (key, value) in function.string_attributes() {
            let end = |position: usize| value.split(',').nth(position)?.trim().parse().ok();
            match key.as_str() {
                WORKGROUP_SIZE => *workgroup_size = end(1).unwrap_or(*workgroup_size),
                WAVES_PER_EU => *waves_per_eu = end(0).unwrap_or(*waves_per_eu),
                _ => {}
            }
        }
    }

    /// Notes the globals whose addresses are in a value, if it is a constant.
    pub fn constant(&mut self, value: Value<'module>) {
        if !value.is_constant_value() {
            return;
        }
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            if let Some(reference) = self.reference(value) {
                reference.takes_address = true;
                if value.as_global().is_some_and(|global| global.is_named_barrier()) {
                    self.body.closed_only.get_or_insert(ClosedOnly::NamedBarrier);
                }
            } else if !value.is_global() {
                pending.extend(
                    value.operands().filter(|it| it.is_constant_value() && self.seen_constants.insert(*it)),
                );
            }
        }
    }

    fn reference(&mut self, value: Value<'module>) -> Option<&mut Reference> {
        let (symbol, references) = (*self.indexes.get(&value)?, &mut self.body.references);
        let position = *self.positions.entry(symbol).or_insert_with(|| {
            references.push(Reference { symbol, ..Reference::default() });
            references.len() - 1
        });
        Some(&mut references[position])
    }
}

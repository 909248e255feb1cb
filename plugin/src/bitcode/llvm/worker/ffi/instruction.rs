//! Basic blocks and instructions.

use super::api::{self as llvm, Ref};
use super::function::{FUNCTION_ATTRIBUTES, named_attribute};
use super::{Function, FunctionType, Type, Value, kind, list, non_null};
use std::ffi::{c_int, c_uint};

/// The `LLVMOpcode` of `invoke`, `call` and `callbr`.
const CALL_OPCODES: [c_int; 3] = [5, 45, 67];

kind! {
    /// A block's reference is also that of the block as a value.
    Block is a Value
}
kind! { Instruction is a Value }
kind! { Call is a Instruction }
kind! { Alloca is a Instruction }
kind! { Phi is a Instruction }

impl<'module> Block<'module> {
    pub fn instructions(self) -> impl Iterator<Item = Instruction<'module>> {
        unsafe { list(llvm::GetFirstInstruction(self.raw), llvm::GetNextInstruction, Instruction::new) }
    }

    /// `None` only for a block that is being built.
    pub fn terminator(self) -> Option<Instruction<'module>> {
        non_null(unsafe { llvm::GetBasicBlockTerminator(self.raw) })
            .map(|raw| unsafe { Instruction::new(raw) })
    }
}

impl<'module> Instruction<'module> {
    pub fn block(self) -> Block<'module> {
        unsafe { Block::new(llvm::GetInstructionParent(self.raw)) }
    }

    pub fn function(self) -> Function<'module> {
        unsafe { Function::new(llvm::GetBasicBlockParent(self.block().raw)) }
    }

    pub(super) fn is_call(self) -> bool {
        CALL_OPCODES.contains(&unsafe { llvm::GetInstructionOpcode(self.raw) })
    }

    /// The new operand must have the old one's type.
    pub fn set_operand(self, index: usize, value: Value<'module>) {
        assert!(self.operands().nth(index).is_some_and(|old| old.type_of() == value.type_of()));
        unsafe { llvm::SetOperand(self.raw, index as c_uint, value.raw) }
    }

    /// `kind` is a name such as `srcloc`.
    pub fn remove_metadata(self, kind: &str) {
        unsafe { llvm::SetMetadata(self.raw, self.metadata_kind(kind), std::ptr::null_mut()) }
    }

    pub(super) fn metadata_kind(self, name: &str) -> c_uint {
        unsafe { llvm::GetMDKindIDInContext(self.context(), name.as_ptr().cast(), name.len() as c_uint) }
    }
}

impl<'module> Call<'module> {
    /// A function, an alias, inline assembly, or any other pointer.
    pub fn callee(self) -> Value<'module> {
        unsafe { Value::new(llvm::GetCalledValue(self.raw)) }
    }

    pub fn set_callee(self, callee: Function<'module>) {
        self.set_operand(self.operands().len() - 1, callee.value());
    }

    /// All the operands but the callee.
    pub fn arguments(self) -> impl Iterator<Item = Value<'module>> {
        self.operands().take(self.operands().len() - 1)
    }

    pub fn called_type(self) -> FunctionType<'module> {
        unsafe { FunctionType::new(llvm::GetCalledFunctionType(self.raw)) }
    }

    /// Adds an attribute that LLVM knows by name, and that has no value.
    pub fn add_attribute(self, name: &str) {
        unsafe {
            llvm::AddCallSiteAttribute(self.raw, FUNCTION_ATTRIBUTES, named_attribute(self.value(), name))
        }
    }
}

impl<'module> Alloca<'module> {
    /// That of one element.
    pub fn allocated_type(self) -> Type<'module> {
        unsafe { Type::new(llvm::GetAllocatedType(self.raw)) }
    }

    /// The number of elements, unless it is known only at run time.
    pub fn count(self) -> Option<u64> {
        self.operands().next()?.number()
    }

    pub fn alignment(self) -> u64 {
        unsafe { llvm::GetAlignment(self.raw) }.into()
    }
}

impl<'module> Phi<'module> {
    /// The block from which it takes an operand.
    pub fn incoming_block(self, operand: usize) -> Block<'module> {
        assert!(operand < self.operands().len());
        unsafe { Block::new(llvm::GetIncomingBlock(self.raw, operand as c_uint)) }
    }
}

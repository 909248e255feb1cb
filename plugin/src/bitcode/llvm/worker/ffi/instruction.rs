//! Basic blocks and instructions.

use super::api::{self as llvm, Ref};
use super::function::{FUNCTION_ATTRIBUTES, named_attribute};
use super::{Function, FunctionType, Type, Value, kind, list, non_null};
use std::ffi::{c_int, c_uint};

/// The `LLVMOpcode` of `invoke`, `call` and `callbr`.
const CALL_OPCODES: [c_int; 3] = [5, 45, 67];
const RETURN: c_int = 1;
const STORE: c_int = 28;
/// Those of `load`, `cmpxchg` and `atomicrmw`, whose first operand is the pointer.
const READING_OPCODES: [c_int; 3] = [27, 56, 57];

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

    pub fn is_return(self) -> bool {
        self.opcode() == Some(RETURN)
    }

    /// The pointer of a load, a store or an atomic operation.
    pub fn accessed_pointer(self) -> Option<Value<'module>> {
        match self.opcode()? {
            STORE => self.operands().nth(1),
            opcode => self.operands().next().filter(|_| READING_OPCODES.contains(&opcode)),
        }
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

    pub fn has_metadata(self, kind: &str) -> bool {
        !unsafe { llvm::GetMetadata(self.raw, self.metadata_kind(kind)) }.is_null()
    }

    /// Sets `alias.scope` or `noalias` to scopes of our own domain, each of which is known by its name.
    pub fn set_scopes(self, kind: &str, names: &[&str]) {
        let context = self.context();
        let string =
            |text: &str| unsafe { llvm::MDStringInContext2(context, text.as_ptr().cast(), text.len()) };
        let node =
            |operands: &[Ref]| unsafe { llvm::MDNodeInContext2(context, operands.as_ptr(), operands.len()) };
        let domain = node(&[string("wild-amdgpu")]);
        let scopes: Vec<_> = names.iter().map(|name| node(&[string(name), domain])).collect();
        unsafe {
            llvm::SetMetadata(
                self.raw,
                self.metadata_kind(kind),
                llvm::MetadataAsValue(context, node(&scopes)),
            )
        }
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

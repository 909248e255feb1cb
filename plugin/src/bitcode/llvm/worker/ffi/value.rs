//! What holds for any of LLVM's values, and the checked casts to the narrower kinds.

use super::api::{self as llvm, Ref};
use super::{Alias, Alloca, Call, Function, Global, Instruction, Phi, Type, Variable};
use super::{list, non_null, sized, take_message};
use std::ffi::{c_int, c_uint};
use std::marker::PhantomData;

// `LLVMOpcode`
pub(super) const GET_ELEMENT_PTR: c_int = 29;
const SELECT: c_int = 46;
pub(super) const ADDRESS_SPACE_CAST: c_int = 60;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value<'module> {
    pub(super) raw: Ref,
    module: PhantomData<&'module ()>,
}

macro_rules! casts {
    ($($name:ident -> $kind:ident: $test:ident,)*) => {
        $(pub fn $name(self) -> Option<$kind<'module>> {
            non_null(unsafe { llvm::$test(self.raw) }).map(|_| unsafe { $kind::new(self.raw) })
        })*
    };
}

macro_rules! predicates {
    ($($name:ident: $test:ident,)*) => {
        $(pub fn $name(self) -> bool {
            !unsafe { llvm::$test(self.raw) }.is_null()
        })*
    };
}

impl<'module> Value<'module> {
    /// `raw` must be a value.
    pub(super) unsafe fn new(raw: Ref) -> Self {
        Self { raw, module: PhantomData }
    }

    /// The same value, with its kind forgotten.
    pub fn value(self) -> Self {
        self
    }

    casts! {
        as_global -> Global: IsAGlobalValue,
        as_function -> Function: IsAFunction,
        as_variable -> Variable: IsAGlobalVariable,
        as_alias -> Alias: IsAGlobalAlias,
        as_instruction -> Instruction: IsAInstruction,
        as_alloca -> Alloca: IsAAllocaInst,
        as_phi -> Phi: IsAPHINode,
    }

    /// A `call`, an `invoke` or a `callbr`.
    pub fn as_call(self) -> Option<Call<'module>> {
        self.as_instruction().filter(|instruction| instruction.is_call()).map(Call)
    }

    predicates! {
        is_global: IsAGlobalValue,
        is_function: IsAFunction,
        is_alias: IsAGlobalAlias,
        is_constant_value: IsAConstant,
        is_inline_assembly: IsAInlineAsm,
        is_argument: IsAArgument,
        is_block: IsABasicBlock,
        is_instruction: IsAInstruction,
        is_load: IsALoadInst,
    }

    /// The `LLVMOpcode` of an instruction or a constant expression.
    pub(super) fn opcode(self) -> Option<c_int> {
        if self.is_instruction() {
            return Some(unsafe { llvm::GetInstructionOpcode(self.raw) });
        }
        non_null(unsafe { llvm::IsAConstantExpr(self.raw) })
            .map(|_| unsafe { llvm::GetConstOpcode(self.raw) })
    }

    /// A `getelementptr` that gives one pointer.
    pub fn is_offset_pointer(self) -> bool {
        self.opcode() == Some(GET_ELEMENT_PTR) && self.is_pointer()
    }

    /// The type into which a `getelementptr` indexes.
    pub fn indexed_type(self) -> Option<Type<'module>> {
        self.is_offset_pointer().then(|| unsafe { Type::new(llvm::GetGEPSourceElementType(self.raw)) })
    }

    pub fn is_select(self) -> bool {
        self.opcode() == Some(SELECT)
    }

    pub fn is_address_space_cast(self) -> bool {
        self.opcode() == Some(ADDRESS_SPACE_CAST)
    }

    /// Those of an instruction or a constant. Other values have none.
    pub fn operands(self) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator {
        let is_user = !unsafe { llvm::IsAUser(self.raw) }.is_null();
        let count = if is_user { unsafe { llvm::GetNumOperands(self.raw) } } else { 0 };
        (0..count as c_uint).map(move |index| unsafe { Self::new(llvm::GetOperand(self.raw, index)) })
    }

    /// With repeats.
    pub fn users(self) -> impl Iterator<Item = Self> {
        unsafe { list(llvm::GetFirstUse(self.raw), llvm::GetNextUse, |used| Self::new(llvm::GetUser(used))) }
    }

    /// The bits of an integer constant that has at most 64.
    pub fn number(self) -> Option<u64> {
        non_null(unsafe { llvm::IsAConstantInt(self.raw) })?;
        (self.type_of().integer_bits()? <= 64).then(|| unsafe { llvm::ConstIntGetZExtValue(self.raw) })
    }

    pub fn type_of(self) -> Type<'module> {
        unsafe { Type::new(llvm::TypeOf(self.raw)) }
    }

    pub fn is_void(self) -> bool {
        self.type_of().is_void()
    }

    pub fn is_pointer(self) -> bool {
        self.type_of().is_pointer()
    }

    pub fn to_text(self) -> Vec<u8> {
        unsafe { take_message(llvm::PrintValueToString(self.raw)) }
    }

    /// A leading byte 1 only tells LLVM not to mangle a name, which it never does for AMDGPU.
    pub fn name(self) -> Vec<u8> {
        let name = unsafe { sized(|size| llvm::GetValueName2(self.raw, size)) };
        name.strip_prefix(b"\x01").map(<[u8]>::to_vec).unwrap_or(name)
    }

    /// LLVM adds a number if the name is taken. It does nothing to a value that cannot have a name.
    pub fn set_name(self, name: &[u8]) {
        let is_local = self.is_instruction() || self.is_argument() || self.is_block();
        if self.is_global() || is_local && !self.is_void() {
            unsafe { llvm::SetValueName2(self.raw, name.as_ptr().cast(), name.len()) }
        }
    }

    /// The function or variable behind any aliases, casts and offsets, and whether there were only aliases.
    pub fn base(mut self) -> Option<(Global<'module>, bool)> {
        let mut is_plain = true;
        while self.is_alias() || !self.is_global() {
            is_plain &= self.is_alias();
            self = self.operands().next()?;
        }
        Some((self.as_global()?, is_plain))
    }

    pub(super) fn context(self) -> Ref {
        unsafe { llvm::GetTypeContext(self.type_of().raw) }
    }
}

//! The uses of values, which LLVM keeps in a list for each value.

use super::api::{self as llvm, Ref};
use super::{Function, Instruction, Value, list};
use std::ffi::c_uint;

/// Tells one use from another, and can do nothing else.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UseId(Ref);

/// One operand of an instruction.
#[derive(Clone, Copy)]
pub struct Use<'module> {
    user: Instruction<'module>,
    index: c_uint,
}

impl<'module> Instruction<'module> {
    pub fn operand_uses(self) -> impl Iterator<Item = Use<'module>> {
        (0..self.operands().len() as c_uint).map(move |index| Use { user: self, index })
    }
}

impl Value<'_> {
    /// In the order of its list.
    pub fn use_ids(self) -> impl Iterator<Item = UseId> {
        unsafe { list(llvm::GetFirstUse(self.raw), llvm::GetNextUse, UseId) }
    }
}

impl<'module> Use<'module> {
    pub fn id(self) -> UseId {
        UseId(unsafe { llvm::GetOperandUse(self.user.raw, self.index) })
    }

    pub fn value(self) -> Value<'module> {
        unsafe { Value::new(llvm::GetOperand(self.user.raw, self.index)) }
    }

    /// Makes it the first in its value's list, as setting any operand does.
    pub fn move_to_front(self) {
        unsafe { llvm::SetOperand(self.user.raw, self.index, self.value().raw) }
    }
}

impl Function<'_> {
    pub fn remove_string_attribute(self, key: &str) {
        let index = super::function::FUNCTION_ATTRIBUTES;
        unsafe {
            llvm::RemoveStringAttributeAtIndex(self.raw, index, key.as_ptr().cast(), key.len() as c_uint)
        }
    }
}

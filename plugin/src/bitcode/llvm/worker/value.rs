//! A safe view of LLVM's values. A `Value` lives as long as the `Context` that it borrows, and
//! each method is for the kinds of value that its comment or its name says.
//!
//! SAFETY, for every block here: the references come from LLVM and their context is alive. No value
//! is used after its module has been linked into another, or after a pass has run on its module.

use super::api::{self as llvm, Ref};
use crate::bitcode::program::summary::{UnnamedAddr, Visibility};
use std::ffi::{c_char, c_int, c_uint};
use std::marker::PhantomData;

/// `LLVMLinkage`
pub mod linkage {
    use std::ffi::c_int;
    pub const EXTERNAL: c_int = 0;
    pub const AVAILABLE_EXTERNALLY: c_int = 1;
    pub const LINK_ONCE_ANY: c_int = 2;
    pub const LINK_ONCE_ODR: c_int = 3;
    pub const WEAK_ANY: c_int = 5;
    pub const WEAK_ODR: c_int = 6;
    pub const APPENDING: c_int = 7;
    pub const INTERNAL: c_int = 8;
    pub const PRIVATE: c_int = 9;
    pub const EXTERNAL_WEAK: c_int = 12;
    pub const COMMON: c_int = 14;
}

const FUNCTION_ATTRIBUTES: c_uint = c_uint::MAX;
const FUNCTION_TYPE: c_int = 9;
const KERNEL_CONVENTION: c_uint = 91;
/// `invoke`, `call` and `callbr`.
const CALL_OPCODES: [c_int; 3] = [5, 45, 67];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value<'context>(pub(super) Ref, PhantomData<&'context ()>);

/// The items of one of LLVM's linked lists.
pub(super) fn list(first: Ref, next: unsafe fn(Ref) -> Ref) -> impl Iterator<Item = Ref> {
    let present = |it: Ref| (!it.is_null()).then_some(it);
    std::iter::successors(present(first), move |&it| present(unsafe { next(it) }))
}

/// Copies a string that a getter returns along with its size.
pub(super) fn sized<Size: Default + TryInto<usize>>(get: impl FnOnce(*mut Size) -> *const c_char) -> Vec<u8> {
    let mut size = Size::default();
    let start = get(&raw mut size);
    match size.try_into() {
        Ok(size @ 1..) => unsafe { std::slice::from_raw_parts(start.cast(), size) }.to_vec(),
        _ => Vec::new(),
    }
}

macro_rules! predicates {
    ($($name:ident: $call:ident,)*) => {
        $(pub fn $name(self) -> bool {
            unsafe { llvm::$call(self.0) as usize != 0 }
        })*
    };
}

impl Value<'_> {
    pub(super) fn new(reference: Ref) -> Self {
        Self(reference, PhantomData)
    }

    predicates! {
        is_function: IsAFunction,
        is_alias: IsAGlobalAlias,
        is_global: IsAGlobalValue,
        is_constant_value: IsAConstant,
        is_inline_assembly: IsAInlineAsm,
        is_declaration: IsDeclaration,
        is_constant_variable: IsGlobalConstant,
        is_externally_initialized: IsExternallyInitialized,
    }

    pub fn operands(self) -> impl DoubleEndedIterator<Item = Self> {
        (0..unsafe { llvm::GetNumOperands(self.0) })
            .map(move |it| Self::new(unsafe { llvm::GetOperand(self.0, it as c_uint) }))
    }

    /// The bits of an integer or a floating-point constant that has at most 64.
    pub fn number(self) -> Option<u64> {
        unsafe {
            if !llvm::IsAConstantInt(self.0).is_null() && llvm::GetIntTypeWidth(llvm::TypeOf(self.0)) <= 64 {
                return Some(llvm::ConstIntGetZExtValue(self.0));
            }
            (!llvm::IsAConstantFP(self.0).is_null())
                .then(|| llvm::ConstRealGetDouble(self.0, &mut 0).to_bits())
        }
    }

    /// A leading byte 1 only tells LLVM not to mangle a name, which it never does for AMDGPU.
    pub fn name(self) -> Vec<u8> {
        let name = sized(|size| unsafe { llvm::GetValueName2(self.0, size) });
        name.strip_prefix(b"\x01").map(<[u8]>::to_vec).unwrap_or(name)
    }

    /// LLVM adds a number if the name is taken.
    pub fn set_name(self, name: &[u8]) {
        unsafe { llvm::SetValueName2(self.0, name.as_ptr().cast(), name.len()) }
    }

    /// This also reaches the bodies that a lazy module has not read yet.
    pub fn replace_uses_with(self, new: Self) {
        unsafe { llvm::ReplaceAllUsesWith(self.0, llvm::ConstPointerCast(new.0, llvm::TypeOf(self.0))) }
    }

    // Globals.

    pub fn linkage(self) -> c_int {
        unsafe { llvm::GetLinkage(self.0) }
    }

    pub fn set_linkage(self, linkage: c_int) {
        unsafe { llvm::SetLinkage(self.0, linkage) }
    }

    pub fn is_local(self) -> bool {
        matches!(self.linkage(), linkage::INTERNAL | linkage::PRIVATE | linkage::APPENDING)
    }

    pub fn visibility(self) -> Visibility {
        [Visibility::Default, Visibility::Hidden, Visibility::Protected]
            [unsafe { llvm::GetVisibility(self.0) } as usize]
    }

    pub fn set_visibility(self, visibility: Visibility) {
        unsafe { llvm::SetVisibility(self.0, visibility as c_int) }
    }

    pub fn unnamed_addr(self) -> UnnamedAddr {
        [UnnamedAddr::None, UnnamedAddr::Local, UnnamedAddr::Global]
            [unsafe { llvm::GetUnnamedAddress(self.0) } as usize]
    }

    pub fn is_in_comdat(self) -> bool {
        !self.is_alias() && !unsafe { llvm::GetComdat(self.0) }.is_null()
    }

    pub fn leave_comdat(self) {
        if !self.is_alias() {
            unsafe { llvm::SetComdat(self.0, std::ptr::null_mut()) }
        }
    }

    pub fn address_space(self) -> u32 {
        unsafe { llvm::GetPointerAddressSpace(llvm::TypeOf(self.0)) }
    }

    /// True of a function, and of an alias for one.
    pub fn has_function_type(self) -> bool {
        unsafe { llvm::GetTypeKind(llvm::GlobalGetValueType(self.0)) == FUNCTION_TYPE }
    }

    /// Of a variable that is defined.
    pub fn initializer(self) -> Self {
        Self::new(unsafe { llvm::GetInitializer(self.0) })
    }

    pub fn aliasee(self) -> Self {
        Self::new(unsafe { llvm::AliasGetAliasee(self.0) })
    }

    pub fn set_aliasee(self, aliasee: Self) {
        unsafe { llvm::AliasSetAliasee(self.0, llvm::ConstPointerCast(aliasee.0, llvm::TypeOf(self.0))) }
    }

    /// The function or variable behind any aliases, casts and offsets, and whether there were only aliases.
    pub fn base(mut self) -> Option<(Self, bool)> {
        let mut is_plain = true;
        while self.is_alias() || !self.is_global() {
            is_plain &= self.is_alias();
            self = self.operands().next()?;
        }
        Some((self, is_plain))
    }

    // Functions.

    pub fn is_kernel(self) -> bool {
        self.is_function() && unsafe { llvm::GetFunctionCallConv(self.0) } == KERNEL_CONVENTION
    }

    pub fn personality(self) -> Option<Self> {
        unsafe { (llvm::HasPersonalityFn(self.0) != 0).then(|| Self::new(llvm::GetPersonalityFn(self.0))) }
    }

    pub fn instructions(self) -> impl Iterator<Item = Self> {
        list(unsafe { llvm::GetFirstBasicBlock(self.0) }, llvm::GetNextBasicBlock)
            .flat_map(|block| list(unsafe { llvm::GetFirstInstruction(block) }, llvm::GetNextInstruction))
            .map(Self::new)
    }

    pub fn has_attribute(self, name: &str) -> bool {
        unsafe {
            let kind = llvm::GetEnumAttributeKindForName(name.as_ptr().cast(), name.len());
            !llvm::GetEnumAttributeAtIndex(self.0, FUNCTION_ATTRIBUTES, kind).is_null()
        }
    }

    /// Keys and values.
    pub fn string_attributes(self) -> impl Iterator<Item = (String, String)> {
        let text = |get: unsafe fn(Ref, *mut c_uint) -> *const c_char, attribute: Ref| {
            String::from_utf8_lossy(&sized(|size| unsafe { get(attribute, size) })).into_owned()
        };
        let attributes = self.attributes_at(FUNCTION_ATTRIBUTES).into_iter();
        (attributes.filter(|&it| unsafe { llvm::IsStringAttribute(it) } != 0))
            .map(move |it| (text(llvm::GetStringAttributeKind, it), text(llvm::GetStringAttributeValue, it)))
    }

    pub(super) fn add_function_attribute(self, attribute: Ref) {
        unsafe { llvm::AddAttributeAtIndex(self.0, FUNCTION_ATTRIBUTES, attribute) }
    }

    /// Takes another function's calling convention and the attributes of its interface. String
    /// attributes describe a body, which need not be the one that is called.
    pub(super) fn copy_interface_from(self, other: Self) {
        unsafe {
            llvm::SetFunctionCallConv(self.0, llvm::GetFunctionCallConv(other.0));
            let parameters = llvm::CountParamTypes(llvm::GlobalGetValueType(other.0));
            for index in (0..=parameters).chain([FUNCTION_ATTRIBUTES]) {
                for attribute in
                    other.attributes_at(index).into_iter().filter(|&it| llvm::IsStringAttribute(it) == 0)
                {
                    llvm::AddAttributeAtIndex(self.0, index, attribute);
                }
            }
        }
    }

    fn attributes_at(self, index: c_uint) -> Vec<Ref> {
        let mut attributes =
            vec![std::ptr::null_mut(); unsafe { llvm::GetAttributeCountAtIndex(self.0, index) } as usize];
        unsafe { llvm::GetAttributesAtIndex(self.0, index, attributes.as_mut_ptr()) };
        attributes
    }

    // Instructions.

    pub fn opcode(self) -> c_int {
        unsafe { llvm::GetInstructionOpcode(self.0) }
    }

    /// What a call calls, which is its last operand.
    pub fn callee(self) -> Option<Self> {
        CALL_OPCODES.contains(&self.opcode()).then(|| self.operands().next_back())?
    }
}

//! A safe view of LLVM's values. A `Value` lives as long as the `Context` that it borrows, and
//! each method is for the kinds of value that its comment or its name says.
//!
//! SAFETY, for every block here: the references come from LLVM and their context is alive. No value
//! is used after a pass has run on its module.

use super::api::{self as llvm, Ref};
use crate::bitcode::program::summary::{UnnamedAddr, Visibility};
use std::ffi::{CStr, c_char, c_int, c_uint};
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

pub(super) const FUNCTION_ATTRIBUTES: c_uint = c_uint::MAX;
/// `LLVMTypeKind`
pub(super) const VOID_TYPE: c_int = 0;
const FUNCTION_TYPE: c_int = 9;
const STRUCT_TYPE: c_int = 10;
const ARRAY_TYPE: c_int = 11;
const POINTER_TYPE: c_int = 12;
const TARGET_TYPE: c_int = 20;
const LDS_SPACE: u32 = 3;
/// That of named barriers, in newer compilers.
const BARRIER_SPACE: u32 = 15;
pub(super) const KERNEL_CONVENTION: c_uint = 91;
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

/// Copies and frees a string that LLVM has allocated.
pub(super) fn take_message(message: *const c_char) -> Vec<u8> {
    if message.is_null() {
        return Vec::new();
    }
    let text = unsafe { CStr::from_ptr(message) }.to_bytes().to_vec();
    unsafe { llvm::DisposeMessage(message) };
    text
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
        is_constant_expression: IsAConstantExpr,
        is_argument: IsAArgument,
        is_block: ValueIsBasicBlock,
        is_instruction: IsAInstruction,
        is_alloca: IsAAllocaInst,
        is_element_pointer: IsAGetElementPtrInst,
        is_load: IsALoadInst,
        is_phi: IsAPHINode,
        is_declaration: IsDeclaration,
        is_constant_variable: IsGlobalConstant,
        is_externally_initialized: IsExternallyInitialized,
    }

    pub fn operands(self) -> impl DoubleEndedIterator<Item = Self> {
        (0..unsafe { llvm::GetNumOperands(self.0) })
            .map(move |it| Self::new(unsafe { llvm::GetOperand(self.0, it as c_uint) }))
    }

    pub fn set_operand(self, index: usize, value: Self) {
        unsafe { llvm::SetOperand(self.0, index as c_uint, value.0) }
    }

    /// With repeats.
    pub fn users(self) -> impl Iterator<Item = Self> {
        list(unsafe { llvm::GetFirstUse(self.0) }, llvm::GetNextUse)
            .map(|it| Self::new(unsafe { llvm::GetUser(it) }))
    }

    /// The bits of an integer constant that has at most 64.
    pub fn number(self) -> Option<u64> {
        unsafe {
            let fits =
                !llvm::IsAConstantInt(self.0).is_null() && llvm::GetIntTypeWidth(llvm::TypeOf(self.0)) <= 64;
            fits.then(|| llvm::ConstIntGetZExtValue(self.0))
        }
    }

    pub fn is_void(self) -> bool {
        unsafe { llvm::GetTypeKind(llvm::TypeOf(self.0)) == VOID_TYPE }
    }

    pub fn is_pointer(self) -> bool {
        unsafe { llvm::GetTypeKind(llvm::TypeOf(self.0)) == POINTER_TYPE }
    }

    pub fn to_text(self) -> Vec<u8> {
        take_message(unsafe { llvm::PrintValueToString(self.0) })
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

    pub fn is_intrinsic(self) -> bool {
        self.is_function() && self.name().starts_with(b"llvm.")
    }

    /// Such as `llvm.used`.
    pub fn is_llvms_array(self) -> bool {
        self.linkage() == linkage::APPENDING && self.name().starts_with(b"llvm.")
    }

    /// True of a named barrier too.
    pub fn is_lds(self) -> bool {
        [LDS_SPACE, BARRIER_SPACE].contains(&self.address_space())
    }

    pub fn is_named_barrier(self) -> bool {
        let mut kind = unsafe { llvm::GlobalGetValueType(self.0) };
        loop {
            kind = match unsafe { llvm::GetTypeKind(kind) } {
                ARRAY_TYPE => unsafe { llvm::GetElementType(kind) },
                STRUCT_TYPE if unsafe { llvm::CountStructElementTypes(kind) } != 0 => unsafe {
                    llvm::StructGetTypeAtIndex(kind, 0)
                },
                other => {
                    return other == TARGET_TYPE && self.is_lds() || self.address_space() == BARRIER_SPACE;
                }
            };
        }
    }

    /// Empty if it has none.
    pub fn section(self) -> Vec<u8> {
        let name = if self.is_alias() { std::ptr::null() } else { unsafe { llvm::GetSection(self.0) } };
        if name.is_null() { Vec::new() } else { unsafe { CStr::from_ptr(name) }.to_bytes().to_vec() }
    }

    /// Of a variable or an `alloca`. Zero if it is not stated.
    pub fn alignment(self) -> u64 {
        unsafe { llvm::GetAlignment(self.0) }.into()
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

    pub fn parameters(self) -> impl Iterator<Item = Self> {
        list(unsafe { llvm::GetFirstParam(self.0) }, llvm::GetNextParam).map(Self::new)
    }

    /// A block's reference is also that of the block as a value.
    pub fn blocks(self) -> impl Iterator<Item = Self> {
        list(unsafe { llvm::GetFirstBasicBlock(self.0) }, llvm::GetNextBasicBlock).map(Self::new)
    }

    pub fn block_instructions(self) -> impl Iterator<Item = Self> {
        list(unsafe { llvm::GetFirstInstruction(self.0) }, llvm::GetNextInstruction).map(Self::new)
    }

    pub fn instructions(self) -> impl Iterator<Item = Self> {
        self.blocks().flat_map(Self::block_instructions)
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

    pub fn block(self) -> Self {
        Self::new(unsafe { llvm::GetInstructionParent(self.0) })
    }

    pub fn function(self) -> Self {
        Self::new(unsafe { llvm::GetBasicBlockParent(self.block().0) })
    }

    fn opcode(self) -> c_int {
        unsafe { llvm::GetInstructionOpcode(self.0) }
    }

    /// What a call calls, which is its last operand.
    pub fn callee(self) -> Option<Self> {
        CALL_OPCODES.contains(&self.opcode()).then(|| self.operands().next_back())?
    }
}

//! What functions, variables and aliases have in common, and the last two.

use super::api::{self as llvm, Ref};
use super::{Type, Value, c_string, kind, non_null, terminated};
use crate::bitcode::program::summary::{UnnamedAddr, Visibility};
use linkage::IrLinkage;
use std::ffi::c_int;

const LDS_SPACE: u32 = 3;
/// That of named barriers, in newer compilers.
const BARRIER_SPACE: u32 = 15;

/// `LLVMLinkage`
pub mod linkage {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct IrLinkage(pub(super) std::ffi::c_int);

    pub const EXTERNAL: IrLinkage = IrLinkage(0);
    pub const AVAILABLE_EXTERNALLY: IrLinkage = IrLinkage(1);
    pub const LINK_ONCE_ANY: IrLinkage = IrLinkage(2);
    pub const LINK_ONCE_ODR: IrLinkage = IrLinkage(3);
    pub const WEAK_ANY: IrLinkage = IrLinkage(5);
    pub const WEAK_ODR: IrLinkage = IrLinkage(6);
    pub const APPENDING: IrLinkage = IrLinkage(7);
    pub const INTERNAL: IrLinkage = IrLinkage(8);
    pub const PRIVATE: IrLinkage = IrLinkage(9);
    pub const EXTERNAL_WEAK: IrLinkage = IrLinkage(12);
    pub const COMMON: IrLinkage = IrLinkage(14);
}

kind! { Global is a Value }
kind! { Variable is a Global }
kind! { Alias is a Global }

impl<'module> Global<'module> {
    /// The same global, with its kind forgotten.
    pub fn global(self) -> Self {
        self
    }

    pub fn is_declaration(self) -> bool {
        unsafe { llvm::IsDeclaration(self.raw) != 0 }
    }

    pub fn linkage(self) -> IrLinkage {
        IrLinkage(unsafe { llvm::GetLinkage(self.raw) })
    }

    pub fn set_linkage(self, linkage: IrLinkage) {
        unsafe { llvm::SetLinkage(self.raw, linkage.0) }
    }

    /// After this, LLVM keeps it even if nothing uses it.
    pub fn make_link_once_weak(self) {
        match self.linkage() {
            linkage::LINK_ONCE_ANY => self.set_linkage(linkage::WEAK_ANY),
            linkage::LINK_ONCE_ODR => self.set_linkage(linkage::WEAK_ODR),
            _ => {}
        }
    }

    pub fn is_local(self) -> bool {
        matches!(self.linkage(), linkage::INTERNAL | linkage::PRIVATE | linkage::APPENDING)
    }

    pub fn visibility(self) -> Visibility {
        let in_order = [Visibility::Default, Visibility::Hidden, Visibility::Protected];
        in_order[unsafe { llvm::GetVisibility(self.raw) } as usize]
    }

    pub fn set_visibility(self, visibility: Visibility) {
        unsafe { llvm::SetVisibility(self.raw, visibility as c_int) }
    }

    pub fn unnamed_addr(self) -> UnnamedAddr {
        let in_order = [UnnamedAddr::None, UnnamedAddr::Local, UnnamedAddr::Global];
        in_order[unsafe { llvm::GetUnnamedAddress(self.raw) } as usize]
    }

    pub fn is_in_comdat(self) -> bool {
        !self.is_alias() && !unsafe { llvm::GetComdat(self.raw) }.is_null()
    }

    /// A number that only the other members of its comdat share.
    pub fn comdat(self) -> Option<usize> {
        self.is_in_comdat().then(|| unsafe { llvm::GetComdat(self.raw) }.addr())
    }

    pub fn leave_comdat(self) {
        if !self.is_alias() {
            unsafe { llvm::SetComdat(self.raw, std::ptr::null_mut()) }
        }
    }

    pub fn put_in_own_comdat(self) {
        if !self.is_alias() {
            let name = c_string(self.name());
            unsafe {
                llvm::SetComdat(
                    self.raw,
                    llvm::GetOrInsertComdat(llvm::GetGlobalParent(self.raw), name.as_ptr()),
                )
            }
        }
    }

    /// Empty if it has none.
    pub fn section(self) -> Vec<u8> {
        if self.is_alias() { Vec::new() } else { unsafe { terminated(llvm::GetSection(self.raw)) } }
    }

    pub fn set_section(self, name: &[u8]) {
        if !self.is_alias() {
            unsafe { llvm::SetSection(self.raw, c_string(name).as_ptr()) }
        }
    }

    pub fn address_space(self) -> u32 {
        unsafe { llvm::GetPointerAddressSpace(self.type_of().raw) }
    }

    /// The type of what is at its address.
    pub fn value_type(self) -> Type<'module> {
        unsafe { Type::new(llvm::GlobalGetValueType(self.raw)) }
    }

    /// True of a function, and of an alias for one.
    pub fn has_function_type(self) -> bool {
        self.value_type().as_function_type().is_some()
    }

    pub fn is_kernel(self) -> bool {
        self.as_function().is_some_and(|function| function.has_kernel_convention())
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
        let mut innermost = self.value_type();
        while let Some(part) = innermost.first_part() {
            innermost = part;
        }
        self.address_space() == BARRIER_SPACE || self.is_lds() && innermost.is_target_extension()
    }
}

impl<'module> Variable<'module> {
    /// `None` for a declaration.
    pub fn initializer(self) -> Option<Value<'module>> {
        non_null(unsafe { llvm::GetInitializer(self.raw) }).map(|raw| unsafe { Value::new(raw) })
    }

    pub fn is_constant_variable(self) -> bool {
        unsafe { llvm::IsGlobalConstant(self.raw) != 0 }
    }

    pub fn make_constant(self) {
        unsafe { llvm::SetGlobalConstant(self.raw, 1) }
    }

    pub fn is_externally_initialized(self) -> bool {
        unsafe { llvm::IsExternallyInitialized(self.raw) != 0 }
    }

    /// Zero if it is not stated.
    pub fn alignment(self) -> u64 {
        unsafe { llvm::GetAlignment(self.raw) }.into()
    }

    pub fn set_alignment(self, bytes: u64) {
        assert!(bytes.is_power_of_two());
        unsafe { llvm::SetAlignment(self.raw, bytes.try_into().unwrap_or(1 << 31)) }
    }
}

impl<'module> Alias<'module> {
    pub fn aliasee(self) -> Value<'module> {
        unsafe { Value::new(llvm::AliasGetAliasee(self.raw)) }
    }
}

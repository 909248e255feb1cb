//! LLVM's types.

use super::api::{self as llvm, Ref};
use super::kind;
use std::ffi::c_int;
use std::marker::PhantomData;

// `LLVMTypeKind`
const VOID: c_int = 0;
const INTEGER: c_int = 8;
const FUNCTION: c_int = 9;
const STRUCT: c_int = 10;
const ARRAY: c_int = 11;
const POINTER: c_int = 12;
const TARGET_EXTENSION: c_int = 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Type<'module> {
    pub(super) raw: Ref,
    module: PhantomData<&'module ()>,
}

kind! { FunctionType is a Type }

impl<'module> Type<'module> {
    /// `raw` must be a type.
    pub(super) unsafe fn new(raw: Ref) -> Self {
        Self { raw, module: PhantomData }
    }

    fn is(self, kind: c_int) -> bool {
        unsafe { llvm::GetTypeKind(self.raw) == kind }
    }

    pub fn is_void(self) -> bool {
        self.is(VOID)
    }

    pub fn is_pointer(self) -> bool {
        self.is(POINTER)
    }

    /// That of a pointer.
    pub fn address_space(self) -> Option<u32> {
        self.is_pointer().then(|| unsafe { llvm::GetPointerAddressSpace(self.raw) })
    }

    /// Such as `target("amdgcn.named.barrier", 0)`.
    pub fn is_target_extension(self) -> bool {
        self.is(TARGET_EXTENSION)
    }

    pub(super) fn is_sized(self) -> bool {
        unsafe { llvm::TypeIsSized(self.raw) != 0 }
    }

    pub fn as_function_type(self) -> Option<FunctionType<'module>> {
        self.is(FUNCTION).then_some(FunctionType(self))
    }

    pub fn integer_bits(self) -> Option<u32> {
        self.is(INTEGER).then(|| unsafe { llvm::GetIntTypeWidth(self.raw) })
    }

    /// Those of a structure. Other types have none.
    pub fn fields(self) -> impl Iterator<Item = Self> {
        let count = if self.is(STRUCT) { unsafe { llvm::CountStructElementTypes(self.raw) } } else { 0 };
        (0..count).map(move |index| unsafe { Self::new(llvm::StructGetTypeAtIndex(self.raw, index)) })
    }

    /// An array's element, or a structure's first field.
    pub fn first_part(self) -> Option<Self> {
        if self.is(ARRAY) {
            return Some(unsafe { Self::new(llvm::GetElementType(self.raw)) });
        }
        self.fields().next()
    }
}

impl<'module> FunctionType<'module> {
    pub fn result(self) -> Type<'module> {
        unsafe { Type::new(llvm::GetReturnType(self.raw)) }
    }

    pub fn parameters(self) -> Vec<Type<'module>> {
        let mut types = vec![std::ptr::null_mut(); unsafe { llvm::CountParamTypes(self.raw) } as usize];
        unsafe { llvm::GetParamTypes(self.raw, types.as_mut_ptr()) };
        types.into_iter().map(|raw| unsafe { Type::new(raw) }).collect()
    }

    pub fn is_variadic(self) -> bool {
        unsafe { llvm::IsFunctionVarArg(self.raw) != 0 }
    }
}

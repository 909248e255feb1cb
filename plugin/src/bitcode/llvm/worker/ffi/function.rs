//! Functions and their attributes.

use super::api::{self as llvm, Ref};
use super::{Block, FunctionType, Global, Instruction, Value, kind, list, non_null, sized};
use std::ffi::{c_char, c_uint};

/// The index of the attributes of a function itself, as opposed to its result or a parameter.
pub(super) const FUNCTION_ATTRIBUTES: c_uint = c_uint::MAX;
const KERNEL_CONVENTION: c_uint = 91;

kind! { Function is a Global }

impl<'module> Function<'module> {
    pub(super) fn has_kernel_convention(self) -> bool {
        unsafe { llvm::GetFunctionCallConv(self.raw) == KERNEL_CONVENTION }
    }

    pub fn make_kernel(self) {
        unsafe { llvm::SetFunctionCallConv(self.raw, KERNEL_CONVENTION) }
    }

    pub fn function_type(self) -> FunctionType<'module> {
        FunctionType(self.value_type())
    }

    pub fn personality(self) -> Option<Value<'module>> {
        unsafe {
            (llvm::HasPersonalityFn(self.raw) != 0).then(|| Value::new(llvm::GetPersonalityFn(self.raw)))
        }
    }

    pub fn parameters(self) -> impl Iterator<Item = Value<'module>> {
        unsafe { list(llvm::GetFirstParam(self.raw), llvm::GetNextParam, Value::new) }
    }

    pub fn blocks(self) -> impl Iterator<Item = Block<'module>> {
        unsafe { list(llvm::GetFirstBasicBlock(self.raw), llvm::GetNextBasicBlock, Block::new) }
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction<'module>> {
        self.blocks().flat_map(Block::instructions)
    }

    /// For an attribute that LLVM knows by name, such as `noinline`.
    pub fn has_attribute(self, name: &str) -> bool {
        !unsafe { llvm::GetEnumAttributeAtIndex(self.raw, FUNCTION_ATTRIBUTES, attribute_kind(name)) }
            .is_null()
    }

    /// For an attribute that LLVM knows by name.
    pub fn remove_named_attribute(self, name: &str) {
        unsafe { llvm::RemoveEnumAttributeAtIndex(self.raw, FUNCTION_ATTRIBUTES, attribute_kind(name)) }
    }

    /// Adds an attribute that LLVM knows by name, and that has no value.
    pub fn add_attribute(self, name: &str) {
        unsafe {
            llvm::AddAttributeAtIndex(self.raw, FUNCTION_ATTRIBUTES, named_attribute(self.value(), name))
        }
    }

    /// That of an attribute that LLVM knows by name, and that holds a number or nothing, which gives zero.
    pub fn attribute_value(self, name: &str) -> Option<u64> {
        let attribute =
            unsafe { llvm::GetEnumAttributeAtIndex(self.raw, FUNCTION_ATTRIBUTES, attribute_kind(name)) };
        non_null(attribute).map(|attribute| unsafe { llvm::GetEnumAttributeValue(attribute) })
    }

    /// Adds or replaces such an attribute.
    pub fn set_attribute_value(self, name: &str, value: u64) {
        let kind = attribute_kind(name);
        assert!(kind != 0, "LLVM has no attribute '{name}'");
        unsafe {
            llvm::AddAttributeAtIndex(
                self.raw,
                FUNCTION_ATTRIBUTES,
                llvm::CreateEnumAttribute(self.context(), kind, value),
            )
        }
    }

    /// Keys and values.
    pub fn string_attributes(self) -> impl Iterator<Item = (String, String)> {
        let text = |get: unsafe fn(Ref, *mut c_uint) -> *const c_char, attribute: Ref| {
            String::from_utf8_lossy(&unsafe { sized(|size| get(attribute, size)) }).into_owned()
        };
        let mut pairs = Vec::new();
        for attribute in self.attributes_at(FUNCTION_ATTRIBUTES) {
            if unsafe { llvm::IsStringAttribute(attribute) } != 0 {
                let key = text(llvm::GetStringAttributeKind, attribute);
                pairs.push((key, text(llvm::GetStringAttributeValue, attribute)));
            }
        }
        pairs.into_iter()
    }

    pub fn string_attribute(self, key: &str) -> Option<String> {
        self.string_attributes().find(|(other, _)| other == key).map(|(_, value)| value)
    }

    /// Adds or replaces a string attribute.
    pub fn set_attribute(self, key: &str, value: &str) {
        unsafe {
            let attribute = llvm::CreateStringAttribute(
                self.context(),
                key.as_ptr().cast(),
                key.len() as c_uint,
                value.as_ptr().cast(),
                value.len() as c_uint,
            );
            llvm::AddAttributeAtIndex(self.raw, FUNCTION_ATTRIBUTES, attribute);
        }
    }

    /// Takes the calling convention of a function of the same type, and the attributes of its interface. Most
    /// string attributes describe a body, which need not be the one that is called.
    pub(super) fn copy_interface_from(self, other: Self) {
        assert!(self.value_type() == other.value_type());
        unsafe {
            llvm::SetFunctionCallConv(self.raw, llvm::GetFunctionCallConv(other.raw));
            let parameters = llvm::CountParamTypes(other.value_type().raw);
            for index in (0..=parameters).chain([FUNCTION_ATTRIBUTES]) {
                for attribute in other.attributes_at(index) {
                    if llvm::IsStringAttribute(attribute) == 0 {
                        llvm::AddAttributeAtIndex(self.raw, index, attribute);
                    }
                }
            }
        }
        for (key, message) in other.string_attributes().filter(|(key, _)| key.starts_with("dontcall-")) {
            self.set_attribute(&key, &message);
        }
    }

    fn attributes_at(self, index: c_uint) -> Vec<Ref> {
        let count = unsafe { llvm::GetAttributeCountAtIndex(self.raw, index) };
        let mut attributes = vec![std::ptr::null_mut(); count as usize];
        unsafe { llvm::GetAttributesAtIndex(self.raw, index, attributes.as_mut_ptr()) };
        attributes
    }
}

/// Zero if LLVM has no attribute of that name.
fn attribute_kind(name: &str) -> c_uint {
    unsafe { llvm::GetEnumAttributeKindForName(name.as_ptr().cast(), name.len()) }
}

/// An attribute with no value, in the context of the value that is to have it.
pub(super) fn named_attribute(holder: Value, name: &str) -> Ref {
    let kind = attribute_kind(name);
    assert!(kind != 0, "LLVM has no attribute '{name}'");
    unsafe { llvm::CreateEnumAttribute(holder.context(), kind, 0) }
}

//! Named metadata, and what is attached to variables and instructions.

use super::api::{self as llvm, Ref};
use super::{Global, Instruction, Module, Value, Variable, c_string, kind, non_null, sized};
use std::ffi::c_uint;

kind! {
    /// A metadata node, in the wrapper that makes a value of it.
    MetadataNode is a Value
}

impl<'module> MetadataNode<'module> {
    /// `None` if it is null, as it becomes when the global that it named is deleted.
    fn operand(self, index: usize) -> Option<Value<'module>> {
        let mut operands =
            vec![std::ptr::null_mut(); unsafe { llvm::GetMDNodeNumOperands(self.raw) } as usize];
        unsafe { llvm::GetMDNodeOperands(self.raw, operands.as_mut_ptr()) };
        non_null(*operands.get(index)?).map(|raw| unsafe { Value::new(raw) })
    }

    pub fn variable_at(self, index: usize) -> Option<Variable<'module>> {
        self.operand(index)?.as_variable()
    }

    /// Empty if the operand is no string.
    pub fn string_at(self, index: usize) -> Vec<u8> {
        let Some(operand) = self.operand(index) else { return Vec::new() };
        unsafe { sized(|size| llvm::GetMDString(operand.raw, size)) }
    }
}

impl Module {
    /// The operands of some named metadata.
    pub fn metadata(&self, name: &str) -> Vec<MetadataNode<'_>> {
        let name = c_string(name);
        unsafe {
            let count = llvm::GetNamedMetadataNumOperands(self.raw, name.as_ptr());
            let mut nodes = vec![std::ptr::null_mut(); count as usize];
            llvm::GetNamedMetadataOperands(self.raw, name.as_ptr(), nodes.as_mut_ptr());
            nodes.into_iter().map(|raw| MetadataNode::new(raw)).collect()
        }
    }

    pub fn add_alias(&self, name: &[u8], variable: Variable) -> Global<'_> {
        self.check_own(variable.value());
        let kind = variable.value_type().raw;
        let name = c_string(name);
        unsafe {
            Global::new(llvm::AddAlias2(
                self.raw,
                kind,
                variable.address_space(),
                variable.raw,
                name.as_ptr(),
            ))
        }
    }
}

impl<'module> Variable<'module> {
    /// The nodes of all kinds that are attached to it.
    pub fn attachments(self) -> Vec<MetadataNode<'module>> {
        let mut count = 0;
        unsafe {
            let entries = llvm::GlobalCopyAllMetadata(self.raw, &raw mut count);
            let nodes =
                (0..count as c_uint).map(|index| llvm::ValueMetadataEntriesGetMetadata(entries, index));
            let nodes =
                nodes.map(|node| MetadataNode::new(llvm::MetadataAsValue(self.context(), node))).collect();
            llvm::DisposeValueMetadataEntries(entries);
            nodes
        }
    }

    /// `kind` is a name such as `dbg`.
    pub fn detach(self, kind: &str) {
        unsafe {
            let id = llvm::GetMDKindIDInContext(self.context(), kind.as_ptr().cast(), kind.len() as c_uint);
            llvm::GlobalEraseMetadata(self.raw, id);
        }
    }
}

impl Instruction<'_> {
    /// Attaches a string, as metadata of a kind of our own.
    pub fn set_tag(self, kind: &str, text: &[u8]) {
        let context = self.context();
        unsafe {
            let string = llvm::MDStringInContext2(context, text.as_ptr().cast(), text.len());
            let node = llvm::MDNodeInContext2(context, &raw const string, 1);
            llvm::SetMetadata(self.raw, self.metadata_kind(kind), llvm::MetadataAsValue(context, node));
        }
    }

    pub fn tag(self, kind: &str) -> Option<Vec<u8>> {
        let node = non_null(unsafe { llvm::GetMetadata(self.raw, self.metadata_kind(kind)) })?;
        Some(unsafe { MetadataNode::new(node) }.string_at(0))
    }
}

//! Modules: reading and writing them, their globals, and the layout of their types.

use super::api::{self as llvm, Ref};
use super::{Alias, Function, Global, Outcome, Type, Value, Variable, linkage};
use super::{c_string, list, non_null, sized, take_buffer, take_message, take_text, terminated};
use crate::base::codegen::Tuning;
use crate::bitcode::program::summary::Keep;
use std::ffi::{CStr, c_int, c_uint};
use std::ptr::{null, null_mut};
use std::rc::Rc;

const GLOBAL_SPACE: c_uint = 1;
/// `LLVMReturnStatusAction`
const RETURN_STATUS: c_int = 2;
/// `LLVMModuleFlagBehaviorError`
const FLAG_MUST_AGREE: c_int = 0;
/// `LLVMModuleFlagBehaviorOverride`
const FLAG_OVERRIDES: c_int = 3;
/// Nothing in this section is emitted.
const METADATA_SECTION: &[u8] = b"llvm.metadata";

/// Owns the modules that are made in it.
pub(super) struct Context(Ref);

impl Drop for Context {
    fn drop(&mut self) {
        unsafe { llvm::ContextDispose(self.0) }
    }
}

impl Context {
    /// Only globals have names in it.
    fn new() -> Rc<Self> {
        unsafe {
            let context = llvm::ContextCreate();
            llvm::ContextSetDiscardValueNames(context, 1);
            Rc::new(Self(context))
        }
    }

    pub(super) fn read(&self, bitcode: &[u8]) -> Outcome<Ref> {
        let buffer = copy_to_buffer(bitcode);
        let mut module = null_mut();
        let has_failed = unsafe { llvm::ParseBitcodeInContext2(self.0, buffer, &raw mut module) } != 0;
        unsafe { llvm::DisposeMemoryBuffer(buffer) };
        if has_failed { Err("the bitcode is unreadable".into()) } else { Ok(module) }
    }
}

fn copy_to_buffer(bytes: &[u8]) -> Ref {
    unsafe {
        llvm::CreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr().cast(), bytes.len(), c"unit".as_ptr())
    }
}

pub struct Module {
    pub(super) context: Rc<Context>,
    pub(super) raw: Ref,
}

// Reading and writing.
impl Module {
    pub fn empty() -> Self {
        let context = Context::new();
        let raw = unsafe { llvm::ModuleCreateWithNameInContext(c"ld-temp.o".as_ptr(), context.0) };
        Self { context, raw }
    }

    pub fn read(bitcode: &[u8]) -> Outcome<Self> {
        let context = Context::new();
        Ok(Self { raw: context.read(bitcode)?, context })
    }

    pub fn parse(text: &[u8]) -> Outcome<Self> {
        let context = Context::new();
        let mut raw = null_mut();
        let mut message = null();
        unsafe {
            llvm::ContextSetDiscardValueNames(context.0, 0);
            let buffer = copy_to_buffer(text);
            let status = if llvm::has("ParseIRInContext2") {
                let status = llvm::ParseIRInContext2(context.0, buffer, &raw mut raw, &raw mut message);
                llvm::DisposeMemoryBuffer(buffer);
                status
            } else {
                // This one frees the buffer itself.
                llvm::ParseIRInContext(context.0, buffer, &raw mut raw, &raw mut message)
            };
            match status {
                0 => Ok(Self { context, raw }),
                _ => Err(take_text(message)),
            }
        }
    }

    /// Reads another module into this one's context, which owns it unless it is disposed of.
    pub(super) fn read_beside(&self, bitcode: &[u8]) -> Outcome<Ref> {
        self.context.read(bitcode)
    }

    /// Unless the module was parsed from text, only its globals can have names before this.
    pub fn keep_local_names(&self) {
        unsafe { llvm::ContextSetDiscardValueNames(self.context.0, 0) }
    }

    pub fn verify(&self) -> Outcome<()> {
        let mut message = null();
        let has_failed = unsafe { llvm::VerifyModule(self.raw, RETURN_STATUS, &raw mut message) } != 0;
        let message = unsafe { take_text(message) };
        if has_failed { Err(message) } else { Ok(()) }
    }

    pub fn to_text(&self) -> Vec<u8> {
        unsafe { take_message(llvm::PrintModuleToString(self.raw)) }
    }

    pub fn to_bitcode(&self) -> Vec<u8> {
        unsafe { take_buffer(llvm::WriteBitcodeToMemoryBuffer(self.raw)) }
    }

    /// Runs passes that need no target.
    pub fn clean_up(&mut self, passes: &str) -> Outcome<()> {
        unsafe { self.run_passes(passes, null_mut(), Tuning::for_level(0)) }
    }

    /// `machine` must be null or a target machine.
    pub(super) unsafe fn run_passes(&mut self, passes: &str, machine: Ref, tuning: Tuning) -> Outcome<()> {
        unsafe {
            let options = llvm::CreatePassBuilderOptions();
            llvm::PassBuilderOptionsSetSLPVectorization(options, tuning.vectorises_straight_code.into());
            llvm::PassBuilderOptionsSetLoopVectorization(options, tuning.vectorises_loops.into());
            llvm::PassBuilderOptionsSetLoopUnrolling(options, tuning.unrolls_loops.into());
            llvm::PassBuilderOptionsSetLoopInterleaving(options, tuning.unrolls_loops.into());
            let error = llvm::RunPasses(self.raw, c_string(passes).as_ptr(), machine, options);
            llvm::DisposePassBuilderOptions(options);
            match non_null(error) {
                None => Ok(()),
                Some(error) => Err(String::from_utf8_lossy(&terminated(llvm::GetErrorMessage(error))).into()),
            }
        }
    }
}

// What belongs to the module as a whole.
impl Module {
    pub fn source_name(&self) -> Vec<u8> {
        unsafe { sized(|size| llvm::GetSourceFileName(self.raw, size)) }
    }

    /// Empty if it has none.
    pub fn triple(&self) -> String {
        String::from_utf8_lossy(&unsafe { terminated(llvm::GetTarget(self.raw)) }).into_owned()
    }

    pub fn set_triple(&self, triple: &str) {
        unsafe { llvm::SetTarget(self.raw, c_string(triple).as_ptr()) }
    }

    pub fn assembly(&self) -> Vec<u8> {
        unsafe { sized(|size| llvm::GetModuleInlineAsm(self.raw, size)) }
    }

    pub fn set_assembly(&self, text: &[u8]) {
        unsafe { llvm::SetModuleInlineAsm2(self.raw, text.as_ptr().cast(), text.len()) }
    }

    /// The value of a module flag that is a number.
    pub fn flag(&self, key: &str) -> Option<u64> {
        unsafe {
            let flag = non_null(llvm::GetModuleFlag(self.raw, key.as_ptr().cast(), key.len()))?;
            let wrapped = llvm::MetadataAsValue(self.context.0, flag);
            // The C API takes a constant in metadata for a node with one operand, and a string for no node.
            if llvm::IsAMDNode(wrapped).is_null() || llvm::GetNumOperands(wrapped) != 1 {
                return None;
            }
            Value::new(non_null(llvm::GetOperand(wrapped, 0))?).number()
        }
    }

    pub fn add_flag(&self, key: &str, value: u64) {
        self.add_flag_with(FLAG_MUST_AGREE, key, value)
    }

    /// Adds a flag that wins over those of the modules that are linked into this one.
    pub fn override_flag(&self, key: &str, value: u64) {
        self.add_flag_with(FLAG_OVERRIDES, key, value)
    }

    fn add_flag_with(&self, behaviour: c_int, key: &str, value: u64) {
        unsafe {
            let value = llvm::ValueAsMetadata(self.number(value));
            llvm::AddModuleFlag(self.raw, behaviour, key.as_ptr().cast(), key.len(), value);
        }
    }

    pub fn has_metadata(&self, name: &str) -> bool {
        !unsafe { llvm::GetNamedMetadata(self.raw, name.as_ptr().cast(), name.len()) }.is_null()
    }

    pub fn ensure_metadata(&self, name: &str) {
        unsafe { llvm::GetOrInsertNamedMetadata(self.raw, name.as_ptr().cast(), name.len()) };
    }
}

// The layout of types. One with no size, such as an opaque structure, takes no room.
impl Module {
    fn layout(&self) -> Ref {
        unsafe { llvm::GetModuleDataLayout(self.raw) }
    }

    pub fn bits_of_type(&self, kind: Type) -> u64 {
        if kind.is_sized() { unsafe { llvm::SizeOfTypeInBits(self.layout(), kind.raw) } } else { 0 }
    }

    /// In bytes, with the padding that an array would have.
    pub fn size_of_type(&self, kind: Type) -> u64 {
        if kind.is_sized() { unsafe { llvm::ABISizeOfType(self.layout(), kind.raw) } } else { 0 }
    }

    pub fn size_of(&self, variable: Variable) -> u64 {
        self.size_of_type(variable.value_type())
    }

    pub fn alignment_of(&self, variable: Variable) -> u64 {
        let kind = variable.value_type();
        match variable.alignment() {
            0 if kind.is_sized() => unsafe { llvm::ABIAlignmentOfType(self.layout(), kind.raw) }.into(),
            stated => stated.max(1),
        }
    }

    /// The offset and the size of each field, if the type is a structure.
    pub fn fields_of(&self, kind: Type) -> Vec<(u64, u64)> {
        let mut fields = Vec::new();
        for (index, field) in (0..).zip(kind.fields().filter(|_| kind.is_sized())) {
            let offset = unsafe { llvm::OffsetOfElement(self.layout(), kind.raw, index) };
            fields.push((offset, self.size_of_type(field)));
        }
        fields
    }
}

// Its globals.
impl Module {
    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        unsafe { list(llvm::GetFirstFunction(self.raw), llvm::GetNextFunction, Function::new) }
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable<'_>> {
        unsafe { list(llvm::GetFirstGlobal(self.raw), llvm::GetNextGlobal, Variable::new) }
    }

    pub fn aliases(&self) -> impl Iterator<Item = Alias<'_>> {
        unsafe { list(llvm::GetFirstGlobalAlias(self.raw), llvm::GetNextGlobalAlias, Alias::new) }
    }

    /// Its functions, then its variables, then its aliases.
    pub fn globals(&self) -> impl Iterator<Item = Global<'_>> {
        let functions = self.functions().map(|function| function.global());
        let variables = self.variables().map(|variable| variable.global());
        functions.chain(variables).chain(self.aliases().map(|alias| alias.global()))
    }

    /// The globals that a summary lists, in its order.
    pub fn symbols(&self) -> Vec<Global<'_>> {
        self.globals().filter(|global| !global.is_intrinsic() && !global.is_llvms_array()).collect()
    }

    pub(super) fn check_own(&self, value: Value) {
        assert!(value.context() == self.context.0, "the value is another module's");
    }

    /// Declares a function with no parameters and no result.
    pub fn declare_procedure(&self, name: &[u8]) -> Function<'_> {
        unsafe {
            let kind = llvm::FunctionType(llvm::VoidTypeInContext(self.context.0), null(), 0, 0);
            Function::new(llvm::AddFunction(self.raw, c_string(name).as_ptr(), kind))
        }
    }

    /// Adds a declaration, with no name yet, that can stand in for a global.
    pub fn declare_like(&self, global: Global) -> Global<'_> {
        self.check_own(global.value());
        let kind = global.value_type();
        let declaration = if global.has_function_type() {
            let function = unsafe { Function::new(llvm::AddFunction(self.raw, c"".as_ptr(), kind.raw)) };
            let body = global.base().and_then(|(base, _)| base.as_function());
            if let Some(body) = body.filter(|body| body.value_type() == kind) {
                function.copy_interface_from(body);
            }
            function.global()
        } else {
            unsafe {
                let raw =
                    llvm::AddGlobalInAddressSpace(self.raw, kind.raw, c"".as_ptr(), global.address_space());
                if let Some(variable) = global.as_variable() {
                    llvm::SetAlignment(raw, llvm::GetAlignment(variable.raw));
                    llvm::SetGlobalConstant(raw, variable.is_constant_variable().into());
                }
                Global::new(raw)
            }
        };
        declaration.set_visibility(global.visibility());
        declaration
    }

    /// Deletes `llvm.used` and its like, unless something refers to them.
    pub fn delete_llvms_arrays(&mut self) {
        let is_unused = |array: &Variable| array.is_llvms_array() && array.users().next().is_none();
        for array in self.variables().filter(is_unused).collect::<Vec<_>>() {
            unsafe { llvm::DeleteGlobal(array.raw) }
        }
    }

    /// Adds globals to `llvm.used` or `llvm.compiler.used`.
    pub fn mark_used(&self, keep: Keep, globals: &[Global]) {
        if globals.is_empty() {
            return;
        }
        let name = if keep == Keep::Linker { c"llvm.used" } else { c"llvm.compiler.used" };
        let mut pointers = Vec::new();
        // An array cannot grow, so the old one is left to be removed as unused.
        if let Some(old) = self.variables().find(|variable| variable.name() == name.to_bytes()) {
            pointers.extend(old.initializer().into_iter().flat_map(Value::operands));
            old.set_name(b"");
            old.set_linkage(linkage::PRIVATE);
        }
        let pointer = pointers.first().map_or(self.flat_pointer(), |first| first.type_of().raw);
        for global in globals {
            self.check_own(global.value());
            pointers.push(unsafe { Value::new(llvm::ConstPointerCast(global.raw, pointer)) });
        }
        if let Some(array) = self.add_array(name, &pointers) {
            array.set_section(METADATA_SECTION);
        }
    }

    /// LLVM gives a kernel that calls through a pointer the LDS of only those functions whose address it
    /// sees taken, and `llvm.used` doesn't count. This array counts, and is not emitted.
    pub fn take_addresses(&self, functions: &[Global]) {
        let pointers: Vec<_> = functions.iter().map(|function| function.value()).collect();
        if let Some(array) = self.add_array(c"wild_amdgpu.taken", &pointers) {
            array.set_section(METADATA_SECTION);
        }
    }

    /// Adds `llvm.global_ctors` or `llvm.global_dtors`, from priorities and functions.
    pub fn add_structors(&self, name: &CStr, entries: &[(u32, Global)]) {
        let mut structures = Vec::new();
        for &(priority, function) in entries {
            self.check_own(function.value());
            structures.push(unsafe {
                let fields =
                    [self.number(priority.into()), function.raw, llvm::ConstNull(self.flat_pointer())];
                Value::new(llvm::ConstStructInContext(self.context.0, fields.as_ptr(), 3, 0))
            });
        }
        self.add_array(name, &structures);
    }

    /// Adds an appending array of constants, unless there are none.
    fn add_array(&self, name: &CStr, constants: &[Value]) -> Option<Variable<'_>> {
        let element = constants.first()?.type_of();
        self.check_own(constants[0]);
        assert!(constants.iter().all(|constant| constant.type_of() == element));
        let elements: Vec<_> = constants.iter().map(|constant| constant.raw).collect();
        let variable = unsafe {
            let array = if llvm::has("ConstArray2") {
                llvm::ConstArray2(element.raw, elements.as_ptr(), elements.len() as u64)
            } else {
                llvm::ConstArray(element.raw, elements.as_ptr(), elements.len() as c_uint)
            };
            let raw =
                llvm::AddGlobalInAddressSpace(self.raw, llvm::TypeOf(array), name.as_ptr(), GLOBAL_SPACE);
            llvm::SetInitializer(raw, array);
            Variable::new(raw)
        };
        variable.set_linkage(linkage::APPENDING);
        Some(variable)
    }

    fn number(&self, number: u64) -> Ref {
        unsafe { llvm::ConstInt(llvm::Int32TypeInContext(self.context.0), number, 0) }
    }

    fn flat_pointer(&self) -> Ref {
        unsafe { llvm::PointerTypeInContext(self.context.0, 0) }
    }
}

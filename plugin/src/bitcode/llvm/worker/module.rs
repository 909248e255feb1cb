//! A safe view of LLVM's contexts, modules and target machines.
//!
//! SAFETY, for every block here: the references come from LLVM and their context is alive, and
//! each string is either counted or a `CString`.

use super::api::{self as llvm, Ref};
use super::value::{Value, linkage, list, sized, take_message};
use crate::base::text::text;
use crate::bitcode::llvm::protocol::Machine;
use crate::bitcode::program::summary::Keep;
use std::ffi::{CStr, CString, c_int, c_uint};
use std::ptr::{null, null_mut};

pub type Outcome<T> = Result<T, String>;

pub const PRINTF_FORMATS: &str = "llvm.printf.fmts";
const HSA_TRIPLE: &CStr = c"amdgcn-amd-amdhsa";
const GLOBAL_SPACE: c_uint = 1;
const POSITION_INDEPENDENT: c_int = 2;
const RETURN_STATUS: c_int = 2;
const FLAG_MUST_AGREE: c_int = 0;

/// They hold for the whole process, and LLVM ignores an unknown one in silence.
pub fn set_options(options: &[impl AsRef<str>]) {
    // LLVM can keep pointers into the words.
    let words = options.iter().map(|it| c_string(it.as_ref()).into_raw().cast_const());
    let words: Vec<_> = std::iter::once(c"LLVM".as_ptr()).chain(words).collect();
    unsafe { llvm::ParseCommandLineOptions(words.len() as c_int, words.as_ptr(), c"".as_ptr()) }
}

pub(super) fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}

fn take_text(message: *const std::ffi::c_char) -> String {
    text(&take_message(message)).into_owned()
}

fn copy_to_buffer(bytes: &[u8]) -> Ref {
    unsafe {
        llvm::CreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr().cast(), bytes.len(), c"unit".as_ptr())
    }
}

fn take_buffer(buffer: Ref) -> Vec<u8> {
    unsafe {
        let bytes =
            std::slice::from_raw_parts(llvm::GetBufferStart(buffer).cast(), llvm::GetBufferSize(buffer))
                .to_vec();
        llvm::DisposeMemoryBuffer(buffer);
        bytes
    }
}

/// Owns the modules that are made in it.
pub struct Context(pub(super) Ref);

impl Drop for Context {
    fn drop(&mut self) {
        unsafe { llvm::ContextDispose(self.0) }
    }
}

impl Context {
    pub fn new() -> Self {
        unsafe {
            let context = llvm::ContextCreate();
            llvm::ContextSetDiscardValueNames(context, 1);
            Self(context)
        }
    }

    /// By default, only globals have names.
    pub fn keep_local_names(&self) {
        unsafe { llvm::ContextSetDiscardValueNames(self.0, 0) }
    }

    pub fn empty_module(&self) -> Module<'_> {
        Module {
            context: self,
            raw: unsafe { llvm::ModuleCreateWithNameInContext(c"ld-temp.o".as_ptr(), self.0) },
        }
    }

    pub fn read(&self, bitcode: &[u8]) -> Outcome<Module<'_>> {
        let (buffer, mut raw) = (copy_to_buffer(bitcode), null_mut());
        let failed = unsafe { llvm::ParseBitcodeInContext2(self.0, buffer, &raw mut raw) } != 0;
        unsafe { llvm::DisposeMemoryBuffer(buffer) };
        if failed { Err("the bitcode is unreadable".into()) } else { Ok(Module { context: self, raw }) }
    }

    pub fn parse(&self, text: &[u8]) -> Outcome<Module<'_>> {
        self.keep_local_names();
        let (mut raw, mut message) = (null_mut(), null());
        // The call frees the buffer.
        let failed =
            unsafe { llvm::ParseIRInContext(self.0, copy_to_buffer(text), &raw mut raw, &raw mut message) }
                != 0;
        if failed { Err(take_text(message)) } else { Ok(Module { context: self, raw }) }
    }

    pub(super) fn number(&self, number: u64) -> Ref {
        unsafe { llvm::ConstInt(llvm::Int32TypeInContext(self.0), number, 0) }
    }

    fn flat_pointer(&self) -> Ref {
        unsafe { llvm::PointerTypeInContext(self.0, 0) }
    }
}

pub struct Module<'context> {
    pub(super) context: &'context Context,
    pub(super) raw: Ref,
}

impl<'context> Module<'context> {
    pub fn functions(&self) -> impl Iterator<Item = Value<'context>> + use<'context> {
        list(unsafe { llvm::GetFirstFunction(self.raw) }, llvm::GetNextFunction).map(Value::new)
    }

    pub fn variables(&self) -> impl Iterator<Item = Value<'context>> + use<'context> {
        list(unsafe { llvm::GetFirstGlobal(self.raw) }, llvm::GetNextGlobal).map(Value::new)
    }

    /// The globals that a summary lists, in its order.
    pub fn symbols(&self) -> Vec<Value<'context>> {
        let aliases =
            list(unsafe { llvm::GetFirstGlobalAlias(self.raw) }, llvm::GetNextGlobalAlias).map(Value::new);
        self.functions()
            .chain(self.variables())
            .chain(aliases)
            .filter(|it| !it.is_intrinsic() && !it.is_llvms_array())
            .collect()
    }

    pub fn source_name(&self) -> Vec<u8> {
        sized(|size| unsafe { llvm::GetSourceFileName(self.raw, size) })
    }

    pub fn assembly(&self) -> Vec<u8> {
        sized(|size| unsafe { llvm::GetModuleInlineAsm(self.raw, size) })
    }

    pub fn set_assembly(&self, text: &[u8]) {
        unsafe { llvm::SetModuleInlineAsm2(self.raw, text.as_ptr().cast(), text.len()) }
    }

    /// The value of a module flag that is a number.
    pub fn flag(&self, key: &str) -> Option<u64> {
        let flag = unsafe { llvm::GetModuleFlag(self.raw, key.as_ptr().cast(), key.len()) };
        let wrapped =
            (!flag.is_null()).then(|| Value::new(unsafe { llvm::MetadataAsValue(self.context.0, flag) }))?;
        wrapped.operands().next()?.number()
    }

    pub fn add_flag(&self, key: &str, value: u64) {
        unsafe {
            let value = llvm::ValueAsMetadata(self.context.number(value));
            llvm::AddModuleFlag(self.raw, FLAG_MUST_AGREE, key.as_ptr().cast(), key.len(), value);
        }
    }

    pub fn has_metadata(&self, name: &str) -> bool {
        !unsafe { llvm::GetNamedMetadata(self.raw, name.as_ptr().cast(), name.len()) }.is_null()
    }

    pub fn ensure_metadata(&self, name: &str) {
        unsafe { llvm::GetOrInsertNamedMetadata(self.raw, name.as_ptr().cast(), name.len()) };
    }

    pub fn size_of(&self, variable: Value) -> u64 {
        unsafe {
            llvm::ABISizeOfType(llvm::GetModuleDataLayout(self.raw), llvm::GlobalGetValueType(variable.0))
        }
    }

    pub fn alignment_of(&self, variable: Value) -> u64 {
        let natural = || unsafe {
            llvm::ABIAlignmentOfType(
                llvm::GetModuleDataLayout(self.raw),
                llvm::GlobalGetValueType(variable.0),
            )
        };
        if variable.alignment() == 0 { natural().into() } else { variable.alignment() }
    }

    /// Of an `alloca`, for one element.
    pub fn allocated_bytes(&self, alloca: Value) -> u64 {
        unsafe { llvm::ABISizeOfType(llvm::GetModuleDataLayout(self.raw), llvm::GetAllocatedType(alloca.0)) }
    }

    pub fn metadata_kind(&self, name: &str) -> c_uint {
        unsafe { llvm::GetMDKindIDInContext(self.context.0, name.as_ptr().cast(), name.len() as c_uint) }
    }

    pub fn remove_metadata(&self, instruction: Value, kind: c_uint) {
        unsafe { llvm::SetMetadata(instruction.0, kind, null_mut()) }
    }

    /// Declares a function with no parameters and no result.
    pub fn declare_procedure(&self, name: &[u8]) -> Value<'context> {
        Value::new(unsafe {
            let kind = llvm::FunctionType(llvm::VoidTypeInContext(self.context.0), null(), 0, 0);
            llvm::AddFunction(self.raw, c_string(name).as_ptr(), kind)
        })
    }

    /// Adds a declaration, with no name yet, that can stand in for a global.
    pub fn declare_like(&self, global: Value<'context>) -> Value<'context> {
        let base = global.base().map_or(global, |(base, _)| base);
        let new = unsafe {
            let kind = llvm::GlobalGetValueType(global.0);
            if global.has_function_type() {
                let new = Value::new(llvm::AddFunction(self.raw, c"".as_ptr(), kind));
                if base.is_function() && llvm::GlobalGetValueType(base.0) == kind {
                    new.copy_interface_from(base);
                }
                new
            } else {
                let new = llvm::AddGlobalInAddressSpace(self.raw, kind, c"".as_ptr(), global.address_space());
                if !global.is_alias() {
                    llvm::SetAlignment(new, llvm::GetAlignment(global.0));
                    llvm::SetGlobalConstant(new, global.is_constant_variable().into());
                }
                Value::new(new)
            }
        };
        new.set_visibility(global.visibility());
        new
    }

    /// Nothing may refer to the variable.
    pub fn delete(&self, variable: Value) {
        unsafe { llvm::DeleteGlobal(variable.0) }
    }

    pub fn put_in_own_comdat(&self, global: Value) {
        unsafe {
            llvm::SetComdat(global.0, llvm::GetOrInsertComdat(self.raw, c_string(global.name()).as_ptr()))
        }
    }

    pub fn set_attribute(&self, function: Value, key: &str, value: &str) {
        let (key_size, size) = (key.len() as c_uint, value.len() as c_uint);
        function.add_function_attribute(unsafe {
            llvm::CreateStringAttribute(
                self.context.0,
                key.as_ptr().cast(),
                key_size,
                value.as_ptr().cast(),
                size,
            )
        });
    }

    pub fn mark_used(&self, keep: Keep, globals: &[Value]) {
        let name = if keep == Keep::Linker { c"llvm.used" } else { c"llvm.compiler.used" };
        let pointers =
            globals.iter().map(|it| unsafe { llvm::ConstPointerCast(it.0, self.context.flat_pointer()) });
        if let Some(array) = self.add_array(name, pointers.collect()) {
            unsafe { llvm::SetSection(array, c"llvm.metadata".as_ptr()) }
        }
    }

    /// LLVM gives a kernel that calls through a pointer the LDS of only those functions whose address it
    /// sees taken, and `llvm.used` doesn't count. This array counts, and is not emitted.
    pub fn take_addresses(&self, functions: &[Value]) {
        if let Some(array) = self.add_array(c"wild_amdgpu.taken", functions.iter().map(|it| it.0).collect()) {
            unsafe { llvm::SetSection(array, c"llvm.metadata".as_ptr()) }
        }
    }

    /// Adds `llvm.global_ctors` or `llvm.global_dtors`, from priorities and functions.
    pub fn add_structors(&self, name: &CStr, entries: &[(u32, Value)]) {
        let entries = entries.iter().map(|&(priority, function)| unsafe {
            let fields = [
                self.context.number(priority.into()),
                function.0,
                llvm::ConstNull(self.context.flat_pointer()),
            ];
            llvm::ConstStructInContext(self.context.0, fields.as_ptr(), 3, 0)
        });
        self.add_array(name, entries.collect());
    }

    fn add_array(&self, name: &CStr, elements: Vec<Ref>) -> Option<Ref> {
        unsafe {
            let array = llvm::ConstArray(
                llvm::TypeOf(*elements.first()?),
                elements.as_ptr(),
                elements.len() as c_uint,
            );
            let variable =
                llvm::AddGlobalInAddressSpace(self.raw, llvm::TypeOf(array), name.as_ptr(), GLOBAL_SPACE);
            llvm::SetInitializer(variable, array);
            llvm::SetLinkage(variable, linkage::APPENDING);
            Some(variable)
        }
    }

    pub fn verify(&self) -> Outcome<()> {
        let mut message = null();
        let failed = unsafe { llvm::VerifyModule(self.raw, RETURN_STATUS, &raw mut message) } != 0;
        let message = take_text(message);
        if failed { Err(message) } else { Ok(()) }
    }

    pub fn to_text(&self) -> Vec<u8> {
        take_message(unsafe { llvm::PrintModuleToString(self.raw) })
    }

    pub fn to_bitcode(&self) -> Vec<u8> {
        take_buffer(unsafe { llvm::WriteBitcodeToMemoryBuffer(self.raw) })
    }

    /// Runs passes that need no target.
    pub fn clean_up(&self, passes: &str) -> Outcome<()> {
        self.run_passes(passes, null_mut(), false)
    }

    fn run_passes(&self, passes: &str, machine: Ref, vectorises: bool) -> Outcome<()> {
        unsafe {
            let options = llvm::CreatePassBuilderOptions();
            llvm::PassBuilderOptionsSetSLPVectorization(options, vectorises.into());
            llvm::PassBuilderOptionsSetLoopVectorization(options, vectorises.into());
            let error = llvm::RunPasses(self.raw, c_string(passes).as_ptr(), machine, options);
            llvm::DisposePassBuilderOptions(options);
            if error.is_null() {
                Ok(())
            } else {
                Err(CStr::from_ptr(llvm::GetErrorMessage(error)).to_string_lossy().into_owned())
            }
        }
    }
}

pub struct TargetMachine(Ref);

impl Drop for TargetMachine {
    fn drop(&mut self) {
        unsafe { llvm::DisposeTargetMachine(self.0) }
    }
}

impl TargetMachine {
    /// Gives the module the target's data layout, and the HSA triple if it has none.
    pub fn new(module: &Module, machine: &Machine) -> Outcome<Self> {
        unsafe {
            if CStr::from_ptr(llvm::GetTarget(module.raw)).is_empty() {
                llvm::SetTarget(module.raw, HSA_TRIPLE.as_ptr());
            }
            let (triple, mut target, mut message) = (llvm::GetTarget(module.raw), null_mut(), null());
            if llvm::GetTargetFromTriple(triple, &raw mut target, &raw mut message) != 0 {
                return Err(take_text(message));
            }
            let (gpu, features) = (c_string(&*machine.gpu), c_string(&*machine.features));
            let level = machine.backend_level.into();
            let raw = llvm::CreateTargetMachine(
                target,
                triple,
                gpu.as_ptr(),
                features.as_ptr(),
                level,
                POSITION_INDEPENDENT,
                0,
            );
            llvm::SetTargetMachineAsmVerbosity(raw, 1);
            let layout = llvm::CreateTargetDataLayout(raw);
            llvm::SetModuleDataLayout(module.raw, layout);
            llvm::DisposeTargetData(layout);
            Ok(Self(raw))
        }
    }

    pub fn run_passes(&self, module: &Module, passes: &str, vectorises: bool) -> Outcome<()> {
        module.run_passes(passes, self.0, vectorises)
    }

    pub fn emit(&self, module: &Module, as_assembly: bool) -> Outcome<Vec<u8>> {
        let (kind, mut message, mut buffer) = (c_int::from(!as_assembly), null(), null_mut());
        let failed = unsafe {
            llvm::TargetMachineEmitToMemoryBuffer(self.0, module.raw, kind, &raw mut message, &raw mut buffer)
        };
        if failed == 0 { Ok(take_buffer(buffer)) } else { Err(take_text(message)) }
    }
}

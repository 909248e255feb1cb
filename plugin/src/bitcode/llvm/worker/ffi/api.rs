//! The functions of LLVM's C API that a worker calls: <https://llvm.org/doxygen/group__LLVMC.html>.
//!
//! Each is looked up when it is first called, so a library that lacks one fails only the jobs that need it.
//! Where LLVM has deprecated a function, both it and its successor are listed, and the caller asks `has`.

#![allow(non_snake_case, clippy::too_many_arguments)]

use libloading::Library;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::sync::OnceLock;

/// Any of the API's opaque references.
pub type Ref = *mut c_void;
type Text = *const c_char;
type Bool = c_int;

/// It is never unloaded.
static LIBRARY: OnceLock<Library> = OnceLock::new();

/// Loads the library for the rest of the process, and registers the AMDGPU target.
pub fn load(path: &Path) -> Result<(), String> {
    // SAFETY: the user has chosen this library, or the compiler that it belongs to.
    let library = unsafe { Library::new(path) }.map_err(|error| error.to_string())?;
    LIBRARY.get_or_init(|| library);
    if !has("ContextCreate") {
        return Err("it is not a libLLVM with the C API".into());
    }
    // This came with opaque pointers.
    if !has("PointerTypeInContext") {
        return Err("it is older than LLVM 15".into());
    }
    for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser", "Disassembler"] {
        // Up to ROCm 7.0, AMD's library exports only the functions that register all targets.
        let names = [format!("InitializeAMDGPU{part}"), format!("InitializeAll{part}s")];
        // SAFETY: these functions take and return nothing.
        unsafe {
            let initialise = names.iter().find_map(|name| find::<unsafe extern "C" fn()>(name));
            initialise.ok_or("it lacks the AMDGPU target")?();
        }
    }
    Ok(())
}

/// Whether the library has a function. `name` lacks the prefix `LLVM`.
pub fn has(name: &str) -> bool {
    // SAFETY: the pointer is not used.
    unsafe { find::<*const c_void>(name) }.is_some()
}

/// `Function` must be the type that LLVM's headers give it.
unsafe fn find<Function: Copy>(name: &str) -> Option<Function> {
    let library = LIBRARY.get().expect("LLVM is loaded before any job");
    unsafe { library.get::<Function>(format!("LLVM{name}").as_bytes()) }.ok().map(|symbol| *symbol)
}

/// Ends the worker as LLVM itself does on an error.
fn fail_for_lack_of(name: &str) -> ! {
    eprintln!("error: this LLVM has no function LLVM{name}; use a newer wild-amdgpu, or an older LLVM");
    super::process::exit_at_once(1)
}

macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        $(pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
            static FUNCTION: OnceLock<unsafe extern "C" fn($($type),*) $(-> $result)?> = OnceLock::new();
            const NAME: &str = stringify!($name);
            // SAFETY: the declaration is that of LLVM's headers, and the caller keeps to the function's contract.
            unsafe { FUNCTION.get_or_init(|| find(NAME).unwrap_or_else(|| fail_for_lack_of(NAME)))($($argument),*) }
        })*
    };
}

api! {
    fn ParseCommandLineOptions(count: c_int, words: *const Text, overview: Text);
    fn DisposeMessage(message: Text);

    fn ContextCreate() -> Ref;
    fn ContextDispose(context: Ref);
    fn ContextSetDiscardValueNames(context: Ref, discard: Bool);
    fn CreateMemoryBufferWithMemoryRangeCopy(data: Text, size: usize, name: Text) -> Ref;
    fn GetBufferStart(buffer: Ref) -> Text;
    fn GetBufferSize(buffer: Ref) -> usize;
    fn DisposeMemoryBuffer(buffer: Ref);
    fn ParseBitcodeInContext2(context: Ref, buffer: Ref, module: *mut Ref) -> Bool;
    fn ParseIRInContext(context: Ref, buffer: Ref, module: *mut Ref, message: *mut Text) -> Bool;
    fn ParseIRInContext2(context: Ref, buffer: Ref, module: *mut Ref, message: *mut Text) -> Bool;
    fn LinkModules2(destination: Ref, source: Ref) -> Bool;
    fn PrintModuleToString(module: Ref) -> Text;
    fn WriteBitcodeToMemoryBuffer(module: Ref) -> Ref;

    fn ModuleCreateWithNameInContext(name: Text, context: Ref) -> Ref;
    fn VerifyModule(module: Ref, action: c_int, message: *mut Text) -> Bool;
    fn GetSourceFileName(module: Ref, size: *mut usize) -> Text;
    fn GetTarget(module: Ref) -> Text;
    fn SetTarget(module: Ref, triple: Text);
    fn GetModuleDataLayout(module: Ref) -> Ref;
    fn SetModuleDataLayout(module: Ref, layout: Ref);
    fn GetModuleInlineAsm(module: Ref, size: *mut usize) -> Text;
    fn SetModuleInlineAsm2(module: Ref, assembly: Text, size: usize);
    fn GetModuleFlag(module: Ref, key: Text, size: usize) -> Ref;
    fn AddModuleFlag(module: Ref, behaviour: c_int, key: Text, size: usize, value: Ref);
    fn GetNamedMetadata(module: Ref, name: Text, size: usize) -> Ref;
    fn GetOrInsertNamedMetadata(module: Ref, name: Text, size: usize) -> Ref;
    fn DisposeModule(module: Ref);
    fn GetNamedMetadataNumOperands(module: Ref, name: Text) -> c_uint;
    fn GetNamedMetadataOperands(module: Ref, name: Text, nodes: *mut Ref);
    fn GetMDNodeNumOperands(node: Ref) -> c_uint;
    fn GetMDNodeOperands(node: Ref, operands: *mut Ref);
    fn GetMDString(string: Ref, size: *mut c_uint) -> Text;
    fn GlobalCopyAllMetadata(global: Ref, count: *mut usize) -> Ref;
    fn ValueMetadataEntriesGetMetadata(entries: Ref, index: c_uint) -> Ref;
    fn DisposeValueMetadataEntries(entries: Ref);
    fn GlobalEraseMetadata(global: Ref, kind: c_uint);
    fn AddAlias2(module: Ref, kind: Ref, space: c_uint, aliasee: Ref, name: Text) -> Ref;
    fn MetadataAsValue(context: Ref, metadata: Ref) -> Ref;
    fn MDStringInContext2(context: Ref, text: Text, size: usize) -> Ref;
    fn MDNodeInContext2(context: Ref, operands: *const Ref, count: usize) -> Ref;
    fn GetMDKindIDInContext(context: Ref, name: Text, size: c_uint) -> c_uint;
    fn SetMetadata(instruction: Ref, kind: c_uint, node: Ref);
    fn GetMetadata(instruction: Ref, kind: c_uint) -> Ref;
    fn ValueAsMetadata(value: Ref) -> Ref;
    fn GetFirstFunction(module: Ref) -> Ref;
    fn GetNextFunction(function: Ref) -> Ref;
    fn GetFirstGlobal(module: Ref) -> Ref;
    fn GetNextGlobal(variable: Ref) -> Ref;
    fn GetFirstGlobalAlias(module: Ref) -> Ref;
    fn GetNextGlobalAlias(alias: Ref) -> Ref;
    fn AddFunction(module: Ref, name: Text, kind: Ref) -> Ref;
    fn AddGlobalInAddressSpace(module: Ref, kind: Ref, name: Text, space: c_uint) -> Ref;
    fn DeleteGlobal(variable: Ref);

    fn TypeOf(value: Ref) -> Ref;
    fn GlobalGetValueType(global: Ref) -> Ref;
    fn GetTypeKind(kind: Ref) -> c_int;
    fn GetTypeContext(kind: Ref) -> Ref;
    fn TypeIsSized(kind: Ref) -> Bool;
    fn GetPointerAddressSpace(kind: Ref) -> c_uint;
    fn PointerTypeInContext(context: Ref, space: c_uint) -> Ref;
    fn Int32TypeInContext(context: Ref) -> Ref;
    fn VoidTypeInContext(context: Ref) -> Ref;
    fn FunctionType(result: Ref, parameters: *const Ref, count: c_uint, is_variadic: Bool) -> Ref;
    fn CountParamTypes(kind: Ref) -> c_uint;
    fn GetParamTypes(kind: Ref, parameters: *mut Ref);
    fn GetReturnType(kind: Ref) -> Ref;
    fn IsFunctionVarArg(kind: Ref) -> Bool;
    fn GetElementType(kind: Ref) -> Ref;
    fn CountStructElementTypes(kind: Ref) -> c_uint;
    fn StructGetTypeAtIndex(kind: Ref, index: c_uint) -> Ref;
    fn SizeOfTypeInBits(layout: Ref, kind: Ref) -> u64;
    fn ABIAlignmentOfType(layout: Ref, kind: Ref) -> c_uint;
    fn OffsetOfElement(layout: Ref, kind: Ref, index: c_uint) -> u64;
    fn ABISizeOfType(layout: Ref, kind: Ref) -> u64;

    fn IsAFunction(value: Ref) -> Ref;
    fn IsAGlobalVariable(value: Ref) -> Ref;
    fn IsAUser(value: Ref) -> Ref;
    fn IsAMDNode(value: Ref) -> Ref;
    fn IsAGlobalAlias(value: Ref) -> Ref;
    fn IsAGlobalValue(value: Ref) -> Ref;
    fn IsAConstant(value: Ref) -> Ref;
    fn IsAConstantInt(value: Ref) -> Ref;
    fn IsAConstantExpr(value: Ref) -> Ref;
    fn IsAConstantVector(value: Ref) -> Ref;
    fn IsAConstantArray(value: Ref) -> Ref;
    fn IsAConstantDataArray(value: Ref) -> Ref;
    fn IsNull(constant: Ref) -> Bool;
    fn GetUndef(kind: Ref) -> Ref;
    fn ConstNamedStruct(kind: Ref, values: *const Ref, count: c_uint) -> Ref;
    fn IsAConstantStruct(value: Ref) -> Ref;
    fn IsAArgument(value: Ref) -> Ref;
    fn IsAInstruction(value: Ref) -> Ref;
    fn IsAAllocaInst(value: Ref) -> Ref;
    fn IsALoadInst(value: Ref) -> Ref;
    fn IsAPHINode(value: Ref) -> Ref;
    fn IsABasicBlock(value: Ref) -> Ref;
    fn PrintValueToString(value: Ref) -> Text;
    fn GetFirstUse(value: Ref) -> Ref;
    fn GetNextUse(used: Ref) -> Ref;
    fn GetOperandUse(user: Ref, index: c_uint) -> Ref;
    fn GetUser(used: Ref) -> Ref;
    fn SetOperand(user: Ref, index: c_uint, value: Ref);
    fn ReplaceAllUsesWith(old: Ref, new: Ref);
    fn GetPoison(kind: Ref) -> Ref;
    fn GetConstOpcode(value: Ref) -> c_int;
    fn GetGEPSourceElementType(value: Ref) -> Ref;
    fn GetInlineAsm(kind: Ref, code: Text, size: usize, constraints: Text, constraints_size: usize, has_side_effects: Bool, aligns_stack: Bool, dialect: c_int, can_throw: Bool) -> Ref;
    fn IsAInlineAsm(value: Ref) -> Ref;
    fn GetValueName2(value: Ref, size: *mut usize) -> Text;
    fn SetValueName2(value: Ref, name: Text, size: usize);
    fn GetNumOperands(value: Ref) -> c_int;
    fn GetOperand(value: Ref, index: c_uint) -> Ref;
    fn ConstInt(kind: Ref, number: u64, is_signed: Bool) -> Ref;
    fn ConstIntGetZExtValue(value: Ref) -> u64;
    fn GetIntTypeWidth(kind: Ref) -> c_uint;
    fn ConstNull(kind: Ref) -> Ref;
    fn ConstPointerCast(value: Ref, kind: Ref) -> Ref;
    fn ConstArray(element: Ref, values: *const Ref, count: c_uint) -> Ref;
    fn ConstArray2(element: Ref, values: *const Ref, count: u64) -> Ref;
    fn ConstStructInContext(context: Ref, values: *const Ref, count: c_uint, is_packed: Bool) -> Ref;

    fn IsDeclaration(global: Ref) -> Bool;
    fn GetGlobalParent(global: Ref) -> Ref;
    fn GetLinkage(global: Ref) -> c_int;
    fn SetLinkage(global: Ref, linkage: c_int);
    fn GetVisibility(global: Ref) -> c_int;
    fn SetVisibility(global: Ref, visibility: c_int);
    fn GetUnnamedAddress(global: Ref) -> c_int;
    fn GetComdat(global: Ref) -> Ref;
    fn SetComdat(global: Ref, comdat: Ref);
    fn GetOrInsertComdat(module: Ref, name: Text) -> Ref;
    fn GetSection(global: Ref) -> Text;
    fn SetSection(global: Ref, name: Text);
    fn GetAlignment(global: Ref) -> c_uint;
    fn SetAlignment(global: Ref, bytes: c_uint);
    fn GetInitializer(variable: Ref) -> Ref;
    fn SetInitializer(variable: Ref, value: Ref);
    fn IsGlobalConstant(variable: Ref) -> Bool;
    fn SetGlobalConstant(variable: Ref, is_constant: Bool);
    fn IsExternallyInitialized(variable: Ref) -> Bool;
    fn AliasSetAliasee(alias: Ref, aliasee: Ref);
    fn AliasGetAliasee(alias: Ref) -> Ref;

    fn GetFunctionCallConv(function: Ref) -> c_uint;
    fn SetFunctionCallConv(function: Ref, convention: c_uint);
    fn HasPersonalityFn(function: Ref) -> Bool;
    fn GetPersonalityFn(function: Ref) -> Ref;
    fn GetAttributeCountAtIndex(function: Ref, index: c_uint) -> c_uint;
    fn GetAttributesAtIndex(function: Ref, index: c_uint, attributes: *mut Ref);
    fn AddAttributeAtIndex(function: Ref, index: c_uint, attribute: Ref);
    fn RemoveEnumAttributeAtIndex(function: Ref, index: c_uint, kind: c_uint);
    fn GetEnumAttributeAtIndex(function: Ref, index: c_uint, kind: c_uint) -> Ref;
    fn GetEnumAttributeKindForName(name: Text, size: usize) -> c_uint;
    fn GetEnumAttributeValue(attribute: Ref) -> u64;
    fn RemoveStringAttributeAtIndex(function: Ref, index: c_uint, key: Text, size: c_uint);
    fn IsStringAttribute(attribute: Ref) -> Bool;
    fn GetStringAttributeKind(attribute: Ref, size: *mut c_uint) -> Text;
    fn GetStringAttributeValue(attribute: Ref, size: *mut c_uint) -> Text;
    fn CreateStringAttribute(context: Ref, key: Text, key_size: c_uint, value: Text, size: c_uint) -> Ref;
    fn CreateEnumAttribute(context: Ref, kind: c_uint, value: u64) -> Ref;
    fn AddCallSiteAttribute(call: Ref, index: c_uint, attribute: Ref);
    fn GetFirstParam(function: Ref) -> Ref;
    fn GetNextParam(parameter: Ref) -> Ref;
    fn GetInstructionParent(instruction: Ref) -> Ref;
    fn GetBasicBlockParent(block: Ref) -> Ref;
    fn GetBasicBlockTerminator(block: Ref) -> Ref;
    fn GetIncomingBlock(phi: Ref, index: c_uint) -> Ref;
    fn GetAllocatedType(alloca: Ref) -> Ref;
    fn GetCalledValue(call: Ref) -> Ref;
    fn GetCalledFunctionType(call: Ref) -> Ref;
    fn SetInstructionCallConv(call: Ref, convention: c_uint);
    fn GetFirstBasicBlock(function: Ref) -> Ref;
    fn GetNextBasicBlock(block: Ref) -> Ref;
    fn GetFirstInstruction(block: Ref) -> Ref;
    fn GetNextInstruction(instruction: Ref) -> Ref;
    fn GetInstructionOpcode(instruction: Ref) -> c_int;
    fn AppendBasicBlockInContext(context: Ref, function: Ref, name: Text) -> Ref;
    fn CreateBuilderInContext(context: Ref) -> Ref;
    fn PositionBuilderAtEnd(builder: Ref, block: Ref);
    fn PositionBuilderBefore(builder: Ref, instruction: Ref);
    fn BuildCall2(builder: Ref, kind: Ref, callee: Ref, arguments: *const Ref, count: c_uint, name: Text) -> Ref;
    fn BuildCast(builder: Ref, opcode: c_int, value: Ref, kind: Ref, name: Text) -> Ref;
    fn BuildBinOp(builder: Ref, opcode: c_int, left: Ref, right: Ref, name: Text) -> Ref;
    fn BuildICmp(builder: Ref, predicate: c_int, left: Ref, right: Ref, name: Text) -> Ref;
    fn GetICmpPredicate(comparison: Ref) -> c_int;
    fn BuildGEP2(builder: Ref, kind: Ref, base: Ref, indexes: *const Ref, count: c_uint, name: Text) -> Ref;
    fn BuildInsertElement(builder: Ref, vector: Ref, element: Ref, index: Ref, name: Text) -> Ref;
    fn BuildInsertValue(builder: Ref, aggregate: Ref, element: Ref, index: c_uint, name: Text) -> Ref;
    fn LookupIntrinsicID(name: Text, size: usize) -> c_uint;
    fn GetIntrinsicDeclaration(module: Ref, id: c_uint, types: *const Ref, count: usize) -> Ref;
    fn BuildUnreachable(builder: Ref) -> Ref;
    fn BuildRetVoid(builder: Ref) -> Ref;
    fn DisposeBuilder(builder: Ref);

    fn CreateDisasmCPUFeatures(triple: Text, cpu: Text, features: Text, context: Ref, tag: c_int, operand_callback: Ref, symbol_callback: Ref) -> Ref;
    fn DisasmInstruction(disassembler: Ref, bytes: *const u8, size: u64, address: u64, text: *mut c_char, text_size: usize) -> usize;
    fn DisasmDispose(disassembler: Ref);

    fn GetTargetFromTriple(triple: Text, target: *mut Ref, message: *mut Text) -> Bool;
    fn CreateTargetMachine(target: Ref, triple: Text, cpu: Text, features: Text, level: c_int, relocation: c_int, model: c_int) -> Ref;
    fn DisposeTargetMachine(machine: Ref);
    fn CreateTargetDataLayout(machine: Ref) -> Ref;
    fn DisposeTargetData(layout: Ref);
    fn SetTargetMachineAsmVerbosity(machine: Ref, is_verbose: Bool);
    fn TargetMachineEmitToMemoryBuffer(machine: Ref, module: Ref, kind: c_int, message: *mut Text, buffer: *mut Ref) -> Bool;
    fn CreatePassBuilderOptions() -> Ref;
    fn DisposePassBuilderOptions(options: Ref);
    fn PassBuilderOptionsSetSLPVectorization(options: Ref, is_on: Bool);
    fn PassBuilderOptionsSetLoopVectorization(options: Ref, is_on: Bool);
    fn PassBuilderOptionsSetLoopUnrolling(options: Ref, is_on: Bool);
    fn PassBuilderOptionsSetLoopInterleaving(options: Ref, is_on: Bool);
    fn RunPasses(module: Ref, passes: Text, machine: Ref, options: Ref) -> Ref;
    fn GetErrorMessage(error: Ref) -> Text;
}

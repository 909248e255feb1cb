//! The IR that the splitter knows. A module that has anything else is not split.
//!
//! Instructions, attributes and types mean something only to the definition that has them, and go wherever
//! that goes. What is listed here can tie definitions to each other or to their module, so it has to be
//! understood first. Before adding a name, find out who reads it, and ask:
//!
//! 1. Is it still true in a unit that has only some of the module's definitions, under other names?
//! 2. Does it hold a number that runs through the whole file? That must not reach other definitions' keys.

use crate::bitcode::text::Place;

/// What becomes of something that the splitter knows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate<Kept = ()> {
    Kept(Kept),
    Dropped,
}

/// Where the operands of named metadata go.
#[derive(Clone, Copy)]
pub enum List {
    Flags,
    /// These are written anew for each unit.
    DebugInformation,
    In(Place),
    /// Each operand is about the symbol that it names.
    BySymbol,
}

pub fn named_metadata(name: &str) -> Option<Fate<List>> {
    Some(Fate::Kept(match name {
        "!llvm.module.flags" => List::Flags,
        "!llvm.dbg.cu" | "!llvm.dbg.retainedNodes" => List::DebugInformation,
        "!llvm.ident"
        | "!llvm.errno.tbaa"
        | "!opencl.ocl.version"
        | "!opencl.spir.version"
        | "!opencl.cxx.version" => List::In(Place::Everywhere),
        // These are only copied into the object.
        "!llvm.printf.fmts" | "!llvm.commandline" | "!llvm.linker.options" | "!llvm.dependent-libraries" => {
            List::In(Place::AtHome)
        }
        // Up to LLVM 19, OpenMP's passes find the kernels by it.
        "!nvvm.annotations" => List::BySymbol,
        // Only front ends read it.
        "!omp_offload.info" => return Some(Fate::Dropped),
        _ => return None,
    }))
}

pub fn flag(key: &str) -> Option<Fate> {
    const TARGET: &str = "amdhsa_code_object_version amdgpu_code_object_version amdgpu_printf_kind \
        amdgpu_hostcall amdgpu.xnack amdgpu.sramecc amdgpu.buffer.oob.mode amdgpu.tbuffer.oob.mode \
        target-abi direct-access-external-data SemanticInterposition RtLibUseGOT";
    const LANGUAGE: &str = "wchar_size short_enum min_enum_size openmp openmp-device nosanitize_address \
        StrictVTablePointers StrictVTablePointersRequirement frame-pointer uwtable exception-model \
        override-stack-alignment stack-protector-guard cf-protection-branch cf-protection-return \
        function_return_thunk_extern";
    const OTHERS: &str = "debug-info-assignment-tracking DWARF64 ProfileSummary CSProfileSummary \
        EnableValueProfiling LTOPostLink";
    match key {
        "PIC Level"
        | "PIE Level"
        | "Code Model"
        | "Large Data Threshold"
        | "Dwarf Version"
        | "Debug Info Version"
        | "Virtual Function Elim" => Some(Fate::Kept(())),
        _ if [TARGET, LANGUAGE, OTHERS].iter().any(|words| is_among(key.as_bytes(), words)) => {
            Some(Fate::Kept(()))
        }
        // These say how the bitcode was written, so files needn't agree on them.
        "ThinLTO" | "EnableSplitLTOUnit" | "UnifiedLTO" => Some(Fate::Dropped),
        // A profile of calls only orders sections.
        "CG Profile" => Some(Fate::Dropped),
        _ => None,
    }
}

/// Metadata that is attached to an instruction or a global.
pub fn attachment(kind: &[u8]) -> Option<Fate> {
    match kind {
        // Debug information and profiles.
        b"dbg" | b"dbg.def" | b"DIAssignID" | b"heapallocsite" | b"call_target" | b"prof" | b"irr_loop"
        | b"unpredictable" | b"PGOFuncName" | b"PGOName" | b"section_prefix" | b"annotation" => {}
        // What is known about memory and values.
        b"tbaa"
        | b"tbaa.struct"
        | b"alias.scope"
        | b"noalias"
        | b"noalias.addrspace"
        | b"invariant.load"
        | b"invariant.group"
        | b"nontemporal"
        | b"mmra"
        | b"range"
        | b"nonnull"
        | b"noundef"
        | b"align"
        | b"dereferenceable"
        | b"dereferenceable_or_null"
        | b"nofree"
        | b"captures"
        | b"nofpclass"
        | b"fpmath"
        | b"absolute_symbol"
        | b"nosanitize"
        | b"exclude" => {}
        // Loops and calls. Type tests, which read `type`, make a program one unit.
        b"llvm.loop"
        | b"llvm.access.group"
        | b"llvm.mem.parallel_loop_access"
        | b"callback"
        | b"inline_history"
        | b"type"
        | b"vcall_visibility" => {}
        // AMDGPU and OpenCL.
        b"amdgpu.no.fine.grained.memory"
        | b"amdgpu.no.remote.memory"
        | b"amdgpu.ignore.denormal.mode"
        | b"atomic.ignore.denormal.mode"
        | b"amdgpu.noclobber"
        | b"amdgpu.uniform"
        | b"amdgpu.last.use"
        | b"llvm.amdgcn.lds.kernel.id"
        | b"reqd_work_group_size"
        | b"work_group_size_hint"
        | b"vec_type_hint"
        | b"intel_reqd_sub_group_size"
        | b"kernel_arg_addr_space"
        | b"kernel_arg_access_qual"
        | b"kernel_arg_type"
        | b"kernel_arg_base_type"
        | b"kernel_arg_type_qual"
        | b"kernel_arg_name" => {}
        // A list of callees would be wrong in a unit that lacks one of them.
        b"callees" => return Some(Fate::Dropped),
        // An offset in the source, and a hash of a name and a path, by which only ThinLTO finds a symbol.
        b"srcloc" | b"guid" => return Some(Fate::Dropped),
        _ => return None,
    }
    Some(Fate::Kept(()))
}

/// The class of a metadata node. That of a tuple is empty.
pub fn is_class(class: &[u8]) -> bool {
    match class.strip_prefix(b"DI") {
        None => class.is_empty(),
        Some(name) => matches!(
            name,
            b"CompileUnit" | b"File" | b"Namespace" | b"Module" | b"CommonBlock" | b"Subprogram"
            | b"LexicalBlock" | b"LexicalBlockFile" | b"Location" | b"Label" | b"AssignID"
            | b"ImportedEntity" | b"Macro" | b"MacroFile"
            // Types.
            | b"BasicType" | b"FixedPointType" | b"StringType" | b"DerivedType" | b"CompositeType"
            | b"SubroutineType" | b"SubrangeType" | b"Subrange" | b"GenericSubrange" | b"Enumerator"
            | b"TemplateTypeParameter" | b"TemplateValueParameter"
            // Variables, and AMD's older form of their places.
            | b"LocalVariable" | b"GlobalVariable" | b"GlobalVariableExpression" | b"Expression" | b"ArgList"
            | b"Lifetime" | b"Fragment" | b"Expr"
        ),
    }
}

/// The fields of a compile unit that are lists, which run through the whole file.
pub fn is_list_of_compile_unit(label: &[u8]) -> bool {
    is_among(label, "enums retainedTypes globals imports macros")
}

fn is_among(word: &[u8], words: &str) -> bool {
    words.split(' ').any(|known| known.as_bytes() == word)
}

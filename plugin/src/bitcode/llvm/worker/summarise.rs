//! Makes a module's summary, and the text from which units are put together.

use super::compile::{Compiler, TRIAL_GPU};
use super::ffi::{Function, Global, Module, Outcome, Value, linkage};
use super::switches::Step;
use super::walk::Walk;
use crate::base::text::text;
use crate::bitcode::llvm::protocol::{self, Machine, Summarise, Summarised};
use crate::bitcode::program::summary::{
    Body, ClosedOnly, Keep, Kind, Linkage, ModuleSummary, Structor, Symbol, SymbolIndex, Visibility,
};
use crate::bitcode::program::target::{GPU, MODES};
use crate::bitcode::text::{self as module_text, Prepared};
use crate::elf::file::ObjectFile;
use crate::elf::require;
use crate::elf::symbol::SymbolExt as _;
use hashbrown::{HashMap, HashSet};
use object::elf;

pub const PRINTF_FORMATS: &str = "llvm.printf.fmts";
/// The passes that these flags turn on add calls to a runtime, or remove what they see no use of.
const WHOLE_PROGRAM_FLAGS: [(&str, &str); 2] = [
    ("nosanitize_address", "uses AddressSanitizer"),
    ("Virtual Function Elim", "uses -fvirtual-function-elimination"),
];
/// Whole-program devirtualisation takes the vtables that it sees to be all that there are.
const TYPE_TESTS: [&[u8]; 3] = [b"llvm.type.test", b"llvm.public.type.test", b"llvm.type.checked.load"];
/// The runtime finds a block of OpenCL's `enqueue_kernel` by the name of its handle here.
const HANDLE_SECTION: &[u8] = b".amdgpu.kernel.runtime.handle";
/// Words of assembly that are not symbols, whatever the program calls its own.
const OPERAND_WORDS: [&str; 22] = [
    "abs", "clamp", "dlc", "exec", "exec_hi", "exec_lo", "gds", "glc", "idxen", "lds", "m0", "nt", "null",
    "off", "offen", "sc0", "sc1", "scc", "slc", "vcc", "vcc_hi", "vcc_lo",
];

type Indexes<'module> = HashMap<Value<'module>, SymbolIndex>;

pub fn run(compiler: &mut Compiler, request: Summarise) -> Outcome<Summarised> {
    let mut module = Module::read(request.bitcode)?;
    // This is how LLVM meets the debug information of another vendor's LLVM.
    let has_complained = !compiler.printed.take().is_empty();
    require!(
        !has_complained || module.flag("Debug Info Version").is_none(),
        "it would drop the debug information"
    );
    module.verify()?;

    let values = module.symbols();
    let indexes: Indexes = values.iter().map(|global| global.value()).zip(0..).collect();
    let mut summary = ModuleSummary {
        source: text(&module.source_name()).into_owned(),
        target: target_facts(&module),
        has_printf_formats: module.has_metadata(PRINTF_FORMATS),
        needs_whole_program: reason_for_whole_program(&module).map(str::to_owned),
        uses_openmp: module.flag("openmp-device").is_some(),
        ..ModuleSummary::default()
    };
    let mut assembly = HashSet::new();
    summary.symbols =
        values.iter().map(|&it| describe(&module, it, Walk::new(&module, &indexes, &mut assembly))).collect();
    summary.names_in_assembly = assembly.into_iter().flat_map(names_in_assembly).collect();
    summary.names_in_assembly.sort_unstable();
    summary.names_in_assembly.dedup();
    read_llvms_arrays(&module, &indexes, &mut summary);

    let assembly = module.assembly();
    if !assembly.is_empty() {
        read_module_assembly(compiler, &assembly, &mut summary)?;
    }
    let address_spaces = values.iter().map(|it| it.address_space()).collect();
    drop(indexes);
    let printed = print_for_splitting(&mut module);
    let text = module_text::split(Prepared { printed: &printed, assembly, address_spaces }, &mut summary);
    Ok(Summarised { summary, text: protocol::encode(&text) })
}

fn target_facts(module: &Module) -> Vec<(String, String)> {
    let mut facts = HashSet::new();
    for (key, value) in
        module.functions().filter(|it| !it.is_declaration()).flat_map(Function::string_attributes)
    {
        if key == "target-cpu" && value.starts_with("gfx") {
            facts.insert((GPU.to_owned(), value));
        } else if key == "target-features" {
            for (sign, mode) in value.split(',').filter_map(|it| it.split_at_checked(1)) {
                if MODES.contains(&mode) {
                    facts.insert((mode.to_owned(), if sign == "+" { "on" } else { "off" }.to_owned()));
                }
            }
        }
    }
    let mut facts: Vec<_> = facts.into_iter().collect();
    facts.sort_unstable();
    facts
}

fn reason_for_whole_program(module: &Module) -> Option<&'static str> {
    if let Some((_, reason)) =
        WHOLE_PROGRAM_FLAGS.iter().find(|(flag, _)| module.flag(flag).is_some_and(|it| it != 0))
    {
        return Some(reason);
    }
    for global in module.globals().filter(|global| !global.is_alias()) {
        let is_used = global.users().next().is_some();
        if is_used && TYPE_TESTS.iter().any(|it| global.name().starts_with(it)) {
            return Some("uses -fwhole-program-vtables");
        }
        let is_enqueued = || {
            global.is_kernel()
                && global.as_function().and_then(|kernel| kernel.string_attribute("enqueued-block")).is_some()
        };
        if global.section() == HANDLE_SECTION || is_enqueued() {
            return Some("uses enqueue_kernel");
        }
        // Another unit could refer to it only under another name, which the runtime would not find.
        if is_used
            && global.is_kernel()
            && global.is_local()
            && global.users().any(|it| it.is_instruction() || it.is_global())
        {
            return Some("takes the address of a local kernel");
        }
        if is_placed_lds(global) {
            return Some("has been through LTO already");
        }
    }
    None
}

/// LLVM gives these names to the blocks in which it has laid out LDS.
fn is_placed_lds(global: Global) -> bool {
    global.is_lds() && global.name().starts_with(b"llvm.amdgcn.")
}

fn describe<'module>(module: &Module, value: Global<'module>, mut walk: Walk<'_, 'module>) -> Symbol {
    let is_defined = !value.is_declaration();
    let kind = if let Some(variable) = value.as_variable() {
        if let Some(initializer) = variable.initializer() {
            walk.body.size = module.size_of(variable);
            walk.body.closed_only = is_placed_lds(value).then_some(ClosedOnly::PlacedLds);
            walk.constant(initializer);
        }
        match variable.is_constant_variable() && !variable.is_externally_initialized() {
            _ if variable.is_lds() => Kind::Lds,
            true => Kind::Constant,
            false => Kind::Variable,
        }
    } else if let Some(alias) = value.as_alias() {
        // The body comes first among the references, even if other aliases are in between.
        let base = alias.base();
        walk.constant(base.map_or(alias.aliasee(), |(base, _)| base.value()));
        walk.constant(alias.aliasee());
        Kind::Alias { is_plain: base.is_some_and(|(_, is_plain)| is_plain) }
    } else {
        if let Some(function) = value.as_function().filter(|_| is_defined) {
            walk.function(function);
        }
        if value.is_kernel() { Kind::Kernel } else { Kind::Function }
    };
    let is_identifier =
        |name: &String| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    Symbol {
        name: value.name(),
        kind,
        linkage: match value.linkage() {
            linkage::PRIVATE => Linkage::Private,
            _ if value.is_local() => Linkage::Internal,
            linkage::WEAK_ANY | linkage::LINK_ONCE_ANY | linkage::EXTERNAL_WEAK => Linkage::Weak,
            linkage::WEAK_ODR => Linkage::WeakOdr,
            linkage::LINK_ONCE_ODR => Linkage::LinkOnceOdr,
            linkage::COMMON => Linkage::Common,
            linkage::AVAILABLE_EXTERNALLY => Linkage::AvailableExternally,
            _ => Linkage::External,
        },
        visibility: value.visibility(),
        is_in_comdat: value.is_in_comdat(),
        unnamed_addr: value.unnamed_addr(),
        section: String::from_utf8(value.section()).ok().filter(is_identifier),
        declaration_hash: Default::default(),
        body: is_defined.then_some(walk.body),
    }
}

/// The operands of inline assembly that could be symbols. LLVM prints it as `ptr asm "CODE", "CONSTRAINTS"`.
fn names_in_assembly(assembly: Value) -> Vec<Vec<u8>> {
    let printed = text(&assembly.to_text()).replace("\\09", " ").replace("\\22", " ");
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || "_.$:(".contains(it);
    let is_register = |word: &str| {
        word.strip_prefix(['v', 's', 'a']).is_some_and(|it| it.bytes().all(|it| it.is_ascii_digit()))
    };
    let mut names = Vec::new();
    for statement in printed.split('"').nth(1).unwrap_or_default().split("\\0A") {
        let code = statement.split(';').next().unwrap_or_default();
        // The first word, after any labels, is the mnemonic. A modifier has a colon, and a counter a parenthesis.
        let words =
            code.split(|it| !is_in_word(it)).filter(|it| !it.is_empty() && !it.ends_with(':')).skip(1);
        for word in words.map(|it| it.trim_start_matches('(')).filter(|it| !it.contains([':', '('])) {
            if word.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
                && !is_register(word)
                && !OPERAND_WORDS.contains(&word)
            {
                names.push(word.into());
            }
        }
    }
    names
}

fn read_llvms_arrays<'module>(
    module: &'module Module,
    indexes: &Indexes<'module>,
    summary: &mut ModuleSummary,
) {
    // A pointer can be cast to another address space.
    let symbol = |pointer: Value<'module>| {
        std::iter::successors(Some(pointer), |it| it.operands().next())
            .find_map(|it| indexes.get(&it).copied())
    };
    let structor = |entry: Value<'module>, is_destructor| {
        let mut fields = entry.operands();
        let (priority, function) = (fields.next()?.number()? as u32, symbol(fields.next()?)?);
        Some(Structor { is_destructor, priority, function, key: fields.next().and_then(symbol) })
    };
    for array in module.variables().filter(|it| it.is_llvms_array()) {
        let entries = array.initializer().into_iter().flat_map(Value::operands);
        match array.name().as_slice() {
            b"llvm.used" => summary.used.extend(entries.filter_map(symbol).map(|it| (it, Keep::Linker))),
            b"llvm.compiler.used" => {
                summary.used.extend(entries.filter_map(symbol).map(|it| (it, Keep::Compiler)))
            }
            b"llvm.global_ctors" => summary.structors.extend(entries.filter_map(|it| structor(it, false))),
            b"llvm.global_dtors" => summary.structors.extend(entries.filter_map(|it| structor(it, true))),
            _ => {}
        }
    }
}

/// Assembles the module's assembly on its own, to learn what it defines and what it needs.
fn read_module_assembly(
    compiler: &mut Compiler,
    assembly: &[u8],
    summary: &mut ModuleSummary,
) -> Outcome<()> {
    summary.needs_whole_program = Some("has module-level assembly".into());
    let mut alone = Module::empty();
    alone.set_assembly(assembly);
    let gpu = summary.target.iter().find(|(name, _)| name == GPU).map_or(TRIAL_GPU, |(_, gpu)| gpu);
    let machine = Machine { gpu: gpu.into(), ..Machine::default() };
    let object = compiler.target(&alone, &machine, Step::Generate)?.emit(&mut alone, false)?;
    let file = ObjectFile::open(&object).map_err(|error| error.to_string())?;

    for (index, entry) in file.all_symbols().filter(|(_, it)| !it.is_local()) {
        let name = file.symbol_name(index);
        let position = summary.symbols.iter().position(|it| it.name == name).unwrap_or_else(|| {
            summary.symbols.push(Symbol { name: name.into(), kind: Kind::Assembly, ..Symbol::default() });
            summary.symbols.len() - 1
        });
        summary.used.push((position as SymbolIndex, Keep::Compiler));
        let symbol = &mut summary.symbols[position];
        if symbol.body.is_none() {
            symbol.linkage = if entry.is_weak() { Linkage::Weak } else { Linkage::External };
            if entry.st_visibility() == elf::STV_HIDDEN {
                symbol.visibility = Visibility::Hidden;
            }
            if !entry.is_undefined() {
                (symbol.kind, symbol.body) = (Kind::Assembly, Some(Body::default()));
            }
        }
    }
    Ok(())
}

/// Prints the module with plain names, a declaration for each symbol, and nothing that recipes decide.
fn print_for_splitting(module: &mut Module) -> Vec<u8> {
    module.delete_llvms_arrays();
    let symbols = module.symbols();
    module.set_assembly(b"");
    symbols.iter().for_each(|it| it.set_name(b""));
    for (index, &symbol) in symbols.iter().enumerate() {
        symbol.set_name(module_text::symbol_name(index).as_bytes());
        symbol.leave_comdat();
        if !symbol.is_declaration() {
            module.declare_like(symbol).set_name(module_text::declaration_name(index).as_bytes());
        }
    }
    // `callees` would be wrong in a unit that lacks one of them. `srcloc` moves with any edit to the file.
    for instruction in module.functions().flat_map(Function::instructions) {
        if instruction.as_call().is_some_and(|call| !call.callee().is_function()) {
            instruction.remove_metadata("callees");
            instruction.remove_metadata("srcloc");
        }
    }
    let printed = module.to_text();
    if memchr::memmem::find(&printed, b"\n%0 = type ").is_none() {
        return printed;
    }
    // Nameless types are numbered just as nameless local values are, so those get names.
    module.keep_local_names();
    for function in module.functions().filter(|it| !it.is_declaration()) {
        let locals = function.parameters().chain(function.blocks().map(|block| block.value()));
        let locals = locals.chain(function.instructions().map(|instruction| instruction.value()));
        for (number, local) in locals.filter(|it| !it.is_void()).enumerate() {
            local.set_name(format!("${number}").as_bytes());
        }
    }
    module.to_text()
}

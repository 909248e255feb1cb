//! Makes a module's summary, and the text from which units are put together.

mod assembly;
mod obstacles;
mod target;

use super::compile::Compiler;
use super::ffi::{Global, Module, Outcome, Value, linkage};
use super::use_order;
use super::walk::Walk;
use crate::base::text::text;
use crate::bitcode::llvm::protocol::{self, Summarise, Summarised};
use crate::bitcode::program::summary::{
    ClosedOnly, Keep, Kind, Linkage, ModuleSummary, Structor, Symbol, SymbolIndex,
};
use crate::bitcode::text::{self as module_text, Prepared};
use crate::elf::require;
use hashbrown::{HashMap, HashSet};
use serde_bytes::ByteBuf;
use std::collections::BTreeMap;

pub const PRINTF_FORMATS: &str = "llvm.printf.fmts";
/// Printing a number and parsing it take microseconds, so an initialiser of this many bytes stays bitcode.
const SMALLEST_TABLE: u64 = 4096;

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

    let mut summary = ModuleSummary {
        source: text(&module.source_name()).into_owned(),
        target: target::target_facts(&module),
        has_printf_formats: module.has_metadata(PRINTF_FORMATS),
        needs_whole_program: obstacles::find(&module).map(str::to_owned),
        uses_openmp: module.flag("openmp-device").is_some(),
        ..ModuleSummary::default()
    };
    add_symbols(&module, &mut summary);
    let module_assembly = module.assembly();
    if !module_assembly.is_empty() {
        assembly::add_symbols(compiler, &module_assembly, &mut summary)?;
    }

    let address_spaces = module.symbols().iter().map(|symbol| symbol.address_space()).collect();
    let tables = take_tables(&module);
    let printed = print_for_splitting(&mut module);
    drop(module);
    let text = module_text::split(Prepared { printed: &printed, address_spaces, tables }, &mut summary);
    Ok(Summarised { summary, text: protocol::encode(&text) })
}

fn add_symbols(module: &Module, summary: &mut ModuleSummary) {
    let globals = module.symbols();
    let indexes: Indexes = globals.iter().map(|global| global.value()).zip(0..).collect();
    let mut inline_assembly = HashSet::new();
    for &global in &globals {
        summary.symbols.push(describe(module, global, Walk::new(module, &indexes, &mut inline_assembly)));
    }
    summary.names_in_assembly = inline_assembly.into_iter().flat_map(assembly::names_in).collect();
    summary.names_in_assembly.sort_unstable();
    summary.names_in_assembly.dedup();

    let mut leaders = HashMap::new();
    for (index, global) in (0..).zip(&globals).filter(|(_, global)| !global.is_local()) {
        leaders.extend(global.comdat().map(|comdat| (comdat, index)));
    }
    for (symbol, global) in summary.symbols.iter_mut().zip(&globals).filter(|(symbol, _)| symbol.is_local()) {
        symbol.comdat_leader = global.comdat().and_then(|comdat| leaders.get(&comdat).copied());
    }
    read_llvms_arrays(module, &indexes, summary);
}

fn describe<'module>(module: &Module, value: Global<'module>, mut walk: Walk<'_, 'module>) -> Symbol {
    let is_defined = !value.is_declaration();
    let kind = if let Some(variable) = value.as_variable() {
        if let Some(initializer) = variable.initializer() {
            walk.body.size = module.size_of(variable);
            walk.body.closed_only = obstacles::is_placed_lds(value).then_some(ClosedOnly::PlacedLds);
            walk.body.alignment = module.alignment_of(variable);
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
    let is_identifier = |name: &String| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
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
        // Under `-flto`, LLVM makes up a name.
        is_anonymous: value.name().is_empty() || value.name().starts_with(b"anon."),
        section: String::from_utf8(value.section()).ok().filter(is_identifier),
        body: is_defined.then_some(walk.body),
        ..Symbol::default()
    }
}

fn read_llvms_arrays<'module>(
    module: &'module Module,
    indexes: &Indexes<'module>,
    summary: &mut ModuleSummary,
) {
    // A pointer can be cast to another address space.
    let symbol = |pointer: Value<'module>| {
        let mut inwards = std::iter::successors(Some(pointer), |cast| cast.operands().next());
        inwards.find_map(|value| indexes.get(&value).copied())
    };
    let structor = |entry: Value<'module>, is_destructor| {
        let mut fields = entry.operands();
        let priority = fields.next()?.number()? as u32;
        let function = symbol(fields.next()?)?;
        Some(Structor { is_destructor, priority, function, key: fields.next().and_then(symbol) })
    };
    for array in module.variables().filter(|variable| variable.linkage() == linkage::APPENDING) {
        let entries = array.initializer().into_iter().flat_map(Value::operands);
        let name = text(&array.name()).into_owned();
        // Flang writes several arrays of one kind, to which LLVM adds numbers.
        let unnumbered = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
        match name.as_str() {
            "llvm.used" => summary.used.extend(entries.filter_map(symbol).map(|index| (index, Keep::Linker))),
            _ if unnumbered == "llvm.compiler.used" => {
                summary.used.extend(entries.filter_map(symbol).map(|index| (index, Keep::Compiler)))
            }
            "llvm.global_ctors" => {
                summary.structors.extend(entries.filter_map(|entry| structor(entry, false)))
            }
            "llvm.global_dtors" => {
                summary.structors.extend(entries.filter_map(|entry| structor(entry, true)))
            }
            // It is for tools that read bitcode, and is never emitted.
            "llvm.global.annotations" => {}
            _ => summary.unknown_ir = Some(format!("the array {name}")),
        }
    }
}

/// Leaves zeros in the module.
fn take_tables(module: &Module) -> BTreeMap<SymbolIndex, ByteBuf> {
    let mut tables = BTreeMap::new();
    for (index, symbol) in (0..).zip(module.symbols()) {
        if let Some(variable) = symbol.as_variable()
            && module.size_of(variable) >= SMALLEST_TABLE
            && let Some(bitcode) = module.take_table(variable)
        {
            tables.insert(index, ByteBuf::from(bitcode));
        }
    }
    tables
}

/// Prints the module with plain names, a declaration for each symbol, and nothing that recipes decide.
fn print_for_splitting(module: &mut Module) -> Vec<u8> {
    module.delete_llvms_arrays();
    module.set_assembly(b"");
    let symbols = module.symbols();
    for symbol in &symbols {
        symbol.set_name(b"");
    }
    for (index, &symbol) in symbols.iter().enumerate() {
        symbol.set_name(module_text::symbol_name(index).as_bytes());
        symbol.leave_comdat();
        if !symbol.is_declaration() {
            module.declare_like(symbol).set_name(module_text::declaration_name(index).as_bytes());
        }
    }
    use_order::record(module);
    let printed = module.to_text();
    if memchr::memmem::find(&printed, b"\n%0 = type ").is_none() {
        return printed;
    }

    // Nameless types are numbered just as nameless local values are, so those get names.
    module.keep_local_names();
    for function in module.functions().filter(|function| !function.is_declaration()) {
        let locals = function.parameters().chain(function.blocks().map(|block| block.value()));
        let locals = locals.chain(function.instructions().map(|instruction| instruction.value()));
        for (number, local) in locals.filter(|local| !local.is_void()).enumerate() {
            local.set_name(format!("${number}").as_bytes());
        }
    }
    module.to_text()
}

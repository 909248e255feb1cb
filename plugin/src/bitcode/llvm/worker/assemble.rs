//! Reads a unit's text, and gives each symbol the name and the linkage that the recipe asks for.

use super::ffi::{Function, Global, Module, Outcome, linkage};
use super::summarise::PRINTF_FORMATS;
use super::walk::{WAVES_PER_EU, WORKGROUP_SIZE};
use crate::bitcode::llvm::protocol::UnitText;
use crate::bitcode::program::recipe::{Role, UnitSymbol, text_name};
use crate::bitcode::program::summary::{Bounds, Keep, Visibility};
use hashbrown::HashMap;

pub fn run(source: &UnitText) -> Outcome<Module> {
    let mut unit = Module::parse(source.text)?;
    let has_mentions = unit.symbols().len() != source.recipe.symbols.len();
    follow_recipe(&unit, source)?;
    for (key, value) in &source.abi_flags {
        if unit.flag(key).is_none() {
            unit.add_flag(key, *value);
        }
    }
    if source.recipe.has_printf_formats {
        unit.ensure_metadata(PRINTF_FORMATS);
    }
    if has_mentions {
        // What only metadata mentions goes, as dead code does under LTO.
        unit.clean_up("strip-dead-prototypes")?;
    }
    unit.verify()?;
    Ok(unit)
}

fn follow_recipe(unit: &Module, source: &UnitText) -> Outcome<()> {
    let UnitText { recipe, is_open, .. } = source;
    let mut by_name = HashMap::new();
    for global in unit.symbols() {
        by_name.insert(global.name(), global);
        global.set_name(b"");
    }
    let mut symbols = Vec::new();
    for (position, symbol) in recipe.symbols.iter().enumerate() {
        symbols.push((symbol, by_name[text_name(position).as_bytes()]));
    }
    for &(position, bitcode) in &source.tables {
        let (_, global) = symbols[position as usize];
        unit.put_table(global.as_variable().ok_or("a table is not for a variable")?, bitcode)?;
    }

    // If two symbols want one name, LLVM adds a number to the second, which must therefore be the private one.
    let is_private = |symbol: &UnitSymbol| match symbol.role {
        Role::Lds { .. } => !is_open,
        _ => symbol.role == Role::Private,
    };
    for wants_private in [false, true] {
        for &(symbol, global) in symbols.iter().filter(|(symbol, _)| is_private(symbol) == wants_private) {
            finish(global, symbol, *is_open);
        }
    }

    // Make the arrays that keep symbols alive.
    let globals_where = |is_wanted: &dyn Fn(&UnitSymbol) -> bool| -> Vec<Global> {
        symbols.iter().filter(|(symbol, _)| is_wanted(symbol)).map(|(_, global)| *global).collect()
    };
    for keep in [Keep::Compiler, Keep::Linker] {
        unit.mark_used(keep, &globals_where(&|symbol| symbol.keep == Some(keep)));
    }
    if !is_open {
        unit.take_addresses(&globals_where(&|symbol| symbol.is_taken_elsewhere));
    }
    for (array, is_destructor) in [(c"llvm.global_ctors", false), (c"llvm.global_dtors", true)] {
        let mut entries = Vec::new();
        for structor in recipe.structors.iter().filter(|structor| structor.is_destructor == is_destructor) {
            let (_, function) = symbols[structor.function as usize];
            entries.push((structor.priority, function));
        }
        unit.add_structors(array, &entries);
    }
    Ok(())
}

fn finish(global: Global, symbol: &UnitSymbol, is_open: bool) {
    let make_visible = |linkage, visibility| {
        global.set_linkage(linkage);
        global.set_visibility(visibility);
    };
    global.set_name(match &symbol.role {
        Role::Lds { unique_name, .. } if is_open => unique_name,
        _ => &symbol.name,
    });
    if symbol.is_external_in_clang
        && global.linkage() != linkage::EXTERNAL
        && let Some(function) = global.as_function()
    {
        // A caller may not rely on which registers an inline function leaves alone, as another copy could win.
        // Ours has to be private, and this attribute is the other way to make LLVM treat a definition as inexact.
        function.add_attribute("nobuiltin");
    }
    match symbol.role {
        // Lowering leaves no symbol of it.
        Role::Private if symbol.is_external_in_clang && global.is_lds() && !global.is_named_barrier() => {}
        Role::Lds { is_shared, .. } if is_open && (is_shared || global.is_named_barrier()) => {
            make_visible(linkage::EXTERNAL, Visibility::Hidden)
        }
        Role::Private if symbol.name.is_empty() => global.set_linkage(linkage::PRIVATE),
        Role::Private | Role::Lds { .. } => global.set_linkage(linkage::INTERNAL),
        Role::Hidden => make_visible(linkage::EXTERNAL, Visibility::Hidden),
        Role::Imported(visibility) => {
            make_visible(linkage::AVAILABLE_EXTERNALLY, visibility);
            // A variable is imported only if nothing writes it.
            if let Some(variable) = global.as_variable() {
                variable.make_constant();
            }
        }
        Role::Declared(Some(visibility)) => make_visible(linkage::EXTERNAL, visibility),
        Role::Declared(None) | Role::ExportedIfUsed => {}
        Role::Described(visibility) => make_visible(linkage::EXTERNAL_WEAK, visibility),
        Role::Original { is_in_comdat } => match global.linkage() {
            linkage::LINK_ONCE_ANY => global.set_linkage(linkage::WEAK_ANY),
            linkage::LINK_ONCE_ODR => global.set_linkage(linkage::WEAK_ODR),
            // An object can have a strong definition too, if both are in groups.
            linkage::EXTERNAL if is_in_comdat => global.put_in_own_comdat(),
            _ => {}
        },
    }
    if let (Some(alignment), Some(variable)) = (symbol.alignment, global.as_variable()) {
        variable.set_alignment(alignment);
    }
    if let (Some(bounds), Some(function)) = (symbol.bounds, global.as_function()) {
        add_bounds(function, bounds);
    }
}

/// The function's own attributes come first.
fn add_bounds(function: Function, bounds: Bounds) {
    let unbounded = Bounds::default();
    if bounds.workgroup_size != unbounded.workgroup_size
        && function.string_attribute(WORKGROUP_SIZE).is_none()
    {
        function.set_attribute(WORKGROUP_SIZE, &format!("1,{}", bounds.workgroup_size));
    }
    if bounds.waves_per_eu != unbounded.waves_per_eu && function.string_attribute(WAVES_PER_EU).is_none() {
        function.set_attribute(WAVES_PER_EU, &bounds.waves_per_eu.to_string());
    }
}

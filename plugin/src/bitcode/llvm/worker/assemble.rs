//! Reads a unit's text, and gives each symbol the name and the linkage that the recipe asks for.

use super::ffi::{Global, Module, Outcome, linkage};
use super::summarise::PRINTF_FORMATS;
use super::walk::{WAVES_PER_EU, WORKGROUP_SIZE};
use crate::bitcode::llvm::protocol::UnitText;
use crate::bitcode::program::recipe::{Role, UnitSymbol, text_name};
use crate::bitcode::program::summary::{Bounds, Keep, Visibility};
use hashbrown::HashMap;

pub fn run(source: &UnitText) -> Outcome<Module> {
    let &UnitText { ref recipe, ref abi_flags, is_open, text, assembly } = source;
    let mut unit = Module::parse(text)?;
    unit.set_assembly(assembly);
    let by_name: HashMap<_, _> = unit.symbols().into_iter().map(|it| (it.name(), it)).collect();
    let values: Vec<_> = (0..recipe.symbols.len()).map(|it| by_name[text_name(it).as_bytes()]).collect();
    by_name.values().for_each(|value| value.set_name(b""));

    // If two symbols want one name, LLVM adds a number to the second, which must therefore be the private one.
    let (private, visible): (Vec<_>, Vec<_>) =
        recipe.symbols.iter().zip(&values).partition(|(symbol, _)| match symbol.role {
            Role::Lds { .. } => !is_open,
            _ => symbol.role == Role::Private,
        });
    for (symbol, &value) in visible.into_iter().chain(private) {
        finish(value, symbol, is_open);
    }
    for keep in [Keep::Compiler, Keep::Linker] {
        let kept = recipe.symbols.iter().zip(&values).filter(|(symbol, _)| symbol.keep == Some(keep));
        unit.mark_used(keep, &kept.map(|(_, value)| *value).collect::<Vec<_>>());
    }
    if !is_open {
        let taken = recipe.symbols.iter().zip(&values).filter(|(symbol, _)| symbol.is_taken_elsewhere);
        unit.take_addresses(&taken.map(|(_, value)| *value).collect::<Vec<_>>());
    }
    for (array, is_destructor) in [(c"llvm.global_ctors", false), (c"llvm.global_dtors", true)] {
        let entries = recipe.structors.iter().filter(|it| it.is_destructor == is_destructor);
        unit.add_structors(
            array,
            &entries.map(|it| (it.priority, values[it.function as usize])).collect::<Vec<_>>(),
        );
    }
    for (key, value) in abi_flags.iter().filter(|(key, _)| unit.flag(key).is_none()) {
        unit.add_flag(key, *value);
    }
    if recipe.has_printf_formats {
        unit.ensure_metadata(PRINTF_FORMATS);
    }
    let has_other_globals = by_name.len() != values.len();
    drop(by_name);
    if has_other_globals {
        // What only metadata mentions goes, as dead code does under LTO.
        unit.clean_up("strip-dead-prototypes")?;
    }
    unit.verify()?;
    Ok(unit)
}

fn finish(value: Global, symbol: &UnitSymbol, is_open: bool) {
    let make_external = |visibility| {
        value.set_linkage(linkage::EXTERNAL);
        value.set_visibility(visibility);
    };
    value.set_name(match &symbol.role {
        Role::Lds { unique_name, .. } if is_open => unique_name,
        _ => &symbol.name,
    });
    match symbol.role {
        Role::Lds { is_shared, .. } if is_open && (is_shared || value.is_named_barrier()) => {
            make_external(Visibility::Hidden)
        }
        Role::Private if symbol.name.is_empty() => value.set_linkage(linkage::PRIVATE),
        Role::Private | Role::Lds { .. } => value.set_linkage(linkage::INTERNAL),
        Role::Hidden => make_external(Visibility::Hidden),
        Role::Imported(visibility) => {
            make_external(visibility);
            value.set_linkage(linkage::AVAILABLE_EXTERNALLY);
        }
        Role::Declared(visibility) => visibility.into_iter().for_each(make_external),
        Role::Original { is_in_comdat } => match value.linkage() {
            linkage::LINK_ONCE_ANY => value.set_linkage(linkage::WEAK_ANY),
            linkage::LINK_ONCE_ODR => value.set_linkage(linkage::WEAK_ODR),
            // An object can have a strong definition too, if both are in groups.
            linkage::EXTERNAL if is_in_comdat => value.put_in_own_comdat(),
            _ => {}
        },
    }
    let (Some(bounds), Some(function)) = (symbol.bounds, value.as_function()) else { return };
    let (own, unbounded): (HashMap<_, _>, _) = (function.string_attributes().collect(), Bounds::default());
    if bounds.workgroup_size != unbounded.workgroup_size && !own.contains_key(WORKGROUP_SIZE) {
        function.set_attribute(WORKGROUP_SIZE, &format!("1,{}", bounds.workgroup_size));
    }
    if bounds.waves_per_eu != unbounded.waves_per_eu && !own.contains_key(WAVES_PER_EU) {
        function.set_attribute(WAVES_PER_EU, &bounds.waves_per_eu.to_string());
    }
}

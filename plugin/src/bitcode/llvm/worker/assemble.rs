//! Puts a unit together from the modules that a recipe names.
//!
//! LLVM's linker goes by names and linkage, so each module is first made to say exactly what the
//! recipe does. Definitions that the unit takes become external, under names that are unique in the
//! link. Uses of any other symbol move to a declaration of what wild resolved it to. The rest
//! becomes local and nameless, so it is neither linked nor even read. Once all parts are in, each
//! definition gets its final linkage.

use super::module::{Context, Module, Outcome, PRINTF_FORMATS, TargetMachine};
use super::summarise::{WAVES_PER_EU, WORKGROUP_SIZE};
use super::value::{Value, linkage};
use crate::base::text::text;
use crate::bitcode::llvm::protocol::{Definition, Machine, Part, Recipe, Role};
use crate::bitcode::program::summary::{Bounds, Visibility};
use hashbrown::HashMap;
use std::ffi::c_int;

/// What a definition was in its own module.
struct Original {
    name: Vec<u8>,
    linkage: c_int,
    is_in_comdat: bool,
}

pub fn run(context: &Context, recipe: &Recipe, modules: &[Vec<u8>]) -> Outcome<Vec<u8>> {
    let unit = context.empty_module();
    let mut originals = Vec::new();
    for (part, bitcode) in recipe.parts.iter().zip(modules) {
        let module = context.read_lazily(bitcode)?;
        // Device libraries from an older LLVM spell the data layout otherwise, and it would warn of that.
        TargetMachine::new(&module, &Machine::default())?;
        originals.extend(prepare(&module, part));
        unit.link_in(module)?;
    }
    // Metadata can mention a definition that the unit doesn't take, and so bring a dead copy of it.
    unit.clean_up("globaldce")?;

    let symbols = unit.symbols();
    let by_name: HashMap<_, _> = symbols.iter().map(|it| (it.name(), *it)).collect();
    let find = |name: &[u8]| {
        by_name.get(name).copied().ok_or_else(|| format!("'{}' is missing from the unit", text(name)))
    };
    if symbols.iter().filter(|it| !it.is_declaration()).count() != originals.len() {
        return Err("the unit refers to a definition that its modules' summaries don't show".into());
    }
    for binding in recipe.parts.iter().flat_map(|part| &part.references) {
        if let (Some(visibility), Some(value)) = (binding.visibility, by_name.get(&binding.name)) {
            value.set_linkage(linkage::EXTERNAL);
            value.set_visibility(visibility);
        }
    }
    let mut used = Vec::new();
    for (definition, original) in recipe.parts.iter().flat_map(|part| &part.definitions).zip(originals) {
        let value = find(&definition.name)?;
        finish(&unit, value, definition, &original);
        used.extend(definition.is_used.then_some(value));
    }
    unit.mark_used(&used);
    for (array, entries) in [c"llvm.global_ctors", c"llvm.global_dtors"].iter().zip(&recipe.structors) {
        let function = |name: &[u8]| find(name).unwrap_or_else(|_| unit.declare_procedure(name));
        let entries: Vec<_> = entries.iter().map(|(priority, name)| (*priority, function(name))).collect();
        unit.add_structors(array, &entries);
    }
    for (key, value) in recipe.abi_flags.iter().filter(|(key, _)| unit.flag(key).is_none()) {
        unit.add_flag(key, *value);
    }
    if recipe.has_printf_formats {
        unit.ensure_metadata(PRINTF_FORMATS);
    }
    unit.clean_up("strip-dead-prototypes,strip-dead-debug-info")?;
    unit.verify()?;
    Ok(unit.to_bitcode())
}

fn prepare(module: &Module, part: &Part) -> Vec<Original> {
    let values = module.symbols();
    let value = |symbol: u32| values[symbol as usize];
    let originals = (part.definitions.iter().map(|it| value(it.symbol)))
        .map(|it| Original { name: it.name(), linkage: it.linkage(), is_in_comdat: it.is_in_comdat() })
        .collect();
    // An alias keeps its own module's body, even if the body's name resolves to another.
    let aliases: Vec<_> = (part.definitions.iter().map(|it| value(it.symbol)).filter(|it| it.is_alias()))
        .filter_map(|alias| Some((alias, alias.base().filter(|(_, is_plain)| *is_plain)?.0)))
        .collect();

    let arrays =
        module.variables().filter(|it| it.linkage() == linkage::APPENDING && it.name().starts_with(b"llvm."));
    arrays.collect::<Vec<_>>().into_iter().for_each(|array| module.delete(array));
    for value in &values {
        value.set_name(b"");
        value.leave_comdat();
    }

    let mut named: HashMap<&[u8], Value> = HashMap::new();
    for definition in &part.definitions {
        named.insert(&definition.name, value(definition.symbol));
    }
    let mut moves = Vec::new();
    for binding in &part.references {
        let old = value(binding.symbol);
        let new = *named
            .entry(&binding.name)
            .or_insert_with(|| if old.is_declaration() { old } else { module.declare_like(old) });
        moves.extend((new != old).then_some((old, new)));
    }
    // One value can be the target of a move and the source of another, so they go in two steps.
    let detours: Vec<_> = moves.iter().map(|&(old, _)| module.declare_like(old)).collect();
    moves.iter().zip(&detours).for_each(|((old, _), detour)| old.replace_uses_with(*detour));
    moves.iter().zip(&detours).for_each(|((_, new), detour)| detour.replace_uses_with(*new));
    aliases.into_iter().for_each(|(alias, base)| alias.set_aliasee(base));

    let taken: hashbrown::HashSet<_> = part.definitions.iter().map(|it| value(it.symbol)).collect();
    for value in values.iter().filter(|it| !it.is_declaration()) {
        value.set_linkage(if taken.contains(value) { linkage::EXTERNAL } else { linkage::PRIVATE });
    }
    named.into_iter().for_each(|(name, value)| value.set_name(name));
    originals
}

fn finish(unit: &Module, value: Value, definition: &Definition, original: &Original) {
    match definition.role {
        Role::Private => {
            let is_private = original.linkage == linkage::PRIVATE;
            value.set_linkage(if is_private { linkage::PRIVATE } else { linkage::INTERNAL });
            // The numbers in names such as `.str.7` change with edits elsewhere in the file.
            value.set_name(if is_private && !definition.is_used { b"" } else { &original.name });
        }
        Role::Hidden => value.set_visibility(Visibility::Hidden),
        Role::Imported => value.set_linkage(linkage::AVAILABLE_EXTERNALLY),
        Role::Original => match original.linkage {
            linkage::LINK_ONCE_ANY | linkage::WEAK_ANY => value.set_linkage(linkage::WEAK_ANY),
            linkage::LINK_ONCE_ODR | linkage::WEAK_ODR => value.set_linkage(linkage::WEAK_ODR),
            linkage::COMMON => value.set_linkage(linkage::COMMON),
            // An object can have a strong definition too, if both are in groups.
            _ if original.is_in_comdat => unit.put_in_own_comdat(value),
            _ => {}
        },
    }
    let Some(bounds) = definition.bounds else { return };
    let (own, unbounded): (HashMap<_, _>, _) = (value.string_attributes().collect(), Bounds::default());
    if bounds.workgroup_size != unbounded.workgroup_size && !own.contains_key(WORKGROUP_SIZE) {
        unit.set_attribute(value, WORKGROUP_SIZE, &format!("1,{}", bounds.workgroup_size));
    }
    if bounds.waves_per_eu != unbounded.waves_per_eu && !own.contains_key(WAVES_PER_EU) {
        unit.set_attribute(value, WAVES_PER_EU, &bounds.waves_per_eu.to_string());
    }
}

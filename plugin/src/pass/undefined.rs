//! Reports every undefined symbol, and finds the weak ones that can be resolved to zero.

use super::phase;
use super::program::Program;
use crate::elf::relocation::RelocationExt as _;
use crate::elf::symbol::SymbolExt as _;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Node;
use crate::options::Unresolved;
use crate::report::Explainer;
use hashbrown::HashSet;
use libwild::hook::{Definition, SymbolRef};
use object::elf;
use std::collections::BTreeMap;

#[derive(Default)]
struct Missing {
    /// The objects that cannot do without it.
    users: Vec<u32>,
    /// A function that calls it and that a kernel reaches.
    caller: Option<Node>,
}

pub fn check(program: &Program, warnings: &mut Vec<String>) -> Result {
    phase!("Find undefined symbols (serial)");
    let inputs = program.inputs;
    let all_undefined = || {
        (0..).zip(&program.references).flat_map(|(object, it)| {
            it.undefined.iter().map(move |&(name, index)| (name, SymbolRef { object, index }))
        })
    };
    // One declaration that isn't of default visibility keeps the loader from supplying the symbol.
    let must_be_linked: HashSet<_> = all_undefined()
        .filter(|(_, symbol)| inputs.link.symbol(*symbol).st_visibility() != elf::STV_DEFAULT)
        .map(|(name, _)| name)
        .collect();

    let mut live_sections = None;
    let mut missing = BTreeMap::<SymbolRef, Missing>::new();
    for (object, found) in (0..).zip(&program.references) {
        for &(index, section) in &found.undefined_uses {
            if let Definition::Undefined(name) = inputs.definition(object, index)
                && !inputs.link.symbol(SymbolRef { object, index }).is_weak()
                && (inputs.options.unresolved != Unresolved::Allow || must_be_linked.contains(&name))
                && (!inputs.options.gc_sections
                    || live_sections
                        .get_or_insert_with(|| surely_live_sections(program))
                        .contains(&(object, section)))
            {
                missing.entry(name).or_default().users.push(object);
            }
        }
        for &(caller, callee) in
            found.stray_calls.iter().filter(|(caller, _)| program.components.is_reached(*caller))
        {
            if let Definition::Undefined(name) = inputs.link.definition(callee) {
                let entry = missing.entry(name).or_default();
                entry.users.push(object);
                entry.caller.get_or_insert(caller);
            }
        }
    }

    let mut explainer = None;
    let mut errors = Vec::new();
    for (name, Missing { mut users, caller }) in missing {
        users.dedup();
        let mut message = format!("undefined symbol: {}", inputs.readable(name));
        for user in inputs.options.describe(users, |object| inputs.file_name(object)) {
            message += &format!("\n  referenced by {user}");
        }
        if let Some(caller) = caller {
            let chain = explainer.get_or_insert_with(|| Explainer::from_all_kernels(program)).chain(caller);
            message += &format!("\n  reached by {chain} -> {}", inputs.readable(name));
        }
        message += "\n  add the object or library that defines it to the link";
        let is_tolerated = inputs.options.unresolved == Unresolved::Warn
            && caller.is_none()
            && !must_be_linked.contains(&name);
        if is_tolerated { &mut *warnings } else { &mut errors }.push(message);
    }
    Error::unless_empty(ErrorKind::UndefinedSymbol, errors)
}

/// The names that only weak references ask for. AMD's loader fails on a symbol that it can't find,
/// weak or not.
pub fn weak_only(program: &Program) -> BTreeMap<SymbolRef, bool> {
    let mut is_weak = BTreeMap::new();
    for (file, found) in program.inputs.files.iter().zip(&program.references) {
        for &(name, index) in &found.undefined {
            *is_weak.entry(name).or_insert(true) &= file.symbols[index as usize].is_weak();
        }
    }
    is_weak
}

/// The `(object, section)` pairs that kernels, exports and constructors keep. Wild collects garbage
/// after the pass; if it keeps more than this, it reports the undefined symbols there itself.
fn surely_live_sections(program: &Program) -> HashSet<(u32, u32)> {
    let inputs = program.inputs;
    let section_of =
        |symbol: SymbolRef| Some((symbol.object, inputs.file(symbol.object).section_of(symbol.index)?));
    let mut pending: Vec<_> =
        program.kernel_ids().filter_map(|id| section_of(program.kernel(id).descriptor_symbol)).collect();
    for (object, file) in (0..).zip(&inputs.files) {
        let symbols = (0..file.symbols.len() as u32).map(|index| SymbolRef { object, index });
        pending.extend(
            symbols
                .filter(|&it| inputs.wins(object, it.index) && inputs.link.is_exported(it))
                .filter_map(section_of),
        );
        let arrays = (0..).zip(file.sections).filter(|(_, it)| {
            matches!(it.sh_type.get(object::LittleEndian), elf::SHT_INIT_ARRAY | elf::SHT_FINI_ARRAY)
        });
        pending.extend(arrays.map(|(section, _)| (object, section)));
    }
    let mut live = HashSet::new();
    while let Some((object, section)) = pending.pop() {
        if live.insert((object, section)) {
            for relocation in inputs.file(object).relocations_of(section) {
                if let Definition::Object(target) = inputs.definition(object, relocation.symbol()) {
                    pending.extend(section_of(target));
                }
            }
        }
    }
    live
}

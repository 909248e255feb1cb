//! Reports the undefined symbols, and finds the weak ones that can be resolved to zero.
//!
//! AMD's loader can supply a variable, but never a function, so a kernel that can call an undefined
//! one is an error whatever the options say. Under `--gc-sections` only wild knows what is live. The
//! pass then reports what kernels reach, and wild reports the rest.

use super::call_graph::CallGraph;
use super::explain::Explainer;
use super::program::Program;
use super::summary::Mention;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{ObjectId, SymbolRef};
use crate::base::options::Unresolved;
use crate::base::phase;
use crate::elf::relocation::RelocationExt as _;
use crate::elf::symbol::SymbolExt as _;
use crate::model::Node;
use hashbrown::HashSet;
use libwild::hook::Definition;
use object::elf;
use std::collections::BTreeMap;

#[derive(Default)]
struct Missing {
    /// The objects that cannot do without it, each with a relocation if there is one.
    users: Vec<(ObjectId, Option<Mention>)>,
    /// A function that calls it and that a kernel reaches.
    caller: Option<Node>,
    /// The options let the loader supply it, but it may be a function, or nobody may have meant that.
    is_doubt: bool,
}

pub fn check(graph: &CallGraph, diagnostics: &Diagnostics) -> Result {
    phase!("Find undefined symbols");
    let (program, objects) = (graph.program, graph.program.objects);
    let (link, options) = (objects.link, objects.options);
    // One declaration that isn't of default visibility keeps the loader from supplying the symbol.
    let declarations = program.references.with_ids().flat_map(|(object, it)| {
        it.undefined.iter().map(move |&(name, index)| (name, SymbolRef { object, index }))
    });
    let must_be_linked: HashSet<_> = declarations
        .filter(|(_, it)| link.symbol(*it).st_visibility() != elf::STV_DEFAULT)
        .map(|(name, _)| name)
        .collect();

    let mut missing = BTreeMap::<SymbolRef, Missing>::new();
    for (object, found) in program.references.with_ids() {
        let summary = &objects.summaries[object];
        for &(mention, user) in
            found.undefined_uses.iter().filter(|(it, _)| !summary.symbols[it.symbol].is_weak)
        {
            let symbol = SymbolRef { object, index: mention.symbol };
            let Definition::Undefined(name) = link.definition(symbol) else { continue };
            let reached = user.filter(|&it| graph.components.is_reached(it));
            let is_known_function = || {
                objects.unit(object).is_some_and(|it| {
                    it.is_closed && !it.outside_variables.iter().any(|it| it == objects.symbol_name(symbol))
                })
            };
            let caller = reached.filter(|_| is_known_function() || mention.is_called(summary));
            let is_live = !options.wild.gc_sections || reached.is_some();
            let is_forbidden = matches!(options.unresolved, Unresolved::Error | Unresolved::Warn);
            let is_refused = is_live && (is_forbidden || must_be_linked.contains(&name));
            let is_surprise = is_live && options.unresolved == Unresolved::Unstated;
            // Without records, an address that is called can go by ways that we don't follow.
            let may_be_called = || {
                let user = mention.user.filter(|&it| {
                    reached.is_some() && !summary.functions[it].has_records && objects.unit(object).is_none()
                });
                user.is_some_and(|it| summary.code(it).has_call())
            };
            if caller.is_some() || is_refused || is_surprise || may_be_called() {
                let entry = missing.entry(name).or_insert(Missing { is_doubt: true, ..Missing::default() });
                entry.users.push((object, Some(mention)));
                entry.caller = entry.caller.or(caller);
                entry.is_doubt &= !is_refused;
            }
        }
        for &(caller, callee) in
            found.unresolved_calls.iter().filter(|(caller, _)| graph.components.is_reached(*caller))
        {
            if let Definition::Undefined(name) = link.definition(callee) {
                let entry = missing.entry(name).or_default();
                entry.users.push((object, None));
                entry.caller.get_or_insert(caller);
            }
        }
    }

    let (tolerated, refused): (Vec<_>, Vec<_>) = missing.into_iter().partition(|(name, it)| {
        it.caller.is_none()
            && (it.is_doubt || options.unresolved == Unresolved::Warn && !must_be_linked.contains(name))
    });
    let mut explainer = None;
    let mut describe = |(name, Missing { mut users, caller, is_doubt }): (SymbolRef, Missing)| {
        users.dedup_by_key(|(object, _)| *object);
        let is_only_in_data = users.iter().all(|(_, it)| it.is_some_and(|it| !it.is_in_code));
        let mut message = format!("undefined symbol: {}", objects.readable(name));
        for user in options.describe(users, |(object, mention)| {
            describe_user(program, object, mention.filter(|_| caller.is_none()))
        }) {
            message += &format!("\n  referenced by {user}");
        }
        if let Some(caller) = caller {
            let chain = explainer.get_or_insert_with(|| Explainer::from_all_kernels(graph)).chain(caller);
            message += &format!("\n  reached by {chain} -> {}", objects.readable(name));
        } else if is_doubt {
            message += "\n  it is left for AMD's loader, which fails unless the host program defines it as a variable first; \
                        if that is meant, pass -z undefs";
        }
        message += "\n  add the object or library that defines it to the link";
        if is_only_in_data && objects.readable(name).contains('(') {
            message += "\n  if it is host code, mark it __device__ too, or keep the table that holds its address out of device code";
        }
        message
    };
    diagnostics.warn_all(options.describe(tolerated, &mut describe));
    Error::unless_empty(ErrorKind::UndefinedSymbol, options.describe(refused, describe))
}

/// The file, and the function or variable that holds the relocation.
fn describe_user(program: &Program, object: ObjectId, mention: Option<Mention>) -> String {
    let (objects, summary) = (program.objects, &program.objects.summaries[object]);
    let holder = mention.and_then(|mention| {
        let offset = mention.relocation(summary).offset();
        let variable = || {
            let mut symbols = summary
                .file
                .all_symbols()
                .filter(|(it, _)| summary.file.section_of(*it) == Some(mention.section));
            let (index, _) = symbols.find(|(_, it)| offset.wrapping_sub(it.value()) < it.size())?;
            Some((objects.readable(SymbolRef { object, index }), objects.file_name(object)))
        };
        mention.user.map(|it| objects.describe(object, it)).or_else(variable)
    });
    holder.map_or_else(|| objects.file_name(object), |(name, file)| format!("{file}, in '{name}'"))
}

/// The names that only weak references ask for. AMD's loader fails on a symbol that it can't find,
/// weak or not.
pub fn weak_only(program: &Program) -> impl Iterator<Item = SymbolRef> {
    let mut is_weak = BTreeMap::new();
    for (object, found) in program.references.with_ids() {
        for &(name, index) in &found.undefined {
            *is_weak.entry(name).or_insert(true) &= program.objects.summaries[object].symbols[index].is_weak;
        }
    }
    is_weak.into_iter().filter(|(_, is_weak)| *is_weak).map(|(name, _)| name)
}

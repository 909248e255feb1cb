//! Reports the undefined symbols, and finds the weak ones that can be resolved to zero.
//!
//! AMD's loader can supply a variable, but never a function, so a kernel that can call an undefined
//! one is an error whatever the options say. Under `--gc-sections` only wild knows what is live. The
//! pass then reports what kernels reach, and wild reports the rest.

use crate::analysis::call_graph::CallGraph;
use crate::analysis::explain::chains_from_kernels;
use crate::analysis::program::Program;
use crate::analysis::summary::Mention;
use crate::base::diagnostics::Diagnostics;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{ObjectId, SymbolRef};
use crate::base::options::Unresolved;
use crate::elf::relocation::RelocationExt as _;
use crate::elf::symbol::SymbolExt as _;
use crate::model::Node;
use crate::schema::Chain;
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
    /// The options, or its visibility, keep the loader from supplying it.
    is_forbidden: bool,
}

pub fn check(graph: &CallGraph, diagnostics: &Diagnostics) -> Result {
    let program = graph.program;
    let options = program.objects.options;
    let must_be_linked = invisible_to_loader(program);
    let mut tolerated = Vec::new();
    let mut refused = Vec::new();
    for (name, missing) in find_missing(graph, &must_be_linked) {
        let is_only_warned_of = options.unresolved == Unresolved::Warn && !must_be_linked.contains(&name);
        if missing.caller.is_none() && (!missing.is_forbidden || is_only_warned_of) {
            tolerated.push((name, missing));
        } else {
            refused.push((name, missing));
        }
    }

    let mut chain_to = chains_from_kernels(graph);
    let mut describe = |(name, missing): (SymbolRef, Missing)| {
        let chain = missing.caller.map(&mut chain_to);
        describe(program, name, missing, chain)
    };
    diagnostics.warn_all(options.describe(tolerated, &mut describe));
    Error::unless_empty(ErrorKind::UndefinedSymbol, options.describe(refused, describe))
}

/// One declaration that isn't of default visibility keeps the loader from supplying a symbol.
fn invisible_to_loader(program: &Program) -> HashSet<SymbolRef> {
    let mut names = HashSet::new();
    for (object, references) in program.references.with_ids() {
        for &(name, index) in &references.undefined {
            if program.objects.link.symbol(SymbolRef { object, index }).st_visibility() != elf::STV_DEFAULT {
                names.insert(name);
            }
        }
    }
    names
}

/// The undefined symbols that deserve an error or a warning.
fn find_missing(graph: &CallGraph, must_be_linked: &HashSet<SymbolRef>) -> BTreeMap<SymbolRef, Missing> {
    let objects = graph.program.objects;
    let options = objects.options;
    let forbids_all = matches!(options.unresolved, Unresolved::Error | Unresolved::Warn);
    let mut found = BTreeMap::<SymbolRef, Missing>::new();
    for (object, references) in graph.program.references.with_ids() {
        let summary = &objects.summaries[object];
        for &(mention, user) in &references.undefined_uses {
            if summary.symbols[mention.symbol].is_weak {
                continue;
            }
            let symbol = SymbolRef { object, index: mention.symbol };
            let Definition::Undefined(name) = objects.link.definition(symbol) else { continue };
            let reached_user = user.filter(|&node| graph.components.is_reached(node));
            let caller = reached_user.filter(|_| mention.is_called(summary));
            let is_live = !options.wild.gc_sections || reached_user.is_some();
            let is_forbidden = is_live && (forbids_all || must_be_linked.contains(&name));
            let is_surprise = is_live && options.unresolved == Unresolved::Unstated;
            // Without facts, an address that is called can go by ways that we don't follow.
            let may_be_called = || {
                let makes_unknown_calls =
                    |id| !summary.functions[id].has_facts && summary.code(id).has_call();
                reached_user.is_some() && mention.user.is_some_and(makes_unknown_calls)
            };
            if caller.is_some() || is_forbidden || is_surprise || may_be_called() {
                let missing = found.entry(name).or_default();
                missing.users.push((object, Some(mention)));
                missing.caller = missing.caller.or(caller);
                missing.is_forbidden |= is_forbidden;
            }
        }
        for &(caller, callee) in &references.unresolved_calls {
            if graph.components.is_reached(caller)
                && let Definition::Undefined(name) = objects.link.definition(callee)
            {
                let missing = found.entry(name).or_default();
                missing.users.push((object, None));
                missing.caller.get_or_insert(caller);
            }
        }
    }
    found
}

/// `chain` leads to the caller, if there is one.
fn describe(program: &Program, name: SymbolRef, mut missing: Missing, chain: Option<Chain>) -> String {
    let name = program.objects.readable(name);
    missing.users.dedup_by_key(|(object, _)| *object);
    let is_only_in_data =
        missing.users.iter().all(|(_, mention)| mention.is_some_and(|mention| !mention.is_in_code));
    let users = program.objects.options.describe(missing.users, |(object, mention)| {
        describe_user(program, object, mention.filter(|_| chain.is_none()))
    });

    let mut message = format!("undefined symbol: {name}");
    for user in users {
        message += &format!("\n  referenced by {user}");
    }
    if let Some(chain) = chain {
        message += &format!("\n  reached by {chain} -> {name}");
    } else if !missing.is_forbidden {
        message += "\n  it is left for AMD's loader, which fails unless the host program defines it as a variable first; \
                    if that is meant, pass -z undefs";
    }
    message += "\n  add the object or library that defines it to the link";
    if is_only_in_data && name.contains('(') {
        message += "\n  if it is host code, mark it __device__ too, or keep the table that holds its address out of device code";
    }
    message
}

/// The file, and the function or variable that holds the relocation.
fn describe_user(program: &Program, object: ObjectId, mention: Option<Mention>) -> String {
    let objects = program.objects;
    let summary = &objects.summaries[object];
    let Some(mention) = mention else { return objects.file_name(object) };
    if let Some(function) = mention.user {
        let (name, file) = objects.describe(object, function);
        return format!("{file}, in '{name}'");
    }
    let offset = mention.relocation(summary).offset();
    for (index, symbol) in summary.file.all_symbols() {
        if summary.file.section_of(index) == Some(mention.section)
            && offset.wrapping_sub(symbol.value()) < symbol.size()
        {
            return format!(
                "{}, in '{}'",
                objects.file_name(object),
                objects.readable(SymbolRef { object, index })
            );
        }
    }
    objects.file_name(object)
}

/// The names that only weak references ask for. AMD's loader fails on a symbol that it can't find,
/// weak or not.
pub fn weak_only(program: &Program) -> impl Iterator<Item = SymbolRef> {
    let mut is_weak = BTreeMap::new();
    for (object, references) in program.references.with_ids() {
        for &(name, index) in &references.undefined {
            *is_weak.entry(name).or_insert(true) &= program.objects.summaries[object].symbols[index].is_weak;
        }
    }
    is_weak.into_iter().filter(|(_, is_weak)| *is_weak).map(|(name, _)| name)
}

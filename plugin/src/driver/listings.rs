//! `--trace`, `--trace-symbol`, `--why-extract` and `--cref`, in the words of ld.lld. They describe wild's first
//! resolution, in which bitcode is still there under its own name.

use crate::base::ids::{IdVec, ObjectId, SymbolRef};
use crate::base::options::Options;
use crate::base::text::{printable, text};
use crate::elf::file::ObjectFile;
use crate::elf::symbol::SymbolExt as _;
use hashbrown::{HashMap, HashSet};
use libwild::hook::{Definition, Link, Symbol};
use std::collections::VecDeque;

/// What the link has listed of its own work.
#[derive(Default)]
pub struct Listed {
    /// For standard output.
    pub traced: Vec<String>,
    pub extractions: Option<String>,
    pub cross_references: Option<String>,
    pub collected_sections: Vec<String>,
    pub map: Option<String>,
    /// Every file that was opened, sorted.
    pub files: Vec<std::path::PathBuf>,
}

type Globals<'data> = IdVec<ObjectId, Vec<(&'data [u8], SymbolRef, &'data Symbol)>>;

pub fn after_resolution(link: &Link, options: &Options, listed: &mut Listed) {
    let wanted = &options.listings;
    let is_listed =
        !listed.traced.is_empty() || listed.extractions.is_some() || listed.cross_references.is_some();
    let is_wanted =
        wanted.inputs || !wanted.symbols.is_empty() || wanted.extractions || wanted.cross_references;
    if is_listed || !is_wanted {
        return;
    }
    let globals_of = |object: ObjectId| {
        let file = ObjectFile::open(link.object_data(object)).ok()?;
        let globals = file.all_symbols().filter(|(_, entry)| !entry.is_local());
        Some(
            globals
                .map(|(index, entry)| (file.symbol_name(index), SymbolRef { object, index }, entry))
                .collect(),
        )
    };
    let globals: Globals = link.objects().map(|object| globals_of(object).unwrap_or_default()).collect();
    for (object, symbols) in globals.with_ids() {
        let file = link.object_name(object);
        listed.traced.extend(wanted.inputs.then(|| file.to_string()));
        for (name, _, symbol) in
            symbols.iter().filter(|(name, ..)| wanted.symbols.iter().any(|traced| traced.as_bytes() == *name))
        {
            let what = match symbol {
                _ if symbol.is_undefined() => "reference to",
                _ if symbol.is_common() || symbol.is_lds() => "common definition of",
                _ => "definition of",
            };
            listed.traced.push(format!("{file}: {what} {}", text(name)));
        }
    }
    listed.extractions = wanted.extractions.then(|| extractions(link, options, &globals));
    listed.cross_references = wanted.cross_references.then(|| cross_references(link, options, &globals));
}

/// Each defined symbol, with the file that defines it, and then the others that name it.
fn cross_references(link: &Link, options: &Options, globals: &Globals) -> String {
    let mut definitions = Vec::new();
    let mut users: HashMap<SymbolRef, Vec<ObjectId>> = HashMap::new();
    for &(name, symbol, _) in globals.iter().flatten() {
        let Definition::Object(definition) = link.definition(symbol) else { continue };
        let objects = users.entry(definition).or_insert_with(|| {
            definitions.push((name, definition));
            Vec::new()
        });
        if symbol.object != definition.object {
            objects.push(symbol.object);
        }
    }
    let mut table = String::from("\nCross Reference Table\n\n");
    let mut row = |symbol: &str, file: &str| {
        table += &format!("{:49} {}\n", printable(symbol).to_string(), printable(file))
    };
    row("Symbol", "File");
    for (name, definition) in definitions {
        row(&options.readable(name), &link.object_name(definition.object).to_string());
        for &user in &users[&definition] {
            row("", &link.object_name(user).to_string());
        }
    }
    table
}

/// Goes out from the objects that are always linked, so that each member is put down to a reference
/// from something that was needed before it.
fn extractions(link: &Link, options: &Options, globals: &Globals) -> String {
    let mut definers = HashMap::new();
    for &(name, symbol, entry) in globals.iter().flatten() {
        if !entry.is_undefined() && link.is_optional(symbol.object) {
            definers.entry(name).or_insert(symbol.object);
        }
    }
    let mut table = String::from("reference\textracted\tsymbol\n");
    let mut pending: VecDeque<_> = link.objects().filter(|&object| !link.is_optional(object)).collect();
    let mut extracted = HashSet::new();
    let mut extract = |user: &dyn std::fmt::Display, member: Option<ObjectId>, name: &[u8]| {
        let member = member.filter(|&member| link.is_optional(member) && extracted.insert(member))?;
        table += &format!("{user}\t{}\t{}\n", link.object_name(member), options.readable(name));
        Some(member)
    };
    let asked = options
        .wild
        .undefined
        .iter()
        .map(|name| ("<internal>", name))
        .chain(options.wild.entry.iter().map(|name| ("--entry", name)));
    pending.extend(asked.filter_map(|(option, name)| {
        extract(&option, definers.get(name.as_bytes()).copied(), name.as_bytes())
    }));
    while let Some(user) = pending.pop_front() {
        for &(name, symbol, _) in
            globals[user].iter().filter(|(.., entry)| entry.is_undefined() && !entry.is_weak())
        {
            // Under `--wrap`, the member defines another name.
            let member = definers
                .get(name)
                .copied()
                .filter(|_| !link.is_wrapped(name))
                .or_else(|| Some(link.winner(symbol)?.object));
            pending.extend(extract(link.object_name(user), member, name));
        }
    }
    table
}

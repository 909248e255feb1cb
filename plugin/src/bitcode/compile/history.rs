//! `--why-recompiled`. The cache keeps a record of how each unit was last compiled, under the name of one
//! of its roots, and the reasons are the differences from that record.

use super::{Builder, Built};
use crate::base::text::some_of;
use crate::bitcode::llvm;
use crate::bitcode::llvm::protocol::{self, Promise};
use crate::bitcode::plan::openmp::lasting_name;
use crate::bitcode::plan::{NOTICEABLE_WORK, Unit, is_code};
use crate::bitcode::program::graph::{Graph, NodeId};
use crate::bitcode::program::recipe::Role;
use crate::bitcode::program::summary::{Digest, Kind, Linkage, digest_of};
use crate::bitcode::text::key;
use crate::bitcode::text::restore::RealValues;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A source file, and the name of a definition in it.
type Name = (String, Vec<u8>);

#[derive(Serialize, Deserialize)]
struct Record {
    llvm: [u8; blake3::OUT_LEN],
    options: Vec<u8>,
    is_open: bool,
    /// By source file: the hash of what a unit gets from it besides definitions.
    contexts: BTreeMap<String, Digest>,
    definitions: BTreeMap<Name, (Digest, Role)>,
    /// Covers the variables, classes and `using`s that it describes.
    debug_information: Digest,
    promises: Vec<Promise>,
}

/// Records a unit that has just been compiled, and says why it had to be.
pub fn update(builder: &Builder, unit: &Unit, built: &Built) -> String {
    let store = &builder.llvm.store;
    let key = record_key(builder, unit);
    let record = Record::new(builder, unit, built);
    let reasons = match store.get_value(&key) {
        Some(old) => Comparison { builder, unit, old: &old, new: &record }.reasons(),
        None => vec!["the cache has no record of it".into()],
    };
    store.put_value(&key, &record);
    let mut message = reasons.join("; ");
    RealValues::of_unit(builder.graph, unit).restore_message(&mut message);
    message
}

/// A unit goes by the first of its roots in the order of files and names, and by code before data.
fn record_key(builder: &Builder, unit: &Unit) -> blake3::Hash {
    let graph = builder.graph;
    let mut roots = Vec::new();
    for &(root, _) in &unit.roots {
        let name = match lasting_name(graph, root) {
            Some((function, position)) => format!("{function} {position}").into_bytes(),
            None => graph.portable_name(root),
        };
        roots.push((!is_code(graph, root), graph.source(root), name));
    }
    // Projects that share a cache can have files of one name.
    let folder = std::env::current_dir().unwrap_or_default();
    llvm::key(&("history", folder.as_os_str(), &builder.target.gpu, roots.into_iter().min()))
}

impl Record {
    fn new(builder: &Builder, unit: &Unit, built: &Built) -> Self {
        let graph = builder.graph;
        let mut record = Self {
            llvm: builder.llvm.identity,
            options: protocol::encode(&(builder.llvm.options_hash, builder.optimiser(false))),
            is_open: built.is_open,
            contexts: BTreeMap::new(),
            definitions: BTreeMap::new(),
            debug_information: digest_of(&protocol::encode(&key::of_debug_information(graph, unit))),
            promises: built.promises.clone(),
        };
        for &id in &unit.modules {
            let module = graph.modules[id];
            record.contexts.insert(module.source().to_owned(), module.summary.context_hash);
        }
        for (entry, symbol) in unit.entries.iter().zip(&unit.recipe.symbols) {
            if entry.is_definition() {
                record.add(graph, entry.node, symbol.role.clone());
            }
        }
        for &node in &unit.debug_info {
            record.add(graph, node, Role::Private);
        }
        record
    }

    /// Definitions with one name share an entry, which has the sum of their hashes.
    fn add(&mut self, graph: &Graph, node: NodeId, role: Role) {
        // A nameless constant is known by its hash, so any change to one looks like another constant.
        let name =
            if graph.kind(node) == Kind::Constant && graph.nodes[node].symbol.linkage == Linkage::Private {
                b"a literal".to_vec()
            } else if let Some((function, _)) = lasting_name(graph, node) {
                function.into()
            } else {
                graph.portable_name(node)
            };
        let (sum, _) =
            self.definitions.entry((graph.source(node).to_owned(), name)).or_insert(([0; 16], role));
        let hash = u128::from_le_bytes(graph.body(node).hash);
        *sum = u128::from_le_bytes(*sum).wrapping_add(hash).to_le_bytes();
    }

    /// The names of its definitions that the other record lacks.
    fn names_missing_from(&self, other: &Self) -> Vec<&[u8]> {
        let missing = self.definitions.keys().filter(|name| !other.definitions.contains_key(*name));
        missing.map(|(_, name)| &name[..]).collect()
    }
}

struct Comparison<'a> {
    builder: &'a Builder<'a>,
    unit: &'a Unit,
    old: &'a Record,
    new: &'a Record,
}

impl Comparison<'_> {
    fn reasons(&self) -> Vec<String> {
        let Self { old, new, .. } = *self;
        let mut reasons = Vec::new();
        if old.llvm != new.llvm {
            reasons.push("LLVM changed".to_owned());
        }
        if old.options != new.options {
            reasons.push("the options changed".to_owned());
        }

        // Sort the definitions that both have into those with new contents and those with new users.
        let mut edited = BTreeMap::<&str, Vec<&[u8]>>::new();
        let mut with_new_role = Vec::new();
        for (key @ (source, name), (hash, role)) in &new.definitions {
            match old.definitions.get(key) {
                Some((old_hash, _)) if old_hash != hash => edited.entry(source).or_default().push(name),
                Some((_, old_role)) if old_role != role => with_new_role.push(&name[..]),
                _ => {}
            }
        }

        // Name the files that changed.
        for (source, names) in &edited {
            reasons.push(format!("{source} changed, in {}", self.list(names)));
        }
        reasons.extend(self.advice_on_imports(edited.keys().copied()));
        for (source, hash) in &new.contexts {
            let has_changed = old.contexts.get(source).is_some_and(|old_hash| old_hash != hash);
            if has_changed && !edited.contains_key(source.as_str()) {
                reasons.push(format!("{source} changed, in its flags or metadata"));
            }
        }

        // Say how the plan changed.
        for (verb, names) in
            [("now holds", new.names_missing_from(old)), ("no longer holds", old.names_missing_from(new))]
        {
            if !names.is_empty() {
                reasons.push(format!("it {verb} {}", self.list(&names)));
            }
        }
        if !with_new_role.is_empty() {
            reasons.push(format!("the users of {} changed", self.list(&with_new_role)));
        }
        if old.is_open != new.is_open {
            let when = if new.is_open { "now" } else { "no longer" };
            reasons.push(format!("it {when} shares code with other units"));
        }

        if reasons.is_empty() {
            reasons.push(self.remaining_reason());
        }
        reasons
    }

    /// For a slow unit, if some of the edited files are not those of its own code.
    fn advice_on_imports<'s>(&self, edited_sources: impl Iterator<Item = &'s str>) -> Option<String> {
        let graph = self.builder.graph;
        let mut own_sources = BTreeSet::new();
        for &(root, _) in self.unit.roots.iter().filter(|(root, _)| is_code(graph, *root)) {
            own_sources.insert(graph.source(root));
        }
        let mut options = Vec::new();
        for source in edited_sources.filter(|source| !own_sources.contains(source)) {
            options.push(format!("--no-imports-from={}", source.rsplit('/').next().unwrap_or_default()));
        }
        if self.unit.work < NOTICEABLE_WORK || options.is_empty() {
            return None;
        }
        Some(format!(
            "it is slow because it inlines that code, which {} would leave as calls",
            some_of(&options)
        ))
    }

    /// For a unit whose definitions are as they were.
    fn remaining_reason(&self) -> String {
        let Self { old, new, .. } = *self;
        if old.debug_information != new.debug_information {
            return "the debug information of its variables or classes changed".into();
        }
        if !key::covers(self.builder.graph, self.unit) {
            return "its assembly reads a file, so it is never cached".into();
        }
        let mut callees = BTreeSet::new();
        for promise @ (callee, _) in old.promises.iter().chain(&new.promises) {
            if !old.promises.contains(promise) || !new.promises.contains(promise) {
                callees.insert(&callee[..]);
            }
        }
        if callees.is_empty() {
            return "its cache entry is gone, or the launch bounds or symbols around it changed".into();
        }
        format!("the needs of {} changed", self.list(&Vec::from_iter(callees)))
    }

    fn list(&self, names: &[&[u8]]) -> String {
        let quoted: Vec<_> =
            names.iter().map(|name| format!("'{}'", self.builder.options.short_name(name))).collect();
        some_of(&quoted)
    }
}

//! `--why-recompiled`. The cache keeps a record of how each unit was last compiled, under the name of one
//! of its roots, and the reasons are the differences from that record.

use super::{Builder, Built};
use crate::base::text::some_of;
use crate::bitcode::llvm;
use crate::bitcode::llvm::protocol::{self, Promise};
use crate::bitcode::plan::openmp::lasting_name;
use crate::bitcode::plan::{NOTICEABLE_WORK, Unit};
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
    let (graph, store) = (builder.graph, &builder.llvm.store);
    let mut record = Record {
        llvm: builder.llvm.identity,
        options: protocol::encode(&(builder.llvm.options_hash, builder.optimiser(false))),
        is_open: built.is_open,
        contexts: unit
            .modules
            .iter()
            .map(|&it| graph.modules[it])
            .map(|it| (it.source().to_owned(), it.summary.context_hash))
            .collect(),
        definitions: BTreeMap::new(),
        debug_information: digest_of(&protocol::encode(&key::of_debug_information(graph, unit))),
        promises: built.promises.clone(),
    };
    let definitions =
        unit.entries.iter().zip(&unit.recipe.symbols).filter(|(entry, _)| entry.is_definition());
    let definitions = definitions.map(|(entry, symbol)| (entry.node, symbol.role.clone()));
    for (node, role) in definitions.chain(unit.debug_info.iter().map(|&it| (it, Role::Private))) {
        // A nameless constant is known by its hash, so any change to one looks like another constant.
        let name = match (graph.kind(node), graph.nodes[node].symbol.linkage) {
            (Kind::Constant, Linkage::Private) => b"a literal".to_vec(),
            _ => lasting_name(graph, node)
                .map_or_else(|| graph.portable_name(node), |(function, _)| function.into()),
        };
        let (hash, _) =
            record.definitions.entry((graph.source(node).to_owned(), name)).or_insert(([0; 16], role));
        *hash =
            u128::from_le_bytes(*hash).wrapping_add(u128::from_le_bytes(graph.body(node).hash)).to_le_bytes();
    }
    // Projects that share a cache can have files of one name.
    let folder = std::env::current_dir().unwrap_or_default();
    let name = |root| match lasting_name(graph, root) {
        Some((function, position)) => format!("{function} {position}").into_bytes(),
        None => graph.portable_name(root),
    };
    let first_root = unit.roots.iter().map(|&(root, work)| (work == 0, graph.source(root), name(root))).min();
    let key = llvm::key(&("history", folder.as_os_str(), &builder.target.gpu, first_root));
    let reasons = match store.get_value(&key) {
        Some(old) => differences(builder, unit, &old, &record),
        None => vec!["the cache has no record of it".into()],
    };
    store.put_value(&key, &record);
    let mut message = reasons.join("; ");
    RealValues::of_unit(graph, unit).restore_message(&mut message);
    message
}

fn differences(builder: &Builder, unit: &Unit, old: &Record, new: &Record) -> Vec<String> {
    let list = |names: &[&Vec<u8>]| {
        some_of(&names.iter().map(|it| format!("'{}'", builder.options.short_name(it))).collect::<Vec<_>>())
    };
    let mut reasons = Vec::new();
    reasons.extend((old.llvm != new.llvm).then(|| "LLVM changed".to_owned()));
    reasons.extend((old.options != new.options).then(|| "the options changed".to_owned()));

    let (mut edited, mut relinked) = (BTreeMap::<&String, Vec<_>>::new(), Vec::new());
    for (name, (hash, role)) in &new.definitions {
        match old.definitions.get(name) {
            Some((old_hash, _)) if old_hash != hash => edited.entry(&name.0).or_default().push(&name.1),
            Some((_, old_role)) if old_role != role => relinked.push(&name.1),
            _ => {}
        }
    }
    let own_sources: BTreeSet<_> = unit
        .roots
        .iter()
        .filter(|(_, work)| *work != 0)
        .map(|(root, _)| builder.graph.source(*root))
        .collect();
    let mut ways_out = Vec::new();
    for (source, names) in &edited {
        reasons.push(format!("{source} changed, in {}", list(names)));
        if unit.work >= NOTICEABLE_WORK && !own_sources.contains(source.as_str()) {
            ways_out.push(format!("--no-imports-from={}", source.rsplit('/').next().unwrap_or_default()));
        }
    }
    if !ways_out.is_empty() {
        let options = some_of(&ways_out);
        reasons
            .push(format!("it is slow because it inlines that code, which {options} would leave as calls"));
    }
    for (source, hash) in &new.contexts {
        if old.contexts.get(source).is_some_and(|it| it != hash) && !edited.contains_key(source) {
            reasons.push(format!("{source} changed, in its flags or metadata"));
        }
    }
    for (verb, from, to) in [("now holds", old, new), ("no longer holds", new, old)] {
        let names: Vec<_> =
            to.definitions.keys().filter(|it| !from.definitions.contains_key(*it)).map(|it| &it.1).collect();
        reasons.extend((!names.is_empty()).then(|| format!("it {verb} {}", list(&names))));
    }
    reasons.extend((!relinked.is_empty()).then(|| format!("the users of {} changed", list(&relinked))));
    if old.is_open != new.is_open {
        reasons.push(format!(
            "it {} shares code with other units",
            if new.is_open { "now" } else { "no longer" }
        ));
    }
    if reasons.is_empty() && old.debug_information != new.debug_information {
        reasons.push("the debug information of its variables or classes changed".into());
    }
    if reasons.is_empty() && !key::covers(builder.graph, unit) {
        reasons.push("its assembly reads a file, so it is never cached".into());
    }
    if reasons.is_empty() {
        let changed = old
            .promises
            .iter()
            .chain(&new.promises)
            .filter(|it| !old.promises.contains(it) || !new.promises.contains(it));
        let callees = Vec::from_iter(changed.map(|(name, _)| name).collect::<BTreeSet<_>>());
        reasons.push(match callees.is_empty() {
            true => "its cache entry is gone, or the launch bounds or symbols around it changed".into(),
            false => format!("the needs of {} changed", list(&callees)),
        });
    }
    reasons
}

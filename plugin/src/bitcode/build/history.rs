//! `--why-recompiled`. The cache keeps a record of how each unit was last compiled, under the
//! unit's name, and the reasons are the differences from that record.

use super::{Builder, Built};
use crate::base::options::Options;
use crate::bitcode::llvm::protocol::{self, Promise, REVISION, Role};
use crate::bitcode::plan::Unit;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const NAMES_SHOWN: usize = 3;

#[derive(Serialize, Deserialize)]
struct Record {
    llvm: String,
    options: Vec<u8>,
    is_open: bool,
    /// By source file: the hash of its module.
    sources: BTreeMap<String, [u8; blake3::OUT_LEN]>,
    /// By source file and name: the definition's fingerprint and role.
    definitions: BTreeMap<(String, Vec<u8>), (u64, Role)>,
    promises: Vec<Promise>,
}

/// Records a unit that has just been compiled, and says why it had to be.
pub fn update(builder: &Builder, unit: &Unit, built: &Built, options: &Options) -> String {
    let (graph, llvm) = (builder.graph, builder.llvm);
    let codegen = builder.codegen;
    let mut record = Record {
        llvm: llvm.identity.clone(),
        options: protocol::encode(&(
            &llvm.options,
            &codegen.features,
            codegen.opt_level,
            codegen.backend_level,
            &codegen.passes,
        )),
        is_open: unit.is_open(),
        sources: BTreeMap::new(),
        definitions: BTreeMap::new(),
        promises: built.promises.clone(),
    };
    for ((module, nodes), part) in unit.parts.iter().zip(&unit.recipe.parts) {
        let module = graph.modules[*module];
        record.sources.insert(module.source().to_owned(), *module.hash.as_bytes());
        for (&node, definition) in nodes.iter().zip(&part.definitions) {
            let name = (module.source().to_owned(), graph.nodes[node].symbol.name.clone());
            record.definitions.insert(name, (graph.body(node).fingerprint, definition.role.clone()));
        }
    }
    // Projects that share a cache can have files of one name.
    let folder = std::env::current_dir().unwrap_or_default();
    let key = blake3::hash(&protocol::encode(&(
        REVISION,
        "history",
        folder.as_os_str(),
        builder.gpu,
        unit.label(),
    )));
    let reasons = match llvm.store.get_value(&key) {
        Some(old) => differences(&old, &record, options),
        None => vec!["the cache has no record of it".into()],
    };
    llvm.store.put_value(&key, &record);
    reasons.join("; ")
}

fn differences(old: &Record, new: &Record, options: &Options) -> Vec<String> {
    let list = |names: Vec<&Vec<u8>>| {
        let shown: Vec<_> =
            names.iter().take(NAMES_SHOWN).map(|name| format!("'{}'", options.readable(name))).collect();
        let more = if names.len() > NAMES_SHOWN {
            format!(" and {} more", names.len() - NAMES_SHOWN)
        } else {
            String::new()
        };
        (!names.is_empty()).then(|| shown.join(", ") + &more)
    };
    let mut reasons = Vec::new();
    reasons.extend((old.llvm != new.llvm).then(|| "LLVM changed".to_owned()));
    reasons.extend((old.options != new.options).then(|| "the options changed".to_owned()));

    let kept =
        || new.definitions.iter().filter_map(|(name, now)| Some((name, old.definitions.get(name)?, now)));
    for (source, _) in
        new.sources.iter().filter(|(source, hash)| old.sources.get(*source).is_some_and(|old| old != *hash))
    {
        let edited = kept()
            .filter(|((file, _), before, now)| file == source && before.0 != now.0)
            .map(|(name, ..)| &name.1);
        reasons.push(
            list(edited.collect())
                .map_or_else(|| format!("{source} changed"), |names| format!("{source} changed, in {names}")),
        );
    }
    for (verb, from, to) in [("now holds", old, new), ("no longer holds", new, old)] {
        let names =
            to.definitions.keys().filter(|name| !from.definitions.contains_key(*name)).map(|name| &name.1);
        reasons.extend(list(names.collect()).map(|names| format!("it {verb} {names}")));
    }
    let relinked = kept().filter(|(_, before, now)| before.1 != now.1).map(|(name, ..)| &name.1);
    reasons.extend(list(relinked.collect()).map(|names| format!("the users of {names} changed")));
    if old.is_open != new.is_open {
        reasons.push(format!(
            "it {} shares code with other objects",
            if new.is_open { "now" } else { "no longer" }
        ));
    } else if reasons.is_empty() {
        let either = old.promises.iter().chain(&new.promises);
        let mut callees: Vec<_> = either
            .filter(|it| !old.promises.contains(it) || !new.promises.contains(it))
            .map(|it| &it.0)
            .collect();
        callees.sort();
        callees.dedup();
        reasons.extend(list(callees).map(|names| format!("the needs of {names} changed")));
    }
    if reasons.is_empty() {
        reasons.push("its cache entry is gone, or the launch bounds or symbols around it changed".into());
    }
    reasons
}

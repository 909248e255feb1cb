//! Chooses among COMDAT groups. Wild picks one definition of each symbol, but would write all copies.
//!
//! The first group with each signature stays. A later one is discarded, unless it has something that
//! the first cannot stand in for: a definition that prevails, or a local symbol that a section which
//! stays refers to. This takes one hash table lookup for each group.

use super::summary::{Anchor, Comdat, Summary};
use crate::base::ids::{IdVec, ObjectId, SectionId, SymbolRef};
use crate::base::phase;
use hashbrown::{HashTable, hash_table::Entry};
use libwild::hook::Link;
use rayon::prelude::*;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MOST_TASKS: usize = 16;

/// The hash is repeated here, so that a task can pass over other tasks' groups without a cache miss.
struct Group {
    hash: u64,
    is_repeat: AtomicBool,
}

/// The sorted sections of each object that need not be written.
pub fn discarded_sections(
    link: &Link,
    summaries: &IdVec<ObjectId, &Summary>,
) -> IdVec<ObjectId, Vec<SectionId>> {
    phase!("Choose COMDAT groups");
    let groups_of = |summary: &&Summary| {
        summary
            .comdats
            .iter()
            .map(|comdat| Group { hash: comdat.hash, is_repeat: AtomicBool::new(false) })
            .collect()
    };
    let groups: IdVec<ObjectId, Vec<Group>> = summaries.par_iter().map(groups_of).collect();

    // Each task takes a share of the signatures, in input order, so the first copy always wins.
    let shares = rayon::current_num_threads().min(MOST_TASKS) as u64;
    (0..shares).into_par_iter().for_each(|share| {
        let mut seen = HashTable::<&Comdat>::new();
        for (object, of_object) in groups.with_ids() {
            for (position, group) in of_object.iter().enumerate() {
                if (group.hash >> 32) % shares != share {
                    continue;
                }
                let comdat = &summaries[object].comdats[position];
                match seen.entry(group.hash, |other| other.signature == comdat.signature, |other| other.hash)
                {
                    Entry::Occupied(_) => group.is_repeat.store(true, Relaxed),
                    Entry::Vacant(slot) => drop(slot.insert(comdat)),
                }
            }
        }
    });

    let discard = |(object, of_object): (ObjectId, &Vec<Group>)| {
        let is_repeat = of_object.iter().map(|group| group.is_repeat.load(Relaxed)).collect();
        unneeded_sections(link, object, summaries[object], is_repeat)
    };
    groups.par_with_ids().map(discard).collect()
}

/// `is_discarded` starts out true for each COMDAT that is a repeat.
fn unneeded_sections(
    link: &Link,
    object: ObjectId,
    summary: &Summary,
    mut is_discarded: Vec<bool>,
) -> Vec<SectionId> {
    let holds = |anchor: &Anchor, is_discarded: &[bool]| match *anchor {
        Anchor::Defines(index) => {
            link.winner(SymbolRef { object, index }) == Some(SymbolRef { object, index })
        }
        Anchor::UsedBy(user) => user.is_none_or(|user| !is_discarded[user]),
    };
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (position, comdat) in summary.comdats.iter().enumerate() {
            if is_discarded[position] && comdat.anchors.iter().any(|anchor| holds(anchor, &is_discarded)) {
                (is_discarded[position], has_changed) = (false, true);
            }
        }
    }
    let discarded = summary.comdats.iter().zip(is_discarded).filter(|(_, is_discarded)| *is_discarded);
    let mut sections: Vec<_> =
        discarded.flat_map(|(comdat, _)| summary.file.groups[comdat.group].members()).collect();
    sections.sort_unstable();
    sections.dedup();
    sections
}

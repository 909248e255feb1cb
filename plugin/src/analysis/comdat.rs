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

/// The sorted sections of each object that need not be written.
pub fn discarded_sections(
    link: &Link,
    summaries: &IdVec<ObjectId, &Summary>,
) -> IdVec<ObjectId, Vec<SectionId>> {
    phase!("Choose COMDAT groups");
    let is_repeat: IdVec<ObjectId, Vec<_>> = summaries
        .par_iter()
        .map(|it| it.comdats.iter().map(|comdat| (comdat.hash, AtomicBool::new(false))).collect())
        .collect();

    // Each task takes a share of the signatures, in input order, so the first copy always wins.
    let shares = rayon::current_num_threads().min(MOST_TASKS) as u64;
    (0..shares).into_par_iter().for_each(|share| {
        let mut seen = HashTable::<&Comdat>::new();
        for (object, flags) in is_repeat.with_ids() {
            for (position, (hash, flag)) in
                flags.iter().enumerate().filter(|(_, (hash, _))| (hash >> 32) % shares == share)
            {
                let comdat = &summaries[object].comdats[position];
                match seen.entry(*hash, |other| other.signature == comdat.signature, |other| other.hash) {
                    Entry::Occupied(_) => flag.store(true, Relaxed),
                    Entry::Vacant(slot) => drop(slot.insert(comdat)),
                }
            }
        }
    });
    let discard = |(object, flags): (ObjectId, &Vec<(u64, AtomicBool)>)| {
        unneeded_sections(
            link,
            object,
            summaries[object],
            flags.iter().map(|(_, it)| it.load(Relaxed)).collect(),
        )
    };
    is_repeat.par_with_ids().map(discard).collect()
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
        Anchor::UsedBy(user) => user.is_none_or(|it| !is_discarded[it]),
    };
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (position, comdat) in summary.comdats.iter().enumerate() {
            if is_discarded[position] && comdat.anchors.iter().any(|it| holds(it, &is_discarded)) {
                (is_discarded[position], has_changed) = (false, true);
            }
        }
    }
    let discarded = summary.comdats.iter().zip(is_discarded).filter(|(_, is_discarded)| *is_discarded);
    let mut sections: Vec<_> =
        discarded.flat_map(|(it, _)| summary.file.groups[it.group].members()).collect();
    sections.sort_unstable();
    sections.dedup();
    sections
}

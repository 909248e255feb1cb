//! Chooses among COMDAT groups. Wild picks one definition of each symbol, but would write all copies.

use super::phase;
use crate::elf::file::ObjectFile;
use crate::elf::relocation::RelocationExt as _;
use crate::elf::symbol::SymbolExt as _;
use hashbrown::{DefaultHashBuilder, HashTable, hash_table::Entry};
use libwild::hook::{Link, SymbolRef};
use libwild::prefetch::prefetch;
use rayon::prelude::*;
use std::hash::BuildHasher as _;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct Candidate<'data> {
    hash: u64,
    signature: &'data [u8],
    is_repeat: AtomicBool,
}

/// By object: the sorted sections of the groups that need not be written.
pub fn losing_sections(link: &Link, files: &[ObjectFile]) -> Vec<Vec<u32>> {
    phase!("Choose COMDAT groups");
    let hasher = DefaultHashBuilder::default();
    let candidates: Vec<Vec<_>> = (files.par_iter())
        .map(|file| {
            let signatures = file.groups.iter().filter(|group| group.is_comdat).map(|group| group.signature);
            (signatures.map(|signature| Candidate {
                hash: hasher.hash_one(signature),
                signature,
                is_repeat: false.into(),
            }))
            .collect()
        })
        .collect();

    // Each task takes a share of the signatures, in input order, so the first copy always wins.
    let shares = rayon::current_num_threads().min(16) as u64;
    (0..shares).into_par_iter().for_each(|share| {
        let mut seen = HashTable::<&Candidate>::new();
        for group in candidates.iter().flatten().filter(|group| (group.hash >> 32) % shares == share) {
            match seen.entry(group.hash, |other| other.signature == group.signature, |other| other.hash) {
                Entry::Occupied(_) => group.is_repeat.store(true, Relaxed),
                Entry::Vacant(slot) => drop(slot.insert(group)),
            }
        }
    });

    (files.par_iter().zip(candidates).enumerate())
        .map(|(object, (file, candidates))| unneeded_sections(link, object as u32, file, &candidates))
        .collect()
}

/// A repeated group stays if it has something that the first copy cannot stand in for: a
/// definition that won, or a local symbol that is used from outside the group.
fn unneeded_sections(link: &Link, object: u32, file: &ObjectFile, candidates: &[Candidate]) -> Vec<u32> {
    let comdats = file.groups.iter().filter(|group| group.is_comdat);
    let repeats: Vec<_> = (comdats.zip(candidates))
        .filter(|(_, it)| it.is_repeat.load(Relaxed))
        .map(|(group, _)| group)
        .collect();
    if repeats.is_empty() {
        return Vec::new();
    }
    prefetch(file.symbols);
    prefetch(file.sections);
    let mut doomed_by = vec![None; file.sections.len()];
    for &group in &repeats {
        group.members().for_each(|member| doomed_by[member as usize] = Some(group));
    }

    let mut needed: Vec<u32> = (0..file.symbols.len() as u32)
        .filter(|&index| !file.symbols[index as usize].is_local())
        .filter_map(|index| Some((SymbolRef { object, index }, file.section_of(index)?)))
        .filter(|&(symbol, section)| {
            doomed_by[section as usize].is_some() && link.winner(symbol) == Some(symbol)
        })
        .map(|(_, section)| section)
        .collect();
    let locals_used_by = |section: u32| {
        let symbols = file.relocations_of(section).iter().map(|relocation| relocation.symbol());
        symbols
            .filter(|&symbol| file.symbols[symbol as usize].is_local())
            .filter_map(|symbol| file.section_of(symbol))
    };
    for &(section, _) in &file.relocations {
        if doomed_by[section as usize].is_none() && !only_describes(file, section) {
            needed.extend(locals_used_by(section).filter(|&target| doomed_by[target as usize].is_some()));
        }
    }
    while let Some(section) = needed.pop() {
        for member in doomed_by[section as usize].take().into_iter().flat_map(|group| group.members()) {
            doomed_by[member as usize] = None;
            needed.extend(locals_used_by(member));
        }
    }
    (0..).zip(doomed_by).filter(|(_, group)| group.is_some()).map(|(section, _)| section).collect()
}

/// Whether a section's references say something about code, as opposed to using it.
fn only_describes(file: &ObjectFile, section: u32) -> bool {
    let name = file.section_name(section);
    name.starts_with(b".debug_") || name == b".eh_frame" || file.record_sections.contains(&section)
}

//! Finds each kernel's counterpart in a baseline.
//!
//! Clang ends the name of a `static` kernel with a hash of the file's path and of the command line, so the same
//! kernel has another name in another checkout. Kernels are matched by their whole names first, and then
//! without that suffix. Namesakes are told apart by as much of the ends of their files' paths as agrees.

use super::Kernel;
use super::baseline::Before;
use hashbrown::HashMap;
use std::collections::VecDeque;

/// What comes before the hash, for kernels and for variables.
const MARKS: [&str; 4] = [".intern.", ".static.", "__intern__", "__static__"];
/// A path is compared by at most this many of its last parts.
const MOST_PATH_PARTS: usize = 8;

/// A name without the hashes that depend on where it was compiled.
pub fn stem(name: &str) -> &str {
    &name[..MARKS.iter().filter_map(|mark| name.find(mark)).min().unwrap_or(name.len())]
}

/// For each kernel, a position in `before`.
pub fn pair(before: &[Before], kernels: &[Kernel]) -> Vec<Option<usize>> {
    // Where nothing else tells namesakes apart, similar figures go together.
    let (mut old, mut new): (Vec<_>, Vec<_>) = ((0..before.len()).collect(), (0..kernels.len()).collect());
    old.sort_by_key(|&it| (before[it].waves_per_eu, before[it].lds_bytes, before[it].vgprs));
    new.sort_by_key(|&it| (kernels[it].waves_per_eu, kernels[it].lds_bytes, kernels[it].vgprs));

    let mut pairs = vec![None; kernels.len()];
    // `None` stands for the round with whole names.
    for path_parts in [None].into_iter().chain((0..=MOST_PATH_PARTS).rev().map(Some)) {
        let mut waiting = HashMap::<_, VecDeque<usize>>::new();
        for position in old.drain(..) {
            let Before { name, object, .. } = &before[position];
            waiting
                .entry(key(name, object.as_deref().unwrap_or_default(), path_parts))
                .or_default()
                .push_back(position);
        }
        new.retain(|&position| {
            let Kernel { name, object, .. } = &kernels[position];
            pairs[position] = waiting.get_mut(&key(name, object, path_parts)).and_then(VecDeque::pop_front);
            pairs[position].is_none()
        });
        old.extend(waiting.into_values().flatten());
        old.sort_by_key(|&it| (before[it].waves_per_eu, before[it].lds_bytes, before[it].vgprs, it));
    }
    pairs
}

fn key<'a>(name: &'a str, path: &'a str, path_parts: Option<usize>) -> (&'a str, Vec<&'a str>) {
    match path_parts {
        None => (name, Vec::new()),
        Some(count) => (stem(name), path.rsplit('/').take(count).collect()),
    }
}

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
    let old: Vec<_> = before
        .iter()
        .map(|it| Traits {
            name: &it.name,
            path: it.object.as_deref().unwrap_or_default(),
            figures: [it.lds_bytes, it.vgprs.into(), it.scratch_bytes, it.sgprs.into()],
        })
        .collect();
    let new: Vec<_> = kernels
        .iter()
        .map(|it| Traits {
            name: &it.name,
            path: &it.object,
            figures: [it.lds_bytes, it.vgprs.into(), it.scratch_bytes, it.sgprs.into()],
        })
        .collect();
    let (mut pairs, mut is_taken) = (vec![None; new.len()], vec![false; old.len()]);
    let by_path = (1..=MOST_PATH_PARTS).rev().map(Round::PathParts);
    for round in [Round::WholeName].into_iter().chain(by_path).chain([Round::Figures, Round::PathParts(0)]) {
        let mut waiting = HashMap::<_, VecDeque<usize>>::new();
        for (position, kernel) in old.iter().enumerate().filter(|(it, _)| !is_taken[*it]) {
            waiting.entry(kernel.key(round)).or_default().push_back(position);
        }
        for (pair, kernel) in pairs.iter_mut().zip(&new).filter(|(pair, _)| pair.is_none()) {
            *pair = waiting.get_mut(&kernel.key(round)).and_then(VecDeque::pop_front);
            pair.iter().for_each(|&it| is_taken[it] = true);
        }
    }
    pairs
}

/// What has to agree, besides the name without its hash.
#[derive(Clone, Copy)]
enum Round {
    WholeName,
    PathParts(usize),
    /// A code object names no source files, so there the namesakes that have not changed go first.
    Figures,
}

struct Traits<'a> {
    name: &'a str,
    path: &'a str,
    figures: [u64; 4],
}

impl<'a> Traits<'a> {
    fn key(&self, round: Round) -> (&'a str, Vec<&'a str>, Option<[u64; 4]>) {
        match round {
            Round::WholeName => (self.name, Vec::new(), None),
            Round::PathParts(count) => (stem(self.name), self.path.rsplit('/').take(count).collect(), None),
            Round::Figures => (stem(self.name), Vec::new(), Some(self.figures)),
        }
    }
}

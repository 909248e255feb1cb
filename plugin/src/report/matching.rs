//! Finds the counterpart in a baseline of each kernel, variable or function.
//!
//! The same thing can have another name in the next build. Clang ends the name of a `static` one with a hash of
//! the file's path and of the command line, and an OpenMP region's has the file's inode and the line. So things
//! are matched by the stems of their names, in rounds that ask for less and less. Namesakes are told apart by as
//! much of the ends of their files' paths as agrees, then by their whole names, by their figures, and by their order.

use super::Kernel;
use crate::base::names::Region;
use hashbrown::{HashMap, HashSet};
use std::borrow::Cow;
use std::collections::VecDeque;

/// What comes before the part of a name that can change.
const MARKS: [&str; 5] = [".intern.", ".static.", "__intern__", "__static__", " [target region"];
/// A path is compared by at most this many of its last parts.
const MOST_PATH_PARTS: usize = 8;

/// A name, mangled or not, without what depends on where it was compiled.
pub fn stem(name: &str) -> &str {
    let name = Region::parse(name).map_or(name, |region| region.function);
    &name[..MARKS.iter().filter_map(|mark| name.find(mark)).min().unwrap_or(name.len())]
}

/// What one thing is known by.
#[derive(Clone)]
pub struct Traits<'a> {
    stem: Cow<'a, str>,
    name: Cow<'a, str>,
    path: &'a str,
    figures: [u64; 4],
}

impl<'a> Traits<'a> {
    pub fn new(name: &'a str, path: &'a str, figures: [u64; 4]) -> Self {
        Self { stem: stem(name).into(), name: name.into(), path, figures }
    }

    /// An edit moves the regions below it, even onto each other's lines. So in place of its name, a region is known
    /// by its place among those of its function, for as long as their number stays the same.
    pub fn of_kernels(kernels: &'a [Kernel]) -> Vec<Self> {
        let mut all = Vec::new();
        let mut regions_by_function = HashMap::<_, Vec<_>>::new();
        for (position, kernel) in kernels.iter().enumerate() {
            let figures = [kernel.lds_bytes, kernel.vgprs.into(), kernel.scratch_bytes, kernel.sgprs.into()];
            all.push(Self::new(&kernel.name, &kernel.object, figures));
            if let Some(Region { file_id, function, line, count, .. }) = Region::parse(&kernel.name) {
                regions_by_function.entry((file_id, function)).or_default().push((line, count, position));
            }
        }
        for regions in regions_by_function.values_mut() {
            regions.sort_unstable();
            for (place, &(.., position)) in regions.iter().enumerate() {
                all[position].name = format!("{place} of {}", regions.len()).into();
            }
        }
        all
    }

    /// For a last try, in which a kernel can have other parameters. So can the function that holds its lambda or
    /// its region.
    pub fn ignore_parameters(&mut self, kernel: &Kernel) {
        let mut name = String::new();
        let mut depth = 0;
        for character in stem(&kernel.demangled_name).chars() {
            // Other brackets, as in `f<&(g)>`, hold what tells instances apart.
            let follows_name = || name.ends_with(|last: char| last.is_alphanumeric() || "_>".contains(last));
            match character {
                '(' if depth > 0 || follows_name() => depth += 1,
                ')' if depth > 0 => depth -= 1,
                _ if depth == 0 => name.push(character),
                _ => {}
            }
        }
        self.stem = name.into();
    }

    fn key(&self, path_parts: usize, detail: Detail) -> (&str, &str, &str, [u64; 4]) {
        let name = if detail == Detail::Name { &self.name } else { "" };
        let figures = if detail == Detail::Figures { self.figures } else { [0; 4] };
        (&self.stem, path_end(self.path, path_parts), name, figures)
    }
}

/// What has to agree in a round, besides the stem and the end of the path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    Name,
    Figures,
    Nothing,
}

fn path_end(path: &str, parts: usize) -> &str {
    let Some(inner_slashes) = parts.checked_sub(1) else { return "" };
    path.rmatch_indices('/').nth(inner_slashes).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// For each of `new`, a position in `old`.
pub fn pair(old: &[Traits], new: &[Traits]) -> Vec<Option<usize>> {
    let with_namesake = |these: &[Traits], others: &[Traits]| -> Vec<usize> {
        let stems: HashSet<&str> = others.iter().map(|other| &*other.stem).collect();
        (0..these.len()).filter(|&position| stems.contains(&*these[position].stem)).collect()
    };
    let mut unpaired_old = with_namesake(old, new);
    let mut unpaired_new = with_namesake(new, old);
    let mut pairs = vec![None; new.len()];
    let mut is_taken = vec![false; old.len()];
    for path_parts in (0..=MOST_PATH_PARTS).rev() {
        for detail in [Detail::Name, Detail::Figures, Detail::Nothing] {
            let mut waiting = HashMap::<_, VecDeque<usize>>::new();
            for &position in &unpaired_old {
                waiting.entry(old[position].key(path_parts, detail)).or_default().push_back(position);
            }
            for &position in &unpaired_new {
                let key = new[position].key(path_parts, detail);
                if let Some(counterpart) = waiting.get_mut(&key).and_then(VecDeque::pop_front) {
                    pairs[position] = Some(counterpart);
                    is_taken[counterpart] = true;
                }
            }
            unpaired_old.retain(|&position| !is_taken[position]);
            unpaired_new.retain(|&position| pairs[position].is_none());
        }
    }
    pairs
}

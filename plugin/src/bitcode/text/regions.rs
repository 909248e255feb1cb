//! Stand-ins for the device and inode in the names of OpenMP regions, where a module has those as text.
//!
//! With debug information, a region's name is in that, and in the strings that give the runtime a source
//! location. A stand-in is as long as what it replaces, so that no string changes its type. The region's line
//! stays, since code that has moved needs new debug information anyway.

use crate::base::names::Region;
use crate::bitcode::program::graph::stable_hash;
use crate::bitcode::program::summary::ModuleSummary;
use bstr::ByteSlice as _;
use hashbrown::HashMap;
use memchr::memmem;
use std::borrow::Cow;

const PREFIX: &str = "__omp_offloading_";

/// Notes the stand-ins in the summary.
pub fn hide_file_ids<'a>(printed: &'a [u8], summary: &mut ModuleSummary) -> Cow<'a, [u8]> {
    if !summary.uses_openmp || has_hashes_of_names(printed) {
        return Cow::Borrowed(printed);
    }
    for region in
        summary.symbols.iter().filter_map(|symbol| Region::parse(str::from_utf8(&symbol.name).ok()?))
    {
        if summary.region_files.iter().all(|(real, _)| real != region.file_id) {
            let count = summary.region_files.len().to_le_bytes();
            let hash = stable_hash(&[summary.source.as_bytes(), region.function.as_bytes(), &count]);
            // No real id has these letters.
            let letter = |place: usize| char::from(b'g' + (hash.rotate_right(4 * place as u32) % 16) as u8);
            summary
                .region_files
                .push((region.file_id.to_owned(), (0..region.file_id.len()).map(letter).collect()));
        }
    }
    let stand_ins = summary.region_files.iter().map(|(real, stand_in)| (real.as_str(), stand_in.as_str()));
    let stand_ins = Substitutions::new(stand_ins);
    let mut hidden = printed.to_vec();
    for line in hidden.split_mut(|&byte| byte == b'\n') {
        // Any other string is the program's, and the optimiser could use its bytes.
        let is_location = line.starts_with(b"@") && line.contains_str("i8] c\";");
        if is_location || line.starts_with(b"!") {
            stand_ins.apply(line);
        }
    }
    Cow::Owned(hidden)
}

/// The index of DWARF 5 would have those of the stand-ins.
fn has_hashes_of_names(printed: &[u8]) -> bool {
    let count = |text: &str| memmem::find_iter(printed, text).count();
    count("!\"Dwarf Version\", i32 5") != 0
        && count("distinct !DICompileUnit(") != count("nameTableKind: None")
}

/// From what follows the prefix of a region's name to another text of the same length.
pub struct Substitutions<'a> {
    new_by_old: HashMap<&'a [u8], &'a str>,
    lengths: Vec<usize>,
}

impl<'a> Substitutions<'a> {
    pub fn new(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let new_by_old: HashMap<_, _> = pairs.map(|(old, new)| (old.as_bytes(), new)).collect();
        let mut lengths: Vec<usize> = new_by_old.keys().map(|old| old.len()).collect();
        lengths.sort_unstable();
        lengths.dedup();
        Self { new_by_old, lengths }
    }

    pub fn apply(&self, bytes: &mut [u8]) {
        if self.lengths.is_empty() {
            return;
        }
        for start in memmem::find_iter(bytes, PREFIX).collect::<Vec<_>>() {
            let rest = &mut bytes[start + PREFIX.len()..];
            let mut ends = self.lengths.iter().filter(|&&length| rest.get(length) == Some(&b'_'));
            if let Some(new) = ends.find_map(|&length| self.new_by_old.get(&rest[..length])) {
                rest[..new.len()].copy_from_slice(new.as_bytes());
            }
        }
    }
}

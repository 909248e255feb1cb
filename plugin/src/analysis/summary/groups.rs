//! The COMDAT groups of one object, with what could keep a repeated one in the link:
//! <https://gabi.xinuos.com/elf/03-sheader.html#section-groups>.

use crate::base::ids::{Id as _, IdVec, SectionId, SymbolId};
use crate::elf::file::ObjectFile;
use crate::elf::relocation::RelocationExt as _;
use crate::elf::symbol::SymbolExt as _;
use std::hash::{BuildHasher as _, Hasher as _};
use std::sync::LazyLock;

static HASHER: LazyLock<hashbrown::DefaultHashBuilder> = LazyLock::new(Default::default);

pub struct Comdat<'data> {
    pub signature: &'data [u8],
    pub hash: u64,
    /// Its position in the file's list of groups.
    pub group: usize,
    /// What keeps the group although an earlier copy exists.
    pub anchors: Vec<Anchor>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    /// It defines this global symbol, which keeps it if that definition prevails.
    Defines(SymbolId),
    /// One of its local symbols is used by the COMDAT at this position, or else from outside any.
    UsedBy(Option<usize>),
}

pub fn read<'data>(file: &ObjectFile<'data>) -> Vec<Comdat<'data>> {
    let mut comdats = Vec::with_capacity(file.groups.len());
    for (position, group) in file.groups.iter().enumerate() {
        if group.is_comdat {
            let mut hasher = HASHER.build_hasher();
            hasher.write(group.signature);
            comdats.push(Comdat {
                signature: group.signature,
                hash: hasher.finish(),
                group: position,
                anchors: Vec::new(),
            });
        }
    }
    if comdats.is_empty() {
        return comdats;
    }

    let mut owners = IdVec::<SectionId, _>::filled(file.sections.len(), None);
    for (position, comdat) in comdats.iter().enumerate() {
        for member in file.groups[comdat.group].members() {
            owners[member] = Some(position);
        }
    }
    let owner_of = |symbol: SymbolId| owners[file.section_of(symbol)?];

    // Each global symbol anchors the group that defines it.
    let mut has_locals = false;
    for (symbol, entry) in file.all_symbols() {
        match owner_of(symbol) {
            Some(_) if entry.is_local() => has_locals = true,
            Some(owner) => comdats[owner].anchors.push(Anchor::Defines(symbol)),
            None => {}
        }
    }
    if !has_locals {
        return comdats;
    }

    // So does each use of a local symbol from outside its group.
    for (section, relocations) in &file.relocations {
        if only_describes(file, *section) {
            continue;
        }
        for relocation in relocations.iter() {
            let symbol = relocation.symbol();
            if symbol.index() != 0
                && file.symbol(symbol).is_local()
                && let Some(used) = owner_of(symbol)
                && Some(used) != owners[*section]
            {
                comdats[used].anchors.push(Anchor::UsedBy(owners[*section]));
            }
        }
    }
    comdats
}

/// Whether a section's references say something about code, as opposed to using it.
fn only_describes(file: &ObjectFile, section: SectionId) -> bool {
    let name = file.section_name(section);
    name.starts_with(b".debug_") || name == b".eh_frame" || file.record_sections.contains(&section)
}

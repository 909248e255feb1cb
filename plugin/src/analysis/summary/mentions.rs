//! What an object's code and data refer to. The relocations are the truth, and the records only a
//! summary of them that inline assembly, aliases and files without records can make incomplete.

use super::{Class, Edge, FunctionId, Summary};
use crate::base::ids::{Id as _, SectionId, SymbolId};
use crate::elf::descriptor;
use crate::elf::file::Address;
use crate::elf::records::Reference;
use crate::elf::relocation::{self, Meaning, Part, RelocationExt as _};
use crate::elf::symbol::SymbolExt as _;
use libwild::hook::Relocation;
use object::elf;

/// A relocation in a loaded section.
#[derive(Clone, Copy)]
pub struct Mention {
    pub section: SectionId,
    /// Its position among the section's relocations.
    pub position: u32,
    pub symbol: SymbolId,
    /// The function that it is in. Absent for data.
    pub user: Option<FunctionId>,
    /// The function that a local symbol and the addend point to.
    pub local_target: Option<FunctionId>,
    pub meaning: Meaning,
    pub explained: Explained,
    pub is_in_code: bool,
}

/// Which record accounts for a mention.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Explained {
    No,
    ByCall,
    ByTakenAddress,
    /// It is a descriptor's entry point.
    ByDescriptor,
}

/// What a record or a relocation names: a global symbol, or a function of this object.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Named {
    Global(SymbolId),
    Local(FunctionId),
}

/// What the records name, each with its caller. A taken address has none. They are sorted.
type Recorded = Vec<(Named, Option<FunctionId>)>;

pub fn read(summary: &Summary) -> Vec<Mention> {
    let recorded = recorded(summary);
    let mut mentions = Vec::with_capacity(summary.edges.len() + summary.descriptors.len() + 8);
    for (section, relocations) in &summary.file.relocations {
        if summary.file.has_flag(*section, elf::SHF_ALLOC) {
            read_section(summary, &recorded, *section, relocations, &mut mentions);
        }
    }
    mentions
}

fn recorded(summary: &Summary) -> Recorded {
    let mut recorded = Vec::with_capacity(summary.edges.len());
    for &edge in &summary.edges {
        let (Reference { symbol, addend }, caller) = match edge {
            Edge::Calls { caller, callee } => (callee, Some(caller)),
            Edge::AddressTaken { function, .. } => (function, None),
            Edge::CallsIndirectly { .. } | Edge::Uses { .. } => continue,
        };
        if !summary.symbols[symbol].is_local {
            recorded.push((Named::Global(symbol), caller));
        } else if let Some(address) = summary.file.address_of(symbol, addend)
            && let Some(function) = summary.function_at(address)
        {
            recorded.push((Named::Local(function), caller));
        }
    }
    recorded.sort_unstable();
    recorded
}

fn read_section(
    summary: &Summary,
    recorded: &Recorded,
    section: SectionId,
    relocations: &[Relocation],
    mentions: &mut Vec<Mention>,
) {
    let is_in_code = summary.file.has_flag(section, elf::SHF_EXECINSTR);
    for (position, relocation) in (0..).zip(relocations) {
        // The screen has refused unknown types, so this skips only `R_AMDGPU_NONE`.
        let Some(kind) = relocation::describe(relocation.kind()) else { continue };
        let symbol = relocation.symbol();
        let follows_low_half = position != 0 && relocations[position as usize - 1].symbol() == symbol;
        // Each half of an absolute address can need a patch of its own.
        if symbol.index() == 0
            || kind.part == Part::High && follows_low_half && kind.meaning != Meaning::Absolute
        {
            continue;
        }

        // Local data is of no concern, and neither is a branch within a function.
        let place = Address { section, offset: relocation.offset() };
        let user = summary.function_around(place).filter(|_| is_in_code);
        let entry = summary.symbols[symbol];
        let mut local_target = None;
        if entry.is_local && entry.class == Class::Defined {
            local_target = entry.function.or_else(|| target_in_section(summary, relocation, user));
            if local_target.is_none() || local_target == user {
                continue;
            }
        }

        let target = local_target.map_or(Named::Global(symbol), Named::Local);
        let explained = match user {
            Some(_) if recorded.binary_search(&(target, user)).is_ok() => Explained::ByCall,
            None if relocation.kind() == relocation::REL64 && is_entry_point(summary, place) => {
                Explained::ByDescriptor
            }
            _ if recorded.binary_search(&(target, None)).is_ok() => Explained::ByTakenAddress,
            _ => Explained::No,
        };
        // These can tell nothing more, unless the symbol turns out to be undefined.
        if matches!(explained, Explained::ByCall | Explained::ByDescriptor) && entry.class == Class::Defined {
            continue;
        }
        let meaning = kind.meaning;
        mentions.push(Mention {
            section,
            position,
            symbol,
            user,
            local_target,
            meaning,
            explained,
            is_in_code,
        });
    }
}

/// Whether an address is that of a descriptor's field for its code.
fn is_entry_point(summary: &Summary, place: Address) -> bool {
    let start = Address { offset: place.offset.wrapping_sub(descriptor::ENTRY_OFFSET), ..place };
    summary.descriptors.binary_search_by_key(&start, |descriptor| descriptor.address).is_ok()
}

/// The function that a relocation against a section's symbol points into.
fn target_in_section(
    summary: &Summary,
    relocation: &Relocation,
    user: Option<FunctionId>,
) -> Option<FunctionId> {
    let file = &summary.file;
    let symbol = relocation.symbol();
    if !file.symbol(symbol).is_section() || !file.has_flag(file.section_of(symbol)?, elf::SHF_EXECINSTR) {
        return None;
    }
    let is_from_pc = matches!(relocation.kind(), relocation::REL32_LO | relocation::REL64);
    let bias = user.filter(|_| is_from_pc).map_or(0, |user| {
        summary
            .code(user)
            .distance_from_pc((relocation.offset() - summary.functions[user].address.offset) as usize)
    });
    summary.function_around(file.address_of(symbol, relocation.addend().wrapping_sub(bias.into()))?)
}

impl Mention {
    pub fn relocation<'a>(&self, summary: &'a Summary) -> &'a Relocation {
        &summary.file.relocations_of(self.section)[self.position as usize]
    }

    /// Whether the instructions show that the address is called.
    pub fn is_called(&self, summary: &Summary) -> bool {
        let Some(user) = self.user else { return false };
        let relocation = self.relocation(summary);
        let offset = (relocation.offset() - summary.functions[user].address.offset) as usize;
        relocation.kind() == relocation::REL16
            || self.meaning != Meaning::Absolute
                && summary.code(user).calls_address(offset, self.meaning == Meaning::GotSlot)
    }
}

//! Lets code outside wild take part in a link. It knows no target: the hook sees the inputs and
//! what each symbol resolved to, and answers with edits to symbols and sections.

mod assignments;
mod edits;
mod placement;
mod substitute;
mod view;

pub(crate) use assignments::is_assignment;
pub use edits::{Edits, Header, ObjectEdits, SectionEdit, SymbolEdit};
pub(crate) use edits::{FileEdits, Pieces};
pub(crate) use placement::after_layout;
pub use placement::{PlacedInput, PlacedSection, PlacedSymbol};
pub(crate) use substitute::substitute;
pub use substitute::{Member, Substitute};
pub use view::{Definition, Link, ObjectId, SectionId, SymbolId, SymbolRef};

use crate::elf::Elf64;
use crate::error::Result;
use crate::resolution::{ResolvedFile, ResolvedGroup};
use crate::symbol_db::SymbolDb;
use crate::value_flags::PerSymbolFlags;
use std::fmt::Display;
use std::sync::{Arc, OnceLock};

pub type Symbol = object::elf::Sym64<object::LittleEndian>;
pub type Relocation = object::elf::Rela64<object::LittleEndian>;

/// Ends the link. The hook itself remembers why.
#[derive(Debug)]
pub struct Stop;

impl Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stopped by the hook")
    }
}

/// Where an input comes from.
#[derive(Clone, Copy)]
pub struct Place {
    pub is_in_archive: bool,
    /// It is linked only if something needs it.
    pub is_optional: bool,
}

pub trait Hook: Send + Sync {
    /// Sees every input and archive member before wild parses it. The bytes stay where they are until
    /// the link ends. Returns whether to keep it, which only a member of an archive need not be.
    fn screen(&self, name: &dyn Display, data: &[u8], place: Place) -> Result<bool, Stop>;

    /// Says what to link in place of each member. Called once, if any of them is compiler IR.
    fn substitute(&self, members: &[Member]) -> Result<Vec<Substitute>, Stop>;

    /// Runs between symbol resolution and layout.
    fn edit<'data>(&self, link: &Link<'_, 'data>) -> Result<Edits<'data>, Stop>;

    fn wants_placement(&self) -> bool;

    /// Receives the output's sections after layout, if wanted, and the input sections that garbage
    /// collection removed, each as its object's name and its own.
    fn placed(&self, sections: &[PlacedSection], collected: &[(String, &[u8])]);
}

/// A hook, and what it has handed to wild for the length of the link.
pub(crate) struct Installed {
    pub(crate) hook: Arc<dyn Hook>,
    pub(crate) header: OnceLock<Header>,
    substitutes: OnceLock<Vec<Substitute>>,
}

impl Installed {
    pub(crate) fn new(hook: Arc<dyn Hook>) -> Self {
        Self { hook, header: OnceLock::new(), substitutes: OnceLock::new() }
    }
}

pub(crate) fn screen(
    args: &crate::args::CommonArgs,
    input: &crate::input_data::InputRef,
    is_in_archive: bool,
) -> Result<bool> {
    let is_optional = input.has_archive_semantics() && !input.file.modifiers.whole_archive;
    match &args.hook {
        Some(installed) => {
            Ok(installed.hook.screen(input, input.data(), Place { is_in_archive, is_optional })?)
        }
        None => Ok(true),
    }
}

pub(crate) fn after_resolution<'data>(
    symbol_db: &SymbolDb<'data, Elf64>,
    flags: &mut PerSymbolFlags,
    groups: &mut [ResolvedGroup<'data, Elf64>],
) -> Result {
    let Some(installed) = &symbol_db.args.common.hook else {
        return Ok(());
    };
    crate::timing_phase!("Target hook");

    let edits = installed.hook.edit(&Link::new(symbol_db, flags, groups))?;

    crate::timing_phase!("Apply edits");
    installed.header.get_or_init(|| edits.header);
    let objects = (groups.iter_mut().flat_map(|group| &mut group.files))
        .filter_map(|file| match file {
            ResolvedFile::Object(object) => Some(object),
            _ => None,
        })
        .collect();
    edits::apply(objects, edits.objects.raw, symbol_db, &flags.borrow_atomic())
}

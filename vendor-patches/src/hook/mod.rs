//! Lets code outside wild take part in a link. It knows no target: the hook sees the inputs and
//! what each symbol resolved to, and answers with edits to symbols and sections.

mod edits;
mod placement;
mod view;

pub use edits::{Edits, Header, ObjectEdits, SectionEdit, SymbolEdit};
pub(crate) use edits::{FileEdits, Pieces};
pub(crate) use placement::after_layout;
pub use placement::{PlacedInput, PlacedSection, PlacedSymbol};
pub use view::{Definition, Link, SymbolRef};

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

/// An input, or a member of an archive, that holds compiler IR.
pub struct Module<'data> {
    pub name: String,
    pub data: &'data [u8],
}

pub trait Hook: Send + Sync {
    /// Sees every input and archive member before wild parses it.
    fn screen(&self, name: &dyn Display, data: &[u8]) -> Result<(), Stop>;

    /// Returns an object for each module. Called once, if there are any.
    fn compile(&self, modules: &[Module]) -> Result<Vec<Vec<u8>>, Stop>;

    /// Runs between symbol resolution and layout.
    fn edit<'data>(&self, link: &Link<'_, 'data>) -> Result<Edits<'data>, Stop>;

    fn wants_placement(&self) -> bool;

    /// Receives the output's sections after layout, if wanted.
    fn placed(&self, sections: &[PlacedSection]);
}

/// A hook, and what it has handed to wild for the length of the link.
pub(crate) struct Installed {
    pub(crate) hook: Arc<dyn Hook>,
    pub(crate) header: OnceLock<Header>,
    compiled: OnceLock<Vec<Vec<u8>>>,
}

impl Installed {
    pub(crate) fn new(hook: Arc<dyn Hook>) -> Self {
        Self { hook, header: OnceLock::new(), compiled: OnceLock::new() }
    }

    pub(crate) fn compile(&self, modules: &[Module]) -> Result<&[Vec<u8>]> {
        crate::timing_phase!("Compile bitcode");
        let objects = self.hook.compile(modules)?;
        Ok(self.compiled.get_or_init(|| objects))
    }
}

pub(crate) fn screen(args: &crate::args::CommonArgs, input: &crate::input_data::InputRef) -> Result {
    match &args.hook {
        Some(installed) => Ok(installed.hook.screen(input, input.data())?),
        None => Ok(()),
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
    edits::apply(objects, edits.objects, symbol_db, &flags.borrow_atomic())
}

//! Lets code outside wild take part in a link. It knows no target: the hook sees the inputs and
//! what each symbol resolved to, and answers with edits to symbols and sections.

mod assignments;
mod edits;
mod placement;
mod view;

pub(crate) use assignments::{assignment_rounds, is_assignment};
pub use edits::{Edits, Header, ObjectEdits, SectionEdit, SymbolEdit};
pub(crate) use edits::{FileEdits, Pieces};
pub use placement::{PlacedInput, PlacedSection, PlacedSymbol};
pub use view::{Definition, InputId, Link, ObjectId, SectionId, SymbolId, SymbolRef};

use crate::elf::Elf64;
use crate::error::Result;
use crate::layout::Layout;
use crate::platform::Platform;
use crate::resolution::{ResolvedFile, ResolvedGroup};
use crate::symbol_db::SymbolDb;
use crate::value_flags::PerSymbolFlags;
use std::ops::ControlFlow;
use std::sync::OnceLock;

pub type Symbol = object::elf::Sym64<object::LittleEndian>;
pub type Relocation = object::elf::Rela64<object::LittleEndian>;

/// `'input` is the lifetime of the inputs' bytes, which edits can refer to.
pub trait Hook<'input> {
    /// Runs between symbol resolution and layout. With no edits, the link ends there.
    fn edit<'data>(&mut self, link: &Link<'_, 'data>) -> Option<Edits<'data>>
    where
        'input: 'data;

    fn wants_placement(&self) -> bool {
        false
    }

    /// Receives the output's sections after layout, if wanted, and the input sections that garbage
    /// collection removed, each as its object's name and its own.
    fn placed(&mut self, _sections: &[PlacedSection], _collected: &[(String, &[u8])]) {}
}

/// What the hook has handed to wild for the length of the link.
#[derive(Default)]
pub(crate) struct Installed {
    pub(crate) header: OnceLock<Header>,
}

/// The two places at which wild's link calls out. Wild's own entry points pass `()`.
pub(crate) trait Stages<'data, P: Platform> {
    fn after_resolution(
        &mut self,
        _symbol_db: &SymbolDb<'data, P>,
        _flags: &mut PerSymbolFlags,
        _groups: &mut [ResolvedGroup<'data, P>],
    ) -> Result<ControlFlow<()>> {
        Ok(ControlFlow::Continue(()))
    }

    fn after_layout(&mut self, _layout: &Layout<P>) {}
}

impl<P: Platform> Stages<'_, P> for () {}

impl<'data, 'input: 'data> Stages<'data, Elf64> for &mut dyn Hook<'input> {
    fn after_resolution(
        &mut self,
        symbol_db: &SymbolDb<'data, Elf64>,
        flags: &mut PerSymbolFlags,
        groups: &mut [ResolvedGroup<'data, Elf64>],
    ) -> Result<ControlFlow<()>> {
        crate::timing_phase!("Target hook");
        let Some(edits) = self.edit(&Link::new(symbol_db, flags, groups)) else {
            return Ok(ControlFlow::Break(()));
        };

        crate::timing_phase!("Apply edits");
        if let Some(installed) = &symbol_db.args.common.hook {
            installed.header.get_or_init(|| edits.header);
        }
        let objects = (groups.iter_mut().flat_map(|group| &mut group.files))
            .filter_map(|file| match file {
                ResolvedFile::Object(object) => Some(object),
                _ => None,
            })
            .collect();
        edits::apply(objects, edits.objects.raw, symbol_db, &flags.borrow_atomic())?;
        assignments::mark_absolute(symbol_db, &flags.borrow_atomic());
        Ok(ControlFlow::Continue(()))
    }

    fn after_layout(&mut self, layout: &Layout<Elf64>) {
        if self.wants_placement() {
            placement::tell(*self, layout);
        }
    }
}

//! The objects of a link, parsed, with the target that they share and the sections that they lose.

use super::{comdat, phase};
use crate::elf::Parsed;
use crate::elf::file::ObjectFile;
use crate::elf::symbol::SymbolExt as _;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::Target;
use crate::options::Options;
use libwild::hook::{Definition, Link, SymbolRef};
use rayon::prelude::*;

pub struct Inputs<'link, 'data> {
    pub link: &'link Link<'link, 'data>,
    pub options: &'link Options,
    pub files: Vec<ObjectFile<'data>>,
    pub target: Target,
    /// By object: the sections of its losing COMDAT groups, sorted.
    pub dropped: Vec<Vec<u32>>,
}

impl<'link, 'data> Inputs<'link, 'data> {
    pub fn read(link: &'link Link<'link, 'data>, options: &'link Options) -> Result<Self> {
        let files = {
            phase!("Parse objects");
            for_each_object(link, options, |object| {
                link.prefetch_object(object + 1);
                ObjectFile::parse(link.object_data(object))
            })?
        };
        if files.is_empty() {
            let message = "no object is linked: an archive's members count only if something needs them; try --whole-archive";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let headers: Vec<_> = files.iter().map(|file| file.header).collect();
        let target = Target::merge(&headers, |object| link.object_name(object as u32).to_string())
            .map_err(|message| Error::new(ErrorKind::IncompatibleInputs, message))?
            .with_lds_limit(options.lds_limit);
        let dropped = comdat::losing_sections(link, &files);
        Ok(Self { link, options, files, target, dropped })
    }

    /// Runs `read` on all objects in parallel, and names the file in each failure.
    pub fn for_each_object<T: Send>(&self, read: impl Fn(u32) -> Parsed<T> + Sync) -> Result<Vec<T>> {
        for_each_object(self.link, self.options, |object| {
            // Most often, the same thread reads the next object next.
            self.files.get(object as usize + 1).inspect(|next| next.prefetch());
            read(object)
        })
    }

    pub fn file(&self, object: u32) -> &ObjectFile<'data> {
        &self.files[object as usize]
    }

    pub fn file_name(&self, object: u32) -> String {
        self.link.object_name(object).to_string()
    }

    pub fn symbol_name(&self, symbol: SymbolRef) -> &'data [u8] {
        self.file(symbol.object).symbol_name(symbol.index)
    }

    pub fn readable(&self, symbol: SymbolRef) -> String {
        self.options.readable(self.symbol_name(symbol))
    }

    pub fn is_dropped(&self, object: u32, section: u32) -> bool {
        self.dropped[object as usize].binary_search(&section).is_ok()
    }

    /// Whether a section is in the output, garbage collection aside.
    pub fn is_linked(&self, object: u32, section: u32) -> bool {
        !self.link.is_discarded(object, section) && !self.is_dropped(object, section)
    }

    pub fn definition(&self, object: u32, index: u32) -> Definition {
        self.link.definition(SymbolRef { object, index })
    }

    /// Whether this entry is the definition that its name resolved to.
    #[inline]
    pub fn wins(&self, object: u32, index: u32) -> bool {
        let symbol = SymbolRef { object, index };
        !self.file(object).symbols[index as usize].is_undefined() && self.link.winner(symbol) == Some(symbol)
    }
}

fn for_each_object<T: Send>(
    link: &Link,
    options: &Options,
    read: impl Fn(u32) -> Parsed<T> + Sync,
) -> Result<Vec<T>> {
    let results: Vec<_> = (0..link.object_count()).into_par_iter().map(&read).collect();
    let problems = (0..).zip(&results).filter_map(|(object, result)| Some((object, result.as_ref().err()?)));
    let messages =
        options.describe(problems, |(object, problem)| format!("{}: {problem}", link.object_name(object)));
    Error::unless_empty(ErrorKind::InvalidInput, messages)?;
    Ok(results.into_iter().filter_map(Parsed::ok).collect())
}

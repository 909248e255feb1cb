//! The objects of a link: their summaries, the target that they share, and the sections that they lose.

use super::comdat;
use super::input::{CompiledUnit, Object};
use super::summary::{Class, FunctionId, Summary};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{Id as _, IdVec, InputId, ObjectId, SectionId, SymbolId, SymbolRef};
use crate::base::options::Options;
use crate::base::phase;
use crate::elf::file::ObjectFile;
use crate::elf::{Parsed, text};
use crate::gpu::Target;
use hashbrown::HashSet;
use libwild::hook::Link;
use rayon::prelude::*;
use std::hash::Hash;

pub const OBJECTS_IN_TASK: usize = 64;

pub struct Objects<'link, 'data> {
    pub link: &'link Link<'link, 'data>,
    pub options: &'link Options,
    pub summaries: IdVec<ObjectId, &'link Summary<'data>>,
    pub target: Target,
    /// The sections of each object's discarded COMDAT groups, sorted.
    pub dropped: IdVec<ObjectId, Vec<SectionId>>,
    units: IdVec<ObjectId, Option<&'link CompiledUnit>>,
}

impl<'link, 'data> Objects<'link, 'data> {
    pub fn new<'input: 'data>(
        link: &'link Link<'link, 'data>,
        options: &'link Options,
        input: impl Fn(InputId) -> &'link Object<'input>,
    ) -> Result<Self> {
        let inputs: IdVec<ObjectId, _> = link.objects().map(|object| input(link.input(object))).collect();
        let units = inputs.iter().map(|input| input.unit.as_deref()).collect();
        let summaries: IdVec<ObjectId, &Summary<'data>> = {
            phase!("Summarise archive members");
            name_failures(link, options, inputs.par_iter().map(|input| input.summary(options)).collect())?
        };
        if summaries.is_empty() {
            let message = "no object is linked: an archive's members count only if something needs them; try --whole-archive";
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let headers: Vec<_> = summaries.par_iter().map(|summary| summary.file.header).collect();
        let target = Target::merge(&headers, |object| link.object_name(ObjectId::new(object)).to_string())
            .map_err(|message| Error::new(ErrorKind::IncompatibleInputs, message))?
            .with_lds_limit(options.lds_limit);
        let dropped = comdat::discarded_sections(link, &summaries);
        Ok(Self { link, options, summaries, target, dropped, units })
    }

    /// Runs `work` on all objects in parallel, and names the file in each failure.
    pub fn map<T: Send>(&self, work: impl Fn(ObjectId) -> Parsed<T> + Sync) -> Result<IdVec<ObjectId, T>> {
        name_failures(
            self.link,
            self.options,
            self.summaries.par_with_ids().map(|(object, _)| work(object)).collect(),
        )
    }

    /// The items of all summaries without repeats, in input order. Most objects have the same few.
    pub fn distinct<T: Copy + Eq + Hash + Send>(
        &self,
        items_of: impl for<'a> Fn(&'a Summary<'data>) -> &'a [T] + Sync,
    ) -> Vec<T> {
        let of_task = |summaries: &[&Summary<'data>]| {
            without_repeats(summaries.iter().flat_map(|summary| items_of(summary)).copied())
        };
        let parts: Vec<_> = self.summaries.par_chunks(OBJECTS_IN_TASK).map(of_task).collect();
        without_repeats(parts.into_iter().flatten())
    }

    pub fn file(&self, object: ObjectId) -> &ObjectFile<'data> {
        &self.summaries[object].file
    }

    /// Present if the linker compiled the object from bitcode.
    pub fn unit(&self, object: ObjectId) -> Option<&CompiledUnit> {
        self.units[object]
    }

    pub fn is_closed_unit(&self, object: ObjectId) -> bool {
        self.units[object].is_some_and(|unit| unit.is_closed)
    }

    pub fn file_name(&self, object: ObjectId) -> String {
        self.link.object_name(object).to_string()
    }

    /// The file that a definition came from. A unit can hold those of several source files.
    pub fn origin(&self, object: ObjectId, name: &[u8]) -> String {
        self.unit(object)
            .and_then(|unit| unit.sources.get(name).cloned())
            .unwrap_or_else(|| self.file_name(object))
    }

    pub fn symbol_name(&self, symbol: SymbolRef) -> &'data [u8] {
        self.file(symbol.object).symbol_name(symbol.index)
    }

    pub fn readable(&self, symbol: SymbolRef) -> String {
        self.options.readable(self.symbol_name(symbol))
    }

    /// A function's readable name and its file. Of several names, one that prevails is preferred.
    pub fn describe(&self, object: ObjectId, function: FunctionId) -> (String, String) {
        let summary = &self.summaries[object];
        let symbol = summary
            .names(function)
            .find(|&name| self.prevails(object, name))
            .or(summary.functions[function].symbol);
        let address = summary.functions[function].address;
        match symbol.map(|symbol| summary.file.symbol_name(symbol)) {
            Some(name) => (self.options.readable(name), self.origin(object, name)),
            None => (
                format!("{}+{:#x}", text(summary.file.section_name(address.section)), address.offset),
                self.file_name(object),
            ),
        }
    }

    pub fn is_dropped(&self, object: ObjectId, section: SectionId) -> bool {
        self.dropped[object].binary_search(&section).is_ok()
    }

    /// Whether a section is in the output, unless wild's garbage collection removes it later.
    pub fn is_linked(&self, object: ObjectId, section: SectionId) -> bool {
        !self.link.is_discarded(object, section) && !self.is_dropped(object, section)
    }

    /// Whether this entry is the definition that its name resolved to.
    #[inline]
    pub fn prevails(&self, object: ObjectId, index: SymbolId) -> bool {
        self.summaries[object].symbols[index].class != Class::Undefined
            && self.link.stands_for_its_name(SymbolRef { object, index })
    }

    /// Whether a function is linked, and is either nameless or what one of its names resolved to.
    pub fn function_prevails(&self, object: ObjectId, id: FunctionId) -> bool {
        let summary = &self.summaries[object];
        let function = &summary.functions[id];
        !self.is_dropped(object, function.address.section)
            && (function.symbol.is_none() || summary.names(id).any(|name| self.prevails(object, name)))
    }
}

fn without_repeats<T: Copy + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|&item| seen.insert(item)).collect()
}

fn name_failures<T>(
    link: &Link,
    options: &Options,
    results: IdVec<ObjectId, Parsed<T>>,
) -> Result<IdVec<ObjectId, T>> {
    let problems = results.with_ids().filter_map(|(object, result)| Some((object, result.as_ref().err()?)));
    let messages =
        options.describe(problems, |(object, problem)| format!("{}: {problem}", link.object_name(object)));
    Error::unless_empty(ErrorKind::InvalidInput, messages)?;
    Ok(results.raw.into_iter().filter_map(Parsed::ok).collect())
}

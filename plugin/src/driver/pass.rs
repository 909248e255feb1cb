//! The hook that wild calls between symbol resolution and layout. It analyses the objects, describes
//! the kernels for the report, and answers with edits.

use super::findings::Findings;
use super::inputs::Inputs;
use super::output::{Destination, Draft};
use super::{listings, map};
use crate::analysis::objects::Objects;
use crate::analysis::program::Program;
use crate::analysis::{self, Verdict};
use crate::base::error::{Error, Result};
use crate::base::options::{Options, OutputKind};
use crate::base::text::text;
use crate::{edits, partial, report};
use libwild::hook::{Edits, Header, Hook, Link, PlacedSection};
use std::sync::Arc;

pub struct Pass<'a, 'input> {
    pub inputs: &'a mut Inputs<'input>,
    options: &'a Options,
    pub destination: Arc<Destination>,
    pub findings: &'a mut Findings,
    /// Holds the output under `-r`, which the pass writes itself.
    pub outcome: Result<Option<Draft>>,
}

fn from_the_pass(error: Error) -> Error {
    error.prefixed("AMDGPU object linking: ")
}

impl<'a, 'input> Pass<'a, 'input> {
    pub fn new(
        inputs: &'a mut Inputs<'input>,
        options: &'a Options,
        destination: Destination,
        findings: &'a mut Findings,
    ) -> Self {
        Self { inputs, options, destination: destination.into(), findings, outcome: Ok(None) }
    }

    /// `None` if wild has no more to do.
    fn run<'data>(&mut self, link: &Link<'_, 'data>) -> Result<Option<Edits<'data>>>
    where
        'input: 'data,
    {
        let (options, inputs) = (self.options, &*self.inputs);
        let Findings { diagnostics, report, listed, target, has_only_finished_objects, .. } =
            &mut *self.findings;
        listings::after_resolution(link, options, listed);
        // A program with no device code at all still goes through a device link.
        let may_be_empty = options.allows_empty_inputs || inputs.has_bitcode();
        if link.objects().len() == 0 && may_be_empty && options.kind == OutputKind::Shared {
            return Ok(Some(Edits { header: Header::default(), objects: Default::default() }));
        }

        let objects = Objects::new(link, options, |id| inputs.object(id)).map_err(from_the_pass)?;
        *has_only_finished_objects =
            !inputs.has_bitcode() && objects.summaries.iter().all(|it| it.file.record_sections.is_empty());
        *target = Some(objects.target.id());
        if options.kind == OutputKind::Relocatable {
            self.outcome = Ok(Some(Draft::InMemory(partial::link(&objects).map_err(from_the_pass)?)));
            return Ok(None);
        }
        if options.kind == OutputKind::Executable {
            diagnostics.warn(
                "without -shared the output is an executable, and AMD's loader expects a shared object: \
                 it may refuse this one, or leave its addresses wrong; add -shared",
            );
        }
        let program = Program::new(&objects, diagnostics).map_err(from_the_pass)?;
        // Another thread can claim the output's pages while the pass is serial.
        if self.destination.is_file() && rayon::current_num_threads() > 1 && !options.wild.gc_sections {
            let destination = self.destination.clone();
            let least_size = objects.summaries.iter().map(|it| it.loaded_bytes).sum();
            rayon::spawn(move || destination.prepare(least_size));
        }
        let Verdict { analysis, within_limits } =
            analysis::run(&program, diagnostics).map_err(from_the_pass)?;
        *report = report::describe(&analysis);
        report::correct_remarks(&analysis, diagnostics);
        within_limits.map_err(from_the_pass)?;
        let edits = edits::make(&analysis).map_err(from_the_pass);
        // Wild's layout can use this memory, which is cheaper than fresh pages.
        drop(analysis);
        program.free();
        drop(objects);
        self.inputs.free_summaries();
        edits.map(Some)
    }
}

impl<'input> Hook<'input> for Pass<'_, 'input> {
    fn edit<'data>(&mut self, link: &Link<'_, 'data>) -> Option<Edits<'data>>
    where
        'input: 'data,
    {
        self.run(link).map_err(|error| self.outcome = Err(error)).ok()?
    }

    fn wants_placement(&self) -> bool {
        self.options.listings.map || self.options.listings.collected_sections
    }

    fn placed(&mut self, sections: &[PlacedSection], collected: &[(String, &[u8])]) {
        let listed = &mut self.findings.listed;
        listed.map = self.options.listings.map.then(|| map::format(sections, self.options));
        for (file, name) in collected {
            listed.collected_sections.push(format!("removing unused section {file}:({})", text(name)));
        }
    }
}

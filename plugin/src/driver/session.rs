//! Our side of a link in progress: what wild calls, and where the results collect.

use super::input::Sources;
use super::jobs::Jobs;
use super::map;
use super::output::{self, Destination, Draft};
use crate::elf::screen::screen;
use crate::error::{Error, ErrorKind, Result};
use crate::options::{Options, OutputKind};
use crate::pass::inputs::Inputs;
use crate::pass::{self, Findings};
use crate::{bitcode, partial};
use libwild::embed::{Files, Input, Output};
use libwild::hook::{Edits, Header, Hook, Link, Module, PlacedSection, Stop};
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The section header table can't count more without extended numbering, which AMD's loader lacks.
const MAX_SECTIONS: usize = 0xfeff;

pub struct Session {
    pub options: Options,
    pub jobs: Jobs,
    sources: Sources,
    destination: Arc<Destination>,
    results: Arc<Mutex<Results>>,
}

#[derive(Default)]
pub struct Results {
    pub failures: Vec<Error>,
    pub findings: Findings,
    pub unordered_warnings: Vec<String>,
    pub map: Option<String>,
    pub output: Option<Draft>,
}

fn lock(results: &Mutex<Results>) -> MutexGuard<'_, Results> {
    results.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    pub fn new(options: Options, sources: Sources, destination: Destination, jobs: Jobs) -> Self {
        Self { options, jobs, sources, destination: destination.into(), results: Arc::default() }
    }

    pub fn take_results(&self) -> Results {
        std::mem::take(&mut lock(&self.results))
    }

    pub fn warn(&self, warning: String) {
        lock(&self.results).unordered_warnings.push(warning);
    }

    /// Wild's errors are plain text, so ours stay here and it gets only the signal to stop.
    fn or_stop<T>(&self, result: Result<T>) -> std::result::Result<T, Stop> {
        result.map_err(|error| {
            lock(&self.results).failures.push(error);
            Stop
        })
    }

    /// Gives a thread something to do while the pass is serial.
    fn prepare_output(&self, least_size: u64) {
        if self.destination.is_file() && rayon::current_num_threads() > 1 && !self.options.gc_sections {
            let destination = self.destination.clone();
            rayon::spawn(move || destination.prepare(least_size));
        }
    }

    /// `None` if the output is complete without wild.
    fn run_pass<'data>(
        &self,
        link: &Link<'_, 'data>,
        findings: &mut Findings,
    ) -> Result<Option<Edits<'data>>> {
        // A program with no device code at all still goes through a device link.
        if link.object_count() == 0
            && self.options.allows_empty_inputs
            && self.options.kind == OutputKind::Shared
        {
            return Ok(Some(Edits { header: Header::default(), objects: Vec::new() }));
        }
        let inputs = Inputs::read(link, &self.options)?;
        if self.options.kind == OutputKind::Relocatable {
            let object = partial::link(&inputs)?;
            lock(&self.results).output = Some(Draft::InMemory(object));
            return Ok(None);
        }
        if self.options.strip_all {
            let warning =
                "--strip-all removes .symtab, so AMD's loader will find no kernels; use --strip-debug";
            findings.warnings.push(warning.into());
        }
        let edits = pass::run(&inputs, findings, |size| self.prepare_output(size))?;
        if self.options.is_last_link {
            std::mem::forget(inputs);
        }
        Ok(Some(edits))
    }
}

impl Hook for Session {
    fn screen(&self, name: &dyn Display, data: &[u8]) -> std::result::Result<(), Stop> {
        if data.is_empty() && self.options.allows_empty_inputs {
            return Ok(());
        }
        self.or_stop(
            screen(data).map_err(|problem| Error::new(ErrorKind::InvalidInput, format!("{name}: {problem}"))),
        )
    }

    fn compile(&self, modules: &[Module]) -> std::result::Result<Vec<Vec<u8>>, Stop> {
        self.or_stop(bitcode::compile(modules, &self.options, &self.jobs, &|warning| self.warn(warning)))
    }

    fn edit<'data>(&self, link: &Link<'_, 'data>) -> std::result::Result<Edits<'data>, Stop> {
        let mut findings = Findings::default();
        let edits = self.run_pass(link, &mut findings);
        lock(&self.results).findings = findings;
        self.or_stop(edits.map_err(|error| error.prefixed("AMDGPU object linking: ")))?.ok_or(Stop)
    }

    fn wants_placement(&self) -> bool {
        self.options.wants_map
    }

    fn placed(&self, sections: &[PlacedSection]) {
        lock(&self.results).map = Some(map::format(sections, &self.options));
    }
}

impl Files for Session {
    fn open(&self, path: &Path) -> std::result::Result<Box<dyn Input>, Stop> {
        self.or_stop(self.sources.open(path))
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn create_output(&self, size: u64) -> std::result::Result<Box<dyn Output>, Stop> {
        let draft = self.or_stop(self.destination.create_draft(size))?;
        Ok(Box::new(Writing { draft, results: self.results.clone() }))
    }

    fn write_other(&self, path: &Path, contents: &[u8]) -> std::result::Result<(), Stop> {
        if self.destination.is_file() { self.or_stop(output::write_whole(path, contents)) } else { Ok(()) }
    }
}

struct Writing {
    draft: Draft,
    results: Arc<Mutex<Results>>,
}

impl Output for Writing {
    fn bytes(&self) -> &[u8] {
        self.draft.bytes()
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.draft.bytes_mut()
    }

    fn finish(self: Box<Self>) {
        let header = object::from_bytes::<crate::elf::file::FileHeader>(self.draft.bytes());
        let mut results = lock(&self.results);
        if header.is_ok_and(|(header, _)| header.e_shnum.get(object::LittleEndian) == 0) {
            let message = format!(
                "the output has more than {MAX_SECTIONS} sections, which AMD's loader cannot read; use fewer section names"
            );
            results.failures.push(Error::new(ErrorKind::ResourceLimit, message));
        }
        results.output = Some(self.draft);
    }
}

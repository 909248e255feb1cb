//! Our side of a link in progress: what wild calls, and where the results collect.

use super::input::Sources;
use super::map;
use super::output::{Destination, Draft};
use super::summaries::EarlySummaries;
use crate::analysis::objects::Objects;
use crate::analysis::program::Program;
use crate::analysis::summary::Summary;
use crate::analysis::{self, Verdict};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::files;
use crate::base::jobs::Jobs;
use crate::base::options::{Options, OutputKind};
use crate::bitcode::{Bitcode, Next};
use crate::elf::screen::screen;
use crate::report::{self, Report};
use crate::{edits, partial};
use libwild::embed::{Files, Input, Output};
use libwild::hook::{Edits, Header, Hook, Link, Member, PlacedSection, Stop, Substitute};
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The section header table can't count more without extended numbering, which AMD's loader lacks.
const MAX_SECTIONS: usize = 0xfeff;

pub struct Session {
    pub options: Options,
    pub jobs: Jobs,
    pub bitcode: Mutex<Bitcode>,
    sources: Sources,
    summaries: EarlySummaries,
    destination: Arc<Destination>,
    results: Arc<Mutex<Results>>,
}

#[derive(Default)]
pub struct Results {
    pub failures: Vec<Error>,
    /// The pass's, in a fixed order.
    pub warnings: Vec<String>,
    /// Wild's, which arrive from many threads.
    pub unordered_warnings: Vec<String>,
    pub report: Option<Report>,
    pub map: Option<String>,
    pub output: Option<Draft>,
    /// Set if the hook stopped wild on purpose.
    pub next: Option<Next>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    pub fn new(options: Options, sources: Sources, destination: Destination, jobs: Jobs) -> Self {
        let (bitcode, summaries, results) = Default::default();
        Self { options, jobs, bitcode, sources, summaries, destination: destination.into(), results }
    }

    /// Whether wild was stopped so that it can run again, on the objects that bitcode has become.
    pub fn wants_another_run(&self) -> bool {
        lock(&self.results).next.take_if(|next| *next == Next::RunAgain).is_some()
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

    /// `None` if wild has no more to do in this run.
    fn run_pass<'data>(&self, link: &Link<'_, 'data>) -> Result<Option<Edits<'data>>> {
        let (options, summaries, mut bitcode) =
            (&self.options, self.summaries.take(link), lock(&self.bitcode));
        let next = bitcode.after_resolution(link, options, &self.jobs)?;
        if next != Next::Proceed {
            lock(&self.results).next = Some(next);
            return Ok(None);
        }
        // A program with no device code at all still goes through a device link.
        let has_no_code = options.allows_empty_inputs || bitcode.has_modules;
        if summaries.is_empty() && has_no_code && options.kind == OutputKind::Shared {
            return Ok(Some(Edits { header: Header::default(), objects: Default::default() }));
        }
        let edits = Objects::new(link, options, summaries, &bitcode.units).and_then(|objects| {
            let edits = if options.kind == OutputKind::Relocatable {
                self.prelink(&objects)
            } else {
                self.finish(&objects)
            };
            self.leak_if_last(objects);
            edits
        });
        edits.map_err(|error| error.prefixed("AMDGPU object linking: "))
    }

    fn prelink<'data>(&self, objects: &Objects<'_, 'data>) -> Result<Option<Edits<'data>>> {
        let object = partial::link(objects)?;
        let mut results = lock(&self.results);
        (results.output, results.next) = (Some(Draft::InMemory(object)), Some(Next::Finish));
        Ok(None)
    }

    /// The pass of a final link.
    fn finish<'data>(&self, objects: &Objects<'_, 'data>) -> Result<Option<Edits<'data>>> {
        let mut warnings = Vec::new();
        if self.options.strip_all {
            warnings.push(
                "--strip-all removes .symtab, so AMD's loader will find no kernels; use --strip-debug".into(),
            );
        }
        let program = Program::new(objects, &mut warnings)?;
        self.prepare_output(objects.summaries.iter().map(|it| it.loaded_bytes).sum());
        let Verdict { analysis, error, warnings: doubts } = analysis::run(&program);
        let report = analysis.as_ref().and_then(report::build);
        let mut results = lock(&self.results);
        (results.warnings, results.report) = ([warnings, doubts].concat(), report);
        drop(results);
        let edits = error.map_or_else(|| analysis.as_ref().map(edits::make).transpose(), Err);
        self.leak_if_last(analysis);
        self.leak_if_last(program);
        edits
    }

    fn leak_if_last<T>(&self, value: T) {
        if self.options.is_last_link {
            std::mem::forget(value);
        }
    }
}

impl Hook for Session {
    fn screen(&self, name: &dyn Display, data: &[u8], is_optional: bool) -> std::result::Result<(), Stop> {
        if data.is_empty() && self.options.allows_empty_inputs {
            return Ok(());
        }
        let file = self.or_stop(
            screen(data).map_err(|problem| Error::new(ErrorKind::InvalidInput, format!("{name}: {problem}"))),
        )?;
        // Most of an archive may never be needed, so its members wait until they are.
        if let Some(file) = file.filter(|_| !is_optional) {
            // SAFETY: wild keeps its inputs until the run ends, and a run that is followed by
            // another has called `edit`, which takes the summaries.
            unsafe { self.summaries.put(data, Summary::read(file, &self.options).map(Box::new)) };
        }
        Ok(())
    }

    fn substitute(&self, members: &[Member]) -> std::result::Result<Vec<Substitute>, Stop> {
        self.or_stop(lock(&self.bitcode).substitute(members, &self.options, &self.jobs))
    }

    fn edit<'data>(&self, link: &Link<'_, 'data>) -> std::result::Result<Edits<'data>, Stop> {
        self.or_stop(self.run_pass(link))?.ok_or(Stop)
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
        if self.destination.is_file() { self.or_stop(files::write_whole(path, contents)) } else { Ok(()) }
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

//! Our side of a link in progress: what wild calls, and where the results collect.

use super::input::{Loaded, Sources};
use super::listings::{self, Listed};
use super::map;
use super::output::{Destination, Draft};
use super::settings::Scripts;
use super::summaries::EarlySummaries;
use crate::analysis::objects::Objects;
use crate::analysis::program::Program;
use crate::analysis::summary::Summary;
use crate::analysis::{self, Verdict};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::jobs::Jobs;
use crate::base::options::{Options, OutputKind};
use crate::base::text::text;
use crate::bitcode::{Bitcode, Next};
use crate::elf::screen::{is_code, is_text, screen};
use crate::report::{self, Report};
use crate::{edits, partial};
use libwild::embed::{Files, Input, Output};
use libwild::hook::{Edits, Header, Hook, Link, Member, Place, PlacedSection, Stop, Substitute};
use libwild::settings::Settings;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The section header table can't count more without extended numbering, which AMD's loader lacks.
const MAX_SECTIONS: usize = 0xfeff;

pub struct Session {
    pub options: Options,
    pub jobs: Jobs,
    pub bitcode: Mutex<Bitcode>,
    pub sources: Sources,
    scripts: Mutex<Scripts>,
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
    /// Absent until symbols have been resolved.
    pub listed: Option<Listed>,
    pub output: Option<Draft>,
    /// Set if the hook stopped wild on purpose.
    pub next: Option<Next>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Session {
    pub fn new(
        options: Options,
        sources: Sources,
        scripts: Scripts,
        destination: Destination,
        jobs: Jobs,
    ) -> Self {
        let (bitcode, summaries, results) = Default::default();
        Self {
            options,
            jobs,
            bitcode,
            sources,
            scripts: scripts.into(),
            summaries,
            destination: destination.into(),
            results,
        }
    }

    pub fn settings(&self) -> Result<Settings> {
        lock(&self.scripts).settings(&self.options, &self.sources)
    }

    /// Whether wild was stopped so that it can run again, with what has been learnt or compiled.
    /// Anything else that failed in that run will have another chance.
    pub fn prepare_another_run(&self) -> bool {
        let mut results = lock(&self.results);
        let is_wanted = results.next.take_if(|next| *next == Next::RunAgain).is_some();
        if is_wanted {
            results.failures.clear();
            self.summaries.clear();
        }
        is_wanted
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
        if self.destination.is_file() && rayon::current_num_threads() > 1 && !self.options.wild.gc_sections {
            let destination = self.destination.clone();
            rayon::spawn(move || destination.prepare(least_size));
        }
    }

    /// `None` if wild has no more to do in this run.
    fn run_pass<'data>(&self, link: &Link<'_, 'data>) -> Result<Option<Edits<'data>>> {
        let (options, summaries, mut bitcode) =
            (&self.options, self.summaries.take(link), lock(&self.bitcode));
        lock(&self.results).listed.get_or_insert_with(|| listings::after_resolution(link, options));
        let next = bitcode.after_resolution(link, options, &self.jobs)?;
        if next != Next::Proceed {
            lock(&self.results).next = Some(next);
            return Ok(None);
        }
        // A program with no device code at all still goes through a device link.
        let has_no_code = options.allows_empty_inputs || bitcode.has_modules;
        if summaries.is_empty() && has_no_code && options.kind == OutputKind::Shared {
            let mut results = lock(&self.results);
            results.report = Some(report::publish_empty(options, &mut results.warnings)?);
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
        if self.options.wild.strip_all {
            warnings.push(
                "--strip-all removes .symtab, so AMD's loader will find no kernels; use --strip-debug".into(),
            );
        }
        let program = Program::new(objects, &mut warnings)?;
        self.prepare_output(objects.summaries.iter().map(|it| it.loaded_bytes).sum());
        let Verdict { analysis, error, warnings: doubts } = analysis::run(&program);
        warnings.extend(doubts);
        let published = analysis.as_ref().map_or(Ok(None), |it| report::publish(it, &mut warnings));
        lock(&self.results).warnings = warnings;
        let published = self.or_stop(published).map(|report| lock(&self.results).report = report);
        let edits = match (error, analysis.as_ref().filter(|_| published.is_ok())) {
            (Some(error), _) => Err(error),
            (None, analysis) => analysis.map(edits::make).transpose(),
        };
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
    fn screen(&self, name: &dyn Display, data: &[u8], place: Place) -> std::result::Result<bool, Stop> {
        if place.is_in_archive && !is_code(data) {
            self.warn(format!(
                "{name}: this member of the archive is neither an object nor LLVM bitcode, and is left out"
            ));
            return Ok(false);
        }
        if data.is_empty() && self.options.allows_empty_inputs {
            return Ok(true);
        }
        let file = self.or_stop(
            screen(data).map_err(|problem| Error::new(ErrorKind::InvalidInput, format!("{name}: {problem}"))),
        )?;
        // Most of an archive may never be needed, so its members wait until they are.
        if let Some(file) = file.filter(|_| !place.is_optional) {
            // SAFETY: wild keeps its inputs until the run ends, and the summaries are cleared before another.
            unsafe { self.summaries.put(data, Summary::read(file, &self.options).map(Box::new)) };
        }
        Ok(true)
    }

    fn substitute(&self, members: &[Member]) -> std::result::Result<Vec<Substitute>, Stop> {
        self.or_stop(lock(&self.bitcode).substitute(members, &self.options, &self.jobs))
    }

    fn edit<'data>(&self, link: &Link<'_, 'data>) -> std::result::Result<Edits<'data>, Stop> {
        self.or_stop(self.run_pass(link))?.ok_or(Stop)
    }

    fn wants_placement(&self) -> bool {
        self.options.listings.map || self.options.listings.collected_sections
    }

    fn placed(&self, sections: &[PlacedSection], collected: &[(String, &[u8])]) {
        let mut results = lock(&self.results);
        let listed = results.listed.get_or_insert_default();
        listed.map = self.options.listings.map.then(|| map::format(sections, &self.options));
        listed.collected_sections = collected
            .iter()
            .map(|(file, name)| format!("removing unused section {file}:({})", text(name)))
            .collect();
    }
}

impl Files for Session {
    fn open(&self, path: &Path) -> std::result::Result<Box<dyn Input>, Stop> {
        let input = self.or_stop(self.sources.open(path))?;
        if !is_text(input.bytes()) || !self.sources.may_be_linker_script(path) {
            return Ok(input);
        }
        let (script, changes_settings) =
            self.or_stop(lock(&self.scripts).add(path, input.bytes(), &self.options, &self.sources))?;
        if changes_settings {
            lock(&self.results).next = Some(Next::RunAgain);
            return Err(Stop);
        }
        Ok(Box::new(Loaded(script)))
    }

    fn exists(&self, path: &Path) -> bool {
        self.sources.exists(path)
    }

    fn create_output(&self, size: u64) -> std::result::Result<Box<dyn Output>, Stop> {
        let draft = self.or_stop(self.destination.create_draft(size))?;
        Ok(Box::new(Writing { draft, results: self.results.clone() }))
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

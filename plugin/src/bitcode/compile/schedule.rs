//! Compiles the planned units, and skips each step whose result is in the cache.
//!
//! A closed unit is compiled in one step. Its key is on the recipe and on the hash of each definition, so an edit
//! misses only the units that hold what it changed. An open unit is optimised under such a key, and has to wait
//! for what the others turn out to do. So does a unit of definitions that the others may no longer need. Its code
//! has a second key, on the optimised bitcode and on what it was told.

use super::briefings::{self, OptimisedUnit};
use super::progress::Progress;
use super::{checks, promises, whole};
use crate::base::codegen::{Emit, Tuning};
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::base::work_queue;
use crate::bitcode::llvm::protocol::{
    Assemble, Compile, Compiled, FunctionFacts, Generate, Generated, LinkedModules, Machine, ObjectLinking,
    Optimise, Optimised, Optimiser, Promise, Request, Source, UnitText,
};
use crate::bitcode::llvm::{Done, Failure, Llvm, header, launched_workers};
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::Graph;
use crate::bitcode::program::summary::Kind;
use crate::bitcode::program::target::CommonTarget;
use crate::bitcode::program::uses::{Briefing, SymbolUses};
use crate::bitcode::text;
use crate::bitcode::text::restore::RealValues;
use crate::bitcode::text::write::{Purpose, Written};
use crate::gpu;
use hashbrown::HashSet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const DEFAULT_LEVEL: u8 = 2;

pub struct Builder<'a> {
    pub graph: &'a Graph<'a>,
    pub llvm: &'a Llvm,
    pub options: &'a Options,
    pub target: &'a CommonTarget,
    /// The one unit is the whole program, which LLVM joins from the modules themselves.
    pub is_whole: bool,
}

pub struct Built {
    /// An object, or assembly.
    pub code: Vec<u8>,
    pub is_open: bool,
    pub functions: Vec<FunctionFacts>,
    /// LLVM's warnings and remarks, which are cached with the results.
    pub diagnostics: String,
    pub promises: Vec<Promise>,
    /// How long the workers took. It is absent if all came from the cache.
    pub compile_time: Option<Duration>,
}

/// What the cache holds of an optimised unit. Its bitcode is an entry of its own, which a link seldom reads.
#[derive(Serialize, Deserialize)]
struct OptimisedEntry {
    bitcode_hash: [u8; blake3::OUT_LEN],
    functions: Vec<FunctionFacts>,
    symbols: Vec<SymbolUses>,
    diagnostics: String,
}

/// A unit between optimisation and code generation.
struct Waiting {
    entry: OptimisedEntry,
    /// Present if this link did the optimising.
    bitcode: Option<Vec<u8>>,
    time: Option<Duration>,
}

/// A unit after the first round.
enum Started {
    Finished { optimised_functions: Vec<FunctionFacts>, symbols: Vec<SymbolUses>, built: Built },
    Waiting(Waiting),
}

impl Started {
    /// Its functions and symbols, as the optimiser left them.
    fn facts(&self) -> (&[FunctionFacts], &[SymbolUses]) {
        match self {
            Self::Finished { optimised_functions, symbols, .. } => (optimised_functions, symbols),
            Self::Waiting(waiting) => (&waiting.entry.functions, &waiting.entry.symbols),
        }
    }
}

impl Builder<'_> {
    /// Each error is a message.
    pub fn build_all(&self, units: &[Unit], jobs: &Jobs) -> Result<Vec<Built>, Vec<String>> {
        let progress = Progress::new(units.len(), self.options.codegen.show_progress);

        // Most closed units are finished at once. The others are only optimised.
        let all = (0..units.len()).collect();
        let started =
            self.in_parallel(jobs, units, all, |position| self.start(&units[position], &progress))?;

        // Work out what each unit may assume of the others.
        let mut facts = Vec::new();
        let mut optimised = Vec::new();
        for (unit, started) in units.iter().zip(&started) {
            let (functions, symbols) = started.facts();
            facts.push((unit.linking.is_open(), functions));
            optimised.push(OptimisedUnit {
                unit,
                symbols,
                is_waiting: matches!(started, Started::Waiting(_)),
            });
        }
        // In any unit, OpenMP's runtime may still call that unit's own regions through pointers.
        if !self.graph.uses_openmp() {
            checks::pointers_stay_in_closed_units(&facts, self.options).map_err(|problem| vec![problem])?;
        }
        let briefings = briefings::derive(&optimised, self.lds_limit());
        let mut promises = promises::derive(&facts);
        let dead: HashSet<_> = briefings.iter().flat_map(|briefing| &briefing.dead).collect();
        for promises in &mut promises {
            promises.retain(|(callee, _)| !dead.contains(callee));
        }

        // Now the waiting units get their code.
        let mut built = BTreeMap::new();
        let mut waiting = BTreeMap::new();
        for (position, unit) in started.into_iter().enumerate() {
            match unit {
                Started::Finished { built: unit, .. } => _ = built.insert(position, unit),
                Started::Waiting(unit) => _ = waiting.insert(position, unit),
            }
        }
        let generated = self.in_parallel(jobs, units, waiting.keys().copied().collect(), |position| {
            let promises = promises[position].clone();
            self.generate(&units[position], &waiting[&position], promises, &briefings[position], &progress)
        })?;
        built.extend(waiting.into_keys().zip(generated));

        let mut built: Vec<_> = built.into_values().collect();
        checks::promises_hold(&built, self.options).map_err(|problem| vec![problem])?;
        for (unit, built) in units.iter().zip(&mut built) {
            self.restore_placeholders(unit, built);
        }
        Ok(built)
    }

    /// Optimises some units, and gives each one's position with what is left of its symbols.
    pub fn try_out(
        &self,
        units: &[Unit],
        positions: Vec<usize>,
        jobs: &Jobs,
    ) -> Result<Vec<(usize, Vec<SymbolUses>)>, Vec<String>> {
        let progress = Progress::new(positions.len(), self.options.codegen.show_progress);
        self.in_parallel(jobs, units, positions, |position| {
            progress.start_one();
            Ok((position, self.optimise_and_wait(&units[position], &progress)?.entry.symbols))
        })
    }

    /// The most LDS that a kernel can have on this GPU. LLVM's limit for a GPU that it doesn't know is the lowest.
    pub fn lds_limit(&self) -> u64 {
        gpu::by_name(&self.target.gpu).map_or(32 << 10, |gpu| gpu.full_mode.lds_addressable)
    }

    /// The results come in the order of the units.
    fn in_parallel<R: Send + Sync>(
        &self,
        jobs: &Jobs,
        units: &[Unit],
        mut positions: Vec<usize>,
        work: impl Fn(usize) -> Result<R, Failure> + Sync,
    ) -> Result<Vec<R>, Vec<String>> {
        // The largest go first, so that the link doesn't end up waiting for one of them alone.
        positions.sort_by_key(|&position| Reverse(units[position].work));
        let attempt = |&position: &usize| match work(position) {
            Ok(result) => Some(Ok((position, result))),
            Err(failure) if failure.is_claimed() => None,
            Err(failure) => Some(Err((position, failure))),
        };
        let codegen = &self.options.codegen;
        let outcome = if codegen.launcher.is_empty() {
            jobs.map(&positions, attempt)
        } else {
            // Workers behind a launcher use other machines, so this one's limits don't apply to them.
            work_queue::run(launched_workers(codegen, jobs), |_| Some(()), &positions, attempt)
        };
        let mut results = outcome.map_err(|failures| {
            self.describe_all(units, &positions, failures, |position| attempt(&position)?.err())
        })?;
        results.sort_by_key(|(position, _)| *position);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    fn run<'r, R: Request<'r>>(&self, unit: &Unit, request: R) -> Result<Done<R::Answer>, Failure> {
        self.llvm.pool.run_anywhere(request, &unit.label(self.graph, self.options))
    }

    fn machine(&self, is_open: bool) -> Machine {
        let codegen = &self.options.codegen;
        // As in ld.lld, only --lto-CGO can lower the code generator's level.
        let level = codegen.opt_level.unwrap_or(DEFAULT_LEVEL).max(DEFAULT_LEVEL);
        Machine {
            architecture: self.target.architecture.clone(),
            gpu: self.target.gpu.clone(),
            features: self.target.features.join(","),
            backend_level: codegen.backend_level.unwrap_or(level),
            object_linking: if is_open { self.llvm.object_linking } else { ObjectLinking::Off },
        }
    }

    pub fn optimiser(&self, is_open: bool) -> Optimiser {
        let codegen = &self.options.codegen;
        let level = codegen.opt_level.unwrap_or(DEFAULT_LEVEL);
        let mut passes = codegen.passes.clone().unwrap_or_else(|| format!("lto<O{level}>"));
        // From LLVM 23 on, only a function's attributes say that it is to be small.
        let is_for_size = ["default<Os>", "default<Oz>"].contains(&passes.as_str());
        if is_for_size && header::major_version(&self.llvm.probed.producer) >= Some(23) {
            passes = "default<O2>".into();
        }
        let tuning = codegen.tuning.unwrap_or(Tuning::for_level(level));
        Optimiser { machine: self.machine(is_open), passes, tuning }
    }

    /// Whether the output is for people, and cannot have its checksums filled in later.
    fn is_final(&self) -> bool {
        self.options.codegen.emit != Emit::Objects
    }

    fn emits_assembly(&self) -> bool {
        self.options.codegen.emit == Emit::Assembly
    }

    /// Puts together what a unit is made from, for as long as `send` needs it.
    fn with_source<T>(
        &self,
        unit: &Unit,
        send: impl FnOnce(Source) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let is_open = unit.linking.is_open();
        let abi_flags = self.target.abi_flags.clone();
        if self.is_whole {
            let modules = whole::modules(self.graph, is_open);
            return send(Source::Modules(LinkedModules { modules, abi_flags, is_open }));
        }
        let mut texts = Vec::new();
        for &module in &unit.modules {
            texts.push(self.llvm.text_of(self.graph.modules[module])?);
        }
        let purpose = Purpose { is_open, is_final: self.is_final() };
        let Written { text, tables } = text::write::write(self.graph, unit, &texts, purpose);
        send(Source::Text(UnitText { text: &text, tables, recipe: unit.recipe.clone(), abi_flags, is_open }))
    }

    /// Covers all that `with_source` gives, without needing the unit's text.
    fn source_key<'k>(&'k self, unit: &'k Unit) -> impl Serialize + 'k {
        let is_open = unit.linking.is_open();
        let modules = self.is_whole.then(|| whole::key(self.graph, is_open));
        let text =
            (!self.is_whole).then(|| (text::key::of_unit(self.graph, unit, self.is_final()), &unit.recipe));
        (modules, text, &self.target.abi_flags, is_open)
    }

    /// The unit's bitcode before optimisation.
    pub fn assemble(&self, unit: &Unit) -> Result<Vec<u8>, Failure> {
        let done = self.with_source(unit, |source| self.run(unit, Assemble { source }))?;
        Ok(done.answer.bitcode)
    }

    /// The unit's bitcode after optimisation.
    pub fn assemble_and_optimise(&self, unit: &Unit) -> Result<Vec<u8>, Failure> {
        Ok(self.optimise(unit)?.answer.bitcode)
    }

    /// Without the cache.
    fn optimise(&self, unit: &Unit) -> Result<Done<Optimised>, Failure> {
        let optimiser = self.optimiser(unit.linking.is_open());
        self.with_source(unit, |source| self.run(unit, Optimise { source, optimiser }))
    }

    /// Takes a step's result from the cache, or else does the step, and says how long that took.
    fn cached<T: Serialize + DeserializeOwned>(
        &self,
        key: &blake3::Hash,
        unit: &Unit,
        progress: &Progress,
        step: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<(T, Option<Duration>), Failure> {
        let mut time = None;
        let timed_step = || {
            progress.show(&unit.label(self.graph, self.options));
            let start = Instant::now();
            let result = step();
            time = Some(start.elapsed());
            result
        };
        let can_be_cached = text::key::covers(self.graph, unit);
        let result =
            if can_be_cached { self.llvm.store.memoise_shared(key, timed_step) } else { Some(timed_step()) };
        let Some(result) = result else {
            progress.put_off_one();
            return Err(Failure::claimed());
        };
        Ok((result?, time))
    }

    fn start(&self, unit: &Unit, progress: &Progress) -> Result<Started, Failure> {
        progress.start_one();
        let has_kernels = unit.roots.iter().any(|&(root, _)| self.graph.kind(root) == Kind::Kernel)
            || !unit.recipe.structors.is_empty();
        let may_be_unneeded =
            !has_kernels && unit.recipe.symbols.iter().any(|symbol| symbol.role.goes_if_unused());
        if unit.linking.is_open() || may_be_unneeded {
            return Ok(Started::Waiting(self.optimise_and_wait(unit, progress)?));
        }
        self.compile_closed(unit, progress)
    }

    fn compile_closed(&self, unit: &Unit, progress: &Progress) -> Result<Started, Failure> {
        let optimiser = self.optimiser(false);
        let rereads_bitcode = self.options.codegen.has_partitions;
        let as_assembly = self.emits_assembly();
        let key =
            self.llvm.key("compiled", &(self.source_key(unit), &optimiser, rereads_bitcode, as_assembly));
        let (Done { answer, diagnostics }, time) = self.cached(&key, unit, progress, || {
            self.with_source(unit, |source| {
                self.run(unit, Compile { source, optimiser, rereads_bitcode, as_assembly })
            })
        })?;
        let Compiled { optimised_functions, symbols, generated: Generated { code, functions } } = answer;
        let built =
            Built { code, is_open: false, functions, diagnostics, promises: Vec::new(), compile_time: time };
        Ok(Started::Finished { optimised_functions, symbols, built })
    }

    fn optimise_and_wait(&self, unit: &Unit, progress: &Progress) -> Result<Waiting, Failure> {
        let is_open = unit.linking.is_open();
        let key = self.llvm.key("optimised", &(self.source_key(unit), self.optimiser(is_open)));
        let mut bitcode = None;
        let (entry, time) = self.cached(&key, unit, progress, || {
            let Done { answer, diagnostics } = self.optimise(unit)?;
            let bitcode_hash = *blake3::hash(&answer.bitcode).as_bytes();
            // Its code can be wanted again, under other promises.
            self.llvm.store.put(&self.llvm.key("bitcode", &bitcode_hash), &answer.bitcode);
            bitcode = Some(answer.bitcode);
            Ok(OptimisedEntry {
                bitcode_hash,
                functions: answer.functions,
                symbols: answer.symbols,
                diagnostics,
            })
        })?;
        Ok(Waiting { entry, bitcode, time })
    }

    fn optimised_bitcode<'w>(&self, unit: &Unit, waiting: &'w Waiting) -> Result<Cow<'w, [u8]>, Failure> {
        if let Some(bitcode) = &waiting.bitcode {
            return Ok(bitcode.into());
        }
        match self.llvm.store.get(&self.llvm.key("bitcode", &waiting.entry.bitcode_hash)) {
            Some(bitcode) => Ok(bitcode.into()),
            None => Ok(self.optimise(unit)?.answer.bitcode.into()),
        }
    }

    fn generate(
        &self,
        unit: &Unit,
        waiting: &Waiting,
        promises: Vec<Promise>,
        briefing: &Briefing,
        progress: &Progress,
    ) -> Result<Built, Failure> {
        let machine = self.machine(unit.linking.is_open());
        let as_assembly = self.emits_assembly();
        let key =
            self.llvm.key("code", &(waiting.entry.bitcode_hash, &machine, &promises, briefing, as_assembly));
        let (Done { answer, diagnostics }, time) = self.cached(&key, unit, progress, || {
            let bitcode = &self.optimised_bitcode(unit, waiting)?;
            self.run(
                unit,
                Generate {
                    bitcode,
                    machine,
                    promises: promises.clone(),
                    briefing: briefing.clone(),
                    as_assembly,
                },
            )
        })?;
        Ok(Built {
            code: answer.code,
            is_open: unit.linking.is_open(),
            functions: answer.functions,
            diagnostics: waiting.entry.diagnostics.clone() + &diagnostics,
            promises,
            compile_time: waiting.time.into_iter().chain(time).reduce(Duration::saturating_add),
        })
    }

    fn restore_placeholders(&self, unit: &Unit, built: &mut Built) {
        let real = RealValues::of_unit(self.graph, unit);
        match self.options.codegen.emit {
            Emit::Objects => real.restore_object(&mut built.code),
            _ => real.restore_text(&mut built.code),
        }
        for function in &mut built.functions {
            real.restore_text(&mut function.name);
        }
        real.restore_message(&mut built.diagnostics);
    }
}

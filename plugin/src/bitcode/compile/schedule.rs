//! Compiles the planned units, and skips each step whose result is in the cache.
//!
//! A unit is optimised, and then turned into code. The first key is on the recipe and on the hash of each
//! definition, so an edit misses only the units that hold what it changed. The second, on the optimised
//! bitcode and the promises about its callees, skips code generation if the optimiser has undone the edit.

use super::progress::Progress;
use super::{checks, promises, reach};
use crate::base::codegen::Emit;
use crate::base::jobs::{self, Jobs};
use crate::base::options::Options;
use crate::bitcode::llvm::connection::{Done, Failure};
use crate::bitcode::llvm::protocol::{Answer, FunctionFacts, Job, Machine, ObjectLinking, Promise};
use crate::bitcode::llvm::{Llvm, launched_workers};
use crate::bitcode::plan::{Linking, Unit};
use crate::bitcode::program::graph::Graph;
use crate::bitcode::program::target::CommonTarget;
use crate::bitcode::text;
use crate::bitcode::text::restore::RealValues;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::time::{Duration, Instant};

const DEFAULT_LEVEL: u8 = 2;

pub struct Builder<'a> {
    pub graph: &'a Graph<'a>,
    pub llvm: &'a Llvm,
    pub options: &'a Options,
    pub target: &'a CommonTarget,
}

pub struct Built {
    /// An object, or assembly.
    pub code: Vec<u8>,
    pub is_open: bool,
    pub functions: Vec<FunctionFacts>,
    /// LLVM's warnings and remarks, which are cached with the results.
    pub diagnostics: String,
    pub promises: Vec<Promise>,
    /// How long the workers took. It is zero if all came from the cache.
    pub time: Duration,
}

/// What the cache holds of each step. An optimised unit has only a hash here, and its bitcode is an entry of
/// its own.
#[derive(Serialize, Deserialize)]
struct StepResult {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    functions: Vec<FunctionFacts>,
    diagnostics: String,
}

/// A unit between optimisation and code generation.
struct Optimised {
    is_open: bool,
    result: StepResult,
    /// Present if this link did the optimising, until it is in the cache or is no longer needed.
    bitcode: Option<Vec<u8>>,
    time: Duration,
}

impl Builder<'_> {
    /// Each error is a message.
    pub fn build_all(&self, units: &[Unit], jobs: &Jobs) -> Result<Vec<Built>, Vec<String>> {
        // The largest go first, so that the link doesn't end up waiting for one of them alone.
        let mut order: Vec<_> = (0..units.len()).collect();
        order.sort_by_key(|&it| Reverse(units[it].work));
        let progress = Progress::new(units.len(), self.options.codegen.show_progress);

        // A closed unit is finished at once. An open one has to wait for what the others promise.
        let first_round = self.in_parallel(jobs, units, &order, |position| {
            progress.start_one();
            let mut optimised = self.optimise_as_planned(&units[position], &progress)?;
            if optimised.is_open {
                return Ok((optimised, None));
            }
            let built = self.generate(&units[position], &optimised, Vec::new(), &progress)?;
            optimised.bitcode = None;
            Ok((optimised, Some(built)))
        })?;
        let mut by_unit: Vec<_> = order.iter().zip(first_round).collect();
        by_unit.sort_by_key(|(position, _)| **position);
        let (optimised, mut built): (Vec<_>, Vec<_>) = by_unit.into_iter().map(|(_, it)| it).unzip();

        let facts: Vec<_> = optimised.iter().map(|it| (it.is_open, &it.result.functions[..])).collect();
        checks::pointers_stay_in_closed_units(&facts, self.options).map_err(|it| vec![it])?;
        let promises = promises::derive(&facts);
        order.retain(|&it| optimised[it].is_open);
        let second_round = self.in_parallel(jobs, units, &order, |position| {
            self.generate(&units[position], &optimised[position], promises[position].clone(), &progress)
        })?;
        for (&position, unit) in order.iter().zip(second_round) {
            built[position] = Some(unit);
        }
        let mut built: Vec<_> = built.into_iter().flatten().collect();
        checks::promises_hold(&built, self.options).map_err(|it| vec![it])?;
        for (unit, built) in units.iter().zip(&mut built) {
            self.restore_placeholders(unit, built);
        }
        Ok(built)
    }

    fn in_parallel<R: Send + Sync>(
        &self,
        jobs: &Jobs,
        units: &[Unit],
        positions: &[usize],
        work: impl Fn(usize) -> Result<R, Failure> + Sync,
    ) -> Result<Vec<R>, Vec<String>> {
        let work =
            |&position: &usize| work(position).map_err(|failure| self.describe(&units[position], &failure));
        // Workers behind a launcher use other machines, so this one's limits don't apply to them.
        match self.options.codegen.launcher.is_empty() {
            true => jobs.map(positions, work),
            false => {
                jobs::map_with(launched_workers(&self.options.codegen, jobs), |_| Some(()), positions, work)
            }
        }
    }

    fn run(&self, unit: &Unit, job: &Job, blobs: &[&[u8]]) -> Result<Done, Failure> {
        self.llvm.pool.run_anywhere(job, blobs, &unit.label(self.graph, self.options))
    }

    pub fn describe(&self, unit: &Unit, failure: &Failure) -> String {
        let (label, library) = (unit.label(self.graph, self.options), self.llvm.path.display());
        let mut inputs: Vec<_> = unit
            .roots
            .iter()
            .map(|(root, _)| &*self.graph.modules[self.graph.nodes[*root].module].input)
            .collect();
        inputs.sort_unstable();
        inputs.dedup();
        let mut message = format!(
            "cannot compile {label}, from {}, with {library}: {failure}",
            crate::base::text::some_of(&inputs)
        );
        for line in reach::likely_excesses(self.graph, unit, &self.target.gpu, self.options) {
            message += &format!("\n  {line}");
        }
        RealValues::of_unit(self.graph, unit).restore_message(&mut message);
        message
    }

    fn machine(&self, is_open: bool) -> Machine {
        let codegen = &self.options.codegen;
        // As in ld.lld, only --lto-CGO can lower the code generator's level.
        let level = codegen.opt_level.unwrap_or(DEFAULT_LEVEL).max(DEFAULT_LEVEL);
        Machine {
            gpu: self.target.gpu.clone(),
            features: self.target.features.join(","),
            backend_level: codegen.backend_level.unwrap_or(level),
            object_linking: if is_open { self.llvm.object_linking } else { ObjectLinking::Off },
        }
    }

    /// All that steers the optimiser besides LLVM's own options.
    pub fn optimise_job(&self, is_open: bool) -> Job {
        let level = self.options.codegen.opt_level.unwrap_or(DEFAULT_LEVEL);
        let passes = self.options.codegen.passes.clone().unwrap_or_else(|| format!("lto<O{level}>"));
        Job::Optimise { machine: self.machine(is_open), passes, vectorises: level > 1 }
    }

    fn assemble_job(&self, unit: &Unit, is_open: bool) -> Job {
        Job::Assemble { recipe: unit.recipe.clone(), abi_flags: self.target.abi_flags.clone(), is_open }
    }

    /// Whether the output is for people, and cannot have its checksums filled in later.
    fn is_final(&self) -> bool {
        self.options.codegen.emit != Emit::Objects
    }

    /// The unit's bitcode before optimisation.
    pub fn assemble(&self, unit: &Unit, is_open: bool) -> Result<Done, Failure> {
        let texts = unit
            .modules
            .iter()
            .map(|&it| self.llvm.text_of(self.graph.modules[it]))
            .collect::<Result<Vec<_>, _>>()?;
        let text = text::write::write(self.graph, unit, &texts, self.is_final());
        let assembly: Vec<_> = texts.iter().flat_map(|it| &it.assembly).copied().collect();
        drop(texts);
        self.run(unit, &self.assemble_job(unit, is_open), &[&text, &assembly])
    }

    /// Without the cache.
    pub fn assemble_and_optimise(&self, unit: &Unit, is_open: bool) -> Result<Done, Failure> {
        let assembled = self.assemble(unit, is_open)?;
        let optimised = self.run(unit, &self.optimise_job(is_open), &[&assembled.blob])?;
        Ok(Done { diagnostics: assembled.diagnostics + &optimised.diagnostics, ..optimised })
    }

    /// Covers all that goes into the unit's text, and all that is done with it.
    fn optimisation_key(&self, unit: &Unit, is_open: bool) -> blake3::Hash {
        let text = text::key::of_unit(self.graph, unit, self.is_final());
        let jobs = [self.assemble_job(unit, is_open), self.optimise_job(is_open)];
        self.llvm.key("optimised", &(text, jobs))
    }

    fn optimise_as_planned(&self, unit: &Unit, progress: &Progress) -> Result<Optimised, Failure> {
        let first = self.optimise(unit, unit.linking.reason().is_some(), progress)?;
        if matches!(unit.linking, Linking::Tentative(_)) && checks::is_self_contained(&first.result.functions)
        {
            let closed = self.optimise(unit, false, progress)?;
            if checks::is_self_contained(&closed.result.functions) {
                return Ok(Optimised { time: first.time + closed.time, ..closed });
            }
        }
        Ok(first)
    }

    fn optimise(&self, unit: &Unit, is_open: bool, progress: &Progress) -> Result<Optimised, Failure> {
        let (llvm, mut bitcode, mut time) = (self.llvm, None, Duration::ZERO);
        let result = llvm.store.memoise(&self.optimisation_key(unit, is_open), || {
            progress.show(&unit.label(self.graph, self.options));
            let start = Instant::now();
            let Done { answer, blob, diagnostics } = self.assemble_and_optimise(unit, is_open)?;
            let Answer::Functions(functions) = answer else { unreachable!("optimisation was asked for") };
            let bytes = blake3::hash(&blob).as_bytes().to_vec();
            // Only an open unit's code can be wanted again, under other promises.
            if is_open {
                llvm.store.put(&llvm.key("bitcode", &bytes), &blob);
            }
            (bitcode, time) = (Some(blob), start.elapsed());
            Ok(StepResult { bytes, functions, diagnostics })
        })?;
        Ok(Optimised { is_open, result, bitcode, time })
    }

    fn generate(
        &self,
        unit: &Unit,
        optimised: &Optimised,
        promises: Vec<Promise>,
        progress: &Progress,
    ) -> Result<Built, Failure> {
        let (llvm, is_open, mut time) = (self.llvm, optimised.is_open, optimised.time);
        let as_assembly = self.options.codegen.emit == Emit::Assembly;
        let job = Job::Generate { machine: self.machine(is_open), promises: promises.clone(), as_assembly };
        let result = llvm.store.memoise(&llvm.key("code", &(&optimised.result.bytes, &job)), || {
            progress.show(&unit.label(self.graph, self.options));
            let start = Instant::now();
            let Done { answer, blob, diagnostics } = match &optimised.bitcode {
                Some(bitcode) => self.run(unit, &job, &[bitcode])?,
                None => match llvm.store.get(&llvm.key("bitcode", &optimised.result.bytes)) {
                    Some(bitcode) => self.run(unit, &job, &[&bitcode])?,
                    None => self.run(unit, &job, &[&self.assemble_and_optimise(unit, is_open)?.blob])?,
                },
            };
            let Answer::Functions(functions) = answer else { unreachable!("code was asked for") };
            time += start.elapsed();
            Ok(StepResult { bytes: blob, functions, diagnostics })
        })?;
        let diagnostics = optimised.result.diagnostics.clone() + &result.diagnostics;
        Ok(Built { code: result.bytes, is_open, functions: result.functions, diagnostics, promises, time })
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

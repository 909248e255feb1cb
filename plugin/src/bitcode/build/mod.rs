//! Compiles the planned units, and skips each step whose result is in the cache.
//!
//! A unit is assembled, optimised, and then turned into code. The first key, on the recipe and the
//! hashes of its modules, skips the first two steps. The second, on the assembled bitcode, skips
//! optimisation when an edit missed what the unit takes from a file. The third, on the optimised
//! bitcode and the promises about its callees, skips code generation.

pub mod history;
pub mod origins;
mod progress;
mod promises;

use crate::base::codegen::{Codegen, Emit};
use crate::base::jobs::{self, Jobs};
use crate::bitcode::llvm::connection::{Done, Failure};
use crate::bitcode::llvm::protocol::{Answer, FunctionFacts, Job, Machine, Promise};
use crate::bitcode::llvm::{Llvm, launched_workers};
use crate::bitcode::plan::Unit;
use crate::bitcode::program::graph::Graph;
use progress::Progress;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

const DEFAULT_LEVEL: u8 = 2;

pub struct Builder<'a> {
    pub graph: &'a Graph<'a>,
    pub llvm: &'a Llvm,
    pub codegen: &'a Codegen,
    pub gpu: &'a str,
}

pub struct Built {
    /// An object, or assembly.
    pub code: Vec<u8>,
    /// LLVM's warnings and remarks, which are cached with the results.
    pub said: String,
    pub promises: Vec<Promise>,
    pub was_compiled: bool,
}

/// What the cache knows of an optimised unit. Its bitcode is an entry of its own.
#[derive(Serialize, Deserialize)]
struct Optimised {
    digest: [u8; blake3::OUT_LEN],
    facts: Vec<FunctionFacts>,
    said: String,
}

/// A unit between optimisation and code generation.
struct Halfway {
    optimised: Optimised,
    /// Present if this link did the optimising.
    bitcode: Option<Vec<u8>>,
}

enum FirstRound {
    Finished(Built),
    /// An open unit has to wait for what the others promise.
    Waiting(Halfway),
}

impl Builder<'_> {
    /// Each error is a message.
    pub fn build_all(&self, units: &[Unit], jobs: &Jobs) -> Result<Vec<Built>, Vec<String>> {
        // The largest go first, so that the link doesn't end up waiting for one of them alone.
        let mut order: Vec<_> = (0..units.len()).collect();
        order.sort_by_key(|&it| Reverse(units[it].work));
        let progress = Progress::new(units.len(), self.codegen.show_progress);

        let first_round = self.in_parallel(jobs, &order, |&index| {
            let unit = &units[index];
            progress.start_one();
            let step = || {
                let halfway = self.optimised(unit, &progress)?;
                if unit.is_open() {
                    return Ok(FirstRound::Waiting(halfway));
                }
                self.generate(unit, &halfway, &[], &progress).map(FirstRound::Finished)
            };
            step().map_err(|failure| self.describe(unit, &failure))
        })?;
        let (mut built, mut waiting) = (Vec::new(), Vec::new());
        for (index, round) in order.into_iter().zip(first_round) {
            match round {
                FirstRound::Finished(unit) => built.push((index, unit)),
                FirstRound::Waiting(halfway) => waiting.push((index, halfway)),
            }
        }

        let facts: Vec<_> = waiting.iter().map(|(_, it)| &it.optimised.facts[..]).collect();
        let waiting: Vec<_> = waiting.iter().zip(promises::derive(&facts)).collect();
        built.extend(self.in_parallel(jobs, &waiting, |&(&(index, ref halfway), ref promises)| {
            let unit = self.generate(&units[index], halfway, promises, &progress);
            Ok::<_, String>((index, unit.map_err(|failure| self.describe(&units[index], &failure))?))
        })?);
        built.sort_by_key(|(index, _)| *index);
        Ok(built.into_iter().map(|(_, unit)| unit).collect())
    }

    /// Workers behind a launcher use other machines, so this one's limits don't apply to them.
    fn in_parallel<T: Sync, R: Send + Sync>(
        &self,
        jobs: &Jobs,
        items: &[T],
        work: impl Fn(&T) -> Result<R, String> + Sync,
    ) -> Result<Vec<R>, Vec<String>> {
        match self.codegen.launcher.is_empty() {
            true => jobs.map(items, work),
            false => jobs::map_with(launched_workers(self.codegen, jobs), |_| Some(()), items, work),
        }
    }

    fn run(&self, unit: &Unit, job: &Job, blobs: &[&[u8]]) -> Result<Done, Failure> {
        self.llvm.pool.run_anywhere(job, blobs, &unit.label())
    }

    pub fn describe(&self, unit: &Unit, failure: &Failure) -> String {
        let input = &self.graph.modules[unit.position].input;
        format!("cannot compile {}, from {input}, with {}: {failure}", unit.label(), self.llvm.path.display())
    }

    /// All that steers the compilation besides LLVM's own options.
    pub fn settings(&self, unit: &Unit) -> Job {
        let level = self.codegen.opt_level.unwrap_or(DEFAULT_LEVEL);
        let passes = self.codegen.passes.clone().unwrap_or_else(|| format!("lto<O{level}>"));
        Job::Optimise { machine: self.machine(unit), passes, vectorises: level > 1 }
    }

    fn machine(&self, unit: &Unit) -> Machine {
        let Codegen { features, backend_level, opt_level, .. } = self.codegen;
        // As in ld.lld, only --lto-CGO can lower the code generator's level.
        let backend_level = backend_level.unwrap_or(opt_level.unwrap_or(DEFAULT_LEVEL).max(DEFAULT_LEVEL));
        Machine {
            gpu: self.gpu.to_owned(),
            features: features.join(","),
            backend_level,
            is_open: unit.is_open(),
        }
    }

    pub fn assemble(&self, unit: &Unit) -> Result<Done, Failure> {
        let modules: Vec<_> =
            unit.parts.iter().map(|(module, _)| &self.graph.modules[*module].bitcode[..]).collect();
        self.run(unit, &Job::Assemble(unit.recipe.clone()), &modules)
    }

    pub fn optimise(&self, unit: &Unit, assembled: &[u8]) -> Result<Done, Failure> {
        self.run(unit, &self.settings(unit), &[assembled])
    }

    fn optimised(&self, unit: &Unit, progress: &Progress) -> Result<Halfway, Failure> {
        let (llvm, settings) = (self.llvm, self.settings(unit));
        let hashes: Vec<_> =
            unit.parts.iter().map(|(module, _)| self.graph.modules[*module].hash.as_bytes()).collect();
        let mut bitcode = None;
        let optimised =
            llvm.store.memoise(&llvm.key("recipe", &(&unit.recipe, hashes, &settings)), || {
                let assembled = self.assemble(unit)?;
                llvm.store.memoise(
                    &llvm.key("assembled", &(blake3::hash(&assembled.blob).as_bytes(), &settings)),
                    || {
                        progress.show(&unit.label());
                        let Done { answer, blob, said } = self.optimise(unit, &assembled.blob)?;
                        let Answer::Optimised(facts) = answer else {
                            unreachable!("optimisation was asked for")
                        };
                        let digest = *blake3::hash(&blob).as_bytes();
                        // Only an open unit's code can be wanted again, under other promises.
                        if unit.is_open() {
                            llvm.store.put(&llvm.key("optimised", &digest), &blob);
                        }
                        bitcode = Some(blob);
                        Ok(Optimised { digest, facts, said: assembled.said + &said })
                    },
                )
            })?;
        Ok(Halfway { optimised, bitcode })
    }

    fn generate(
        &self,
        unit: &Unit,
        halfway: &Halfway,
        promises: &[Promise],
        progress: &Progress,
    ) -> Result<Built, Failure> {
        let (llvm, Halfway { optimised, bitcode }) = (self.llvm, halfway);
        let as_assembly = self.codegen.emit == Emit::Assembly;
        let job = Job::Generate { machine: self.machine(unit), promises: promises.to_vec(), as_assembly };
        let mut was_compiled = bitcode.is_some();
        let (said, code): (String, serde_bytes::ByteBuf) =
            llvm.store.memoise(&llvm.key("code", &(&optimised.digest, &job)), || {
                was_compiled = true;
                progress.show(&unit.label());
                let stored = || llvm.store.get(&llvm.key("optimised", &optimised.digest));
                let done = match bitcode {
                    Some(bitcode) => self.run(unit, &job, &[bitcode])?,
                    None => {
                        let again = || Ok(self.optimise(unit, &self.assemble(unit)?.blob)?.blob);
                        self.run(unit, &job, &[&stored().map_or_else(again, Ok)?])?
                    }
                };
                Ok((done.said, done.blob.into()))
            })?;
        Ok(Built {
            code: code.into_vec(),
            said: optimised.said.clone() + &said,
            promises: promises.to_vec(),
            was_compiled,
        })
    }
}

//! Chooses the libLLVM for a link: the first candidate that suits the bitcode's producer, and reads it.
//!
//! Only a library's own answer rules it out. If a worker is lost, the link fails, since with another library
//! it would give other kernels.

use super::header;
use super::library::{self, Candidate};
use super::producer::{Producer, Vendor};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::bitcode::cache::Store;
use crate::bitcode::llvm::Llvm;
use crate::bitcode::llvm::pool::{Failure, FailureKind};
use crate::bitcode::program::graph::Module;
use rayon::prelude::*;
use std::sync::Arc;

/// Why a candidate is not the library of the link.
enum Refusal {
    /// The next one may do.
    Unsuitable(String),
    Fatal(Error),
}

pub struct Chosen {
    pub llvm: Llvm,
    /// Says so if the library is newer than the bitcode, and nobody asked for that.
    pub note: Option<String>,
}

/// Also fills in the modules' summaries.
pub fn run(modules: &mut [Module], options: &Options, jobs: &Jobs) -> Result<Chosen> {
    let store = Arc::new(Store::new(&options.codegen));
    let (newest, producer) = Producer::newest(modules.iter().map(|it| (&*it.producer, &*it.bitcode)));
    let mut message = format!(
        "{} is LLVM bitcode from {producer}, but no libLLVM here can compile it",
        modules[newest].input
    );
    for candidate in library::candidates(&options.codegen, &producer, &store) {
        match try_candidate(&candidate, &producer, modules, options, &store, jobs) {
            Ok(llvm) => {
                let is_newer = header::major_version(&llvm.probed.producer) > producer.major_version();
                let note = (is_newer && !candidate.is_chosen_by_user).then(|| {
                    format!(
                        "the bitcode is from {producer}, but is compiled with the newer {}; {}",
                        llvm.path.display(),
                        producer.advice()
                    )
                });
                return Ok(Chosen { llvm, note });
            }
            Err(Refusal::Fatal(error)) => return Err(error),
            Err(Refusal::Unsuitable(problem)) => {
                message += &format!("\n  {}: {}", candidate.path.display(), problem.replace('\n', "\n  "));
            }
        }
    }
    Err(Error::new(ErrorKind::Codegen, format!("{message}\n  {}", producer.advice())))
}

fn try_candidate(
    candidate: &Candidate,
    producer: &Producer,
    modules: &mut [Module],
    options: &Options,
    store: &Arc<Store>,
    jobs: &Jobs,
) -> std::result::Result<Llvm, Refusal> {
    let path = candidate.path.display();
    let refusal = |failure: Failure| match failure.kind {
        FailureKind::Error => Refusal::Unsuitable(failure.to_string()),
        FailureKind::BadOption => Refusal::Fatal(Error::new(ErrorKind::Usage, format!("{path}: {failure}"))),
        FailureKind::Lost => {
            Refusal::Fatal(Error::new(ErrorKind::Codegen, format!("cannot use {path}: {failure}")))
        }
    };
    let mut llvm =
        Llvm::open(candidate.path.clone(), &options.codegen, store.clone(), jobs).map_err(refusal)?;
    let own = &llvm.probed.producer;
    if !candidate.is_chosen_by_user {
        // An LLVM can often parse a later one's bitcode, but passes over what is new in it.
        if header::major_version(own) < producer.major_version() {
            return Err(Refusal::Unsuitable(format!("{own} is older than the bitcode")));
        }
        if producer.vendor != Vendor::Upstream && *own != producer.name {
            return Err(Refusal::Unsuitable(format!("{own} is not the compiler's LLVM")));
        }
    }
    llvm.adopt().map_err(refusal)?;

    let cached: Vec<_> = modules.par_iter().map(|it| llvm.cached_summary(it)).collect();
    let mut missing: Vec<_> = (0..modules.len()).filter(|&it| cached[it].is_none()).collect();
    missing.sort_by_key(|&it| std::cmp::Reverse(modules[it].bitcode.len()));
    let summaries = jobs.map(&missing, |&it| {
        llvm.summarise(&modules[it]).map(|(summary, _)| summary).map_err(|failure| (it, failure))
    });
    let summaries = summaries.map_err(|mut failures| {
        let (module, failure) = failures.swap_remove(0);
        unreadable(&modules[module], failure, &llvm, refusal)
    })?;
    let summaries = missing.into_iter().zip(summaries.into_iter().map(Some));
    for (position, summary) in cached.into_iter().enumerate().chain(summaries) {
        summary.into_iter().for_each(|it| modules[position].summary = it);
    }

    if !options.codegen.arguments.is_empty()
        && let Some(option) = llvm.unknown_options().map_err(refusal)?.first()
    {
        let message = format!(
            "{path} has no option {option}; check its spelling. One that only ld.lld itself has, such as -fp-contract, \
             has to be given to the compiler instead"
        );
        return Err(Refusal::Fatal(Error::new(ErrorKind::Usage, message)));
    }
    Ok(llvm)
}

fn unreadable(
    module: &Module,
    failure: Failure,
    llvm: &Llvm,
    otherwise: impl Fn(Failure) -> Refusal,
) -> Refusal {
    // All development versions of one major version have one producer string.
    let is_own_bitcode = module.producer == llvm.probed.producer && !module.producer.ends_with("git");
    if failure.kind == FailureKind::Error && is_own_bitcode {
        let message = format!(
            "{}: the bitcode is damaged; compile it again\n  {}: {failure}",
            module.input,
            llvm.path.display()
        );
        return Refusal::Fatal(Error::new(ErrorKind::InvalidInput, message));
    }
    otherwise(Failure { cause: format!("cannot read {}: {}", module.input, failure.cause), ..failure })
}

//! Chooses the libLLVM for a link: the first candidate that suits the bitcode's producer, and reads it.
//!
//! Only a library's own answer rules it out. If a worker is lost, the link fails, since with another library
//! it would give other kernels.

use super::header;
use super::library::{self, Candidate, Origin};
use super::producer::{Producer, Vendor};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::bitcode::cache::Store;
use crate::bitcode::llvm::Llvm;
use crate::bitcode::llvm::pool::{Failure, FailureKind};
use crate::bitcode::program::graph::Module;
use rayon::prelude::*;
use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

/// Why a candidate is not the library of the link.
enum Refusal {
    /// The next one may do.
    Unsuitable(String),
    Fatal(Error),
}

type Attempt<T> = std::result::Result<T, Refusal>;

impl Refusal {
    fn of(library: &Path, failure: Failure) -> Self {
        let path = library.display();
        match failure.kind {
            FailureKind::Error => Self::Unsuitable(failure.to_string()),
            FailureKind::BadOption => Self::Fatal(Error::new(ErrorKind::Usage, format!("{path}: {failure}"))),
            FailureKind::Lost | FailureKind::Claimed => {
                Self::Fatal(Error::new(ErrorKind::Codegen, format!("cannot use {path}: {failure}")))
            }
        }
    }
}

pub struct Chosen {
    pub llvm: Llvm,
    /// Says so if the library is newer than the bitcode, and nobody asked for that.
    pub note: Option<String>,
}

/// Also fills in the modules' summaries.
pub fn run(modules: &mut [Module], options: &Options, jobs: &Jobs) -> Result<Chosen> {
    let store = Arc::new(Store::new(&options.codegen));
    let (newest, producer) = Producer::newest(modules);
    let mut problems = Vec::new();
    let mut advice = producer.advice();
    for candidate in library::candidates(&options.codegen, &producer, &store) {
        let candidate = match candidate {
            Ok(candidate) => candidate,
            Err(problem) => {
                problems.push(problem);
                continue;
            }
        };
        match try_candidate(&candidate, &producer, modules, options, &store, jobs) {
            Ok(llvm) => return Ok(Chosen { note: note_if_newer(&llvm, &candidate, &producer), llvm }),
            Err(Refusal::Fatal(error)) => return Err(error),
            Err(Refusal::Unsuitable(problem)) => {
                problems.push(format!("{}: {problem}", candidate.path.display()))
            }
        }
        if candidate.origin == Origin::Named {
            advice = format!(
                "--llvm or WILD_AMDGPU_LLVM names that one, so no other was tried; if you have none that suits, {advice}"
            );
        }
    }
    let input = &modules[newest].input;
    let mut message = format!("{input} is LLVM bitcode from {producer}, but no libLLVM here can compile it");
    for line in problems.iter().chain([&advice]) {
        message += &format!("\n  {}", line.replace('\n', "\n  "));
    }
    Err(Error::new(ErrorKind::Codegen, message))
}

/// Checks that a link below our parent process would compile with that compiler's own version of LLVM. The error
/// is a clause that says why not.
pub fn check_for_own_library(compiler: &Producer, options: &Options) -> std::result::Result<(), String> {
    let store = Arc::new(Store::new(&options.codegen));
    let jobs = Jobs::new(options, true);
    let advice = compiler.advice();
    for candidate in library::candidates(&options.codegen, compiler, &store).flatten() {
        let Ok(llvm) = Llvm::open(candidate.path, &options.codegen, store.clone(), &jobs) else { continue };
        let version = &llvm.probed.producer;
        // A distribution can add its package's revision to the compiler's version.
        let rest = compiler.name.strip_prefix(version);
        let is_same = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'));
        if is_same || candidate.origin == Origin::LoadedByCompiler {
            return Ok(());
        }
        if candidate.origin == Origin::Named || check_version(version, compiler).is_ok() {
            return Err(format!("clang has {compiler}, but the link would use {version}; {advice}"));
        }
    }
    Err(format!("the link would find no libLLVM for {compiler}; {advice}"))
}

fn note_if_newer(llvm: &Llvm, candidate: &Candidate, producer: &Producer) -> Option<String> {
    let is_newer = header::major_version(&llvm.probed.producer) > producer.major_version();
    (is_newer && candidate.origin == Origin::Found).then(|| {
        let path = llvm.path.display();
        let advice = producer.advice();
        format!("the bitcode is from {producer}, but is compiled with the newer {path}; {advice}")
    })
}

fn try_candidate(
    candidate: &Candidate,
    producer: &Producer,
    modules: &mut [Module],
    options: &Options,
    store: &Arc<Store>,
    jobs: &Jobs,
) -> Attempt<Llvm> {
    let refusal = |failure| Refusal::of(&candidate.path, failure);
    let mut llvm =
        Llvm::open(candidate.path.clone(), &options.codegen, store.clone(), jobs).map_err(refusal)?;
    if candidate.origin == Origin::Found {
        check_version(&llvm.probed.producer, producer)?;
    }
    llvm.adopt().map_err(refusal)?;
    summarise(&llvm, modules, jobs)?;

    if !options.codegen.arguments.is_empty()
        && let Some(option) = llvm.unknown_options().map_err(refusal)?.first()
    {
        let message = format!(
            "{} has no option {option}; check its spelling. One that only ld.lld itself has, such as -fp-contract, \
             has to be given to the compiler instead",
            candidate.path.display()
        );
        return Err(Refusal::Fatal(Error::new(ErrorKind::Usage, message)));
    }
    Ok(llvm)
}

/// `own` is the library's producer string.
fn check_version(own: &str, producer: &Producer) -> Attempt<()> {
    // An LLVM can often parse a later one's bitcode, but passes over what is new in it.
    if header::major_version(own) < producer.major_version() {
        return Err(Refusal::Unsuitable(format!("{own} is older than the bitcode")));
    }
    if producer.vendor != Vendor::Upstream && own != producer.name {
        return Err(Refusal::Unsuitable(format!("{own} is not the compiler's LLVM")));
    }
    Ok(())
}

/// Gives each module its summary, from the cache or from a worker.
fn summarise(llvm: &Llvm, modules: &mut [Module], jobs: &Jobs) -> Attempt<()> {
    let cached: Vec<_> = modules.par_iter().map(|module| llvm.cached_summary(module)).collect();
    let mut missing = Vec::new();
    for (index, summary) in cached.into_iter().enumerate() {
        match summary {
            Some(summary) => modules[index].summary = summary,
            None => missing.push(index),
        }
    }

    missing.sort_by_key(|&index| Reverse(modules[index].bitcode.len()));
    let computed = jobs.map(&missing, |&index| {
        let module = &modules[index];
        // Another link may be reading the same module, or may have done so since we looked.
        let _claim = llvm.store.claim(&llvm.key("summary", module.hash.as_bytes()))?;
        if let Some(summary) = llvm.cached_summary(module) {
            return Some(Ok(summary));
        }
        Some(match llvm.summarise(module) {
            Ok((summary, _)) => Ok(summary),
            Err(failure) => Err(unreadable(module, failure, llvm)),
        })
    });
    let computed = computed.map_err(|mut refusals| refusals.swap_remove(0))?;
    for (index, summary) in missing.into_iter().zip(computed) {
        modules[index].summary = summary;
    }
    Ok(())
}

fn unreadable(module: &Module, failure: Failure, llvm: &Llvm) -> Refusal {
    // All development versions of one major version have one producer string.
    let is_own_bitcode = module.producer == llvm.probed.producer && !module.producer.ends_with("git");
    if failure.kind == FailureKind::Error && is_own_bitcode {
        let input = &module.input;
        let path = llvm.path.display();
        let message = format!("{input}: the bitcode is damaged; compile it again\n  {path}: {failure}");
        return Refusal::Fatal(Error::new(ErrorKind::InvalidInput, message));
    }
    let cause = format!("cannot read {}: {}", module.input, failure.cause);
    Refusal::of(&llvm.path, Failure { cause, ..failure })
}

//! Turns a link's bitcode into objects. `docs/bitcode.md` describes the stages.

mod build;
mod cache;
mod llvm;
mod messages;
mod plan;
mod program;
mod split;

pub use llvm::library::{candidates as libraries, used_by_program};
pub use messages::Messages;
pub use split::UnitObject;

use crate::analysis::input::Object;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::InputId;
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::base::phase;
use cache::Store;
use libwild::hook::Link;
use llvm::{Llvm, header, library};
use program::graph::{Graph, Module};
use program::{resolve, stub};
use rayon::prelude::*;
use std::path::PathBuf;
use std::sync::Arc;

pub struct BitcodeFile<'a> {
    pub id: InputId,
    /// As the command line or an archive names it.
    pub name: String,
    pub data: &'a [u8],
}

/// The summarised modules of a link, and the LLVM that reads them.
pub struct Program {
    llvm: Llvm,
    modules: Vec<Module>,
}

pub struct Resolution<'a> {
    graph: Graph<'a>,
    /// The inputs that are part of the link, in order. An archive member that nothing needs is not.
    pub linked: Vec<InputId>,
}

pub fn summarise(files: Vec<BitcodeFile>, options: &Options, jobs: &Jobs) -> Result<Program> {
    phase!("Summarise bitcode");
    let mut modules = read_modules(files, options)?;
    let store = Arc::new(Store::new(&options.codegen));
    let (mut culprit, mut rejected) = (0, Vec::new());
    for path in library::candidates(&options.codegen) {
        let llvm = Llvm::open(path.clone(), &options.codegen, store.clone(), jobs);
        let summarised = llvm.and_then(|llvm| {
            match check_age(&llvm, &modules, options).and_then(|()| summarise_with(&llvm, &mut modules, jobs))
            {
                Ok(()) => Ok(llvm),
                Err((module, problem)) => {
                    culprit = module;
                    Err(problem)
                }
            }
        });
        match summarised {
            Ok(llvm) => return Ok(Program { llvm, modules }),
            Err(problem) => rejected.push((path, problem)),
        }
    }
    Err(Error::new(ErrorKind::Codegen, describe_rejections(&rejected, &modules[culprit])))
}

impl Program {
    /// For each module, an object with its symbols and no contents.
    pub fn stubs(&self) -> Vec<(InputId, Vec<u8>)> {
        self.modules.par_iter().map(|it| (it.id, stub::write(&it.summary))).collect()
    }

    /// `link` has the stubs in the modules' places, and `object` gives any other of its inputs.
    pub fn read_resolution<'o, 'data: 'o>(
        &self,
        link: &Link,
        object: impl Fn(InputId) -> &'o Object<'data>,
        options: &Options,
    ) -> Result<Resolution<'_>> {
        let graph = resolve::run(link, &self.modules, object, options)?;
        Ok(Resolution { graph, linked: link.objects().map(|it| link.input(it)).collect() })
    }

    /// The objects come in the order of their places. There are none to link if the options asked for
    /// assembly or bitcode, which has then been written.
    pub fn compile(
        &self,
        resolution: &Resolution,
        options: &Options,
        jobs: &Jobs,
        messages: &mut Messages,
    ) -> Result<Option<Vec<UnitObject>>> {
        let outcome = split::link(&resolution.graph, &self.llvm, options, jobs, messages);
        messages.warnings.extend(self.llvm.pool.take_warnings().into_iter().chain(self.llvm.store.finish()));
        outcome
    }
}

fn describe_rejections(rejected: &[(PathBuf, String)], module: &Module) -> String {
    let producer =
        header::read(&module.bitcode).and_then(|it| it.producer).unwrap_or_else(|| "an unknown LLVM".into());
    let mut message =
        format!("{} is LLVM bitcode from {producer}, but no libLLVM here can compile it", module.input);
    for (path, problem) in rejected {
        message += &format!("\n  {}: {}", path.display(), problem.replace('\n', "\n  "));
    }
    let wanted = "the libLLVM of the compiler that wrote it: libllvmN from Debian or conda-forge, or for ROCm, rocm-llvm-python from PyPI";
    message + &format!("\n  install {wanted}; --llvm=PATH or {} names a library", library::VARIABLE)
}

/// Whether a libLLVM has object linking, or else why it cannot be used.
pub fn probe(library: PathBuf, options: &Options) -> std::result::Result<bool, String> {
    let store = Arc::new(Store::new(&options.codegen));
    Ok(Llvm::open(library, &options.codegen, store, &Jobs::new(options, true))?.has_object_linking)
}

/// The modules are copied, so that what is compiled is what was hashed, whatever happens to the files.
fn read_modules(files: Vec<BitcodeFile>, options: &Options) -> Result<Vec<Module>> {
    let read = |BitcodeFile { id, name, data }| match header::read(data) {
        None => Err(format!("{name}: the bitcode is cut short or damaged; compile it again")),
        Some(header::Header { triple: Some(triple), .. })
            if !triple.is_empty() && !triple.starts_with("amdg") =>
        {
            Err(format!(
                "{name}: this is bitcode for {triple}; wild-amdgpu links device code only, so give host code to ld.lld"
            ))
        }
        Some(_) => {
            let bitcode = data.to_vec();
            Ok(Module {
                input: name.to_string(),
                id,
                hash: blake3::hash(&bitcode),
                bitcode,
                summary: Default::default(),
            })
        }
    };
    let modules: Vec<_> = files.into_par_iter().map(read).collect();
    Error::unless_empty(
        ErrorKind::InvalidInput,
        options.describe(modules.iter().filter_map(|it| it.as_ref().err()), String::clone),
    )?;
    Ok(modules.into_iter().flatten().collect())
}

/// An LLVM can often parse a later one's bitcode, but passes over what is new in it. Only a user can
/// choose that.
fn check_age(llvm: &Llvm, modules: &[Module], options: &Options) -> std::result::Result<(), (usize, String)> {
    let Some(own) = llvm.major_version.filter(|_| library::named(&options.codegen).is_none()) else {
        return Ok(());
    };
    match modules.par_iter().position_first(|it| header::major_version(&it.bitcode) > Some(own)) {
        Some(newer) => Err((newer, format!("LLVM {own} is older than the bitcode"))),
        None => Ok(()),
    }
}

/// The error has the position of a module that this LLVM cannot read, and the reason.
fn summarise_with(
    llvm: &Llvm,
    modules: &mut [Module],
    jobs: &Jobs,
) -> std::result::Result<(), (usize, String)> {
    let cached = modules
        .par_iter_mut()
        .enumerate()
        .map(|(position, it)| (position, llvm.cached_summary(&it.hash).map(|summary| it.summary = summary)));
    let missing: Vec<_> = cached.filter(|(_, hit)| hit.is_none()).map(|(position, _)| position).collect();
    let summaries = jobs.map(&missing, |&position| {
        let module = &modules[position];
        llvm.summarise(&module.bitcode, &module.hash, &module.input)
            .map_err(|failure| (position, format!("cannot read {}: {failure}", module.input)))
    });
    for (position, summary) in missing.iter().zip(summaries.map_err(|mut failures| failures.swap_remove(0))?)
    {
        modules[*position].summary = summary;
    }
    Ok(())
}

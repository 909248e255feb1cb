//! Turns a link's bitcode into objects. `docs/bitcode.md` describes the stages.
//!
//! ```text
//! program/   summaries, stubs and the resolved graph
//! plan/      which definitions go into which unit
//! text/      each module's text, cut into definitions and hashed; each unit's text and key
//! llvm/      finding a library; workers, their pool and their protocol
//! cache/     the entries, their folders and eviction
//! compile/   the schedule, promises and their check, and why a unit was compiled
//! ```

mod cache;
mod compile;
mod llvm;
mod messages;
mod plan;
mod program;
mod text;

pub use cache::Folder as CacheFolder;
pub use compile::UnitObject;
pub use llvm::choose::check_for_own_library;
pub use llvm::library::used_by_program;
pub use llvm::producer::Producer;

use crate::analysis::input::Object;
use crate::base::codegen::Emit;
use crate::base::diagnostics::{self, Diagnostics};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::InputId;
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::base::phase;
use crate::elf::descriptor;
use crate::elf::file::ObjectFile;
use cache::Store;
use libwild::hook::Link;
use llvm::choose::{self, Chosen};
use llvm::{Llvm, header, library};
use program::graph::{Graph, Module};
use program::{resolve, stub, target};
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct BitcodeFile<'a> {
    pub id: InputId,
    /// As the command line or an archive names it.
    pub name: String,
    pub data: &'a [u8],
}

/// The summarised modules of a link, and the LLVM that reads them.
pub struct Bitcode {
    chosen: Chosen,
    modules: Vec<Module>,
}

pub struct Resolution<'a> {
    graph: Graph<'a>,
    /// The inputs that are part of the link, in order. An archive member that nothing needs is not.
    pub linked: Vec<InputId>,
}

pub fn summarise(files: Vec<BitcodeFile>, options: &Options, jobs: &Jobs) -> Result<Bitcode> {
    phase!("Summarise bitcode");
    llvm::profile::check(&options.codegen.profiles)?;
    let mut modules = Vec::new();
    let mut problems = Vec::new();
    for outcome in files.into_par_iter().map(read_module).collect::<Vec<_>>() {
        match outcome {
            Ok(module) => modules.push(module),
            Err(problem) => problems.push(problem),
        }
    }
    Error::unless_empty(ErrorKind::InvalidInput, options.describe(problems, |problem| problem))?;
    let chosen = choose::run(&mut modules, options, jobs)?;
    Ok(Bitcode { chosen, modules })
}

fn read_module(BitcodeFile { id, name, data }: BitcodeFile) -> std::result::Result<Module, String> {
    let Some(header) = header::read(data) else {
        return Err(format!("{name}: the bitcode is cut short or damaged; compile it again"));
    };
    if let Some(triple) = header.triple.filter(|triple| !triple.is_empty() && !triple.starts_with("amdg")) {
        return Err(format!(
            "{name}: this is bitcode for {triple}; wild-amdgpu links device code only, so give host code to ld.lld"
        ));
    }
    let bitcode = data.to_vec();
    Ok(Module {
        input: name,
        id,
        producer: header.producer.unwrap_or_default(),
        hash: blake3::hash(&bitcode),
        bitcode,
        summary: Default::default(),
    })
}

impl Bitcode {
    /// What the modules are for, if they agree.
    pub fn target_id(&self, options: &Options) -> Option<String> {
        Some(target::agree(&self.modules.iter().collect::<Vec<_>>(), &options.codegen).ok()?.id())
    }

    /// For each module, an object with its symbols and no contents.
    pub fn stubs(&self) -> Vec<(InputId, Vec<u8>)> {
        self.modules.par_iter().map(|module| (module.id, stub::write(&module.summary))).collect()
    }

    /// `link` has the stubs in the modules' places, and `object` gives any other of its inputs.
    pub fn read_resolution<'o, 'data: 'o>(
        &self,
        link: &Link,
        object: impl Fn(InputId) -> &'o Object<'data>,
        options: &Options,
    ) -> Result<Resolution<'_>> {
        let mut graph = resolve::run(link, &self.modules, object, options)?;
        graph.needs_whole_program =
            graph.needs_whole_program.take().or_else(|| plan::openmp::obstacle(&graph));
        graph.has_placeholders = options.codegen.emit != Emit::Bitcode;
        Ok(Resolution { graph, linked: link.objects().map(|object| link.input(object)).collect() })
    }

    /// The objects come in the order of their places. There are none to link if the options asked for
    /// assembly or bitcode, which has then been written.
    pub fn compile(
        &self,
        resolution: &Resolution,
        options: &Options,
        jobs: &Jobs,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Vec<UnitObject>>> {
        let Chosen { llvm, note } = &self.chosen;
        let outcome = compile::run(&resolution.graph, llvm, options, jobs, diagnostics);
        diagnostics.warn_all(llvm.pool.take_warnings());
        llvm.store.finish(diagnostics);
        if let Some(note) = note
            && diagnostics.count(diagnostics::Kind::UnitCompiled) != 0
        {
            diagnostics.note(note);
        }
        let objects = outcome?;
        for object in objects.iter().flatten() {
            list_open_kernels(object, diagnostics);
        }
        Ok(objects)
    }
}

fn list_open_kernels(object: &UnitObject, diagnostics: &Diagnostics) {
    if object.unit.open_reason.is_some()
        && let Ok(file) = ObjectFile::parse(&object.code)
    {
        for (symbol, _) in file.all_symbols() {
            if let Some(kernel) = file.symbol_name(symbol).strip_suffix(descriptor::SUFFIX)
                && file.section_of(symbol).is_some()
            {
                diagnostics.add(diagnostics::Kind::OpenKernel, String::from_utf8_lossy(kernel));
            }
        }
    }
}

/// The libraries that a link would try for the bitcode of some compiler.
pub fn libraries(producer: &Producer, options: &Options) -> Vec<PathBuf> {
    let store = Store::new(&options.codegen);
    library::candidates(&options.codegen, producer, &store)
        .flatten()
        .map(|candidate| candidate.path)
        .collect()
}

/// What a library calls itself, such as `LLVM22.1.8`, or else why a worker cannot use it.
pub fn version_of(library: &Path, options: &Options) -> std::result::Result<String, String> {
    let store = Arc::new(Store::new(&options.codegen));
    match Llvm::open(library.to_owned(), &options.codegen, store, &Jobs::new(options, true)) {
        Ok(llvm) => Ok(llvm.probed.producer),
        Err(failure) => Err(failure.to_string()),
    }
}

//! Turns a link's bitcode into objects. `docs/bitcode.md` describes the stages.
//!
//! Wild runs twice. The first time it gets a stub for each module, and only resolves symbols. The
//! units are planned and compiled from that, and the second time their objects take the modules'
//! places. Without a usable libLLVM, a code generator compiles each module whole, and one run will do.

mod build;
mod cache;
mod connection;
mod fallback;
mod graph;
mod header;
mod history;
mod library;
mod llvm;
mod messages;
mod origins;
mod plan;
mod pool;
mod progress;
mod promises;
mod protocol;
mod resolve;
mod split;
mod stub;
mod summary;
mod worker;

pub use library::{candidates as libraries, used_by_program};
pub use messages::Messages;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::jobs::Jobs;
use crate::base::options::Options;
use crate::base::phase;
use crate::base::units::{CompiledUnit, CompiledUnits};
use cache::Store;
use graph::Module;
use hashbrown::{HashMap, HashSet};
use libwild::hook::{Link, Member, Substitute};
use llvm::Llvm;
use rayon::prelude::*;
use split::Outcome;
use std::path::PathBuf;
use std::sync::Arc;

/// An object made from a unit.
struct Compiled {
    name: String,
    object: Vec<u8>,
    unit: CompiledUnit,
}

/// The bitcode of one link, across wild's runs.
#[derive(Default)]
pub struct Bitcode {
    stage: Stage,
    /// The libraries that won't do, with the reasons.
    rejected: Vec<(PathBuf, String)>,
    pub has_modules: bool,
    pub units: CompiledUnits,
    pub messages: Messages,
}

#[derive(Default)]
enum Stage {
    #[default]
    Unseen,
    /// Wild has the stubs.
    Resolving(Box<Resolving>),
    /// What each member is in the next run.
    Compiled(Vec<Substitute>),
    Linking,
}

struct Resolving {
    llvm: Llvm,
    modules: Vec<Module>,
    /// By member: the address of the bytes that wild reads for it, unless it is a shared library.
    addresses: Vec<Option<usize>>,
}

/// What is to happen after wild has resolved symbols.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// The objects are real, so the link goes on.
    Proceed,
    RunAgain,
    /// The options asked for assembly or bitcode, which has been written.
    Finish,
}

impl Bitcode {
    /// Says what wild is to read in place of each member.
    pub fn substitute(
        &mut self,
        members: &[Member],
        options: &Options,
        jobs: &Jobs,
    ) -> Result<Vec<Substitute>> {
        if let Stage::Compiled(substitutes) = std::mem::replace(&mut self.stage, Stage::Linking) {
            let changed =
                || Error::new(ErrorKind::Io, "an archive or a script changed during the link; link again");
            let fits =
                |(member, it): (&Member, &Substitute)| !member.is_ir || matches!(it, Substitute::Objects(_));
            let is_same_list =
                members.len() == substitutes.len() && members.iter().zip(&substitutes).all(fits);
            return if is_same_list { Ok(substitutes) } else { Err(changed()) };
        }
        phase!("Summarise bitcode");
        self.has_modules = true;
        let mut modules = read_modules(members, options)?;
        let store = Arc::new(Store::new(&options.codegen));
        let mut culprit = 0;
        let is_llvm_wanted =
            library::named(&options.codegen).is_some() || !fallback::is_named(&options.codegen);
        for path in is_llvm_wanted.then(|| library::candidates(&options.codegen)).into_iter().flatten() {
            if self.rejected.iter().any(|(rejected, _)| *rejected == path) {
                continue;
            }
            let llvm = Llvm::open(path.clone(), &options.codegen, store.clone(), jobs);
            let summarised = llvm.and_then(|llvm| {
                match check_age(&llvm, &modules, options).and_then(|()| summarise(&llvm, &mut modules, jobs))
                {
                    Ok(()) => Ok(llvm),
                    Err((module, problem)) => {
                        culprit = module;
                        Err(problem)
                    }
                }
            });
            match summarised {
                Ok(llvm) => return Ok(self.hand_out_stubs(llvm, modules, members)),
                Err(problem) => self.rejected.push((path, problem)),
            }
        }

        let no_llvm = self.describe_rejections(&modules[culprit]);
        // The user who names a library gets no other in silence, unless it only lacks object linking.
        let is_unusable =
            |(_, problem): &(PathBuf, String)| !problem.starts_with(split::LACKS_OBJECT_LINKING);
        if library::named(&options.codegen).is_some() && self.rejected.iter().any(is_unusable) {
            return Err(Error::new(ErrorKind::Codegen, no_llvm));
        }
        let objects = fallback::compile(
            &modules,
            options,
            jobs,
            &store,
            &mut self.messages,
            is_llvm_wanted.then_some(no_llvm),
        );
        self.messages.warnings.extend(store.finish());
        let mut objects = objects?.into_iter();
        Ok(members
            .iter()
            .map(|it| it.is_ir.then(|| objects.next()).flatten().map_or(Substitute::Same, Substitute::Object))
            .collect())
    }

    fn hand_out_stubs(&mut self, llvm: Llvm, modules: Vec<Module>, members: &[Member]) -> Vec<Substitute> {
        let mut substitutes: Vec<_> = members.iter().map(|_| Substitute::Same).collect();
        let is_relocatable = |data: &[u8]| data.get(16) == Some(&(object::elf::ET_REL.0 as u8));
        let mut addresses: Vec<_> =
            members.iter().map(|it| is_relocatable(it.data).then_some(it.data.as_ptr().addr())).collect();
        let stubs: Vec<_> = modules.par_iter().map(|it| stub::write(&it.summary)).collect();
        for (module, stub) in modules.iter().zip(stubs) {
            addresses[module.member] = Some(stub.as_ptr().addr());
            substitutes[module.member] = Substitute::Object(stub);
        }
        self.stage = Stage::Resolving(Box::new(Resolving { llvm, modules, addresses }));
        substitutes
    }

    /// Compiles the units, if this run of wild was on stubs.
    pub fn after_resolution(&mut self, link: &Link, options: &Options, jobs: &Jobs) -> Result<Next> {
        let Stage::Resolving(resolving) = std::mem::take(&mut self.stage) else { return Ok(Next::Proceed) };
        let Resolving { llvm, modules, addresses } = *resolving;
        let address_of = |object| link.object_data(object).as_ptr().addr();
        let by_address: HashMap<_, _> = modules.iter().map(|it| (addresses[it.member], it)).collect();
        let graph = resolve::run(link, |object| by_address.get(&Some(address_of(object))).copied(), options);
        let graph = graph.map_err(|problem| Error::new(ErrorKind::InvalidInput, problem))?;

        let outcome = split::link(&graph, &llvm, options, jobs, &mut self.messages);
        self.messages.warnings.extend(llvm.pool.take_warnings().into_iter().chain(llvm.store.finish()));
        let objects = match outcome? {
            Outcome::Objects(objects) => objects,
            Outcome::Emitted => return Ok(Next::Finish),
            Outcome::NeedsObjectLinking(problem) => {
                self.rejected.push((llvm.path, problem));
                return Ok(Next::RunAgain);
            }
        };
        // The next run gets just the archive members that this one chose.
        let loaded: HashSet<_> = link.objects().map(address_of).collect();
        let mut substitutes: Vec<_> = (addresses.iter())
            .map(|address| match address {
                None => Substitute::Same,
                Some(it) if loaded.contains(it) && !by_address.contains_key(address) => Substitute::Required,
                Some(_) => Substitute::Objects(Vec::new()),
            })
            .collect();
        for (member, Compiled { name, object, unit }) in objects {
            self.units.insert(object.as_ptr().addr(), unit);
            if let Substitute::Objects(list) = &mut substitutes[member] {
                list.push((name, object));
            }
        }
        self.stage = Stage::Compiled(substitutes);
        Ok(Next::RunAgain)
    }

    fn describe_rejections(&self, module: &Module) -> String {
        let producer = header::read(&module.bitcode)
            .and_then(|it| it.producer)
            .unwrap_or_else(|| "an unknown LLVM".into());
        let mut message =
            format!("{} is LLVM bitcode from {producer}, but no libLLVM here can compile it", module.input);
        for (path, problem) in &self.rejected {
            message += &format!("\n  {}: {}", path.display(), problem.replace('\n', "\n  "));
        }
        let wanted = match self.rejected.iter().any(|(_, it)| it.starts_with(split::LACKS_OBJECT_LINKING)) {
            true => {
                "libLLVM 23 or later, such as conda-forge's libllvm23, or link bitcode for all the device code"
            }
            false => {
                "the libLLVM of the compiler that wrote it: libllvmN from Debian or conda-forge, or for ROCm, rocm-llvm-python from PyPI"
            }
        };
        message + &format!("\n  install {wanted}; --llvm=PATH or {} names a library", library::VARIABLE)
    }
}

/// Whether a libLLVM has object linking, or else why it cannot be used.
pub fn probe(library: PathBuf, options: &Options) -> std::result::Result<bool, String> {
    let store = Arc::new(Store::new(&options.codegen));
    Ok(Llvm::open(library, &options.codegen, store, &Jobs::new(options, true))?.has_object_linking)
}

/// The modules are copied, so that what is compiled is what was hashed, whatever happens to the files.
fn read_modules(members: &[Member], options: &Options) -> Result<Vec<Module>> {
    let read = |(member, Member { name, data, .. }): (usize, &Member)| match header::read(data) {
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
                member,
                hash: blake3::hash(&bitcode),
                bitcode,
                summary: Default::default(),
            })
        }
    };
    let modules: Vec<_> = members.par_iter().enumerate().filter(|(_, it)| it.is_ir).map(read).collect();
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
fn summarise(llvm: &Llvm, modules: &mut [Module], jobs: &Jobs) -> std::result::Result<(), (usize, String)> {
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

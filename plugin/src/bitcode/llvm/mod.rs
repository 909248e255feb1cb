//! One libLLVM with the link's options: its workers, and the cache of what they have answered.

mod find;
mod identity;
pub mod options;
mod pool;
pub mod profile;
pub mod protocol;
mod texts;
mod worker;

pub use find::{choose, header, library, producer};
pub use pool::{Done, Failure};

use super::cache::Store;
use super::program::graph::Module;
use super::program::summary::ModuleSummary;
use super::text::ModuleText;
use crate::base::codegen::Codegen;
use crate::base::jobs::Jobs;
use blake3::Hash;
use pool::Pool;
use protocol::{ObjectLinking, Probe, Probed, REVISION, Setup, Summarise, Summarised, TryOptions};
use serde::Serialize;
use std::path::PathBuf;
use std::sync::Arc;
use texts::Texts;

pub struct Llvm {
    pub path: PathBuf,
    pub probed: Probed,
    /// How it compiles an open unit.
    pub object_linking: ObjectLinking,
    /// Covers the library's contents, and only those. It is zero until `adopt`, and without a cache.
    pub identity: [u8; blake3::OUT_LEN],
    /// Covers its options, and the files that they name.
    pub options_hash: [u8; blake3::OUT_LEN],
    pub store: Arc<Store>,
    pub pool: Pool,
    stamp: String,
    texts: Texts,
}

pub fn launched_workers(codegen: &Codegen, jobs: &Jobs) -> usize {
    codegen.jobs.map_or(jobs.limit(), std::num::NonZeroUsize::get)
}

impl Llvm {
    pub fn open(path: PathBuf, codegen: &Codegen, store: Arc<Store>, jobs: &Jobs) -> Result<Self, Failure> {
        let stamp = identity::stamp(&path).map_err(|cause| Failure::new(cause.to_string()))?;
        let setup = Setup { library: path.clone(), identity: None, options: codegen.arguments.clone() };
        let pool = Pool::new(setup, &codegen.launcher, jobs, launched_workers(codegen, jobs));
        let probed = store
            .memoise(&key(&("probe", &stamp)), || pool.run_here(Probe, "LLVM").map(|done| done.answer))?;
        let is_native = probed.abilities.has_object_linking && !codegen.avoids_native_object_linking;
        let options_hash = key(&(&codegen.arguments, options::hash_of_files(&codegen.arguments).as_bytes()));
        Ok(Self {
            path,
            probed,
            object_linking: if is_native { ObjectLinking::Native } else { ObjectLinking::Retrofit },
            identity: Default::default(),
            options_hash: *options_hash.as_bytes(),
            store,
            pool,
            stamp,
            texts: Texts::default(),
        })
    }

    /// Makes it ready to give keys, once it is known to be of the right version.
    fn adopt(&mut self) -> Result<(), Failure> {
        if self.store.is_in_use() {
            let hashed =
                self.store.memoise(&key(&("identity", &self.stamp)), || identity::of_contents(&self.path));
            self.identity = hashed.map_err(|cause| Failure::new(cause.to_string()))?;
        }
        Ok(())
    }

    /// A cache key for a step, which covers this linker, this LLVM and its options.
    pub fn key(&self, step: &str, inputs: &impl Serialize) -> Hash {
        key(&(&self.identity, &self.options_hash, step, inputs))
    }

    /// The options that LLVM lacks. It would ignore them in silence.
    fn unknown_options(&self) -> Result<Vec<String>, Failure> {
        self.store.memoise(&self.key("unknown options", &()), || {
            Ok(self.pool.run_here(TryOptions, "options")?.answer)
        })
    }

    fn cached_summary(&self, module: &Module) -> Option<ModuleSummary> {
        self.store.get_value(&self.key("summary", module.hash.as_bytes()))
    }

    /// Has a worker read a module, and stores both results.
    fn summarise(&self, module: &Module) -> Result<(ModuleSummary, Arc<ModuleText>), Failure> {
        let Summarised { summary, text } =
            self.pool.run_here(Summarise { bitcode: &module.bitcode }, &module.input)?.answer;
        self.store.put(&self.key("text", module.hash.as_bytes()), &text);
        if !summary.assembly_reads_files {
            self.store.put_value(&self.key("summary", module.hash.as_bytes()), &summary);
        }
        let text = Arc::new(postcard::from_bytes(&text).expect("a worker of this version wrote it"));
        self.texts.offer(module.hash, &text);
        Ok((summary, text))
    }

    pub fn text_of(&self, module: &Module) -> Result<Arc<ModuleText>, Failure> {
        self.texts.get_or_load(module.hash, || {
            match self.store.get_value(&self.key("text", module.hash.as_bytes())) {
                Some(text) => Ok(Arc::new(text)),
                None => Ok(self.summarise(module)?.1),
            }
        })
    }
}

/// A cache key that covers this linker.
pub fn key(inputs: &impl Serialize) -> Hash {
    blake3::hash(&protocol::encode(&(REVISION, inputs)))
}

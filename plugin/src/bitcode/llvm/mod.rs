//! One libLLVM with the link's options: its workers, and the cache of what they have answered.

pub mod connection;
pub mod header;
pub mod library;
mod pool;
pub mod protocol;
mod worker;

use crate::base::codegen::Codegen;
use crate::base::jobs::Jobs;
use crate::bitcode::cache::Store;
use crate::bitcode::program::summary::Summary;
use blake3::Hash;
use connection::{Done, Failure};
use pool::Pool;
use protocol::{Answer, Job, REVISION, Setup};
use serde::Serialize;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Llvm {
    pub path: PathBuf,
    pub identity: String,
    pub options: Vec<String>,
    pub store: Arc<Store>,
    pub has_object_linking: bool,
    pub major_version: Option<u32>,
    pub pool: Pool,
}

pub fn launched_workers(codegen: &Codegen, jobs: &Jobs) -> usize {
    codegen.jobs.map_or(jobs.limit(), std::num::NonZeroUsize::get)
}

impl Llvm {
    /// The error says why the library won't do.
    pub fn open(path: PathBuf, codegen: &Codegen, store: Arc<Store>, jobs: &Jobs) -> Result<Self, String> {
        let identity = library::identity(&path).map_err(|cause| cause.to_string())?;
        let options = codegen.arguments.clone();
        let pool = Pool::new(
            Setup { library: path.clone(), fingerprint: None, options: options.clone() },
            &codegen.launcher,
            jobs.granted(),
            launched_workers(codegen, jobs),
        );
        let mut llvm =
            Self { path, identity, options, store, has_object_linking: false, major_version: None, pool };
        let probe = || {
            let Done { answer, blob, .. } = llvm.pool.run_here(&Job::Probe, &[], "LLVM")?;
            Ok((matches!(answer, Answer::HasObjectLinking(true)), header::major_version(&blob)))
        };
        (llvm.has_object_linking, llvm.major_version) =
            llvm.store.memoise(&llvm.key("probe", &()), probe).map_err(|it: Failure| it.to_string())?;
        Ok(llvm)
    }

    /// A cache key for a step, which covers this linker, this LLVM and its options.
    pub fn key(&self, step: &str, inputs: &impl Serialize) -> Hash {
        blake3::hash(&protocol::encode(&(REVISION, &self.identity, &self.options, step, inputs)))
    }

    pub fn cached_summary(&self, hash: &Hash) -> Option<Summary> {
        self.store.get_value(&self.key("summary", hash.as_bytes()))
    }

    pub fn summarise(&self, bitcode: &[u8], hash: &Hash, input: &str) -> Result<Summary, Failure> {
        self.store.memoise(&self.key("summary", hash.as_bytes()), || {
            match self.pool.run_here(&Job::Summarise, &[bitcode], input)? {
                // This is how LLVM meets the debug information of another vendor's LLVM.
                Done { said, .. } if said.contains("ignoring invalid debug info") => {
                    Err(Failure::new("it would drop the debug information"))
                }
                Done { answer: Answer::Summary(summary), .. } => Ok(summary),
                _ => unreachable!("a summary was asked for"),
            }
        })
    }

    /// The options that LLVM's own list lacks. It would ignore them in silence.
    pub fn unknown_options(&self) -> Vec<String> {
        let find = || {
            let list =
                self.pool.run_here(&Job::ListOptions, &[], "options").map_or_else(|it| it.said, |it| it.said);
            let name = |option: &str| {
                option.trim_start().trim_start_matches('-').split(['=', ' ', '[']).next().map(str::to_owned)
            };
            let known: hashbrown::HashSet<_> = list.lines().map(name).collect();
            let options = self.options.iter().filter(|it| it.starts_with('-'));
            Ok::<_, std::convert::Infallible>(
                options.filter(|it| !known.contains(&name(it))).cloned().collect(),
            )
        };
        if self.options.is_empty() {
            return Vec::new();
        }
        let Ok(unknown) = self.store.memoise(&self.key("unknown options", &()), find);
        unknown
    }
}

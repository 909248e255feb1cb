//! One libLLVM with the link's options: its workers, and the cache of what they have answered.

use super::cache::Store;
use super::library;
use super::pool::{Done, Failure, Pool};
use super::protocol::{self, Answer, Job, REVISION, Setup};
use super::summary::Summary;
use crate::base::codegen::Codegen;
use blake3::Hash;
use serde::Serialize;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Llvm {
    pub path: PathBuf,
    pub identity: String,
    pub options: Vec<String>,
    pub store: Arc<Store>,
    pub has_object_linking: bool,
    pool: Pool,
}

impl Llvm {
    /// The error says why the library won't do.
    pub fn open(path: PathBuf, codegen: &Codegen, store: Arc<Store>) -> Result<Self, String> {
        let identity = library::identity(&path).map_err(|cause| cause.to_string())?;
        let options = [&codegen.arguments[..], &codegen.lto_arguments].concat();
        let pool = Pool::new(Setup { library: path.clone(), options: options.clone() });
        let mut llvm = Self { path, identity, options, store, has_object_linking: false, pool };
        let probe = || Ok(matches!(llvm.run(&Job::Probe, &[])?.answer, Answer::HasObjectLinking(true)));
        llvm.has_object_linking =
            llvm.store.memoise(&llvm.key("probe", &()), probe).map_err(|it: Failure| it.to_string())?;
        Ok(llvm)
    }

    /// A cache key for a step, which covers this linker, this LLVM and its options.
    pub fn key(&self, step: &str, inputs: &impl Serialize) -> Hash {
        blake3::hash(&protocol::encode(&(REVISION, &self.identity, &self.options, step, inputs)))
    }

    pub fn run(&self, job: &Job, blobs: &[&[u8]]) -> Result<Done, Failure> {
        self.pool.run(job, blobs)
    }

    pub fn cached_summary(&self, hash: &Hash) -> Option<Summary> {
        self.store.get_value(&self.key("summary", hash.as_bytes()))
    }

    pub fn summarise(&self, bitcode: &[u8], hash: &Hash) -> Result<Summary, Failure> {
        self.store.memoise(&self.key("summary", hash.as_bytes()), || {
            match self.run(&Job::Summarise, &[bitcode])? {
                // This is how LLVM meets the debug information of another vendor's LLVM.
                Done { said, .. } if said.contains("ignoring invalid debug info") => {
                    Err(Failure { cause: "it would drop the debug information".into(), said: String::new() })
                }
                Done { answer: Answer::Summary(summary), .. } => Ok(summary),
                _ => unreachable!("a summary was asked for"),
            }
        })
    }

    /// The options that LLVM's own list lacks. It would ignore them in silence.
    pub fn unknown_options(&self) -> Vec<String> {
        let find = || {
            let list = self.run(&Job::ListOptions, &[]).map_or_else(|it| it.said, |it| it.said);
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

//! Compiles each bitcode module on its own, in parallel, unless the cache has its object.

mod cache;
mod generator;
mod progress;

use crate::driver::jobs::Jobs;
use crate::driver::output;
use crate::error::{Error, ErrorKind, Result};
use crate::options::Options;
use cache::Store;
use generator::Generator;
use libwild::hook::Module;
use progress::Progress;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

const JOBSERVER_POLL: Duration = Duration::from_millis(20);

/// How LLVM bitcode inputs are compiled. Start from `Codegen::default()` and set `gpu`.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Codegen {
    /// The GPU, such as `gfx942`.
    pub gpu: Option<String>,
    /// Target features, such as `+xnack`.
    pub features: Vec<String>,
    /// The code generator's optimisation level, 0 to 3.
    pub opt_level: Option<u8>,
    /// `llc` from LLVM 23 or later, or a program with its command line. By default
    /// `WILD_AMDGPU_CODEGEN`, or one found on `PATH` or under `ROCM_PATH`.
    pub program: Option<PathBuf>,
    /// Further arguments for the program.
    pub arguments: Vec<String>,
    /// Where objects are kept for later links.
    pub cache: Cache,
    /// The size beyond which the objects that were used longest ago are removed.
    pub cache_bytes: u64,
    pub(crate) save_objects: bool,
    pub(crate) show_progress: bool,
}

/// Where compiled bitcode is cached.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Cache {
    /// `wild-amdgpu` in the user's cache folder.
    #[default]
    User,
    /// This folder, which is made if need be.
    Folder(PathBuf),
    /// Nowhere.
    Off,
}

impl Default for Codegen {
    fn default() -> Self {
        Self {
            gpu: None,
            features: Vec::new(),
            opt_level: None,
            program: None,
            arguments: Vec::new(),
            cache: Cache::default(),
            cache_bytes: 2 << 30,
            save_objects: false,
            show_progress: false,
        }
    }
}

pub fn compile(
    modules: &[Module],
    options: &Options,
    jobs: &Jobs,
    warn: &(dyn Fn(String) + Sync),
) -> Result<Vec<Vec<u8>>> {
    let codegen = &options.codegen;
    let generator = Generator::find(codegen).map_err(|problem| {
        Error::new(ErrorKind::Codegen, format!("{} is LLVM bitcode, but {problem}", modules[0].name))
    })?;
    let store = Store::new(codegen);
    let keys: Vec<_> = modules.iter().map(|module| generator.key(module.data)).collect();
    let objects: Vec<OnceLock<_>> =
        keys.iter().map(|key| store.get(key).map(Ok).map_or_else(OnceLock::new, OnceLock::from)).collect();

    // The largest go first, so that the link doesn't end up waiting for one of them alone.
    let mut missing: Vec<_> = (0..modules.len()).filter(|&index| objects[index].get().is_none()).collect();
    missing.sort_by_key(|&index| std::cmp::Reverse(modules[index].data.len()));
    let progress = Progress::new(missing.len(), codegen.show_progress);
    let cache_problem = OnceLock::new();
    run_in_parallel(&missing, jobs, |index| {
        let module = &modules[index];
        progress.start(&module.name);
        let object = generator.compile(module).map(|(object, remarks)| {
            if !remarks.is_empty() {
                warn(format!("{}: {remarks}", module.name));
            }
            if let Err(problem) = store.put(&keys[index], &object) {
                cache_problem.get_or_init(|| problem);
            }
            object
        });
        objects[index].get_or_init(|| object).is_ok()
    });
    drop(progress);
    if let Some(problem) = cache_problem.get() {
        warn(format!(
            "{problem}; the next link will compile the same bitcode again, unless --codegen-cache names a usable folder"
        ));
    }
    if !missing.is_empty() {
        store.trim();
    }

    let failures = objects.iter().filter_map(|object| object.get()?.as_ref().err());
    Error::unless_empty(ErrorKind::Codegen, options.describe(failures, String::clone))?;
    let objects: Vec<_> = objects.into_iter().filter_map(|object| object.into_inner()?.ok()).collect();
    if codegen.save_objects {
        for (index, object) in objects.iter().enumerate() {
            output::write_whole(&options.output.with_added_extension(format!("lto.{index}.o")), object)?;
        }
    }
    Ok(objects)
}

/// Starts no further work once `work` has returned false.
fn run_in_parallel(items: &[usize], jobs: &Jobs, work: impl Fn(usize) -> bool + Sync) {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let worker = |number: usize| {
        while next.load(Relaxed) < items.len() && !failed.load(Relaxed) {
            let Some(_permit) = jobs.try_permit(number) else {
                std::thread::sleep(JOBSERVER_POLL);
                continue;
            };
            if let Some(&item) = items.get(next.fetch_add(1, Relaxed)) {
                failed.fetch_or(!work(item), Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        for number in 1..jobs.limit().min(items.len()) {
            scope.spawn(move || worker(number));
        }
        worker(0);
    });
}

//! How much of the machine a link may use: `--threads`, make's jobserver, and the size of the link.

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::Options;
use jobserver::{Acquired, Client};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

const JOBSERVER_POLL: Duration = Duration::from_millis(20);

pub struct Jobs {
    requested: Option<usize>,
    /// `--codegen-jobs`, if the workers are on this machine.
    workers: Option<usize>,
    jobserver: Option<Client>,
    /// The size of wild's pool.
    threads: usize,
    /// One for each thread but the first, if there is a jobserver.
    tokens: Mutex<Vec<Acquired>>,
    takes_over_thread: bool,
}

/// Permission to run one more process.
struct Permit(#[expect(dead_code, reason = "dropping it returns the token")] Option<Acquired>);

impl Jobs {
    pub fn new(options: &Options, is_small: bool) -> Self {
        let mut jobs = Self {
            requested: options.threads,
            workers: options
                .codegen
                .jobs
                .filter(|_| options.codegen.launcher.is_empty())
                .map(NonZeroUsize::get),
            jobserver: options.jobserver.clone(),
            threads: 1,
            tokens: Mutex::default(),
            takes_over_thread: options.is_last_link,
        };
        let wanted = if is_small && options.threads.is_none() { 1 } else { jobs.limit() };
        jobs.threads = match &jobs.jobserver {
            None => wanted,
            Some(jobserver) => {
                let tokens: Vec<_> = (1..wanted).map_while(|_| jobserver.try_acquire().ok()?).collect();
                let threads = tokens.len() + 1;
                jobs.tokens = Mutex::new(tokens);
                threads
            }
        };
        jobs
    }

    pub fn limit(&self) -> usize {
        self.requested.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get))
    }

    /// The processes that can run here at once without asking the jobserver for more.
    pub fn granted(&self) -> usize {
        if self.jobserver.is_some() { self.threads } else { self.limit() }
    }

    /// Whether worker number `worker`, counting from zero, may start a process now. Wild's threads
    /// are idle while processes run, so their tokens count.
    fn try_permit(&self, worker: usize) -> Option<Permit> {
        match &self.jobserver {
            Some(jobserver) if worker >= self.threads => {
                jobserver.try_acquire().ok()?.map(|token| Permit(Some(token)))
            }
            _ => Some(Permit(None)),
        }
    }

    /// Runs `work`, which waits for a process of this machine, on as many items at once as the
    /// limits allow. It starts with the first item, and starts no more after a failure.
    pub fn map<T: Sync, R: Send + Sync, E: Send + Sync>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> std::result::Result<R, E> + Sync,
    ) -> std::result::Result<Vec<R>, Vec<E>> {
        map_with(self.workers.unwrap_or(self.limit()), |worker| self.try_permit(worker), items, work)
    }

    /// Runs `link` on a rayon pool of its own.
    pub fn run<T: Send>(&self, link: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(self.threads);
        let outcome = if self.takes_over_thread {
            // This saves starting a thread, but can be done only once in a process.
            builder.use_current_thread().build_global().map(|()| link())
        } else {
            builder.build_scoped(rayon::ThreadBuilder::run, |pool| pool.install(link))
        };
        outcome.map_err(|cause| {
            Error::new(
                ErrorKind::Io,
                format!("cannot start {} threads: {cause}; try --threads=1", self.threads),
            )
        })?
    }

    /// Returns the tokens to the jobserver.
    pub fn release(&self) {
        self.tokens.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

/// Each of `threads` threads takes the next item whenever it has a permit.
pub fn map_with<T: Sync, R: Send + Sync, E: Send + Sync, P>(
    threads: usize,
    try_permit: impl Fn(usize) -> Option<P> + Sync,
    items: &[T],
    work: impl Fn(&T) -> std::result::Result<R, E> + Sync,
) -> std::result::Result<Vec<R>, Vec<E>> {
    let outcomes: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let worker = |number: usize| {
        while next.load(Relaxed) < items.len() && !failed.load(Relaxed) {
            let Some(_permit) = try_permit(number) else {
                std::thread::sleep(JOBSERVER_POLL);
                continue;
            };
            let position = next.fetch_add(1, Relaxed);
            if let Some(item) = items.get(position) {
                failed.fetch_or(outcomes[position].get_or_init(|| work(item)).is_err(), Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        for number in 1..threads.min(items.len()) {
            scope.spawn(move || worker(number));
        }
        worker(0);
    });
    let outcomes = outcomes.into_iter().filter_map(OnceLock::into_inner);
    if failed.into_inner() {
        Err(outcomes.filter_map(std::result::Result::err).collect())
    } else {
        Ok(outcomes.filter_map(std::result::Result::ok).collect())
    }
}

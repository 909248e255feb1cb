//! How much of the machine a link may use: `--threads`, make's jobserver, the system's limits, and the size
//! of the link.

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::Options;
use crate::base::thread_limits::threads_that_fit;
use crate::base::work_queue;
use jobserver::{Acquired, Client};
use rayon::{ThreadBuilder, ThreadPoolBuildError, ThreadPoolBuilder};
use std::num::NonZeroUsize;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;

pub struct Jobs {
    requested_threads: Option<usize>,
    requested_workers: Option<usize>,
    /// The workers use other machines, so this one's cores don't limit them.
    has_launcher: bool,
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
            requested_threads: options.threads,
            requested_workers: options.codegen.jobs.map(NonZeroUsize::get),
            has_launcher: !options.codegen.launcher.is_empty(),
            jobserver: options.jobserver.clone(),
            threads: 1,
            tokens: Mutex::default(),
            takes_over_thread: options.is_last_link,
        };
        if !is_small || options.threads.is_some() {
            jobs.threads = threads_that_fit(jobs.limit());
        }
        if let Some(jobserver) = &jobs.jobserver {
            let tokens: Vec<_> = (1..jobs.threads).map_while(|_| jobserver.try_acquire().ok()?).collect();
            jobs.threads = tokens.len() + 1;
            jobs.tokens = Mutex::new(tokens);
        }
        jobs
    }

    pub fn limit(&self) -> usize {
        self.requested_threads.unwrap_or_else(cores)
    }

    /// The processes that can run here at once without asking the jobserver for more.
    pub fn granted(&self) -> usize {
        if self.jobserver.is_some() { self.threads } else { self.limit() }
    }

    /// The most workers to start on this machine.
    pub fn local_workers(&self) -> usize {
        self.requested_workers.filter(|_| !self.has_launcher).unwrap_or_else(|| self.limit())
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

    /// Runs `work`, which waits for a process of this machine, on as many items at once as the limits allow. It
    /// starts with the first item, and starts no more after a failure. An item for which `work` gives `None` is
    /// tried again later.
    pub fn map<T: Sync, R: Send + Sync, E: Send + Sync>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> Option<std::result::Result<R, E>> + Sync,
    ) -> std::result::Result<Vec<R>, Vec<E>> {
        let threads = threads_that_fit(self.local_workers().min(items.len()));
        work_queue::run(threads, |worker| self.try_permit(worker), items, work)
    }

    /// Runs `link` on a rayon pool of its own.
    pub fn run<T: Send>(&self, link: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let outcome = if self.takes_over_thread {
            start_global_pool(self.threads).map(|()| link())
        } else {
            let builder = ThreadPoolBuilder::new().num_threads(self.threads);
            builder.build_scoped(ThreadBuilder::run, |pool| pool.install(link))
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

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// Makes this thread one of a pool of up to `wanted`. That saves starting a thread, but can be tried only once
/// in a process, so the other threads are started first and the pool gets as many as there are.
fn start_global_pool(wanted: usize) -> std::result::Result<(), ThreadPoolBuildError> {
    let mut waiting = Vec::new();
    for _ in 1..wanted {
        let (sender, receiver) = mpsc::channel();
        if thread::Builder::new().spawn(move || receiver.recv().map(ThreadBuilder::run)).is_err() {
            // The workers need room too. A thread ends when its channel closes.
            waiting.truncate(waiting.len() / 4);
            break;
        }
        waiting.push(sender);
    }
    let builder = ThreadPoolBuilder::new().num_threads(waiting.len() + 1).use_current_thread();
    let hand_over = |thread: ThreadBuilder| {
        waiting[thread.index() - 1].send(thread).map_err(|_| std::io::ErrorKind::BrokenPipe.into())
    };
    builder.spawn_handler(hand_over).build_global()
}

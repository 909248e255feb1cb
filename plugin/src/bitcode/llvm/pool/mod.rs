//! The worker processes of one link. They start when a job needs one, and end with the link.
//!
//! With a launcher, a job takes whichever worker is ready first, so one that waits in a cluster's
//! queue holds nothing up. A job whose worker is lost goes to another, and at last runs here.

mod connection;
mod machine_limits;
mod seats;

pub use connection::{Done, Failure, FailureKind};

use super::identity;
use super::protocol::{self, Job, Request, Setup};
use crate::base::jobs::{self, Jobs};
use connection::{Connection, Process};
use machine_limits::MemoryBudget;
use seats::Seats;
use serde::de::DeserializeOwned;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// How often a job is sent through the launcher before it runs here.
const LAUNCHED_TRIES: usize = 2;
/// If the launcher has given no worker at all for this long, jobs run here until it does.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// If there is no room for even one worker, the link waits this long for the build's other processes to end.
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_secs(20);
const POLL_FOR_ROOM: Duration = Duration::from_millis(100);

pub struct Pool {
    setup: Setup,
    launcher: Vec<String>,
    seats: Option<Seats>,
    most_launched: usize,
    /// The library's, for the launched workers to check theirs against.
    identity: Arc<OnceLock<[u8; blake3::OUT_LEN]>>,
    /// It is read when the first job runs here, so a warm link never reads it.
    memory: OnceLock<MemoryBudget>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    local: Workers,
    /// It falls when a worker cannot be started.
    most_local: usize,
    launched: Workers,
    /// Launches whose worker has not answered yet, and the jobs that wait for one.
    starting: usize,
    waiting: usize,
    first_launch: Option<Instant>,
    /// A launch has failed, so no more are tried.
    is_launcher_broken: bool,
    processes: Vec<Process>,
    warnings: Vec<String>,
    is_over: bool,
}

#[derive(Default)]
struct Workers {
    idle: Vec<Connection>,
    busy: usize,
    /// What the busy ones are expected to need.
    reserved_bytes: u64,
}

/// A request that is ready to be sent, more than once if a worker is lost.
struct Message<'a> {
    bytes: Vec<u8>,
    /// These two name it in `--time-trace`.
    step: &'static str,
    subject: &'a str,
    spoils_worker: bool,
}

impl<'a> Message<'a> {
    fn new<'r, R: Request<'r>>(request: R, subject: &'a str) -> Self {
        let job = request.into();
        let spoils_worker = matches!(job, Job::TryOptions(_));
        Self { bytes: protocol::encode(&job), step: R::STEP, subject, spoils_worker }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, Duration::from_secs(1)).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Starts a process, and lists it so that the end of the link can stop it.
    fn connect(&self, launcher: &[String], setup: &Setup) -> Result<Connection, Failure> {
        let mut state = self.lock();
        if state.is_over {
            return Err(Failure::lost("the link is over"));
        }
        let mut connection = Connection::spawn(launcher, state.processes.len() + 1)?;
        state.processes.push(connection.process.clone());
        drop(state);
        connection.greet(setup).inspect_err(|_| connection.process.terminate())?;
        Ok(connection)
    }
}

impl Pool {
    /// Without a launcher, the callers' threads limit the workers, as do memory and file descriptors.
    pub fn new(setup: Setup, launcher: &[String], jobs: &Jobs, most_launched: usize) -> Self {
        let most_local = if launcher.is_empty() { usize::MAX } else { jobs.granted() };
        let most_local = most_local.min(machine_limits::workers_for_descriptors());
        let state = Mutex::new(State { most_local, ..State::default() });
        Self {
            setup,
            launcher: launcher.into(),
            seats: Seats::of_build(jobs::cores().max(jobs.local_workers())),
            most_launched,
            identity: Arc::default(),
            memory: OnceLock::new(),
            shared: Arc::new(Shared { state, changed: Condvar::new() }),
        }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.lock().warnings)
    }

    /// Runs a job on this machine. `subject` names it in `--time-trace`.
    pub fn run_here<'r, R: Request<'r>>(
        &self,
        request: R,
        subject: &str,
    ) -> Result<Done<R::Answer>, Failure> {
        self.send_here(&Message::new(request, subject))
    }

    fn send_here<Answer: DeserializeOwned>(&self, message: &Message) -> Result<Done<Answer>, Failure> {
        let budget = self.memory.get_or_init(MemoryBudget::read);
        let bytes = MemoryBudget::for_job(message.bytes.len());
        let mut waited_for_room = Duration::ZERO;
        loop {
            let mut state = self.shared.lock();
            while state.local.busy >= state.most_local
                || state.local.busy != 0 && !budget.allows(state.local.reserved_bytes + bytes)
            {
                state = self.shared.wait(state);
            }
            state.local.busy += 1;
            state.local.reserved_bytes += bytes;
            drop(state);

            let seat = self.seats.as_ref().and_then(|seats| seats.take(bytes, budget));
            let idle = self.shared.lock().local.idle.pop();
            let connection = idle.map_or_else(|| self.shared.connect(&[], &self.setup), Ok);
            if let Err(failure) = &connection {
                // The system may have no room for another process. If there are others, the job waits for them.
                let mut state = self.shared.lock();
                let others = state.local.busy - 1 + state.local.idle.len();
                let waits_for_room =
                    others == 0 && is_lack_of_room(failure) && waited_for_room < LONGEST_WAIT_FOR_ROOM;
                if others != 0 || waits_for_room {
                    state.most_local = state.most_local.min(others.max(1));
                    state.local.busy -= 1;
                    state.local.reserved_bytes -= bytes;
                    self.shared.changed.notify_all();
                    drop((state, seat));
                    if waits_for_room {
                        std::thread::sleep(POLL_FOR_ROOM);
                        waited_for_room += POLL_FOR_ROOM;
                    }
                    continue;
                }
            }
            let outcome = self.exchange(connection, |state| &mut state.local, message);
            self.shared.lock().local.reserved_bytes -= bytes;
            self.shared.changed.notify_all();
            return outcome;
        }
    }

    /// Runs a job through the launcher, if there is one.
    pub fn run_anywhere<'r, R: Request<'r>>(
        &self,
        request: R,
        subject: &str,
    ) -> Result<Done<R::Answer>, Failure> {
        let message = Message::new(request, subject);
        for connection in (0..LAUNCHED_TRIES).map_while(|_| self.launched_worker()) {
            match self.exchange(Ok(connection), |state| &mut state.launched, &message) {
                Err(failure) if failure.kind == FailureKind::Lost => {
                    let warning = format!(
                        "a worker started by {} was lost, so {subject} is compiled elsewhere: {failure}",
                        self.launcher[0]
                    );
                    self.shared.lock().warnings.push(warning);
                }
                outcome => return outcome,
            }
        }
        self.send_here(&message)
    }

    /// The worker has been counted as busy. It is idle again afterwards, unless the job failed.
    fn exchange<Answer: DeserializeOwned>(
        &self,
        connection: Result<Connection, Failure>,
        workers: fn(&mut State) -> &mut Workers,
        message: &Message,
    ) -> Result<Done<Answer>, Failure> {
        let &Message { step, subject, .. } = message;
        let outcome = connection.and_then(|mut connection| {
            let _span = tracing::debug_span!("job", worker = connection.number, step, subject).entered();
            connection.exchange(&message.bytes).map(|done| (connection, done))
        });
        let mut state = self.shared.lock();
        workers(&mut state).busy -= 1;
        self.shared.changed.notify_all();
        outcome.map(|(connection, done)| {
            if !message.spoils_worker {
                workers(&mut state).idle.push(connection);
            }
            done
        })
    }

    /// `None` if there is no prospect of one.
    fn launched_worker(&self) -> Option<Connection> {
        let mut state = self.shared.lock();
        state.waiting += 1;
        let connection = loop {
            if let Some(connection) = state.launched.idle.pop() {
                state.launched.busy += 1;
                break Some(connection);
            }
            let may_launch = !self.launcher.is_empty() && !state.is_launcher_broken;
            if may_launch
                && state.starting < state.waiting
                && state.starting + state.launched.busy < self.most_launched
            {
                state.first_launch.get_or_insert_with(Instant::now);
                // Without room for another thread, the job waits for a worker that there is, or runs here.
                state.starting += usize::from(self.launch().is_ok());
            }
            let is_overdue = state.first_launch.is_some_and(|launch| launch.elapsed() > LONGEST_WAIT);
            if state.launched.busy == 0 && (state.starting == 0 || is_overdue) {
                break None;
            }
            state = self.shared.wait(state);
        };
        state.waiting -= 1;
        connection
    }

    /// The thread stays until the link is over, since its launcher is told to end when it does.
    fn launch(&self) -> std::io::Result<()> {
        let shared = self.shared.clone();
        let launcher = self.launcher.clone();
        let mut setup = self.setup.clone();
        let identity = self.identity.clone();
        std::thread::Builder::new().spawn(move || {
            setup.identity =
                Some(*identity.get_or_init(|| identity::of_contents(&setup.library).unwrap_or_default()));
            let connection = shared.connect(&launcher, &setup);
            let mut state = shared.lock();
            state.starting -= 1;
            match connection {
                Ok(connection) if !state.is_over => state.launched.idle.push(connection),
                Err(failure) if !state.is_over && !std::mem::replace(&mut state.is_launcher_broken, true) => {
                    let warning = format!(
                        "--codegen-launcher gave no usable worker, so the units are compiled by the other workers, or here: {failure}"
                    );
                    state.warnings.push(warning);
                }
                _ => {}
            }
            shared.changed.notify_all();
            while !state.is_over {
                state = shared.wait(state);
            }
        })?;
        Ok(())
    }
}

/// Whether a limit on processes kept us from starting a worker, or the worker from starting its thread.
fn is_lack_of_room(failure: &Failure) -> bool {
    failure.to_string().contains(&std::io::Error::from_raw_os_error(libc::EAGAIN).to_string())
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.is_over = true;
        // A worker ends when its pipe closes. A launcher that is still in the queue has to be told.
        let answering: Vec<_> =
            [std::mem::take(&mut state.local.idle), std::mem::take(&mut state.launched.idle)]
                .into_iter()
                .flatten()
                .map(|worker| worker.number)
                .collect();
        let processes = std::mem::take(&mut state.processes);
        let since = Instant::now();
        for (number, process) in (1..).zip(&processes) {
            if !answering.contains(&number) {
                process.terminate();
            }
        }
        for process in &processes {
            let _ = process.reap(since);
        }
        self.shared.changed.notify_all();
    }
}

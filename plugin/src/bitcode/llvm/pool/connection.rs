//! The linker's end of the pipes to one worker, on this machine or behind a launcher.

use crate::base::files;
use crate::base::text::text;
use crate::bitcode::llvm::protocol::{self, REVISION, Reply, Setup, WORKER_ARGUMENT};
use crate::bitcode::llvm::worker;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader, BufWriter, Read as _, Seek as _};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A launcher needs a moment to cancel its job, before it is killed.
const GRACE: Duration = Duration::from_secs(5);
const EXIT_POLL: Duration = Duration::from_millis(2);

/// What a job gave.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Done<Answer> {
    pub answer: Answer,
    /// LLVM's warnings and remarks.
    pub diagnostics: String,
}

/// Why a job gave nothing.
pub struct Failure {
    pub cause: String,
    /// What LLVM or the launcher printed.
    pub diagnostics: String,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// LLVM's own answer to the job, even where it gives that by exiting.
    Error,
    BadOption,
    /// The worker could not be started, was killed or crashed, which says nothing about the job.
    Lost,
    /// The job was not sent, because another link is doing it. Its result will be in the cache.
    Claimed,
}

impl Failure {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), diagnostics: String::new(), kind: FailureKind::Error }
    }

    pub fn claimed() -> Self {
        Self { kind: FailureKind::Claimed, ..Self::new("another link is compiling it") }
    }

    pub fn is_claimed(&self) -> bool {
        self.kind == FailureKind::Claimed
    }

    pub fn lost(cause: impl Into<String>) -> Self {
        Self { kind: FailureKind::Lost, ..Self::new(cause) }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.cause.trim_end().replace('\n', "\n  "))?;
        self.diagnostics.lines().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

/// A worker or its launcher, which any thread can stop.
#[derive(Clone)]
pub struct Process(Arc<Mutex<Child>>);

impl Process {
    /// Asks it to end. `srun` then cancels its job, which it could not do if it were killed.
    pub fn terminate(&self) {
        let mut child = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if matches!(child.try_wait(), Ok(None)) {
            // SAFETY: the child has not been reaped, so the id is still its own.
            unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
        }
    }

    /// Kills it unless it ends by itself before the deadline.
    pub fn reap(&self, since: Instant) -> io::Result<ExitStatus> {
        let mut child = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while child.try_wait()?.is_none() && since.elapsed() < GRACE {
            std::thread::sleep(EXIT_POLL);
        }
        child.kill()?;
        child.wait()
    }
}

pub struct Connection {
    /// Tells the workers of a link apart in `--time-trace`.
    pub number: usize,
    pub process: Process,
    is_launched: bool,
    jobs: BufWriter<ChildStdin>,
    replies: BufReader<ChildStdout>,
    /// Its standard error.
    printed: File,
}

impl Connection {
    /// A launcher is told to end when the calling thread does, which covers a link that is killed.
    pub fn spawn(launcher: &[String], number: usize) -> Result<Self, Failure> {
        let spawn = || {
            let program =
                if worker::is_in_executable() { std::env::current_exe()? } else { "wild-amdgpu".into() };
            let mut command = Command::new(launcher.first().map_or(program.as_os_str(), AsRef::as_ref));
            if let [_, arguments @ ..] = launcher {
                command.args(arguments).arg(&program);
                // SAFETY: `prctl` is safe to call between `fork` and `exec`.
                unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM))) };
            }
            let printed = files::in_memory()?;
            let mut child = command
                .arg(WORKER_ARGUMENT)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(printed.try_clone()?)
                .spawn()?;
            let (jobs, replies) = child.stdin.take().zip(child.stdout.take()).expect("both are pipes");
            let process = Process(Arc::new(Mutex::new(child)));
            io::Result::Ok(Self {
                number,
                process,
                is_launched: !launcher.is_empty(),
                jobs: BufWriter::new(jobs),
                replies: BufReader::new(replies),
                printed,
            })
        };
        spawn().map_err(|cause| {
            Failure::lost(format!(
                "cannot start {}: {cause}",
                launcher.first().map_or("a worker", String::as_str)
            ))
        })
    }

    /// Waits until the worker is ready for jobs. A launcher may print lines of its own before that.
    pub fn greet(&mut self, setup: &Setup) -> Result<(), Failure> {
        let mut lines = self.replies.by_ref().split(b'\n').map_while(Result::ok);
        let Some(greeting) = lines.find(|line| line.starts_with(b"wild-amdgpu ")) else {
            return Err(Failure { kind: FailureKind::Lost, ..self.post_mortem() });
        };
        if greeting.trim_ascii_end() != REVISION.as_bytes() {
            return Err(Failure::lost(format!(
                "the worker is another version, '{}', and not '{REVISION}'",
                text(greeting.trim_ascii_end())
            )));
        }
        // LLVM complains here of an option with a bad value.
        let Done { answer: (), diagnostics } = self.exchange(&protocol::encode(setup))?;
        if diagnostics.is_empty() {
            Ok(())
        } else {
            Err(Failure { diagnostics, kind: FailureKind::BadOption, ..Failure::new("it refused an option") })
        }
    }

    pub fn exchange<Answer: DeserializeOwned>(&mut self, request: &[u8]) -> Result<Done<Answer>, Failure> {
        let reply = protocol::send(&mut self.jobs, request)
            .and_then(|()| protocol::receive(&mut self.replies))
            .and_then(|message| protocol::decode(&message));
        let Reply { answer, diagnostics } = reply.map_err(|_| self.post_mortem())?;
        match answer {
            Ok(answer) => Ok(Done { answer, diagnostics }),
            Err(cause) => Err(Failure { cause, diagnostics, kind: FailureKind::Error }),
        }
    }

    /// Says how a worker that has stopped answering ended.
    fn post_mortem(&mut self) -> Failure {
        let status = self.process.reap(Instant::now());
        // A launcher's status is not the worker's.
        let is_lost = self.is_launched || !status.as_ref().is_ok_and(|status| status.code() == Some(1));
        let cause = match status {
            Ok(status) if status.signal() == Some(libc::SIGKILL) => {
                "the worker was killed, perhaps for lack of memory; try a lower --threads".into()
            }
            Ok(status) if status.signal().is_some() => format!("the worker crashed ({status})"),
            Ok(_) if !is_lost => "it reported an error".into(),
            Ok(status) => format!("the worker stopped ({status})"),
            Err(cause) => format!("the worker stopped: {cause}"),
        };
        let mut diagnostics = Vec::new();
        let _ = self.printed.rewind().and_then(|()| self.printed.read_to_end(&mut diagnostics));
        Failure {
            cause,
            diagnostics: text(&diagnostics)
                .split_inclusive('\n')
                .filter(|line| !line.contains(protocol::FRAME_WARNING))
                .collect(),
            kind: if is_lost { FailureKind::Lost } else { FailureKind::Error },
        }
    }
}

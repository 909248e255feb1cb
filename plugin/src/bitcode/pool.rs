//! The worker processes of one link. They start when a job needs one, and end with the link.

use super::protocol::{self, Answer, Job, REVISION, Reply, Setup, WORKER_ARGUMENT};
use super::worker;
use crate::base::files;
use crate::base::text::text;
use std::fs::File;
use std::io::{self, BufRead as _, BufReader, BufWriter, Read as _, Seek as _};
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Mutex, PoisonError};

pub struct Pool {
    setup: Setup,
    idle: Mutex<Vec<Worker>>,
}

/// What a job gave.
pub struct Done {
    pub answer: Answer,
    pub blob: Vec<u8>,
    /// LLVM's warnings and remarks.
    pub said: String,
}

/// Why a job gave nothing.
pub struct Failure {
    pub cause: String,
    /// What LLVM printed.
    pub said: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.cause.trim_end().replace('\n', "\n  "))?;
        self.said.lines().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl Pool {
    pub fn new(setup: Setup) -> Self {
        Self { setup, idle: Mutex::default() }
    }

    /// The caller's thread waits, so the number of threads that call this limits the workers.
    pub fn run(&self, job: &Job, blobs: &[&[u8]]) -> Result<Done, Failure> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let available = idle().pop();
        let mut worker = available.map_or_else(|| Worker::start(&self.setup), Ok)?;
        let done = worker.exchange(job, blobs)?;
        idle().push(worker);
        Ok(done)
    }
}

struct Worker {
    child: Child,
    jobs: BufWriter<ChildStdin>,
    replies: BufReader<ChildStdout>,
    /// Its standard error.
    printed: File,
}

impl Worker {
    fn start(setup: &Setup) -> Result<Self, Failure> {
        let cannot_start = |cause: io::Error| Failure {
            cause: format!("cannot start a worker: {cause}"),
            said: String::new(),
        };
        let mut worker = Self::spawn().map_err(cannot_start)?;
        let mut greeting = String::new();
        if worker.replies.read_line(&mut greeting).is_err() || greeting.is_empty() {
            return Err(worker.post_mortem());
        }
        if greeting.trim_end() != REVISION {
            return Err(cannot_start(io::Error::other(format!(
                "it is {}, and not {REVISION}",
                greeting.trim_end()
            ))));
        }
        // LLVM complains here of an option with a bad value.
        match worker.exchange(setup, &[])?.said {
            said if said.is_empty() => Ok(worker),
            said => Err(Failure { cause: "it refused an option".into(), said }),
        }
    }

    fn spawn() -> io::Result<Self> {
        let program =
            if worker::is_in_executable() { std::env::current_exe()? } else { "wild-amdgpu".into() };
        let printed = files::in_memory()?;
        let mut command = Command::new(program);
        command
            .arg(WORKER_ARGUMENT)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(printed.try_clone()?);
        let mut child = command.spawn()?;
        let (jobs, replies) = (child.stdin.take().zip(child.stdout.take())).expect("both are pipes");
        Ok(Self { child, jobs: BufWriter::new(jobs), replies: BufReader::new(replies), printed })
    }

    fn exchange(&mut self, message: &impl serde::Serialize, blobs: &[&[u8]]) -> Result<Done, Failure> {
        let received = protocol::send(&mut self.jobs, message, blobs)
            .and_then(|()| protocol::receive(&mut self.replies));
        let (Reply { answer, said }, mut blobs) = received.map_err(|_| self.post_mortem())?;
        match answer {
            Ok(answer) => Ok(Done { answer, blob: blobs.pop().unwrap_or_default(), said }),
            Err(cause) => Err(Failure { cause, said }),
        }
    }

    /// Says how a worker that has stopped answering ended.
    fn post_mortem(&mut self) -> Failure {
        let _ = self.child.kill();
        let status = self.child.wait();
        let mut said = Vec::new();
        let _ = self.printed.rewind().and_then(|()| self.printed.read_to_end(&mut said));
        let cause = match status {
            Ok(status) if status.signal() == Some(libc::SIGKILL) => {
                "the worker was killed, perhaps for lack of memory; try a lower --threads".into()
            }
            Ok(status) if status.signal().is_some() => format!("the worker crashed ({status})"),
            _ => "it stopped".into(),
        };
        Failure { cause, said: text(&said).into_owned() }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

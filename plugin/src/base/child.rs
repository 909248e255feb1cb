//! Runs another program to ask it something, without letting it hold a link up for ever or in silence.

use super::files;
use super::text::text;
use std::fs::File;
use std::io::{self, Read as _, Seek as _, Write as _};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// After this long, the user is told what we are waiting for.
const PATIENCE: Duration = Duration::from_secs(5);
/// Python can take many seconds to start from a cluster's file system.
const DEADLINE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(2);

/// The standard output of a program that succeeds. An error is a sentence that names the program.
/// `purpose` completes "waiting for PROGRAM to".
pub fn ask(command: &mut Command, purpose: &str) -> Result<Vec<u8>, String> {
    let program = command.get_program().to_string_lossy().into_owned();
    match run(command, &format!("{program} to {purpose}")) {
        Err(cause) => Err(format!("cannot run {program}: {cause}")),
        Ok(Finished { status: Some(status), output, .. }) if status.success() => Ok(output),
        Ok(Finished { status: Some(status), errors, .. }) => {
            Err(format!("{program} failed ({status}): {}", text(errors.trim_ascii())))
        }
        Ok(Finished { status: None, .. }) => {
            Err(format!("{program} gave no answer in {} s", DEADLINE.as_secs()))
        }
    }
}

struct Finished {
    /// `None` if it was killed at the deadline.
    status: Option<ExitStatus>,
    output: Vec<u8>,
    errors: Vec<u8>,
}

fn run(command: &mut Command, awaited: &str) -> io::Result<Finished> {
    // With pipes, we would also have to wait for any process that it leaves behind.
    let output = files::in_memory()?;
    let errors = files::in_memory()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?).spawn()?;
    let start = Instant::now();
    let mut has_told = false;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break Some(status);
        } else if start.elapsed() > DEADLINE {
            child.kill()?;
            child.wait()?;
            break None;
        } else if start.elapsed() > PATIENCE && !has_told {
            has_told = true;
            let _ = writeln!(io::stderr(), "wild-amdgpu: note: waiting for {awaited}");
        }
        std::thread::sleep(POLL);
    };
    Ok(Finished { status, output: contents(output)?, errors: contents(errors)? })
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

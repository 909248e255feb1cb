//! A process that loads libLLVM and does the jobs that arrive on its standard input.
//!
//! LLVM's options are global, and it ends the process on some errors, so the linker never loads it
//! itself. A worker is the linker's own executable, started again with [`WORKER_ARGUMENT`]. A
//! constructor notices that before `main`, which lets this work inside any program that embeds us.

mod api;
mod assemble;
mod compile;
mod module;
mod summarise;
mod value;

use super::protocol::{self, Answer, Job, REVISION, Reply, Setup, WORKER_ARGUMENT};
use module::{Context, Outcome};
use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io::{self, BufWriter, Read as _, Seek as _, Write as _};
use std::os::fd::{AsFd as _, AsRawFd as _};
use std::sync::mpsc;

/// Every LLVM that we support knows it.
const TRIAL_GPU: &str = "gfx90a";

/// The GNU C library passes a constructor the arguments of `main`.
#[cfg(target_env = "gnu")]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char) = serve_if_asked;

unsafe extern "C" fn serve_if_asked(count: c_int, arguments: *const *const c_char) {
    // SAFETY: `arguments` holds `count` C strings. A program with raised privileges must not load
    // a library of its caller's choice, which `AT_SECURE` rules out.
    unsafe {
        if count == 2
            && CStr::from_ptr(*arguments.add(1)).to_bytes() == WORKER_ARGUMENT.as_bytes()
            && libc::getauxval(libc::AT_SECURE) == 0
        {
            if let Err(error) = serve() {
                let _ = writeln!(io::stderr(), "{error}");
            }
            libc::_exit(1)
        }
    }
}

/// Whether starting this executable again runs the constructor. It doesn't if we are in a plug-in.
pub fn is_in_executable() -> bool {
    let base = |address: usize| {
        // SAFETY: all zeros is a valid `Dl_info`, and `dladdr` only fills it in.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(std::ptr::without_provenance(address), &raw mut found);
            found.dli_fbase
        }
    };
    // SAFETY: the call has no preconditions.
    base(serve_if_asked as *const () as usize) == base(unsafe { libc::getauxval(libc::AT_PHDR) } as usize)
}

/// Returns only after a failure. When the linker goes away, so does the worker, even in mid-job.
fn serve() -> io::Result<()> {
    make_terminals_raw();
    let mut replies = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let mut printed = capture_output()?;
    // A login script may have left a line unfinished.
    writeln!(replies, "\n{REVISION}")?;
    replies.flush()?;

    let (setup, _) = protocol::receive::<Setup>(&mut io::stdin())?;
    let (sender, jobs) = mpsc::channel();
    std::thread::spawn(move || {
        while protocol::receive(&mut io::stdin()).is_ok_and(|job| sender.send(job).is_ok()) {}
        // SAFETY: nobody is left to want the results.
        unsafe { libc::_exit(0) }
    });
    let loaded = load(&setup);
    if loaded.is_ok() {
        module::initialise();
        // One at a time, so that a bad option cannot hide the rest.
        setup.options.iter().for_each(|option| module::set_options(&[option]));
    }
    protocol::send(&mut replies, &reply(loaded.map(|()| Answer::Done), &mut printed)?, &[])?;

    for (job, blobs) in jobs {
        let (context, mut result) = (Context::new(), Vec::new());
        let answer = run(&context, job, blobs, &mut result);
        protocol::send(&mut replies, &reply(answer, &mut printed)?, &[&result])?;
    }
    Ok(())
}

fn load(setup: &Setup) -> Outcome<()> {
    if let Some(expected) = setup.fingerprint {
        let found = super::library::fingerprint(&setup.library)
            .map_err(|cause| format!("{}: {cause}", setup.library.display()))?;
        crate::elf::require!(
            found == expected,
            "its {} is another version than ours",
            setup.library.display()
        );
    }
    api::load(&setup.library).map_err(|error| match error {
        libloading::Error::DlSym { .. } => {
            format!("it is older than LLVM 15, or lacks the AMDGPU target ({error})")
        }
        _ => error.to_string(),
    })
}

/// A launcher such as `srun --unbuffered` or `ssh -t` gives us a terminal, which would alter some bytes.
fn make_terminals_raw() {
    for descriptor in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
        // SAFETY: all zeros is a valid `termios`, and the calls only fill it in and read it.
        unsafe {
            let mut modes: libc::termios = std::mem::zeroed();
            if libc::tcgetattr(descriptor, &raw mut modes) == 0 {
                libc::cfmakeraw(&raw mut modes);
                libc::tcsetattr(descriptor, libc::TCSANOW, &raw const modes);
            }
        }
    }
}

/// Sends all that LLVM prints to a file. A linker on this machine supplies one as standard error,
/// so that it can read a worker's last words.
fn capture_output() -> io::Result<File> {
    let given = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let is_scratch =
        given.metadata().is_ok_and(|it| it.is_file() && std::os::unix::fs::MetadataExt::nlink(&it) == 0);
    let file = if is_scratch { given } else { crate::base::files::in_memory()? };
    for descriptor in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        // SAFETY: the file is open, and nothing else owns the standard descriptors.
        unsafe { libc::dup2(file.as_raw_fd(), descriptor) };
    }
    Ok(file)
}

fn reply(answer: Outcome<Answer>, printed: &mut File) -> io::Result<Reply> {
    let mut said = Vec::new();
    printed.rewind()?;
    printed.read_to_end(&mut said)?;
    printed.set_len(0)?;
    printed.rewind()?;
    let said = String::from_utf8_lossy(&said).into_owned();
    // Newer versions of LLVM print an error and carry on.
    let has_error =
        said.lines().any(|line| line.starts_with("error:") || line.starts_with("<unknown>:0: error:"));
    Ok(Reply {
        answer: answer.and_then(|it| if has_error { Err("it reported an error".into()) } else { Ok(it) }),
        said,
    })
}

fn run(context: &Context, job: Job, blobs: Vec<Vec<u8>>, result: &mut Vec<u8>) -> Outcome<Answer> {
    match job {
        Job::Probe => {
            *result = context.trial_module().to_bitcode();
            return compile::has_object_linking(context).map(Answer::HasObjectLinking);
        }
        Job::ListOptions => module::set_options(&["-help-list-hidden"]),
        Job::Summarise => return summarise::run(context, &blobs[0]).map(Answer::Summary),
        Job::Assemble(recipe) => *result = assemble::run(context, &recipe, &blobs)?,
        Job::Optimise { machine, passes, vectorises } => {
            let facts;
            (*result, facts) = compile::optimise(context, &blobs[0], &machine, &passes, vectorises)?;
            return Ok(Answer::Optimised(facts));
        }
        Job::Generate { machine, promises, as_assembly } => {
            *result = compile::generate(context, &blobs[0], &machine, &promises, as_assembly)?;
        }
    }
    Ok(Answer::Done)
}

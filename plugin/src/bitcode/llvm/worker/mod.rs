//! A process that loads libLLVM and does the jobs that arrive on its standard input.
//!
//! LLVM's options are global, and it ends the process on some errors, so the linker never loads it
//! itself. A worker is the linker's own executable, started again with [`WORKER_ARGUMENT`]. A
//! constructor notices that before `main`, which lets this work inside any program that embeds us.

mod api;
mod assemble;
mod compile;
mod facts;
mod frames;
mod lds_blocks;
mod module;
mod printed;
mod probe;
mod registers;
mod retrofit;
mod summarise;
mod switches;
mod value;
mod walk;

use super::protocol::{self, Answer, Job, REVISION, Reply, Setup, WORKER_ARGUMENT};
use compile::Compiler;
use module::{Context, Outcome};
use printed::Printed;
use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io::{self, BufWriter, Write as _};
use std::os::fd::AsFd as _;
use std::sync::mpsc;
use switches::Switches;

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
            libc::_exit(2)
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
    let mut printed = Printed::capture()?;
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
        // Each unit has its own copy of the debug information for types, and this lets the link keep one.
        module::set_options(&["-generate-type-units"]);
        // One at a time, so that a bad option cannot hide the rest.
        setup.options.iter().for_each(|option| module::set_options(&[option]));
    }
    protocol::send(&mut replies, &reply(loaded.map(|()| Answer::Done), &mut printed), &[])?;

    let mut switches = Switches::new(setup.options);
    for (job, blobs) in jobs {
        let (context, mut result) = (Context::new(), Vec::new());
        let compiler = Compiler { context: &context, switches: &mut switches, printed: &mut printed };
        let answer = run(compiler, job, blobs, &mut result);
        protocol::send(&mut replies, &reply(answer, &mut printed), &[&result])?;
    }
    Ok(())
}

fn load(setup: &Setup) -> Outcome<()> {
    if let Some(expected) = setup.identity {
        let path = setup.library.display();
        let found =
            super::identity::of_contents(&setup.library).map_err(|cause| format!("{path}: {cause}"))?;
        crate::elf::require!(found == expected, "its {path} is another version than ours");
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

fn reply(answer: Outcome<Answer>, printed: &mut Printed) -> Reply {
    let diagnostics = crate::base::text::text(&printed.take()).into_owned();
    // Newer versions of LLVM print an error and carry on, and the C API has no other sign of that.
    let has_error =
        diagnostics.lines().any(|line| line.starts_with("error:") || line.starts_with("<unknown>:0: error:"));
    Reply { answer: if has_error { Err("it reported an error".into()) } else { answer }, diagnostics }
}

fn run(mut compiler: Compiler, job: Job, blobs: Vec<Vec<u8>>, result: &mut Vec<u8>) -> Outcome<Answer> {
    let answer;
    (answer, *result) = match job {
        Job::Probe => {
            let bitcode = compiler.context.empty_module().to_bitcode();
            (Answer::Abilities(probe::run(&mut compiler)?), bitcode)
        }
        Job::TryOptions => {
            (Answer::UnknownOptions(compiler.switches.find_unknown(compiler.printed)), Vec::new())
        }
        Job::Summarise => {
            let (summary, text) = summarise::run(&mut compiler, &blobs[0])?;
            (Answer::Summary(summary.into()), protocol::encode(&text))
        }
        Job::Assemble { recipe, abi_flags, is_open } => (
            Answer::Done,
            assemble::run(compiler.context, &recipe, &abi_flags, is_open, &blobs[0], &blobs[1])?,
        ),
        Job::Optimise { machine, passes, vectorises } => {
            let (bitcode, functions) = compiler.optimise(&blobs[0], &machine, &passes, vectorises)?;
            (Answer::Functions(functions), bitcode)
        }
        Job::Generate { machine, promises, as_assembly } => {
            let (code, functions) = compiler.generate(&blobs[0], &machine, &promises, as_assembly)?;
            (Answer::Functions(functions), code)
        }
    };
    Ok(answer)
}

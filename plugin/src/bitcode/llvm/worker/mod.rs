//! A process that loads libLLVM and answers the requests that arrive on its standard input.
//!
//! LLVM's options are global, and it ends the process on some errors, so the linker never loads it
//! itself. A worker is the linker's own executable, started again with `WORKER_ARGUMENT`. A
//! constructor notices that before `main`, which lets this work inside any program that embeds us.

#![deny(unsafe_code)]

mod assemble;
mod briefing;
mod closed;
mod compile;
mod debug_addresses;
mod facts;
mod ffi;
mod frames;
mod lds_blocks;
mod link;
mod open_lds;
mod printed;
mod probe;
mod recursion;
mod registers;
mod retrofit;
mod summarise;
mod switches;
mod use_order;
mod uses;
mod walk;

pub use ffi::process::is_in_executable;

use super::protocol::{self, Job, REVISION, Reply, Request, Setup};
use compile::Compiler;
use ffi::{Outcome, process};
use printed::Printed;
use serde::Serialize;
use std::fs::File;
use std::io::{self, BufWriter, Write as _};
use std::os::fd::AsFd as _;
use std::sync::mpsc;
use switches::Switches;

fn main() -> ! {
    if let Err(error) = serve() {
        let _ = writeln!(io::stderr(), "{error}");
    }
    process::exit_at_once(2)
}

/// Returns only after a failure. When the linker goes away, so does the worker, even in mid-job.
fn serve() -> io::Result<()> {
    process::make_terminals_raw();
    let mut replies = BufWriter::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let mut printed = Printed::capture()?;
    // A login script may have left a line unfinished.
    writeln!(replies, "\n{REVISION}")?;
    replies.flush()?;

    let setup: Setup = protocol::decode(&protocol::receive(&mut io::stdin())?)?;
    let (sender, messages) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        while protocol::receive(&mut io::stdin()).is_ok_and(|message| sender.send(message).is_ok()) {}
        process::exit_at_once(0)
    })?;
    protocol::send(&mut replies, &reply(load(&setup), &mut printed))?;

    let mut compiler = Compiler { switches: Switches::new(setup.options), printed };
    for message in messages {
        let reply = match protocol::decode(&message)? {
            Job::Probe(request) => answer(&mut compiler, request, probe::abilities),
            Job::TryOptions(request) => answer(&mut compiler, request, probe::unknown_options),
            Job::Summarise(request) => answer(&mut compiler, request, summarise::run),
            Job::Assemble(request) => answer(&mut compiler, request, Compiler::assemble),
            Job::Optimise(request) => answer(&mut compiler, request, Compiler::optimise),
            Job::Generate(request) => answer(&mut compiler, request, Compiler::generate),
            Job::Compile(request) => answer(&mut compiler, request, Compiler::compile),
        };
        protocol::send(&mut replies, &reply)?;
    }
    Ok(())
}

/// Loads the library, and gives it the link's options.
fn load(setup: &Setup) -> Outcome<()> {
    if let Some(expected) = setup.identity {
        let path = setup.library.display();
        let found =
            super::identity::of_contents(&setup.library).map_err(|cause| format!("{path}: {cause}"))?;
        crate::elf::require!(found == expected, "its {path} is another version than ours");
    }
    ffi::load(&setup.library)?;
    // One at a time, so that a bad option cannot hide the rest.
    for option in &setup.options {
        ffi::set_options(&[option]);
    }
    Ok(())
}

/// Gives the encoded reply, which has the type that the linker expects for this request.
fn answer<'a, R: Request<'a>>(
    compiler: &mut Compiler,
    request: R,
    work: fn(&mut Compiler, R) -> Outcome<R::Answer>,
) -> Vec<u8> {
    let outcome = work(compiler, request);
    reply(outcome, &mut compiler.printed)
}

fn reply(outcome: Outcome<impl Serialize>, printed: &mut Printed) -> Vec<u8> {
    let diagnostics = crate::base::text::text(&printed.take()).into_owned();
    // Newer versions of LLVM print an error and carry on, and the C API has no other sign of that.
    let has_error =
        diagnostics.lines().any(|line| line.starts_with("error:") || line.starts_with("<unknown>:0: error:"));
    let answer = if has_error { Err("it reported an error".into()) } else { outcome };
    protocol::encode(&Reply { answer, diagnostics })
}

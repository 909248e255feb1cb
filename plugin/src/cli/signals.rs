//! Runs a build as if no process stood between it and its caller: it gets our signals, and we end as it did.

use std::io;
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

const FORWARDED: [libc::c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

/// The child's process id, or minus a signal that came before there was one.
static CHILD: AtomicI32 = AtomicI32::new(0);

/// Waits for the command, and passes signals on to it meanwhile.
pub fn run_forwarding(command: &mut Command) -> io::Result<ExitStatus> {
    install_handlers();
    let mut child = command.spawn()?;
    let early_signal = -CHILD.swap(child.id().cast_signed(), Relaxed);
    // SAFETY: the child has not been reaped, and signal zero is none.
    unsafe { libc::kill(child.id().cast_signed(), early_signal) };
    let status = child.wait();
    CHILD.store(0, Relaxed);
    status
}

/// Ends this process with a child's exit code, or by the signal that ended the child.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: this only ends our own process.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().unwrap_or(1))
}

fn install_handlers() {
    extern "C" fn forward(signal: libc::c_int, details: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the kernel passes the details, and `kill` is safe in a handler.
        unsafe {
            match CHILD.load(Relaxed) {
                // The terminal sends its signals to the build too.
                1.. if (*details).si_code == libc::SI_KERNEL => {}
                child @ 1.. => _ = libc::kill(child, signal),
                _ => CHILD.store(-signal, Relaxed),
            }
        }
    }
    for signal in FORWARDED {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that the flag asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &raw mut action);
            // The build is to inherit what `nohup` has set.
            if action.sa_sigaction != libc::SIG_IGN {
                (action.sa_sigaction, action.sa_flags) =
                    (forward as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
                libc::sigaction(signal, &raw const action, std::ptr::null_mut());
            }
        }
    }
}

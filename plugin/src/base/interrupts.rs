//! Holds back Ctrl-C and its like while a file has a temporary name, which would otherwise be left behind.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// The number of the signal that waits, times `SIGNAL`, plus the number of guards.
static STATE: AtomicU32 = AtomicU32::new(0);
const SIGNAL: u32 = 1 << 24;

/// While any exists, the signals wait.
pub struct Guard(());

/// Only the program calls this. In the library, signals are the caller's business.
pub fn install() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler uses only an atomic and calls that are safe in one.
        unsafe {
            if libc::signal(signal, on_signal as *const () as usize) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

extern "C" fn on_signal(signal: libc::c_int) {
    let noted = STATE
        .fetch_update(SeqCst, SeqCst, |state| (state < SIGNAL).then_some(state + signal as u32 * SIGNAL));
    // A second signal does not wait.
    if matches!(noted, Ok(0) | Err(_)) {
        die_of(signal);
    }
}

fn die_of(signal: libc::c_int) {
    // SAFETY: the default action runs none of our code.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

impl Guard {
    pub fn new() -> Self {
        // With a signal waiting, the process ends as soon as the other guards are gone.
        while STATE.fetch_update(SeqCst, SeqCst, |state| (state < SIGNAL).then_some(state + 1)).is_err() {
            std::thread::park();
        }
        Self(())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let state = STATE.fetch_sub(1, SeqCst) - 1;
        if state >= SIGNAL && state.is_multiple_of(SIGNAL) {
            die_of((state / SIGNAL) as libc::c_int);
        }
    }
}

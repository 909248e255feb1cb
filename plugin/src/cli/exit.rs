//! Ends the process: never by a signal of our own making, and without waiting for the kernel to
//! free thousands of mappings.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;

/// Below this, starting a process costs more than the freeing does.
const SLOW_TO_FREE_BYTES: usize = 2 << 20;
const HEIR_STACK_BYTES: usize = 64 << 10;

pub fn prepare() {
    // SAFETY: ignoring a signal runs no code. A write past the size limit then fails with EFBIG.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    // The driver turns a panic into an error, which is printed like any other.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
}

pub fn is_slow_to_free(output_bytes: usize) -> bool {
    output_bytes >= SLOW_TO_FREE_BYTES
}

/// Keeps a file that is about to be replaced from being freed there and then.
pub fn hold_open(path: &Path) -> Option<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok()
}

/// Exits with status 0, without dropping `leftovers`.
///
/// With `leave_to_heir`, a child that shares our memory and files outlives us for a moment, so the
/// freeing happens when it exits and not when we do. The link is complete by now, and the status
/// is our own, so nothing that happens to the child matters.
pub fn succeed<T>(leave_to_heir: bool, leftovers: T) -> ! {
    std::mem::forget(leftovers);
    if leave_to_heir {
        start_heir();
    }
    // SAFETY: everything that we print is flushed as it is written.
    unsafe { libc::_exit(0) }
}

fn start_heir() {
    extern "C" fn wait_for_parent(pipe: *mut libc::c_void) -> libc::c_int {
        // SAFETY: `pipe` is the leaked pair of descriptors. Raw system calls need none of the C
        // library's state, which this child shares with a parent that is exiting.
        unsafe {
            let [reader, writer] = *pipe.cast::<[libc::c_int; 2]>();
            let mut byte = 0u8;
            libc::syscall(libc::SYS_close, writer);
            libc::syscall(libc::SYS_read, reader, &raw mut byte, 1);
        }
        0
    }
    let pipe = Box::leak(Box::new([0; 2]));
    let stack = Vec::<u128>::with_capacity(HEIR_STACK_BYTES / 16).leak().as_mut_ptr();
    // SAFETY: the stack and the descriptors are leaked, so they outlive the child.
    unsafe {
        if libc::pipe(pipe.as_mut_ptr()) == 0 {
            // Whoever reads our output must not have to wait for the child.
            (0..=2).for_each(|descriptor| _ = libc::close(descriptor));
            let top = stack.byte_add(HEIR_STACK_BYTES).cast();
            libc::clone(wait_for_parent, top, libc::CLONE_VM | libc::SIGCHLD, pipe.as_mut_ptr().cast());
        }
    }
}

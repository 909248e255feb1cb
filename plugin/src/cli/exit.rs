//! Ends the process: never by a signal of our own making, and without waiting for the kernel to
//! free thousands of mappings.

use crate::base::text::printable;
use std::fs::{File, OpenOptions};
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::Path;

/// Below this, starting a process costs more than the freeing does.
const SLOW_TO_FREE_BYTES: usize = 2 << 20;
const CHILD_STACK_BYTES: usize = 64 << 10;

pub fn prepare() {
    crate::base::interrupts::install();
    // SAFETY: ignoring a signal runs no code. A write past the size limit then fails with EFBIG.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that the flag asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_bus_error as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGBUS, &raw const action, std::ptr::null_mut());
    }
    // The driver turns a panic into an error, which is printed like any other.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
}

/// Reading a mapped file past its end raises SIGBUS. The thread was reading an input, so it holds no
/// lock of the allocator, and it never returns there.
extern "C" fn on_bus_error(_: libc::c_int, details: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes the details of the fault.
    let address = unsafe { (*details).si_addr() }.addr();
    let maps = String::from_utf8_lossy(&std::fs::read("/proc/self/maps").unwrap_or_default()).into_owned();
    let holds_address = |line: &&str| {
        let mut ends = line.split(['-', ' ']).map(|digits| usize::from_str_radix(digits, 16).unwrap_or(0));
        (ends.next().unwrap_or(0)..ends.next().unwrap_or(0)).contains(&address)
    };
    let file =
        maps.lines().find(holds_address).and_then(|line| line.get(line.find('/')?..)).unwrap_or("an input");
    fail_at_once(format_args!(
        "{} shrank or became unreadable during the link; link again when nothing is writing it",
        printable(file)
    ))
}

/// Prints an error without allocating, and exits with status 1. Of several threads, only one prints.
pub fn fail_at_once(message: std::fmt::Arguments) -> ! {
    let mut errors = std::io::stderr().lock();
    let _ = writeln!(errors, "wild-amdgpu: error: {message}");
    // SAFETY: the output has no name yet, so there is nothing to clean up.
    unsafe { libc::_exit(1) }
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
/// With `frees_later`, a child that shares our memory and files outlives us for a moment, so the
/// freeing happens when it exits and not when we do. The link is complete by now, and the status
/// is our own, so nothing that happens to the child matters.
pub fn succeed<T>(frees_later: bool, leftovers: T) -> ! {
    std::mem::forget(leftovers);
    if frees_later {
        start_lingering_child();
    }
    // SAFETY: everything that we print is flushed as it is written.
    unsafe { libc::_exit(0) }
}

fn start_lingering_child() {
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
    let stack = Vec::<u128>::with_capacity(CHILD_STACK_BYTES / 16).leak().as_mut_ptr();
    // SAFETY: the stack and the descriptors are leaked, so they outlive the child.
    unsafe {
        if libc::pipe(pipe.as_mut_ptr()) == 0 {
            // Whoever reads our output must not have to wait for the child.
            (0..=2).for_each(|descriptor| _ = libc::close(descriptor));
            let top = stack.byte_add(CHILD_STACK_BYTES).cast();
            libc::clone(wait_for_parent, top, libc::CLONE_VM | libc::SIGCHLD, pipe.as_mut_ptr().cast());
        }
    }
}

//! How a process becomes a worker, and the system calls that workers need.

use crate::bitcode::llvm::protocol::WORKER_ARGUMENT;
use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::os::fd::AsRawFd as _;

/// The GNU C library passes a constructor the arguments of `main`.
#[cfg(target_env = "gnu")]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char) = serve_if_asked;

unsafe extern "C" fn serve_if_asked(count: c_int, arguments: *const *const c_char) {
    // SAFETY: `arguments` holds `count` C strings.
    let is_asked =
        count == 2 && unsafe { CStr::from_ptr(*arguments.add(1)) }.to_bytes() == WORKER_ARGUMENT.as_bytes();
    // A program with raised privileges must not load a library of its caller's choice.
    // SAFETY: the call has no preconditions.
    if is_asked && unsafe { libc::getauxval(libc::AT_SECURE) } == 0 {
        super::super::main()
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

/// Runs no destructors, since another thread may be inside LLVM.
pub fn exit_at_once(status: c_int) -> ! {
    // SAFETY: the call has no preconditions.
    unsafe { libc::_exit(status) }
}

/// A launcher such as `srun --unbuffered` or `ssh -t` gives us a terminal, which would alter some bytes.
pub fn make_terminals_raw() {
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

/// Sends standard output and standard error to a file.
pub fn redirect_output(file: &File) {
    for descriptor in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        // SAFETY: the file is open, and nothing else owns the standard descriptors.
        unsafe { libc::dup2(file.as_raw_fd(), descriptor) };
    }
}

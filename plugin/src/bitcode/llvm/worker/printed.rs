//! Collects what LLVM prints. Its diagnostics come this way too, since a handler that is set through
//! the C API would get the remarks of all passes, and not only those that the user has asked for.

use std::fs::File;
use std::io::{self, Read as _, Seek as _, Write as _};
use std::os::fd::AsFd as _;
use std::os::unix::fs::MetadataExt as _;

pub struct Printed(File);

impl Printed {
    /// Sends standard output and error to a file. A linker on this machine supplies one as standard
    /// error, so that it can read a worker's last words.
    pub fn capture() -> io::Result<Self> {
        let given = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let is_scratch = given.metadata().is_ok_and(|status| status.is_file() && status.nlink() == 0);
        let file = if is_scratch { given } else { crate::base::files::in_memory()? };
        super::ffi::process::redirect_output(&file);
        Ok(Self(file))
    }

    /// All since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        let file = &mut self.0;
        let mut text = Vec::new();
        let taken = file.rewind().and_then(|()| file.read_to_end(&mut text)).and_then(|_| file.set_len(0));
        taken.and_then(|()| file.rewind()).expect("the file is in memory");
        text
    }

    pub fn put_back(&mut self, text: &[u8]) {
        self.0.write_all(text).expect("the file is in memory");
    }
}

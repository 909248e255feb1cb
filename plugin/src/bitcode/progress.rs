//! One line on the terminal that counts the modules being compiled.

use crate::report::text::printable;
use std::io::Write as _;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CLEAR_LINE: &str = "\r\x1b[K";
/// A line that wraps could not be cleared.
const NAME_WIDTH: usize = 36;

pub struct Progress {
    total: usize,
    started: AtomicUsize,
    is_shown: bool,
}

impl Progress {
    pub fn new(total: usize, is_wanted: bool) -> Self {
        Self { total, started: AtomicUsize::new(0), is_shown: is_wanted && total > 0 }
    }

    pub fn start(&self, module: &str) {
        let number = self.started.fetch_add(1, Relaxed) + 1;
        let name = printable(&module[module.ceil_char_boundary(module.len().saturating_sub(NAME_WIDTH))..]);
        self.show(&format!("wild-amdgpu: compiling {number}/{}: {name}", self.total));
    }

    fn show(&self, line: &str) {
        if self.is_shown {
            let _ = std::io::stderr().write_all(format!("{CLEAR_LINE}{line}").as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}

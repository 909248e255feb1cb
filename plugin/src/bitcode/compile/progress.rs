//! One line on the terminal that says what is being compiled.

use crate::base::text::printable;
use std::io::Write as _;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const CLEAR_LINE: &str = "\r\x1b[K";
/// A line that wraps could not be cleared.
const NAME_WIDTH: usize = 36;

pub struct Progress {
    total: usize,
    started: AtomicUsize,
    is_wanted: bool,
    is_shown: AtomicBool,
}

impl Progress {
    pub fn new(total: usize, is_wanted: bool) -> Self {
        Self { total, started: 0.into(), is_wanted, is_shown: false.into() }
    }

    pub fn show(&self, unit: &str) {
        if self.is_wanted {
            self.is_shown.store(true, Relaxed);
            let name = printable(&unit[unit.ceil_char_boundary(unit.len().saturating_sub(NAME_WIDTH))..]);
            draw(&format!("wild-amdgpu: compiling {}/{}: {name}", self.started.load(Relaxed), self.total));
        }
    }

    /// Counts a unit, whether or not it turns out to be in the cache.
    pub fn start_one(&self) {
        self.started.fetch_add(1, Relaxed);
    }

    /// The unit is left for later, and will be counted again then.
    pub fn put_off_one(&self) {
        let _ = self.started.fetch_update(Relaxed, Relaxed, |started| started.checked_sub(1));
    }
}

fn draw(line: &str) {
    let _ = std::io::stderr().write_all(format!("{CLEAR_LINE}{line}").as_bytes());
}

impl Drop for Progress {
    fn drop(&mut self) {
        if *self.is_shown.get_mut() {
            draw("");
        }
    }
}

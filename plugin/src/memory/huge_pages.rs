//! Decides whether to ask for huge pages.
//!
//! One is normally ten times as cheap as the 512 small pages that it replaces. But it is ten times
//! as dear in a virtual machine that has returned it to the host, and no setting tells us which
//! case we are in. So each is timed, and we stop once they have cost more than they have saved.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

pub const BYTES: usize = 2 << 20;

/// Less than faulting in as many small pages takes.
const WORTH_MICROSECONDS: i64 = 400;

/// Negative if huge pages are off.
static SAVED_MICROSECONDS: AtomicI64 = AtomicI64::new(-1);

pub(super) fn start() {
    SAVED_MICROSECONDS.store(0, Relaxed);
}

pub fn are_paying() -> bool {
    SAVED_MICROSECONDS.load(Relaxed) >= 0
}

/// Runs `get_one` unless huge pages are off.
pub fn if_paying(get_one: impl FnOnce()) {
    if are_paying() {
        let start = Instant::now();
        get_one();
        SAVED_MICROSECONDS.fetch_add(WORTH_MICROSECONDS - start.elapsed().as_micros() as i64, Relaxed);
    }
}

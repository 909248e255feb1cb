//! Decides whether to ask for huge pages.
//!
//! One is normally several times as cheap as the 512 small pages that it replaces. But it is several
//! times as dear in a virtual machine that has returned it to the host, and no setting tells us which
//! case we are in. So each is timed, and we stop once they have cost more than they have saved.

use memmap2::MmapOptions;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

pub const BYTES: usize = 2 << 20;

/// For a smaller output, timing the pages costs more than they save.
pub const LEAST_OUTPUT_BYTES: u64 = 4 << 20;
const SAMPLE_BYTES: usize = 64 << 10;

/// What as many small pages take on this machine.
static WORTH_MICROSECONDS: AtomicI64 = AtomicI64::new(0);

/// Negative if huge pages are off.
static SAVED_MICROSECONDS: AtomicI64 = AtomicI64::new(-1);

pub fn start() {
    let sample = || {
        let start = Instant::now();
        let _pages = MmapOptions::new().len(SAMPLE_BYTES).populate().map_anon();
        start.elapsed() * (BYTES / SAMPLE_BYTES) as u32
    };
    // An interruption can only make a sample longer.
    WORTH_MICROSECONDS.store(sample().min(sample()).min(sample()).as_micros() as i64, Relaxed);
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
        let saved = WORTH_MICROSECONDS.load(Relaxed) - start.elapsed().as_micros() as i64;
        SAVED_MICROSECONDS.fetch_add(saved, Relaxed);
    }
}

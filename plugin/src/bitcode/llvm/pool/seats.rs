//! Keeps the workers of all the links of one `--run` within the machine's cores and memory.
//!
//! Make's jobserver often doesn't reach a link, and knows nothing of memory. So each job takes a seat first, by
//! adding itself to a list in the build's folder. The seats of a link that has died or is stopped are given to
//! others. If the list cannot be used, a job goes ahead without a seat.

use super::machine_limits::MemoryBudget;
use crate::base::build;
use serde::{Deserialize, Serialize};
use std::fs::{self, File, TryLockError};
use std::io::Read as _;
use std::os::unix::fs::FileExt as _;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(10);
/// How many polls of a waiting job pass between its looks at whether the other links still run.
const POLLS_PER_CHECK: usize = 50;
/// The list is locked for microseconds, unless its holder was stopped just then.
const LONGEST_LOCK: Duration = Duration::from_millis(500);

pub struct Seats {
    list: PathBuf,
    count: usize,
    /// Only one thread of a link polls at a time.
    queue: Mutex<()>,
    /// This link has failed to free a seat, and could wait for that for ever.
    has_given_up: AtomicBool,
}

#[derive(Serialize, Deserialize, Clone, Copy, PartialEq)]
struct Occupant {
    process: u32,
    bytes: u64,
}

/// Dropping it frees the seat.
pub struct Seat<'a> {
    seats: &'a Seats,
    occupant: Occupant,
}

impl Seats {
    /// `None` outside `--run`.
    pub fn of_build(count: usize) -> Option<Self> {
        Some(Self {
            list: build::folder()?.join("seats"),
            count,
            queue: Mutex::default(),
            has_given_up: AtomicBool::new(false),
        })
    }

    /// Waits until there is room for a job that needs `bytes`. A job that would be alone always has room.
    pub fn take(&self, bytes: u64, budget: &MemoryBudget) -> Option<Seat<'_>> {
        let _turn = self.queue.lock();
        let occupant = Occupant { process: std::process::id(), bytes };
        for poll in 1.. {
            if self.has_given_up.load(Relaxed) {
                return None;
            }
            let is_seated = self.update(|occupants| {
                if poll % POLLS_PER_CHECK == 0 {
                    occupants.retain(|other| is_running(other.process));
                }
                let reserved: u64 = occupants.iter().map(|other| other.bytes).sum();
                let has_room =
                    occupants.is_empty() || occupants.len() < self.count && budget.allows(reserved + bytes);
                if has_room {
                    occupants.push(occupant);
                }
                has_room
            })?;
            if is_seated {
                break;
            }
            thread::sleep(POLL);
        }
        Some(Seat { seats: self, occupant })
    }

    fn update<T>(&self, change: impl FnOnce(&mut Vec<Occupant>) -> T) -> Option<T> {
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(&self.list).ok()?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if start.elapsed() < LONGEST_LOCK => thread::sleep(POLL / 10),
                Err(_) => return None,
            }
        }
        let mut before = Vec::new();
        let _ = file.read_to_end(&mut before);
        // The list starts with its length, so what a longer one has left behind it does no harm.
        let mut occupants = postcard::from_bytes(&before).unwrap_or_default();
        let result = change(&mut occupants);
        let is_written =
            postcard::to_stdvec(&occupants).is_ok_and(|after| file.write_all_at(&after, 0).is_ok());
        // Closing is not enough while another thread is starting a worker, which has a copy of the descriptor.
        let _ = file.unlock();
        is_written.then_some(result)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let freed = self.seats.update(|occupants| {
            if let Some(position) = occupants.iter().position(|other| *other == self.occupant) {
                occupants.swap_remove(position);
            }
        });
        self.seats.has_given_up.fetch_or(freed.is_none(), Relaxed);
    }
}

/// False if the process is gone, is a zombie, or was stopped by a signal or a debugger.
fn is_running(process: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    // The state follows the program's name, which is in brackets.
    status.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['Z', 'X', 'T', 't']))
}

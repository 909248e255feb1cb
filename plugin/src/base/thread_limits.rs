//! How many threads fit within the limits that a login node or a container sets on processes and address space.

use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

/// Each of wild's threads can come with a worker process, and a thread that waits for that.
const TASKS_PER_THREAD: u64 = 3;
/// The thread that renews claims on the cache, and a helper such as Python.
const OTHER_TASKS: u64 = 2;
/// A link takes one in this many of the tasks that are left. The build's other links and compilers need the rest.
const SHARE_OF_TASKS: u64 = 4;
/// Each of the two threads gets a stack, and a heap from both our allocator and the C library's. This leaves
/// over half of the address space for the link's data.
const ADDRESS_SPACE_PER_THREAD: u64 = 512 << 20;

/// At least one.
pub fn threads_that_fit(wanted: usize) -> usize {
    if wanted <= 1 {
        return 1;
    }
    let address_space = soft_limit(libc::RLIMIT_AS as _).min(soft_limit(libc::RLIMIT_DATA as _));
    let wanted = (wanted as u64).min(address_space / ADDRESS_SPACE_PER_THREAD);
    let enough = (wanted * TASKS_PER_THREAD + OTHER_TASKS) * SHARE_OF_TASKS;
    let tasks = tasks_left_to_user(enough).min(tasks_left_in_cgroups()) / SHARE_OF_TASKS;
    wanted.min(tasks.saturating_sub(OTHER_TASKS) / TASKS_PER_THREAD).max(1) as usize
}

pub fn soft_limit(resource: libc::c_int) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call gets room for its answer.
    unsafe { libc::getrlimit(resource as _, &raw mut limit) };
    limit.rlim_cur
}

/// Counting the user's tasks is slow, so that is left out if even all of the system's leave room for `wanted`.
fn tasks_left_to_user(wanted: u64) -> u64 {
    let limit = soft_limit(libc::RLIMIT_NPROC as _);
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let on_system = load.split([' ', '/']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0);
    if limit.saturating_sub(on_system) >= wanted {
        return wanted;
    }

    // SAFETY: the call cannot fail.
    let user = unsafe { libc::getuid() };
    let mut tasks = 0;
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let is_process = process.file_name().as_encoded_bytes()[0].is_ascii_digit();
        if is_process && process.metadata().is_ok_and(|folder| folder.uid() == user) {
            tasks += fs::read_dir(process.path().join("task")).map_or(0, Iterator::count) as u64;
        }
    }
    limit.saturating_sub(tasks)
}

fn tasks_left_in_cgroups() -> u64 {
    let mut least = u64::MAX;
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let folder = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => format!("/sys/fs/cgroup{group}"),
            [_, "pids", group] => format!("/sys/fs/cgroup/pids{group}"),
            _ => continue,
        };
        for group in Path::new(&folder).ancestors().take_while(|group| group.starts_with("/sys/fs/cgroup")) {
            let number = |name: &str| fs::read_to_string(group.join(name)).ok()?.trim().parse::<u64>().ok();
            if let Some(limit) = number("pids.max") {
                least = least.min(limit.saturating_sub(number("pids.current").unwrap_or(0)));
            }
        }
    }
    least
}

//! How many workers this machine has room for, in memory and in file descriptors.

use crate::base::thread_limits::soft_limit;
use std::fs;
use std::path::Path;

/// A worker has two pipes and a file, and its thread has a cache entry open.
const DESCRIPTORS_PER_WORKER: u64 = 4;
/// For the output, and for starting one worker.
const OTHER_DESCRIPTORS: u64 = 16;
/// What an idle worker has to itself.
const WORKER_BYTES: u64 = 40 << 20;
/// LLVM's peak memory is up to about this many times the bitcode that it compiles.
const BYTES_PER_INPUT_BYTE: u64 = 80;

pub fn workers_for_descriptors() -> usize {
    // Build systems leave descriptors open in what they start.
    let open = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as u64;
    let left = soft_limit(libc::RLIMIT_NOFILE as _).saturating_sub(open + OTHER_DESCRIPTORS);
    (left / DESCRIPTORS_PER_WORKER).max(1) as usize
}

/// The bytes that the workers may use together.
pub struct MemoryBudget(u64);

impl MemoryBudget {
    pub fn read() -> Self {
        Self::below(Path::new("/"))
    }

    /// The least of what the system has available, and of what each of our cgroups has left.
    fn below(root: &Path) -> Self {
        let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
        let field = |text: &str, name: &str| {
            text.lines()
                .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
        };
        let mut least = field(&read("proc/meminfo".as_ref()), "MemAvailable:")
            .map_or(u64::MAX, |kibibytes| kibibytes << 10);
        for line in read("proc/self/cgroup".as_ref()).lines() {
            let (folder, limit, usage, cached) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", group] => (format!("sys/fs/cgroup{group}"), "max", "current", "inactive_file "),
                [_, "memory", group] => (
                    format!("sys/fs/cgroup/memory{group}"),
                    "limit_in_bytes",
                    "usage_in_bytes",
                    "total_inactive_file ",
                ),
                _ => continue,
            };
            for group in Path::new(&folder).ancestors() {
                let file = |name: &str| read(&group.join(format!("memory.{name}")));
                let Some(limit) = field(&file(limit), "") else { continue };
                // The kernel frees cached files before it kills anything.
                let used = field(&file(usage), "")
                    .unwrap_or(0)
                    .saturating_sub(field(&file("stat"), cached).unwrap_or(0));
                least = least.min(limit.saturating_sub(used));
            }
        }
        Self(least)
    }

    pub fn for_job(input_bytes: usize) -> u64 {
        WORKER_BYTES + BYTES_PER_INPUT_BYTE * input_bytes as u64
    }

    pub fn allows(&self, bytes: u64) -> bool {
        bytes <= self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal: 99 kB\nMemAvailable:    8 kB\n")].iter().chain(files)
        {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        MemoryBudget::below(root.path()).0
    }

    #[test]
    fn the_tightest_cgroup_counts_without_its_cached_files() {
        assert_eq!(budget(&[]), 8192);
        let second_version = [
            ("proc/self/cgroup", "0::/ci/job\n"),
            ("sys/fs/cgroup/ci/job/memory.max", "max\n"),
            ("sys/fs/cgroup/ci/memory.max", "5000\n"),
            ("sys/fs/cgroup/ci/memory.current", "3000\n"),
            ("sys/fs/cgroup/ci/memory.stat", "anon 1\ninactive_file 700\n"),
        ];
        assert_eq!(budget(&second_version), 2700);
        let first_version = [
            ("proc/self/cgroup", "5:cpu:/\n4:memory:/job\n"),
            ("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4000\n"),
            ("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "1000\n"),
        ];
        assert_eq!(budget(&first_version), 3000);
    }
}

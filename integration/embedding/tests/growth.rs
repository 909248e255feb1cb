//! The process doesn't grow over 10,000 links. This test is alone in its program, so that it can tell.

use embedding::{KERNELS, example};
use wild_amdgpu::Link;

/// Resident kilobytes, threads, and open files.
fn footprint() -> [usize; 3] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    [field("VmRSS:"), field("Threads:"), std::fs::read_dir("/proc/self/fd").unwrap().count()]
}

fn link(times: usize) -> [usize; 3] {
    for round in 0..times {
        example().threads((1 + round % 2).try_into().unwrap()).run().unwrap();
        Link::new().bytes("kernels.o", KERNELS).run().unwrap_err();
    }
    // A thread that has been joined can still be exiting.
    std::thread::sleep(std::time::Duration::from_millis(200));
    footprint()
}

#[test]
fn ten_thousand_links() {
    let (before, after) = (link(1000), link(10_000));
    assert!(after[0] < before[0] + 1024 && after[1..] == before[1..], "{before:?} grew to {after:?}");
}

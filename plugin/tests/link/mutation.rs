//! A quick, seeded version of the fuzzer: real objects, cut short or with bytes changed.

use crate::example;
use wild_amdgpu::{ErrorKind, Link};

const FILES: [&str; 2] = ["kernels.o", "block_sum.o"];

/// Returns whether the link succeeded.
fn link_with(damaged: usize, contents: &[u8], what: &str) -> bool {
    let link = Link::new().bytes("damaged.o", contents).bytes("whole.o", example(FILES[1 - damaged]));
    let Err(error) = link.run() else { return true };
    let message = error.to_string();
    assert_ne!(error.kind(), ErrorKind::Internal, "{what}: {message}");
    // A definition that the damage removed is missed by the other file.
    let names_a_file = message.contains("damaged.o") || message.contains("whole.o");
    assert!(names_a_file, "{what}: {message}");
    false
}

#[test]
fn a_truncated_object_is_always_refused() {
    for (damaged, whole) in FILES.map(example).iter().enumerate() {
        for length in (0..whole.len()).step_by(13) {
            assert!(!link_with(damaged, &whole[..length], &format!("{length} bytes")));
        }
    }
}

/// `MUTATIONS=1000000 cargo test --release mutation` looks harder.
#[test]
fn a_changed_object_links_or_gets_an_error_that_names_a_file() {
    let count = std::env::var("MUTATIONS").map_or(3000, |count| count.parse().unwrap());
    let (files, mut linked) = (FILES.map(example), 0);
    for seed in 0..count {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let damaged = rng.usize(0..files.len());
        let mut contents = files[damaged].clone();
        for _ in 0..rng.usize(1..4) {
            // The tables are at the end.
            let start = if rng.bool() { contents.len().saturating_sub(2000) } else { 0 };
            let position = rng.usize(start..contents.len());
            let choices = [0, 0xff, rng.u8(0..20), rng.u8(..), contents[position] ^ 1 << rng.u32(0..8)];
            contents[position] = choices[rng.usize(0..choices.len())];
        }
        linked += u64::from(link_with(damaged, &contents, &format!("seed {seed}")));
    }
    assert!(
        (count / 10..count * 9 / 10).contains(&linked),
        "{linked} linked, so one outcome is barely tested"
    );
}

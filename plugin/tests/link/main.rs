//! Tests of the whole linker that need no outside tools. They write their objects themselves.

mod bad_input;
mod builder;
mod command_line;
mod mutation;
mod pointers;
mod reader;
mod records;
mod relocations;
mod scale;

use builder::Object;
use wild_amdgpu::{Error, ErrorKind, Link};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../integration/examples/reduce");

fn example(name: &str) -> Vec<u8> {
    std::fs::read(format!("{EXAMPLE}/{name}")).unwrap()
}

/// The objects are named a.o, b.o and so on.
fn link<const N: usize>(objects: [&Object; N]) -> Link {
    ('a'..).zip(objects).fold(Link::new(), |link, (name, it)| link.bytes(&format!("{name}.o"), it.bytes()))
}

#[track_caller]
fn assert_fails(link: Link, kind: ErrorKind, parts: &[&str]) -> Error {
    let error = link.run().map(|linked| linked.report).expect_err("the link should fail");
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} should all be in: {message}");
    assert_eq!(error.kind(), kind, "{message}");
    error
}

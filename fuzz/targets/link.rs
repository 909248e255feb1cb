//! Links the input beside a good object, and makes every form of the report. That reaches all of
//! our parsers. Any error will do, but a panic, a hang or a huge allocation is a finding.

#![no_main]

use std::hint::black_box;
use wild_amdgpu::Link;

const BLOCK_SUM: &[u8] = include_bytes!("../../integration/examples/reduce/block_sum.o");

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // Anything else could be a linker script or a thin archive, which name files on this machine.
    if !data.starts_with(b"\x7fELF") && !data.starts_with(b"!<arch>\n") {
        return;
    }
    let link = Link::new().whole_archive(true).bytes("fuzzed", data).bytes("block_sum.o", BLOCK_SUM);
    let outcome = link.allow_undefined(true).gc_sections(data.len() % 2 == 1).run();
    if let Some(report) = outcome.as_ref().map_or_else(|error| error.report(), |linked| Some(&linked.report))
    {
        black_box((report.to_string(), report.to_html()));
    }
});

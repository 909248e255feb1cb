//! Each type of relocation gets the value that the ABI gives it.

use crate::builder::{COMMON, DATA, GFX900, LDS, Object, RODATA, TEXT};
use crate::reader::Output;
use crate::{assert_fails, link};
use wild_amdgpu::ErrorKind;

const ABSOLUTE: u16 = 0xfff1;

/// `place` is eight bytes with one relocation against `target`.
fn referring(section: u16, kind: u32, addend: i64) -> Object {
    let mut object = Object::new(GFX900);
    object.define("place", section, &[0; 8]).relocate(section, 8, kind, "target", addend);
    object
}

#[test]
fn relative_types() {
    for (kind, bytes, shift) in [(4, 4, 0), (5, 8, 0), (10, 4, 0), (11, 4, 32)] {
        let linked = link([referring(TEXT, kind, 12).define("target", RODATA, &[0; 4])]).run().unwrap();
        let output = Output::new(&linked.code_object);
        let distance = (output.address("target") + 12).wrapping_sub(output.address("place"));
        assert!((distance as i64) < 0, "the high half should have bits to check");
        assert_eq!(output.read(output.address("place"), 8), distance >> shift & u64::MAX >> (64 - 8 * bytes));
    }
}

#[test]
fn absolute_types() {
    let value = 0x1122_3344_5566_7788;
    for (kind, value, expected) in [
        (1, value, 0x5566_7789),
        (2, value, 0x1122_3344),
        (3, value, value + 1),
        (6, 0x1234, 0x1235),
        (0, value, 0),
    ] {
        let linked = link([referring(DATA, kind, 1).declare("target", ABSOLUTE, 0, value)]).run().unwrap();
        let output = Output::new(&linked.code_object);
        assert_eq!(
            (output.read(output.address("place"), 8), output.dynamic_relocations()),
            (expected, vec![])
        );
    }
}

#[test]
fn a_branch_counts_words_from_the_next_instruction() {
    let over = |bytes: usize| {
        link([referring(TEXT, 14, 0).define("gap", TEXT, &vec![0; bytes]).define("target", TEXT, &[0; 4])])
    };
    let linked = over(131_064).run().unwrap();
    let output = Output::new(&linked.code_object);
    assert_eq!(output.read(output.address("place"), 8), 32767);
    assert_fails(over(131_068), ErrorKind::Link, &["a.o", "target"]);
}

#[test]
fn got_types_reach_a_slot_that_the_loader_fills() {
    for (kind, is_preemptible) in [(7, true), (8, true), (8, false)] {
        let mut object = referring(TEXT, kind, 4);
        object.define("high", TEXT, &[0xff; 4]).relocate(TEXT, 4, 9, "target", 4);
        object.define("target", DATA, &[0; 4]).symbol("target").is_preemptible = is_preemptible;
        let linked = link([&object]).run().unwrap();
        let output = Output::new(&linked.code_object);
        let slot = output.address("place") + output.read(output.address("place"), 4) - 4;
        let filled = if is_preemptible {
            (slot, 3, "target", 0)
        } else {
            (slot, 13, "", output.address("target") as i64)
        };
        assert_eq!((output.dynamic_relocations(), output.read(output.address("high"), 4)), (vec![filled], 0));
    }
}

#[test]
fn an_address_in_data_is_left_to_the_loader() {
    let linked = link([referring(DATA, 3, 2).define("target", RODATA, &[0; 4])]).run().unwrap();
    let output = Output::new(&linked.code_object);
    let expected = (output.address("place"), 13, "", output.address("target") as i64 + 2);
    assert_eq!(output.dynamic_relocations(), [expected]);

    let linked = link([&referring(DATA, 3, 2)]).allow_undefined(true).run().unwrap();
    let output = Output::new(&linked.code_object);
    assert_eq!(output.dynamic_relocations(), [(output.address("place"), 3, "target", 2)]);
}

#[test]
fn part_of_an_address_that_moves_at_load_is_refused() {
    for (section, kind) in [(DATA, 6), (DATA, 1), (DATA, 2), (TEXT, 1), (TEXT, 3)] {
        let link = link([referring(section, kind, 0).define("target", RODATA, &[0; 4])]);
        assert_fails(link, ErrorKind::Link, &["a.o", "target"]);
    }
}

#[test]
fn lds_has_no_distance_from_code() {
    let link = link([referring(TEXT, 10, 0).declare("target", LDS, 4, 4)]);
    assert_fails(link, ErrorKind::InvalidInput, &["a.o", "'target' is in LDS"]);
}

#[test]
fn a_common_takes_the_strictest_alignment() {
    let mut large = Object::new(GFX900);
    large.declare("before", COMMON, 1, 1).declare("shared", COMMON, 100, 4);
    let linked = link([&large, Object::new(GFX900).declare("shared", COMMON, 4, 4096)]).run().unwrap();
    assert_eq!(Output::new(&linked.code_object).address("shared") % 4096, 0);
}

//! What a call through a pointer can reach, and the stack that it needs.

use crate::builder::Record::*;
use crate::builder::{GFX900, Object};
use crate::reader::Output;
use crate::{assert_fails, link};
use wild_amdgpu::{ErrorKind, IndirectCalls, LdsLayout};

#[test]
fn a_cycle_through_a_pointer_counts_its_chain_of_direct_calls() {
    let mut object = Object::new(GFX900);
    object.kernel("k", &[Frame(1), Calls("outer")]);
    object.function("outer", &[Frame(100), Calls("inner"), HasType("v")]);
    object.function("inner", &[Frame(10), CallsType("v")]).function("leaf", &[Frame(1000), HasType("v")]);
    for targets in [IndirectCalls::All, IndirectCalls::Typed] {
        let linked = link([&object]).indirect_calls(targets).explain(true).run().unwrap();
        assert_eq!(Output::new(&linked.code_object).scratch("k"), 1111);
        let kernel = &linked.report.kernels[0];
        let chain = kernel.causes.as_ref().unwrap().deepest_stack.as_ref().unwrap();
        let frames: Vec<_> = chain.functions.iter().map(|function| function.frame_bytes).collect();
        assert_eq!((frames, chain.omitted, kernel.dynamic_stack), (vec![1, 100, 10, 1000], 0, true));
    }
}

#[test]
fn a_cycle_that_only_a_cast_could_make_counts_the_chain_of_typed_calls() {
    let mut object = Object::new(GFX900);
    object
        .kernel("k", &[Frame(1), CallsType("a")])
        .function("first", &[Frame(10), HasType("a"), CallsType("b")]);
    object.function("second", &[Frame(100), HasType("b"), CallsType("c")]);
    object.function("third", &[Frame(1000), HasType("c")]);
    assert_eq!(Output::new(&link([&object]).run().unwrap().code_object).scratch("k"), 1111);
}

#[test]
fn type_ids_may_not_leave_a_call_without_any_target() {
    let mut object = Object::new(GFX900);
    object.kernel("k", &[CallsType("i")]).function("cast", &[Vgprs(50), HasType("l")]);
    let typed = link([&object]).indirect_calls(IndirectCalls::Typed);
    assert_fails(typed, ErrorKind::IncompatibleInputs, &["'i'", "k (a.o)", "'cast'", "--indirect-calls=all"]);
    for layout in [LdsLayout::Packed, LdsLayout::Frontier] {
        let linked = link([&object]).lds_layout(layout).run().unwrap();
        assert_eq!((Output::new(&linked.code_object).vgprs("k"), linked.warnings), (50, vec![]));
    }
}

#[test]
fn a_call_gets_only_a_warning_if_no_address_is_taken_at_all() {
    for targets in [IndirectCalls::All, IndirectCalls::Typed] {
        let linked = link([Object::new(GFX900).kernel("k", &[CallsType("i")])]).indirect_calls(targets).run();
        assert!(linked.unwrap().warnings[0].to_string().contains("no possible target"));
    }
}

#[test]
fn a_call_by_something_that_is_no_code_is_refused() {
    let mut object = Object::new(GFX900);
    object.kernel("k", &[]).declare("data", crate::builder::COMMON, 4, 4).describe("data", &[Calls("k")]);
    assert_fails(
        link([&object]),
        ErrorKind::InvalidInput,
        &["a.o", "'data' has records but is not a function"],
    );
}

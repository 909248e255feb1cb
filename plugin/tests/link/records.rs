//! The rules for records, including the kinds that no compiler writes yet.

use crate::builder::Record::*;
use crate::builder::{GFX900, GFX950, GFX1030, LDS, Object, RelocationForm};
use crate::reader::Output;
use crate::{assert_fails, link};
use wild_amdgpu::{ErrorKind, LdsLayout};

#[test]
fn records_are_found_through_each_form_of_relocation() {
    for form in [RelocationForm::Rela, RelocationForm::Rel, RelocationForm::Crel] {
        let mut object = Object::new(GFX900);
        object.form = form;
        object.kernel("k", &[Frame(16), Calls("f")]).function("f", &[Vgprs(40), Frame(32), Uses("tile")]);
        let linked = link([object.declare("tile", LDS, 100, 4)]).run().unwrap();
        let output = Output::new(&linked.code_object);
        assert_eq!((output.lds("k"), output.scratch("k"), output.vgprs("k")), (100, 48, 40));
    }
}

#[test]
fn an_unknown_kind_is_skipped_by_its_length() {
    let linked = link([Object::new(GFX900).kernel("k", &[Raw(&[200, 3, 4, 4, 4]), Vgprs(9)])]).run().unwrap();
    assert_eq!(Output::new(&linked.code_object).vgprs("k"), 9);
}

#[test]
fn aliases_are_one_function() {
    let mut library = Object::new(GFX900);
    let code = library.function("real", &[Vgprs(33)]).symbol("real").clone();
    let alias = library.symbol("alias");
    (alias.section, alias.value, alias.is_function) = (code.section, code.value, true);
    let linked = link([Object::new(GFX900).kernel("k", &[Calls("alias")]), &library]).run().unwrap();
    assert_eq!(Output::new(&linked.code_object).vgprs("k"), 33);
}

#[test]
fn a_losing_copy_counts_only_for_having_its_address_taken() {
    let mut loser = Object::new(GFX900);
    loser.function("f", &[Vgprs(200), Calls("nowhere"), HasType("v")]).symbol("f").is_weak = true;
    let mut winner = Object::new(GFX900);
    winner.kernel("k", &[CallsType("v")]).function("f", &[Vgprs(20)]);
    let linked = link([&loser, &winner]).run().unwrap();
    assert_eq!(Output::new(&linked.code_object).vgprs("k"), 20);
}

#[test]
fn a_cycle_counts_its_largest_frame_once() {
    let mut object = Object::new(GFX900);
    object.kernel("k", &[Frame(1), Calls("a")]).function("a", &[Frame(10), Calls("b")]);
    object.function("b", &[Frame(100), Calls("a"), Calls("leaf")]).function("leaf", &[Frame(1000)]);
    let linked = link([&object]).run().unwrap();
    let output = Output::new(&linked.code_object);
    assert_eq!((output.scratch("k"), output.descriptor("k", 56) >> 11 & 1), (1101, 1));
}

#[test]
fn extra_sgprs_follow_the_flags_of_callees() {
    let xnack_off = GFX900 + 0x100;
    for (gpu, flags, expected) in
        [(xnack_off, 0, 30), (xnack_off, 1, 32), (GFX900, 1, 34), (xnack_off, 2, 36)]
    {
        let mut object = Object::new(gpu);
        object.kernel("k", &[Sgprs(30), Calls("f")]).function("f", &[Flags(flags)]);
        let linked = link([&object]).run().unwrap();
        assert_eq!(Output::new(&linked.code_object).entries()[0][".sgpr_count"], expected.into());
    }
}

#[test]
fn without_any_use_record_every_kernel_uses_everything() {
    let mut object = Object::new(GFX900);
    object.kernel("a", &[]).kernel("b", &[]).declare("x", LDS, 10, 4).declare("y", LDS, 16, 16);
    for layout in [LdsLayout::Packed, LdsLayout::Frontier] {
        let linked = link([&object]).lds_layout(layout).run().unwrap();
        let output = Output::new(&linked.code_object);
        assert_eq!(
            (output.address("y"), output.address("x"), output.lds("a"), output.lds("b")),
            (0, 16, 26, 26)
        );
    }
}

#[test]
fn lds_takes_the_largest_size_and_alignment_of_its_declarations() {
    let mut first = Object::new(GFX900);
    first.kernel("k", &[Uses("x"), Uses("y")]).declare("x", LDS, 100, 4).declare("y", LDS, 4, 128);
    let linked = link([&first, Object::new(GFX900).declare("x", LDS, 8, 64)]).run().unwrap();
    let output = Output::new(&linked.code_object);
    assert_eq!((output.address("x"), output.lds("k")), (64, 164));
}

#[test]
fn wave_sizes_must_agree_where_they_are_known() {
    let call = |caller: &[_], callee: &[_]| {
        let mut object = Object::new(GFX1030);
        link([object.kernel("k", &[caller, &[Calls("f")]].concat()).function("f", callee)])
    };
    for callee in [&[][..], &[WaveSize(32)], &[Flags(0x18)]] {
        assert_eq!(call(&[], callee).run().unwrap().warnings, []);
    }
    let message = "AMDGPU object linking: wave size mismatch in call from 'k' (wave32) to 'f' (wave64)";
    assert_fails(call(&[], &[WaveSize(64)]), ErrorKind::IncompatibleInputs, &[message]);
    assert_fails(call(&[WaveSize(48)], &[]), ErrorKind::InvalidInput, &["a.o", "'k' has wave size 48"]);
}

#[test]
fn a_callee_keeps_at_least_its_callers_occupancy() {
    let call = |edge, callee: u32| {
        let mut object = Object::new(GFX900);
        link([object.kernel("k", &[Occupancy(4), edge]).function("f", &[Occupancy(callee), HasType("v")])])
    };
    for edge in [Calls("f"), CallsType("v")] {
        call(edge, 4).run().unwrap();
        assert_fails(
            call(edge, 3),
            ErrorKind::IncompatibleInputs,
            &["'k' (a.o, occupancy 4) to 'f' (a.o, occupancy 3)"],
        );
        assert_fails(call(edge, 0), ErrorKind::InvalidInput, &["'f' has invalid ABI occupancy 0"]);
    }
}

#[test]
fn lds_must_allow_a_kernels_stated_occupancy() {
    let kernel = |gpu, occupancy, size| {
        link([Object::new(gpu).kernel("k", &[Occupancy(occupancy), Uses("x")]).declare("x", LDS, size, 1)])
    };
    // Ten waves on four EUs are three workgroups of 1024, so each gets a third, in whole granules.
    for (gpu, occupancy, most) in [(GFX900, 10, 21504), (GFX900, 4, 65536), (GFX950, 8, 81920)] {
        kernel(gpu, occupancy, most).run().unwrap();
        let error =
            assert_fails(kernel(gpu, occupancy, most + 1), ErrorKind::ResourceLimit, &["kernel 'k' (a.o)"]);
        assert_eq!(error.report().unwrap().kernels[0].lds_bytes, most + 1);
    }
    assert_fails(kernel(GFX900, 11, 4), ErrorKind::ResourceLimit, &["occupancy 11, over the limit of 10"]);
}

#[test]
fn a_kernel_needs_no_metadata_and_other_keys_pass_through() {
    let mut object = Object::new(GFX900);
    object.kernel("bare", &[Frame(8)]).entries.clear();
    let nested = rmpv::Value::Array(vec![1.5.into(), (-7).into(), rmpv::Value::Binary(vec![1; 300])]);
    object.kernel("k", &[Frame(70000)]).entries[0].push((".future".into(), nested.clone()));
    let linked = link([&object]).run().unwrap();
    let output = Output::new(&linked.code_object);
    let [entry] = &output.entries()[..] else { panic!("there should be one entry") };
    assert_eq!((&entry[".future"], &entry[".private_segment_fixed_size"]), (&nested, &70000.into()));
    assert_eq!(output.scratch("bare"), 8);
}

//! Shapes that would overflow the stack or take quadratic space in a naive linker.

use crate::builder::Record::*;
use crate::builder::{GFX900, LDS, Object};
use crate::link;
use crate::reader::Output;
use std::num::NonZeroUsize;
use wild_amdgpu::Link;

#[test]
fn a_call_chain_a_million_deep() {
    const DEPTH: u32 = 1_000_000;
    let mut object = Object::new(GFX900);
    object.kernel("k", &[Calls("f0")]).declare("tile", LDS, 64, 4);
    for level in 0..DEPTH {
        let frame = Frame(u32::from(level % 1000 == 0));
        object.function(&format!("f{level}"), &[frame, Calls(&format!("f{}", level + 1))]);
    }
    let linked = link([object.function(&format!("f{DEPTH}"), &[Vgprs(50), Uses("tile")])]).run().unwrap();
    let output = Output::new(&linked.code_object);
    assert_eq!((output.lds("k"), output.scratch("k"), output.vgprs("k")), (64, 1000, 50));
    let chain = &linked.report.kernels[0].causes.as_ref().unwrap().vgprs.as_ref().unwrap().chain;
    assert_eq!(chain.functions.len() as u32 + chain.omitted, DEPTH + 2);
}

#[test]
fn ten_thousand_indirect_callers_of_ten_thousand_targets() {
    let (mut callers, mut targets) = (Object::new(GFX900), Object::new(GFX900));
    for number in 0..10_000 {
        callers.kernel(&format!("k{number}"), &[CallsType("v")]);
        let variable = format!("v{number}");
        targets.function(&format!("f{number}"), &[HasType("v"), Frame(number), Uses(&variable)]);
        targets.declare(&variable, LDS, 4, 4);
    }
    let linked = link([&callers, &targets]).explain(false).run().unwrap();
    let output = Output::new(&linked.code_object);
    for kernel in ["k0", "k9999"] {
        assert_eq!((output.lds(kernel), output.scratch(kernel)), (40_000, 9999));
    }
}

#[test]
fn the_output_is_the_same_at_any_thread_count() {
    const FILES: usize = 300;
    let rng = &mut fastrand::Rng::with_seed(1);
    let link = (0..FILES).fold(Link::new(), |link, file| {
        let (mut object, tile, own) = (Object::new(GFX900), format!("tile{file}"), format!("own{file}"));
        object.function(&format!("f{file}"), &[Vgprs(rng.u32(1..60)), Uses(&tile)]);
        object.declare(&tile, LDS, rng.u64(1..500), 8).declare(&own, LDS, rng.u64(0..500), 4);
        for name in [format!("k{file}"), format!("template{}", file % 7)] {
            let [first, second] = [(); 2].map(|()| format!("f{}", rng.usize(0..FILES)));
            object.kernel(&name, &[Calls(&first), Calls(&second), Uses(&own)]);
            [name.clone(), name + ".kd"].iter().for_each(|name| object.symbol(name).is_weak = true);
        }
        link.bytes(&format!("{file}.o"), object.bytes())
    });
    let [one, two, many] =
        [1, 2, 13].map(|count| link.clone().threads(NonZeroUsize::new(count).unwrap()).run().unwrap());
    assert_eq!(one.report.kernels.len(), FILES + 7);
    assert!(one.code_object == two.code_object && one.code_object == many.code_object);
    assert!(one.report == two.report && one.report == many.report);
}

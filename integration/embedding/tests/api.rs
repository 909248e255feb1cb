//! What a toolchain gets back from a link.

use embedding::{BLOCK_SUM, KERNELS, example};
use wild_amdgpu::{Cache, Codegen, ErrorKind, Link};

#[test]
fn bytes_and_paths_give_the_same_code_object_and_resources() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/reduce");
    let from_paths = Link::new().path(format!("{folder}/kernels.o")).path(format!("{folder}/block_sum.o"));
    let linked = example().run().unwrap();
    assert_eq!(linked.code_object, from_paths.run().unwrap().code_object);
    let sizes: Vec<_> = linked.report.kernels.iter().map(|it| (it.name.as_str(), it.lds_bytes)).collect();
    assert_eq!(sizes, [("_Z3sumPKfPf", 256 * 4), ("_Z9roughnessPKfPf", (256 + 512) * 4)]);
    assert!(linked.warnings.is_empty());
}

#[test]
fn errors_have_a_kind_and_keep_the_report() {
    let kind = |link: Link| link.run().unwrap_err().kind();
    assert_eq!(kind(Link::new().bytes("kernels.o", KERNELS)), ErrorKind::UndefinedSymbol);
    assert_eq!(kind(example().bytes("again.o", BLOCK_SUM)), ErrorKind::DuplicateSymbol);
    assert_eq!(kind(example().bytes("cut.o", &KERNELS[..100])), ErrorKind::InvalidInput);

    let error = example().lds_limit(2048.try_into().unwrap()).run().unwrap_err();
    assert_eq!((error.kind(), error.report().unwrap().kernels.len()), (ErrorKind::ResourceLimit, 2));
    let _: Box<dyn std::error::Error + Send + Sync> = error.into();
}

#[test]
fn many_threads_link_at_once() {
    let expected = example().run().unwrap();
    std::thread::scope(|scope| {
        for number in 0..16 {
            let (link, expected) = (example().threads((1 + number % 3).try_into().unwrap()), &expected);
            scope.spawn(move || {
                for _ in 0..50 {
                    let linked = link.run().unwrap();
                    assert_eq!(
                        (&linked.code_object, &linked.report),
                        (&expected.code_object, &expected.report)
                    );
                }
            });
        }
    });
}

#[test]
fn bitcode_in_memory_is_compiled_by_workers_of_this_program() {
    let modules: [(&str, &[u8]); 2] = [
        ("kernels.bc", include_bytes!("../../examples/reduce/kernels.bc")),
        ("block_sum.bc", include_bytes!("../../examples/reduce/block_sum.bc")),
    ];
    let link = modules.iter().fold(Link::new(), |link, (name, bytes)| link.bytes(name, *bytes));
    let mut codegen = Codegen::default();
    codegen.cache = Cache::Off;
    let linked = link.codegen(codegen).run().unwrap();
    let sizes: Vec<_> = linked.report.kernels.iter().map(|it| (it.object.as_str(), it.lds_bytes)).collect();
    assert_eq!(sizes, [("kernels.hip", 256 * 4), ("kernels.hip", (256 + 512) * 4)]);
}

//! Each kind of damage gets an error that names the file and the cause.

use crate::builder::Record::*;
use crate::builder::{COMMON, DATA, GFX900, INFO, LDS, NOTE, Object, RODATA, TEXT};
use crate::{assert_fails, link};
use rmpv::Value;
use wild_amdgpu::{ErrorKind, Link};

#[track_caller]
fn assert_refused(damage: impl FnOnce(&mut Object) -> &mut Object, cause: &str) {
    let mut object = Object::new(GFX900);
    assert_fails(link([damage(object.kernel("k", &[]))]), ErrorKind::InvalidInput, &["a.o: ", cause]);
}

#[test]
fn records() {
    assert_refused(|it| it.function("f", &[Raw(&[4])]), "cut short");
    assert_refused(|it| it.function("f", &[Raw(&[4, 4, 1, 0])]), "cut short");
    assert_refused(|it| it.function("f", &[Raw(&[4, 2, 1, 0])]), "kind 4 has 2 bytes, not 4");
    assert_refused(|it| it.function("f", &[Raw(&[8, 8, 0, 0, 0, 0, 0, 0, 0, 0])]), "kind 8 names no symbol");
    assert_refused(|it| it.function("f", &[Vgprs(1)]).relocate(INFO, 4, 6, "k", 0), "has a relocation");
    assert_refused(|it| it.function("f", &[Raw(&[9, 4, 1, 0, 0, 0])]), ".amdgpu.strtab is missing");
    assert_refused(|it| it.function("f", &[HasType("v"), Raw(&[9, 4, 2, 0, 0, 0])]), "past the end");
    assert_refused(|it| it.describe("k", &[Vgprs(2)]), "'k' has two sets of resource records");
    assert_refused(|it| it.function("f", &[Uses("k")]), "'k' is used as an LDS variable");

    let mut headless = Object::new(GFX900);
    headless.contents(INFO).extend([4, 4, 1, 0, 0, 0]);
    assert_fails(link([&headless]), ErrorKind::InvalidInput, &["a.o: ", "belongs to no function"]);
}

#[test]
fn relocations() {
    assert_refused(|it| it.relocate(TEXT, 4, 12, "k", 0), "unsupported type 12");
    assert_refused(|it| it.relocate(TEXT, 4, 13, "k", 0), "unsupported type 13");
    assert_refused(|it| it.relocate(TEXT, 2, 4, "k", 0), "past the end of the section");
}

#[test]
fn symbols_and_descriptors() {
    assert_refused(|it| it.declare("x", LDS, 4, 3), "'x' in LDS has non-power-of-two alignment 3");
    assert_refused(|it| it.declare("x", LDS, 4, 0), "alignment 0");
    assert_refused(|it| it.declare("x", LDS, 1 << 32, 4), "over the limit");
    assert_refused(|it| it.declare("x", COMMON, 1 << 50, 4), "over the limit");
    assert_refused(|it| it.declare("x", 77, 4, 0), "'x' is in a section that does not exist");
    assert_refused(
        |it| it.function("f", &[]).define("f.kd", RODATA, &[0; 32]),
        "not a 64-byte kernel descriptor",
    );
}

#[test]
fn notes() {
    assert_refused(|it| it.define("junk", NOTE, &[7, 0, 0, 0, 255, 255, 255, 255]), "a note is cut short");
    assert_refused(|it| it.add_note(&[0x90]), "a map was expected");
    assert_refused(|it| it.add_note(b"\x81\xa1x\xdd\xff\xff\xff\xff"), "cut short");
    assert_refused(|it| it.add_note(b"\x81\xaeamdhsa.kernels\xdd\xff\xff\xff\xff"), "invalid metadata");
    assert_refused(|it| it.add_note(b"\x81\xaeamdhsa.kernels\x91\x80"), "a kernel has no .symbol");

    let nested = |depth: usize| {
        let mut object = Object::new(GFX900);
        let value = (0..depth).fold(Value::Nil, |inner, _| Value::Array(vec![inner]));
        object.kernel("k", &[]).entries[0].push((".deep".into(), value));
        link([&object])
    };
    nested(64).run().unwrap();
    assert_fails(nested(65), ErrorKind::InvalidInput, &["a.o: ", "deeper than the limit of 64"]);
}

#[test]
fn files_that_are_not_device_objects() {
    let mut host = Object::new(GFX900).bytes();
    host[18] = 62;
    let cases: [(&[u8], &str); 4] = [
        (b"", "empty"),
        (&[0xff; 100], "not an ELF object"),
        (b"__CLANG_OFFLOAD_BUNDLE__\x01", "--no-gpu-bundle-output"),
        (&host, "give host code to ld.lld"),
    ];
    for (contents, cause) in cases {
        assert_fails(Link::new().bytes("x.o", contents), ErrorKind::InvalidInput, &["x.o: ", cause]);
    }
    assert_fails(Link::new().path("absent.o"), ErrorKind::Io, &["absent.o"]);
    assert_fails(Link::new(), ErrorKind::Usage, &["no input files"]);
}

#[test]
fn an_archive_that_is_cut_short() {
    let member = Object::new(GFX900).kernel("k", &[]).bytes();
    let header = format!("!<arch>\n{:16}{:32}{:<10}`\n", "k.o/", "0", member.len());
    let archive = [header.as_bytes(), &member].concat();
    let link = |length: usize| Link::new().whole_archive(true).bytes("libk.a", &archive[..length]);
    assert_eq!(link(archive.len()).run().unwrap().report.kernels.len(), 1);
    for length in (9..archive.len()).step_by(7) {
        assert_fails(link(length), ErrorKind::InvalidInput, &["libk.a"]);
    }
}

/// Wild treats many sections by their name alone, whatever their type and flags.
#[test]
fn a_section_with_a_special_name_keeps_its_bytes_or_is_refused() {
    const CONTENTS: &[u8] = b"1234567\0";
    let names = ".bss .comment .ctors .data.rel.ro .debug_info .debug_loc .dynamic .dynstr .dynsym .eh_frame \
        .eh_frame_hdr .gdb_index .gnu.hash .gnu.version .gnu.version_d .gnu.version_r .got .got.plt .group .hash \
        .init .init_array .interp .iplt .note.ABI-tag .note.GNU-stack .note.gnu.build-id .note.gnu.property .phdr \
        .plt .plt.got .rela.dyn .rela.plt .relr.dyn .relro_padding .riscv.attributes .sframe .shdr .shstrtab \
        .strtab .symtab .symtab_shndx .tbss .tdata";
    let mut surprises = Vec::new();
    for name in names.split_whitespace() {
        for (kind, flags) in [(1, 0), (1, 2), (1, 3), (1, 6), (1, 0x30), (1, 0x32), (8, 3)] {
            let mut object = Object::new(GFX900);
            object.data_as = Some((name, kind, flags));
            object.kernel("k", &[]).define("x", DATA, CONTENTS);
            match link([&object]).run() {
                Ok(linked) if kind == 8 || flags & 2 == 0 => assert_eq!(linked.report.kernels.len(), 1),
                Ok(linked) => {
                    if !linked.code_object.windows(CONTENTS.len()).any(|it| it == CONTENTS) {
                        surprises.push(format!("{name} {kind} {flags}: the bytes are lost"));
                    }
                }
                Err(error) if error.kind() != ErrorKind::Internal && error.to_string().contains("a.o") => {}
                Err(error) => surprises.push(format!("{name} {kind} {flags}: {error}")),
            }
        }
    }
    assert!(surprises.is_empty(), "{surprises:#?}");
}

#[test]
fn targets() {
    assert_fails(link([&Object::new(0xfe)]), ErrorKind::IncompatibleInputs, &["a.o: unknown GPU"]);
    let mut pal = Object::new(GFX900);
    pal.os_abi = 65;
    assert_fails(link([&Object::new(GFX900), &pal]), ErrorKind::IncompatibleInputs, &["incompatible OS ABI"]);
    assert_fails(
        link([pal.declare("x", LDS, 4, 4)]),
        ErrorKind::InvalidInput,
        &["a.o: ", "requires the HSA OS ABI"],
    );
}

#[test]
fn names_with_two_definitions() {
    let (mut lds, mut data, mut common) = (Object::new(GFX900), Object::new(GFX900), Object::new(GFX900));
    lds.declare("x", LDS, 4, 4);
    data.define("x", DATA, &[0; 4]);
    common.declare("x", COMMON, 8, 4);
    for pair in [[&lds, &data], [&data, &lds], [&lds, &common], [&common, &lds]] {
        assert_fails(link(pair), ErrorKind::InvalidInput, &["a.o", "b.o", "'x' is defined as both"]);
    }
    assert_fails(link([&data, &data]), ErrorKind::DuplicateSymbol, &["duplicate symbol: x", "a.o", "b.o"]);
}

#[test]
fn counts_that_would_overflow_a_field() {
    for record in [Vgprs(u32::MAX), Sgprs(u32::MAX), Frame(u32::MAX)] {
        let mut object = Object::new(GFX900);
        object.kernel("k", &[record, Calls("f")]).function("f", &[record]);
        assert_fails(link([&object]), ErrorKind::ResourceLimit, &["kernel 'k' (a.o)", "over the limit"]);
    }
}

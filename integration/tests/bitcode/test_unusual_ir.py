"""IR that HIP seldom has is linked as ld.lld links it, and IR that the splitter doesn't know is not split."""

import random
import struct

import pytest

from hip import OPTIONS, compile_all, first_word
from toolchain.tools import LLVM, run

HEADER = 'target triple = "amdgcn-amd-amdhsa" target datalayout = "A5-G1"\n'
APART = [*OPTIONS, "--cut-everywhere"]


def modules(project, *sources):
    return [project.module(f"m{n}", f'source_filename = "m{n}.c" {HEADER}{text}') for n, text in enumerate(sources)]


def storing(kernel, value, attachment=""):
    return f"define protected amdgpu_kernel void @{kernel}(ptr %p) {{ store {value}, ptr %p{attachment} ret void }}\n"


UNKNOWN = {
    "the metadata !future.list": '!future.list = !{!0} !0 = !{!"a"}',
    "the module flag 'future-flag'": '!llvm.module.flags = !{!0} !0 = !{i32 7, !"future-flag", i32 1}',
    "the metadata !future.hint": storing("other", "i32 1", ", !future.hint !{}"),
    "the array llvm.future": '@llvm.future = appending addrspace(1) global [1 x ptr] [ptr @k], section "llvm.metadata"',
    "the metadata !associated": """@a = protected addrspace(1) global i32 1, section "meta", !associated !0
        @b = internal addrspace(1) global i32 2 !0 = !{ptr addrspace(1) @b}"""
    + storing("other", "ptr addrspace(1) @b"),
    "a use of 'b' that": """@b = internal addrspace(1) global i32 2
        define protected void @f() prefix ptr addrspace(1) @b { ret void }""",
    "the intrinsic @llvm.ssa.copy.s_Ss": """%S = type { i32 } declare %S @llvm.ssa.copy.s_Ss(%S)
        define void @f(%S %v) { %w = call %S @llvm.ssa.copy.s_Ss(%S %v) ret void }""",
}


@pytest.mark.parametrize("what", UNKNOWN)
def test_a_module_with_unknown_ir_is_not_split_and_a_note_says_so(project, what):
    inputs = modules(project, storing("k", "i32 7") + UNKNOWN[what], storing("second", "i32 8"))
    linked = project.link(*APART, *inputs, warns=True)
    assert f"m0.c has {what}" in linked.warnings and "note: " in linked.warnings
    assert first_word(linked.path, "k") == 7
    assert linked.data == project.link(*OPTIONS, "--split=none", *inputs).data


def test_a_common_symbol_gets_the_largest_alignment(project):
    common = "@c = common protected addrspace(1) global [{} x i32] zeroinitializer, align {}"
    inputs = modules(project, common.format(2, 4096), common.format(8, 4))
    for split in ("--split=auto", "--split=none"):
        symbol = project.link(*OPTIONS, split, *inputs).symbols["c"]
        assert (symbol.value % 4096, symbol.size) == (0, 32)


def test_a_local_symbol_goes_with_its_losing_comdat(project):
    group = """$f = comdat any
        @entry = internal addrspace(1) global i32 1, section "registry", comdat($f)
        define linkonce_odr hidden void @f() comdat { ret void }
        @llvm.used = appending addrspace(1) global [1 x ptr] [ptr addrspacecast (ptr addrspace(1) @entry to ptr)],
            section "llvm.metadata"
    """
    inputs = modules(project, group + storing("k1", "ptr @f"), group + storing("k2", "ptr @f"))
    for linked in (project.lto(*OPTIONS, *inputs), project.link(*APART, *inputs)):
        assert linked.file.get_section_by_name("registry").data_size == 4


def test_the_distance_between_two_functions(project):
    source = """define hidden void @f() { ret void } define hidden i32 @g() { ret i32 1 }
        @distance = protected addrspace(4) constant i64 sub (i64 ptrtoint (ptr @g to i64), i64 ptrtoint (ptr @f to i64))
    """
    linked = project.link(*APART, *modules(project, source))
    distance = linked.symbols["g"].value - linked.symbols["f"].value
    assert struct.unpack("<q", linked.contents(linked.symbols["distance"])) == (distance,)


@pytest.mark.parametrize("visibility", ["hidden", "protected"])
def test_a_name_that_the_assembler_takes_for_a_label(project, visibility):
    source = """@.Lx = VISIBILITY addrspace(1) global i32 5 @q = protected addrspace(1) global ptr addrspace(1) @.Lx
        define protected amdgpu_kernel void @k(ptr %p) {
            %v = load volatile i32, ptr addrspace(1) @.Lx store i32 %v, ptr %p ret void
        }"""
    assert first_word(project.link(*APART, *modules(project, source.replace("VISIBILITY", visibility))).path, "k") == 5


def test_a_described_variable_with_attributes(project):
    source = '_Pragma("clang section data=\\"mine\\"") D int v = 3; K k(int *p) { *p = v; }'
    inputs = compile_all(project, [source], flags=["-g"])
    for linked in (project.lto(*OPTIONS, *inputs), project.link(*OPTIONS, *inputs)):
        assert linked.file.get_section_by_name("mine").data() == struct.pack("<I", 3)
        assert "DW_AT_location" in run(LLVM / "llvm-dwarfdump", "--name=v", linked.path)


def test_strict_vtable_pointers_are_known(project):
    inputs = compile_all(project, ["K k(int *p) { *p = 3; }"], flags=["-fstrict-vtable-pointers"])
    assert first_word(project.link(*APART, *inputs).path, "k") == 3


def test_one_strong_use_of_an_undefined_variable_is_an_error(project):
    weak = "@v = extern_weak addrspace(1) global i32" + storing("k1", "ptr addrspace(1) @v").replace(
        "define", " define"
    )
    strong = "@v = external addrspace(1) global i32 " + storing("k2", "ptr addrspace(1) @v")
    assert "undefined symbol" in project.error(*OPTIONS, *modules(project, weak, strong)).lower()


def test_files_need_not_agree_on_how_their_bitcode_was_written(project):
    (thin,) = compile_all(project, ["D int f(int); K k(int *p) { *p = f(14); }"], flags=["-foffload-lto=thin"])
    full = project.bitcode("f", "__device__ int f(int x) { return x * 3; }", flags=["-foffload-lto=full"])
    for split in ("--split=auto", "--split=none"):
        assert first_word(project.link(*OPTIONS, split, thin, full).path, "k") == 42


def test_large_tables_keep_their_bytes_and_their_values_fold(project):
    generator = random.Random(1)
    numbers = [generator.getrandbits(31) for _ in range(1500)]
    listed = ", ".join(map(str, numbers))
    tables = f"""
        struct Entry {{ char tag; int value; }};
        struct Nested {{ Entry entries[600]; float rest[900]; }};
        static constexpr int flat[1500] = {{{listed}}}; D int pick(int n) {{ return flat[n]; }}
        D int rows[3][500] = {{{listed}}};
        D Nested nested = {{{{{", ".join(f"{{{n % 100}, {numbers[n]}}}" for n in range(500))}}}, {{__builtin_nansf("")}}}};
    """
    inputs = compile_all(project, [tables, "D int pick(int); K k(int *p) { *p = pick(1234); }"])
    linked, theirs = project.link(*OPTIONS, *inputs), project.lto(*OPTIONS, *inputs)
    for name in ("rows", "nested"):
        assert linked.contents(linked.symbols[name]) == theirs.contents(theirs.symbols[name])
    assert f"{numbers[1234]:#x}" in run(LLVM / "llvm-objdump", "-d", linked.path)

    edited = compile_all(project, [tables.replace(str(numbers[1234]), "77")])
    assert first_word(project.link(*OPTIONS, *edited, inputs[1]).path, "k") == 77

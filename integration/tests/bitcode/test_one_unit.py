"""--split=none: LLVM's own linker joins the modules, under wild's resolution of their symbols."""

import pytest

from hip import OPTIONS, SHORT, compile_all, first_word
from toolchain import real_code
from toolchain.instructions import Code
from toolchain.tools import LIBLLVMS, LLVM, run

WHOLE = [*OPTIONS, f"--llvm={LIBLLVMS[22]}", "--split=none"]
PROGRAM = [
    """static NOINLINE D int helper(int n) { S int tile[4]; tile[n] = 30; return tile[1]; }
    inline NOINLINE D int everywhere(int n) { static int count; return count += n; }
    D int first(int n) { return helper(n) + everywhere(n); }""",
    """static NOINLINE D int helper(int n) { S int tile[8]; tile[n] = 9; return tile[1]; }
    inline NOINLINE D int everywhere(int n) { static int count; return count += n; }
    D int first(int); K k(int *p) { int one = *p + 1, sum = first(one); *p = sum + helper(one) + everywhere(one); }""",
]


@pytest.mark.parametrize("partitions", [1, 8])
def test_the_kernel_is_llds(project, partitions):
    arguments = [*OPTIONS, f"--lto-partitions={partitions}", *compile_all(project, PROGRAM)]
    linked = project.link(*WHOLE, *arguments)
    assert Code(linked.path).kernels_that_differ(Code(project.lto(*arguments).path)) == []
    assert first_word(linked.path, "k") == 42


def test_units_keep_the_order_of_uses_that_the_bitcode_has(project):
    """Without partitions, that order reaches the code generator."""
    (module,) = real_code.ggml(project.folder, ["norm"], "gfx90a", ["-O3", "-DNDEBUG"])
    run(LLVM / "opt", "--preserve-bc-uselistorder=0", module, "-o", project.folder / "unordered.bc")
    options = ["-plugin-opt=mcpu=gfx90a", "-plugin-opt=O3", "-w"]
    unordered = Code(project.lto(*options, "unordered.bc").path)
    lto = Code(project.lto(*options, module).path)
    assert lto.kernels_that_differ(unordered) != []
    for split in ("auto", "none"):
        linked = project.link(*options, f"--llvm={LIBLLVMS[22]}", f"--split={split}", module)
        assert Code(linked.path).kernels_that_differ(lto) == []


def test_it_is_cached_by_the_bytes_and_the_resolution(project):
    modules = compile_all(project, PROGRAM)

    def compiles(*more):
        return "units: 1 compiled" in project.link(*WHOLE, "--why-recompiled", *modules, *more).printed

    assert [compiles(), compiles(), compiles("-u_Z5firsti"), compiles("--lto-O1")] == [True, False, True, True]
    compile_all(project, [PROGRAM[0].replace("30", "31")])
    assert compiles() and first_word(project.output, "k") == 43


@pytest.mark.parametrize("is_object", [False, True], ids=["bitcode", "object"])
def test_aliases_keep_the_weak_body_that_has_lost(project, is_object):
    weak = project.module(
        "weak",
        """
        target datalayout = "A5-G1"
        target triple = "amdgcn-amd-amdhsa"
        @data = weak hidden addrspace(1) global [2 x i32] [i32 1, i32 2]
        @second = hidden alias i32, getelementptr (i8, ptr addrspace(1) @data, i64 4)
        @old = hidden alias i32 (), ptr @f
        define weak hidden i32 @f() { ret i32 100 }
        define protected amdgpu_kernel void @k(ptr addrspace(1) %p) {
            %new = call i32 @f()
            %old = call i32 @old()
            %new_data = load i32, ptr addrspace(1) @data
            %old_data = load i32, ptr addrspace(1) @second
            %functions = add i32 %new, %old
            %variables = add i32 %new_data, %old_data
            %sum = add i32 %functions, %variables
            store i32 %sum, ptr addrspace(1) %p
            ret void
        }
        !llvm.module.flags = !{!0}
        !0 = !{i32 1, !"amdhsa_code_object_version", i32 600}
        """,
    )
    compile = project.hip if is_object else project.bitcode
    strong = compile("strong", SHORT + 'extern "C" { D int data[2] = {30, 40}; D int f() { return 5000; } }')
    for inputs in ([weak, strong], [strong, weak]):
        assert first_word(project.link(*WHOLE, *inputs).path, "k") == 5000 + 100 + 30 + 2


def test_a_wrapper_reaches_the_real_function(project):
    sources = [
        'extern "C" __attribute__((weak)) D int f(int n) { return n + 1; } K k(int *p) { *p = f(*p + 20); }',
        'extern "C" { D int __real_f(int); D int __wrap_f(int n) { return __real_f(n) * 2; } }',
    ]
    assert first_word(project.link(*WHOLE, "--wrap=f", *compile_all(project, sources)).path, "k") == 42


def test_two_prelinked_parts_keep_their_static_lds_apart(project):
    parts = []
    for number, module in enumerate(compile_all(project, [source.replace("[8]", "[4]") for source in PROGRAM])):
        parts.append(project.prelink(f"part{number}.o", *WHOLE[-3:], module))
    linked = project.link(*parts)
    assert (first_word(linked.path, "k"), linked.lds_sizes) == (42, {"k": 32})


def test_an_object_and_the_unit_share_code_and_lds(project):
    shared = project.hip(
        "shared", SHORT + "extern S int tile[]; D int back(int); D int f(int n) { return back(n) * 2; }"
    )
    source = """S int own[5]; D int back(int n) { return own[n]; }
        D int f(int); K k(int *p) { own[3] = 21; *p = f(*p + 3); }"""
    kernel = project.report(*WHOLE, shared, *compile_all(project, [source]))["k"]
    assert (first_word(project.output, "k"), kernel["lds_used_bytes"]) == (42, 20)


def test_the_bitcode_that_is_saved_has_been_internalised(project):
    project.link(*WHOLE, "--save-temps", *compile_all(project, PROGRAM))
    text = run(LLVM / "llvm-dis", project.folder / "out.hsaco.0.2.internalize.bc", "-o", "-")
    definitions = [line for line in text.splitlines() if line.startswith("define ")]
    assert [" internal " in line for line in definitions].count(False) == 1
    assert sum("everywhere" in line for line in definitions) == 1

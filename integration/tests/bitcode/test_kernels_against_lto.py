"""Bitcode that is linked in units gives the kernels of ld.lld's LTO."""

import json

import pytest

from hip import OPTIONS, SHORT, compile_all
from toolchain import device_libraries
from toolchain.elf import Elf
from toolchain.tools import DRIVER_OPTIONS, LIBLLVMS, LINKER, LLVM, run

TILE = "{ S int tile[20]; tile[ME] = n; return tile[3]; }"
CALLER = "D int f(int); K k(int *p) { *p = f(*p); }"
SHAPES = {
    "a call needs no hostcall buffer": [CALLER, "D int f(int n) { return n / 3; }"],
    "nor does one that stays a call": [CALLER, f"__attribute__((noinline)) D int f(int n) {TILE}"],
    "a weak function is overridden": [
        "__attribute__((weak)) D int f(int) { return 0; } K k(int *p) { *p = f(*p); }",
        f"D int f(int n) {TILE}",
    ],
    "dead code refers to nothing": [CALLER, f"D int f(int n) {TILE} D void missing(); D void never() {{ missing(); }}"],
    "an alias": [CALLER, f'extern "C" D int real(int n) {TILE} D int f(int) __attribute__((alias("real")));'],
    "an inline function's LDS is one variable": [
        f"inline D int g(int n) {TILE} D int f(int); K k(int *p) {{ *p = f(g(*p)); }}",
        f"inline D int g(int n) {TILE} D int f(int n) {{ return g(n + 1); }}",
    ],
    "statics of one name are two": [
        f"static D int g(int n) {TILE} D int f(int); K k(int *p) {{ *p = f(g(*p)); }}",
        f"static D int g(int n) {TILE} D int f(int n) {{ return g(n + 1); }}",
    ],
    "a template kernel in two files": [
        "template <int> __global__ void t(int n) { S int a[4]; a[ME] = n; } template __global__ void t<1>(int);"
    ]
    * 2,
    "a private array stays out of a callee's LDS": [
        """D int f(int); struct Item { float weight; short id; };
        K k(int *p) {
            Item it[3];
            for (int i = 0; i < 3; i++) it[i] = {(float)p[i], (short)p[-i]};
            it[p[4]].weight++; it[p[5]].id++;
            *p = f(*p) + it[p[6]].weight + it[p[7]].id;
        }""",
        "D int f(int n) { S int all[12288]; all[ME] = n; return all[2]; }",
    ],
}


def seen_by_the_runtime(code_object):
    def hidden(kernel):
        """A call that is not inlined can keep those for the launch's geometry, which cost the runtime nothing."""
        kinds = {it[".value_kind"] for it in kernel.metadata.get(".args", [])}
        return {it for it in kinds if it.startswith("hidden") and not it.endswith(("_x", "_y", "_z", "_dims"))}

    fields = [".group_segment_fixed_size", ".max_flat_workgroup_size", ".wavefront_size"]
    return {name: ([it.metadata[field] for field in fields], hidden(it)) for name, it in code_object.kernels.items()}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_llvm_and_mode_agrees_with_lto(project, shape):
    for version in (19, 22, 23):
        modules, llvm = compile_all(project, SHAPES[shape], version=version), f"--llvm={LIBLLVMS[version]}"
        # No ld.lld 23 can be installed.
        reference = [LINKER, llvm, "--split=none"] if version == 23 else [f"ld.lld-{version}"]
        run(*reference, *OPTIONS, *modules, "-o", project.output)
        expected = seen_by_the_runtime(Elf(project.output))
        for mode in ("--split=auto", "--cut-everywhere", "--imports=none"):
            found = seen_by_the_runtime(project.link(*OPTIONS, llvm, mode, *modules))
            if version == 19 and mode != "--split=auto":
                # LTO in LLVM 19 keeps the hidden arguments of a call into another file, and an open unit need not.
                assert all(hidden <= expected[name][1] for name, (_, hidden) in found.items()), mode
                found = {name: (fields, expected[name][1]) for name, (fields, _) in found.items()}
            assert found == expected, (version, mode)


@pytest.mark.parametrize(
    ("gpu", "flags", "loads"),
    [("gfx942", ["-O0", "-g"], True), ("gfx1100", ["-mwavefrontsize64"], True), ("gfx10-3-generic", [], False)],
)
def test_what_the_module_says_counts(project, cuts_everywhere, gpu, flags, loads):
    project.loads = loads
    source = "K k(long *p) { __shared__ float unused[16]; for (int i = 0; i < p[ME]; i++) p[p[ME + i]] += ME > i; }"
    arguments = [*DRIVER_OPTIONS, f"-plugin-opt=mcpu={gpu}", *compile_all(project, [source], gpu, flags)]
    linked, expected = project.link(*arguments), project.lto(*arguments)
    if cuts_everywhere and "-O0" in flags:
        # Nothing is inlined, so the kernel is open, and keeps its values in the registers that every callee saves.
        assert seen_by_the_runtime(linked) == seen_by_the_runtime(expected)
    else:
        assert linked.kernels["k"].resources == expected.kernels["k"].resources
    assert linked.file["e_flags"] == expected.file["e_flags"]


@pytest.fixture(params=[22, 23])
def options(request, cuts_everywhere):
    return [*OPTIONS, f"--llvm={LIBLLVMS[request.param]}"]


TARGET = 'target triple = "amdgcn-amd-amdhsa"\n'


def test_constructors_of_all_files_run_in_the_order_of_their_priorities(project, options):
    text = """
        @llvm.global_ctors = appending addrspace(1) global [1 x {{ i32, ptr, ptr }}]
            [{{ i32, ptr, ptr }} {{ i32 {1}, ptr @{0}, ptr null }}]
        @{0}_tile = internal addrspace(3) global [8 x i32] poison
        define internal void @{0}() {{
            store volatile i32 1, ptr addrspace(3) @{0}_tile
            ret void
        }}
    """
    modules = [project.module(name, TARGET + text.format(name, rank)) for name, rank in [("late", 300), ("early", 200)]]
    linked, expected = project.link(*options, *modules), project.lto(*OPTIONS, *modules)
    assert linked.lds_sizes == dict.fromkeys(expected.kernels, 2 * 32)
    start = linked.loaded.base + linked.file.get_section_by_name(".init_array")["sh_addr"]
    called = [linked.loaded.word_at(start + 8 * n) - linked.loaded.base for n in range(2)]
    names = {it.value: it.name for it in linked.symbol_table() if it.kind == "FUNC"}
    assert [names[it].split(".")[0] for it in called] == ["early", "late"]


def test_llvm_used_and_module_assembly_keep_their_symbols(project, options):
    used = """
        @kept = hidden addrspace(1) global i32 7
        @dropped = hidden addrspace(1) global i32 8
        @llvm.used = appending addrspace(1) global [1 x ptr] [ptr addrspacecast (ptr addrspace(1) @kept to ptr)],
            section "llvm.metadata"
    """
    assembly = 'module asm ".data\\0A.globl written\\0Awritten: .long 9\\0A.size written, 4"\n'
    modules = [project.module("used", TARGET + used), project.module("assembly", TARGET + assembly)]
    modules += compile_all(project, ["K k() {}"])
    for inputs, values in [(modules[::2], {"kept": 7}), (modules, {"kept": 7, "written": 9})]:
        linked = project.link(*options, *inputs)
        found = {
            it: linked.contents(linked.symbols[it])[0] for it in ("kept", "dropped", "written") if it in linked.symbols
        }
        assert found == values


def test_debug_information_has_every_files_lines(project, options):
    sources = [*SHAPES["nor does one that stays a call"], "D int f(int); K other(int *p) { p[1] = f(*p); }"]
    linked = project.link(*options, *compile_all(project, sources, flags=["-g"]))
    run(LLVM / "llvm-dwarfdump", "--verify", linked.path)
    for symbol, file in [("k", "m0.hip"), ("other", "m2.hip")]:
        assert file in run(LLVM / "llvm-symbolizer", f"--obj={linked.path}", hex(linked.symbols[symbol].value))


def test_an_archive_member_that_is_not_needed_is_not_compiled(project, options):
    broken = 'K broken() { asm volatile("no_such_instruction"); }'
    kernel, *members = compile_all(project, [CALLER, f"D int f(int n) {TILE}", broken])
    archive = project.archive("lib.a", *members)
    assert project.link(*options, kernel, archive).lds_sizes == {"k": 80}
    message = project.error(*options, kernel, "--whole-archive", archive)
    assert "lib.a(m2.bc)" in message and "no_such_instruction" in message


@pytest.mark.parametrize("option", ["--wrap=_Z1fi", "--defsym=_Z1fi=__wrap__Z1fi"])
def test_an_option_redirects_a_call(project, options, option):
    sources = [CALLER, "D int f(int n) { return n; }", f'extern "C" D int __wrap__Z1fi(int n) {TILE}']
    # The function that --defsym names is kept, and LLVM warns that no kernel is left to call that copy.
    linked = project.link(*options, option, *compile_all(project, sources), warns="defsym" in option)
    assert linked.lds_sizes == {"k": 80}


def test_bitcode_and_objects_call_each_other(project, options):
    llvm = options[-1]
    kernel, last = compile_all(project, [CALLER, f"D int g(int n) {TILE}"])
    middle = project.hip("middle", SHORT + "D int g(int); D int f(int n) { S int own[4]; own[n] = 1; return g(n); }")
    assert project.link(*OPTIONS, llvm, kernel, middle, last).lds_sizes == {"k": 96}
    part = project.prelink("part.o", OPTIONS[-1], llvm, kernel, last)
    assert project.link(part, middle).lds_sizes == {"k": 96}


def test_a_device_library_is_an_input(project, options):
    source = 'extern "C" D float __ocml_sin_f32(float); K k(float *p) { p[ME] = __ocml_sin_f32(p[ME]); }'
    controls = project.module("controls", device_libraries.controls(9402, "linkonce_odr"))
    inputs = [*compile_all(project, [source]), device_libraries.OCML, controls]
    linked, expected = project.link(*options, *inputs), project.lto(*OPTIONS, *inputs)
    assert seen_by_the_runtime(linked) == seen_by_the_runtime(expected)
    assert [it.name for it in linked.symbol_table() if it.kind == "FUNC"] == ["k"]


def test_the_lto_options_that_drivers_pass(project, options):
    large = "D int f(int n) { " + "n = n * n / (n + 3) ^ n >> 3;" * 30 + " return n; }"
    modules = compile_all(project, ["D int f(int); K k(int *p) { *p = f(*p) + f(p[1]); }", large])

    def functions(*more):
        return sum(it.kind == "FUNC" for it in project.link(*options, *more, *modules).symbol_table())

    assert (functions("-plugin-opt=-inline-threshold=100000"), functions("-mllvm", "-inline-threshold=0")) == (1, 2)
    for _ in ("cold", "warm"):
        linked = project.link(*options, "-plugin-opt=-pass-remarks-analysis=kernel-resource-usage", *modules)
        assert f"VGPRs: {linked.kernels['k'].vgprs}" in linked.printed
    impossible = [f"-plugin-opt={it}" for it in ("dwo_dir=dwo", "opt-remarks-filename=r.yaml", "stats-file=s.json")]
    assert project.link(*options, *impossible, *modules, warns=True).warnings.count("warning:") == 1
    assert "no-such-option" in project.error(*options, "-mllvm", "-no-such-option", *modules)


def test_what_can_be_kept_or_emitted(project, options):
    modules = compile_all(project, SHAPES["an alias"])
    expected = project.link(*options, "--save-temps", *modules)
    assert Elf(project.folder / "out.hsaco.lto.0.o").kernels["k"].resources == expected.kernels["k"].resources
    assert project.attempt(*options, "--lto-emit-asm", *modules).returncode == 0
    assert any(".amdhsa_group_segment_fixed_size 80" in it.read_text() for it in project.folder.glob("out.hsaco*.s"))
    assert project.attempt(*options, "--lto-emit-llvm", *modules).returncode == 0
    assert project.link(*options, project.output.rename(project.folder / "whole.bc")).lds_sizes == {"k": 80}


def test_llvms_warnings_show_again_on_a_cache_hit(project, options):
    source = r"""NOINLINE D void old() { asm volatile(".warning \"avoid this\""); } K k() { old(); }"""
    modules = compile_all(project, [source])
    cold, warm = (project.link(*options, "--why-recompiled", *modules, warns=True) for _ in range(2))
    assert "avoid this" in cold.warnings and warm.warnings == cold.warnings
    assert "m0.hip" in cold.printed and "m0.hip" not in warm.printed


def test_the_report_of_a_closed_unit_names_source_files(project, options):
    project.link(*options, *compile_all(project, SHAPES["an alias"]), "--kernel-report=report.json")
    (kernel,) = json.loads((project.folder / "report.json").read_text())["kernels"]
    assert (kernel["object"], kernel["lds_bytes"]) == ("m0.hip", 80)
    assert [(it["object"], it["size"]) for it in kernel["declared_lds"]] == [("m1.hip", 80)]


def test_bitcode_that_cannot_be_linked(project):
    (good,) = compile_all(project, ["K k() {}"])
    (project.folder / "cut.bc").write_bytes(good.read_bytes()[:900])
    assert "cut.bc: the bitcode is cut short" in project.error(*OPTIONS, "cut.bc")
    run(LLVM / "clang", "-flto", "-c", project.write("host.c", "int one(void) { return 1; }"), cwd=project.folder)
    assert "host.o: this is bitcode for x86_64" in project.error(*OPTIONS, good, "host.o")
    message = project.error(*OPTIONS, good, project.bitcode("other", SHORT + "K other() {}", "gfx90a"))
    assert all(it in message for it in ("other.bc", "gfx90a", "gfx942"))
    newer = project.bitcode("newer", SHORT + "K k(int *p) { *p = ME; }", version=23)
    message = project.error(*OPTIONS, f"--llvm={LIBLLVMS[19]}", newer)
    assert all(it in message for it in ("newer.bc is LLVM bitcode from LLVM23", "libLLVM.so.19", "install"))


def test_an_older_llvm_is_not_chosen_although_it_could_parse_the_bitcode(project):
    modules = compile_all(project, ["K k() {}"])
    expected = project.link(*OPTIONS, f"--llvm={LIBLLVMS[22]}", *modules).data
    (project.folder / "lib").mkdir()
    (project.folder / "lib/libLLVM.so").symlink_to(LIBLLVMS[19])
    assert project.link(*OPTIONS, *modules, env={"ROCM_PATH": str(project.folder)}).data == expected

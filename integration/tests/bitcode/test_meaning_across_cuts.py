"""However a program is cut, it means what it means under LTO, and loses nothing that LTO gains."""

import re

import pytest

from hip import OPTIONS, SHORT, WAYS, compile_all, first_word
from toolchain.elf import Elf
from toolchain.tools import CLANG, CLANGS, LIBLLVMS, LLVM, attempt, run

CALLS_SLOT = "K k(int (**slots)(int)) { *(int *)slots = slots[1](6); }"
FILLS_SLOT = "K set(int (**slots)(int)) { slots[1] = f; }"
NO_SETUP = "K set(int *) {}"
# The answer, and the files. The kernel `set` runs first, and then `k`.
PROGRAMS = {
    "a hidden input behind a chosen pointer": (
        41,
        "".join(f"D int f{n}() {{ return HIDDEN[0] + 4{n}; }}" for n in range(4)),
        "D int f0(), f1(), f2(), f3(); NOINLINE D int pick(int *p) { return (p[1] ? f1 : p[2] ? f2 : p[3] ? f3 : f0)(); }",
        "D int pick(int *); K k(int *p) { *p = pick(p); }" + NO_SETUP,
    ),
    "one literal has one address": (
        12,
        'static constexpr auto *text = L"abc"; D long begin() { return (long)text; } D long end() { return (long)(text + 3); }',
        "D long begin(); K set(long *p) { p[1] = begin(); }",
        "D long end(); K k(long *p) { *p = end() - p[1]; }",
    ),
    "one function has one address": (
        1,
        "D int f(int n) { return n; }" + FILLS_SLOT,
        "D int f(int); K k(int (**slots)(int)) { *(int *)slots = f(slots[1] == f); }",
    ),
    "a large frame behind a pointer": (
        7,
        "D int f(int n) { volatile int frame[900]; frame[893 + n] = n; return frame[899] + 1; }" + FILLS_SLOT,
        CALLS_SLOT,
    ),
    "LDS behind a pointer that only a table holds": (
        9,
        "D int f(int n) { S int tile[9]; tile[n] = 9; return tile[6]; } D int (*table[1])(int) = {f};",
        "extern D int (*table[1])(int); K k(int *p) { *p = table[*p](6); }" + NO_SETUP,
    ),
    "the size of dynamic LDS": (
        256 + 6,
        "extern S int spare[]; D int f(int n) { spare[1] = n; return HIDDEN[30] + spare[1]; }" + FILLS_SLOT,
        CALLS_SLOT,
    ),
    "the size of static LDS": (
        40,
        "NOINLINE D int f(int n) { S int tile[10]; tile[n] = 1; return __builtin_amdgcn_groupstaticsize() * 0; }",
        "D int f(int); K k(int *p) { *p = f(*p) + __builtin_amdgcn_groupstaticsize(); }" + NO_SETUP,
    ),
    "a function that only assembly names": (
        6,
        'extern "C" __attribute__((used)) D int named(int n) { asm volatile("v_mov_b32 v80, 0" ::: "v80"); return n; }',
        r"""K k(int *p) {
            int (*f)(int);
            asm("s_getpc_b64 s[24:25]\n s_add_u32 s24, s24, named@rel32@lo+4\n s_addc_u32 s25, s25, named@rel32@hi+12"
                : "={s[24:25]}"(f) :: "scc");
            *p = f(6);
        }"""
        + NO_SETUP,
    ),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_answer(project, program):
    answer, *sources = PROGRAMS[program]
    modules = compile_all(project, sources)
    for way in WAYS:
        assert first_word(project.link(*way, *modules).path, "set", "k", dynamic_lds=256) == answer, way


def test_nameless_types_in_a_module(project, cuts_everywhere):
    text = """
        target triple = "amdgcn-amd-amdhsa"
        %0 = type { i32, i32 }
        define protected amdgpu_kernel void @k(ptr %0) {
            %2 = getelementptr %0, ptr %0, i32 0, i32 0
            %3 = load %0, ptr %2
            %4 = extractvalue %0 %3, 1
            %5 = add i32 %4, 7
            store i32 %5, ptr %0
            ret void
        }
    """
    assert first_word(project.link(*OPTIONS, project.module("m", text)).path, "k") == 7


def test_code_object_v4_gets_a_stack_for_recursion(project):
    recursive = "D int f(int n) { return n < 2 ? 1 : f(n - 1) + f(n - 2); }" + FILLS_SLOT
    modules = compile_all(project, [recursive, CALLS_SLOT], flags=["-mcode-object-version=4"])
    for way in WAYS:
        assert first_word(project.link(*way, *modules).path, "set", "k") == 13, way


def instructions(code_object):
    return re.findall(r"(?m)^\t(\w+)", run(LLVM / "llvm-objdump", "-d", code_object.path))


def test_the_first_copy_of_an_inline_function_keeps_its_flags(project):
    shared = "NOINLINE inline D float ratio(float *p) { return p[0] / p[1]; }"
    exact, kernel = compile_all(
        project,
        [shared + "D float f(float *p) { return ratio(p); }", "D float g(float *); K k(float *p) { *p = g(p); }"],
    )
    rough = project.bitcode("rough", SHORT + shared + "D float g(float *p) { return ratio(p); }", flags=["-ffast-math"])
    for way in WAYS:
        assert "v_div_fixup_f32" in instructions(project.link(*way, exact, rough, kernel)), way


HEAVY = "for (int i = 0; i < p[9]; i++) p[i] = p[i] / p[i + 2];" * 150
FOLDED = {
    "a callback": ["D int f(int n) { return n * 3; } D int with(int (*g)(int), int n) { return g(n); }"]
    + ["D int f(int), with(int (*)(int), int); K NAME(int *p) { BODY *p = with(f, *p); }"] * 2,
    "a local object's virtual call": ["struct T { D virtual int f(); }; D int T::f() { return 3; }"]
    + ["struct T { D virtual int f(); }; K NAME(int *p) { BODY T t, &r = t; *p = r.f(); }"] * 2,
    "a constant table": [
        "D int f(int n) { return n + 1; } D int g(int n) { S int t[99]; return t[n]; }"
        + "static constexpr int (*all[2])(int) = {f, g}; D int (*const *table())(int) { return all; }"
    ]
    + ["D int (*const *table())(int); K NAME(int *p) { BODY *p = table()[0](*p); }"] * 2,
    "a large switch on a constant": [
        "D int f(int which, int *p) { switch (which) { case 0: return *p + 1; case 1: " + HEAVY * 3 + "} return 0; }"
    ]
    + ["D int f(int, int *); K NAME(int *p) { BODY *p = f(0, p); }"] * 2,
}


@pytest.mark.parametrize("body", ["", HEAVY], ids=["small", "large"])
@pytest.mark.parametrize("shape", FOLDED)
def test_a_call_that_lto_removes_is_removed(project, shape, body):
    sources = [it.replace("NAME", f"k{n}").replace("BODY", body) for n, it in enumerate(FOLDED[shape])]
    modules = compile_all(project, sources)
    expected = project.lto(*OPTIONS, *modules)
    assert "s_swappc_b64" not in instructions(expected)
    for way in WAYS[:2]:
        linked = project.link(*way, *modules)
        assert "s_swappc_b64" not in instructions(linked), way
        assert all(it.resources == expected.kernels[name].resources for name, it in linked.kernels.items()), way


@pytest.mark.parametrize("option", ["-amdgpu-enable-hipstdpar", "-amdgpu-link-time-closed-world"])
def test_an_option_that_assumes_the_whole_program_gets_it(project, option):
    sources = ["D int value = 7;", "extern D int value; K k(int *p) { *p = value; }"]
    modules = compile_all(project, sources)
    for way in WAYS:
        linked = project.link(*way, f"-plugin-opt={option}", "--why-recompiled", *modules)
        assert first_word(linked.path, "k") == 7 and re.search("1 compiled|1 from the cache", linked.printed), way


def test_openmp_keeps_the_runtime_functions_that_its_optimiser_adds(project, cuts_everywhere):
    library = """
        #pragma omp declare target
        void start(int *p) { *p = 1; }
        void fill(int *p) {
        #pragma omp parallel for
            for (int i = 1; i < 64; i++) p[i] = i;
        }
        #pragma omp end declare target
    """
    main = """
        void start(int *), fill(int *);
        #pragma omp declare target(start, fill)
        int main() {
            int all[64];
        #pragma omp target teams map(all)
            { start(all); fill(all); }
        }
    """
    flags = ["-O2", "-fopenmp", "--offload-arch=gfx942", "-nogpulib", "--offload-device-only", "-emit-llvm", "-c"]
    inputs = [project.folder / "main.bc", project.folder / "library.bc"]
    for module, source in zip(inputs, (main, library), strict=True):
        run(CLANGS[19], *flags, project.write(f"{module.stem}.c", source), "-o", module)
    inputs.append(CLANGS[19].parents[1] / "lib/libomptarget-amdgpu-gfx942.bc")
    arguments = ["--no-undefined", "-plugin-opt=mcpu=gfx942", "-plugin-opt=-pass-remarks=openmp-opt", *inputs]
    expected = attempt("ld.lld-19", "-shared", *arguments, "-o", project.folder / "lto.hsaco")
    linked = project.link(f"--llvm={LIBLLVMS[19]}", *arguments)
    assert "OMP120" in expected.stdout + expected.stderr and "OMP120" in linked.printed
    assert linked.lds_sizes == {name: it.lds for name, it in Elf(project.folder / "lto.hsaco").kernels.items()}


def test_a_section_with_bounds_and_llvm_used_survive(project):
    c = [CLANG, "--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-O2", "-flto", "-fvisibility=hidden", "-c"]
    entries = '__attribute__((section("hooks"))) int a = 1, b = 2; __attribute__((used, retain)) static int kept = 3;'
    run(*c, project.write("entries.c", entries), cwd=project.folder)
    counter = "extern D int __start_hooks[], __stop_hooks[]; K k(int *p) { *p = __stop_hooks - __start_hooks; }"
    modules = [*compile_all(project, [counter]), "entries.o"]
    for way in WAYS:
        linked = project.link(*way, "--gc-sections", *modules)
        assert first_word(linked.path, "k") == 2 and any(it.startswith("kept") for it in linked.symbols), way


@pytest.mark.parametrize(
    ("option", "answer"), [("--defsym=f=other", 42), ("--wrap=f", 12), ("script.ld", 42), ("--defsym=f=via", 42)]
)
def test_a_pointer_in_data_follows_a_redirected_symbol(project, cuts_everywhere, option, answer):
    project.write("script.ld", "f = other;")
    sources = [
        'extern "C" D int f(int); D int (*volatile hook)(int) = f; K k(int *p) { *p = hook(6); }',
        'extern "C" { D int other(int n) { return n * 7; } D int __wrap_f(int n) { return n * 2; } }',
    ]
    objects = [project.hip(f"o{n}", SHORT + it) for n, it in enumerate(sources)]
    for inputs in (objects, [*OPTIONS, *compile_all(project, sources)]):
        assert first_word(project.link(option, "--defsym=via=other", *inputs).path, "k") == answer


@pytest.mark.parametrize("option", ["--defsym=number=40", "script.ld"])
def test_a_pointer_to_an_assigned_number_is_not_relocated(project, option):
    project.write("script.ld", "number = 40;")
    source = "extern D char number[]; D char *volatile value = number; K k(long *p) { *p = (long)value == 40; }"
    assert first_word(project.link(option, project.hip("k", SHORT + source)).path, "k") == 1

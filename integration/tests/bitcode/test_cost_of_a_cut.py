"""What LTO knows across a call is passed over a cut, or else the cut is not made."""

import json
import re

import pytest

from hip import OPTIONS, SHORT, compile_all, first_word
from toolchain.instructions import Code
from toolchain.tools import AMD_LIBLLVMS, CLANGS, LIBLLVMS, LLVM, run

# A wait of seconds to the planner. The optimiser removes it, which keeps these tests quick.
LONG = """if (never) {
    _Pragma("unroll") for (int i = 0; i < 1700; i++) x = (x ^ (x >> 3)) * 5 + i;
    _Pragma("unroll") for (int i = 0; i < 1700; i++) x = (x ^ (x >> 4)) * 7 + i; }"""
STEP = "NOINLINE D unsigned step(unsigned x) { return x * x + 1; }"
COPY = """#define COPY(from, to) __builtin_amdgcn_global_load_lds( \\
    (__attribute__((address_space(1))) void *)(from), (__attribute__((address_space(3))) void *)(to), 4, 0, 0)
    D unsigned step(unsigned);
    K k(unsigned *p) {
        __shared__ unsigned x[64], y[64];
        COPY(p + 64 + ME, x); COPY(p + 128 + ME, y); unsigned n = x[ME] + y[ME]; p[ME] = step(n);
    }"""


@pytest.fixture(params=[22, 23])
def cut(request):
    """Every call into another file is a required cut."""
    return [*OPTIONS, f"--llvm={LIBLLVMS[request.param]}", "--imports=none"]


def mnemonics(code_object, pattern):
    return re.findall(pattern, run(LLVM / "llvm-objdump", "-d", code_object.path))


def test_a_callee_that_never_returns_costs_no_registers(project, cut):
    failed = "NOINLINE D __attribute__((weak)) void failed(volatile int *log) { *log = 1; __builtin_trap(); }"
    kernel = """D void failed(volatile int *);
        #define EACH _Pragma("unroll") for (int i = 0; i < 24; i++)
        K k(float *p, int *index, int n) {
            float v[24]; EACH v[i] = p[i * n + ME];
            for (int r = 0; r < n; r++) { int j = index[r * 256 + ME]; if (j >= n) failed(index); EACH v[i] = v[i] * p[j] + 1; }
            EACH p[i * n + ME] = v[i];
        }"""
    modules = compile_all(project, [kernel, failed])
    assert project.link(*cut, *modules).kernels["k"].vgprs <= project.lto(*OPTIONS, *modules).kernels["k"].vgprs + 4


@pytest.mark.parametrize(("other", "expected"), [("tile + 1", "ds_read"), ("p", "flat_load")])
def test_a_callee_learns_the_address_space_that_all_callers_pass(project, cut, other, expected):
    inner = "NOINLINE D int inner(int *from, int n) { return from[n]; }"
    outer = "D int inner(int *, int); NOINLINE D int outer(int *from, int n) { return inner(from + 1, n) + 1; }"
    kernel = f"""D int outer(int *, int);
        K k(int *p) {{ __shared__ int tile[9]; tile[p[9] + 1] = 4; tile[2] = 0; *p = outer(tile, p[8]) + outer({other}, p[7]); }}"""
    modules = compile_all(project, [kernel, outer, inner])
    linked = project.link(*cut, *modules)
    assert mnemonics(linked, "ds_read|flat_load") == [expected] and first_word(linked.path, "k") == 6


def test_what_the_optimiser_finds_dead_is_not_linked(project, cut):
    kernel = """D void trace(int); NOINLINE __attribute__((weak)) D bool is_on() { return false; }
        K k(int *p) { if (is_on()) trace(*p); *p = 5; }"""
    callee = 'D void missing(int); D void trace(int n) { missing(n); asm volatile("no_such_instruction"); }'
    modules = compile_all(project, [kernel, callee])
    assert first_word(project.lto(*OPTIONS, *modules).path, "k") == 5
    assert first_word(project.link(*cut, *modules).path, "k") == 5


def test_a_function_for_another_gpu_is_removed(project, cut):
    callee = '__attribute__((target("gfx11-insts"))) D int rdna(int x) { return __builtin_amdgcn_permlane64(x); }'
    modules = compile_all(project, ["D int rdna(int); K k(int *p) { *p = p[1] ? rdna(*p) : 7; }", callee])
    assert first_word(project.link(*cut, *modules).path, "k") == 7


@pytest.mark.parametrize("read", ["x[ME] + y[ME]", "y[ME]; __builtin_amdgcn_s_barrier(); n += x[n]"])
def test_a_read_waits_for_a_copy_into_lds(project, cut, read):
    linked = project.link(*cut, *compile_all(project, [COPY.replace("x[ME] + y[ME]", read), STEP]))
    order = mnemonics(linked, r"global_load_lds|vmcnt\(0\)|ds_read")
    assert order[order.index("global_load_lds") :][:3] == ["global_load_lds", "global_load_lds", "vmcnt(0)"]


def test_a_kernels_lds_raises_its_register_budget(project, cut):
    kernel = """D unsigned step(unsigned);
        #define EACH _Pragma("unroll") for (int i = 0; i < 80; i++)
        __attribute__((amdgpu_flat_work_group_size(1, 256), amdgpu_waves_per_eu(8))) K k(float *p, int n) {
            if (n < 0) *p = step(n);
            S float tile[8192]; float v[80];
            EACH v[i] = tile[i * 64 + ME];
            for (int r = 0; r < n; r++) EACH v[i] = v[i] * v[(i + 7) % 80] + 1;
            EACH p[i * n + ME] = v[i];
        }"""
    linked = project.link(*cut, "-w", *compile_all(project, [kernel, STEP]))
    assert (linked.kernels["k"].metadata[".vgpr_spill_count"], linked.lds_sizes["k"]) == (0, 32768)


def test_lds_that_only_kernels_use_is_laid_out_for_each(project, cut):
    source = "template <int N> D int stage(int x) { S int t[N]; t[x % N] = x; return t[0]; } D unsigned step(unsigned);"
    for name, first, second in [("ab", 6000, 6004), ("bc", 6004, 6008), ("ac", 6000, 6008)]:
        source += f"K {name}(int *p) {{ *p = step(stage<{first}>(p[1]) + stage<{second}>(p[2])); }}"
    modules = compile_all(project, [source, STEP])
    expected = {name: kernel.lds for name, kernel in project.lto(*OPTIONS, *modules).kernels.items()}
    assert project.link(*cut, *modules).lds_sizes == expected


def test_lds_is_aligned_for_wide_accesses(project, cut):
    kernel = """D unsigned step(unsigned); struct Four { int v[4]; };
        K k(Four *p) { __shared__ Four tile[64]; tile[ME] = p[ME]; __builtin_amdgcn_s_barrier(); p[ME] = tile[step(ME)]; }"""
    modules = compile_all(project, [kernel, STEP])
    ours, theirs = project.link(*cut, *modules), project.lto(*OPTIONS, *modules)
    assert 0 < len(mnemonics(ours, r"\tds_\w+")) <= len(mnemonics(theirs, r"\tds_\w+"))


def test_a_table_of_lds_addresses_needs_no_home(project):
    table = "D volatile int *buffer(int i) { S int a[4], b[4]; volatile int *all[] = {a, b, a}; return all[i]; }"
    kernels = [
        f"D volatile int *buffer(int); K k{n}(int *p) {{ *buffer({n}) = 5; *p = *buffer({n}); }}" for n in (0, 1)
    ]
    assert (
        first_word(project.link(*OPTIONS, "--cut-everywhere", *compile_all(project, [*kernels, table])).path, "k1") == 5
    )


def test_a_call_that_must_not_stay_is_refused_at_a_cut(project, cut):
    callee = '__attribute__((error("not on this GPU"))) NOINLINE D void old(int *p) { *p = 1; }'
    modules = compile_all(project, ["D void old(int *); K k(int *p) { old(p); }", callee])
    assert "not on this GPU" in project.error(*cut, *modules)


def test_a_pointer_just_below_lds_is_not_null(project, cut):
    kernel = "D int get(int *); K k(int *p) { __shared__ int tile[4]; tile[p[1]] = 7; *p = get((int *)((char *)tile + p[2] - 1)); }"
    callee = "NOINLINE D int get(int *from) { return from ? *(int *)((char *)from + 1) : 99; }"
    modules = compile_all(project, [kernel, callee], flags=["-fno-strict-overflow"])
    assert first_word(project.link(*cut, *modules).path, "k") == 7


def test_a_function_that_an_alias_exports_gets_no_launch_bounds(project, cut):
    callee = """extern "C" NOINLINE D void sync() { __builtin_amdgcn_s_barrier(); }
        extern "C" D void meet() __attribute__((alias("sync")));"""
    kernel = 'extern "C" D void meet(); __attribute__((amdgpu_flat_work_group_size(1, 64))) K k() { meet(); }'
    wide = project.hip("wide", SHORT + 'extern "C" D void meet(); K wide() { meet(); }')
    assert mnemonics(project.link(*cut, wide, *compile_all(project, [kernel, callee])), r"\ts_barrier")


FRAME = "volatile int t[900]; t[*p] = 1; *p = t[p[1]];"
FOLDED = {
    "a variable that nothing writes": [
        f"inline D int &level() {{ static int is_on; return is_on; }} K {name}(int *p) {{ if (level()) {{ {FRAME} }} }}"
        for name in "ab"
    ],
    "an address that only dead code takes": [
        "D bool is_on() { return false; } D void big(int *p) { S int t[900]; t[*p] = 1; }",
        "D bool is_on(); D void big(int *); K a(void (**p)(int *)) { if (is_on()) *p = big; }",
        "static D void small(int *) {} D void (*hook)(int *) = small; K b(int *p) { hook(p); }",
    ],
    "the address of a function for another GPU": [
        """__attribute__((target("gfx11-insts"))) D int rdna(int x) { return x + 1; } D int (*slot)(int);
        K a(int *p) { slot = *p ? rdna : slot; } K b(int *p) { *p = slot(1); }""",
    ],
}


@pytest.mark.parametrize("case", FOLDED)
def test_what_lto_folds_costs_no_unit_anything(project, case):
    modules = compile_all(project, FOLDED[case])
    ours = project.link(*OPTIONS, "--cut-everywhere", *modules)
    # With partitions, ld.lld leaves the function for another GPU undefined.
    theirs = project.lto(*OPTIONS, "--lto-partitions=1", *modules)
    for name, kernel in theirs.kernels.items():
        assert ours.kernels[name].lds <= kernel.lds and ours.kernels[name].scratch <= kernel.scratch + 16


def test_a_dead_address_beside_live_ones_costs_a_closed_caller_nothing(project):
    sources = [
        "D bool is_on() { return false; } D void f(int *p) { *p = 1; } D void g(int *p) { *p = 2; }",
        """D bool is_on(); D void f(int *), g(int *), missing(); D void (*hook)(int *);
        D void big(int *p) { S volatile int t[900]; t[*p] = 1; missing(); }
        K a(int *p) { hook = is_on() ? big : *p ? f : g; } K b(int *p) { hook(p); }""",
    ]
    modules = compile_all(project, sources)
    assert project.link(*OPTIONS, *modules).kernels["b"].lds == project.lto(*OPTIONS, *modules).kernels["b"].lds == 0


def open_kernels(project, *arguments):
    linked = project.link(*OPTIONS, *arguments, "--kernel-report=report.json")
    kernels = json.loads((project.folder / "report.json").read_text())["kernels"]
    return linked, {kernel["name"] for kernel in kernels if kernel.get("open_reason")}


def long_callee(project, statements=""):
    never = project.module("never", 'target triple = "amdgcn-amd-amdhsa"\n@never = hidden addrspace(4) constant i32 0')
    source = f"""extern "C" __attribute__((device, constant)) const int never;
        NOINLINE D unsigned step(unsigned x) {{ unsigned y = x; {statements} {LONG} return x + y + 1; }}"""
    return [never, project.bitcode("long", SHORT + source)]


def test_a_long_callee_opens_its_kernel_unless_that_is_forbidden(project):
    sources = ["D unsigned step(unsigned); K k(unsigned *p) { *p = step(*p); } K other(int *p) { *p = 3; }"]
    modules = [*compile_all(project, sources), *long_callee(project)]
    linked, opened = open_kernels(project, *modules)
    assert opened == {"k"} and first_word(linked.path, "k") == 1
    expected = Code(project.lto(*OPTIONS, *modules).path)
    linked, opened = open_kernels(project, "--split=kernels", *modules)
    assert not opened and not Code(linked.path).kernels_that_differ(expected)


KEPT_CLOSED = {
    "a constant argument": "D unsigned step(unsigned); K k(unsigned *p) { *p = step(5); }",
    "a copy into LDS": COPY,
    "the size of LDS": "D unsigned step(unsigned); K k(int *p) { *p = step(*p) + __builtin_amdgcn_groupstaticsize(); }",
    "an array that LTO moves to LDS": """D unsigned step(unsigned); K k(int *p) {
        struct { float weight; short id; } it[3];
        for (int i = 0; i < 3; i++) it[i] = {(float)p[i], (short)p[-i]};
        it[p[4]].weight++; it[p[5]].id++; *p = step(it[p[6]].weight + it[p[7]].id);
    }""",
}


@pytest.mark.parametrize("case", KEPT_CLOSED)
def test_a_kernel_that_would_lose_by_a_cut_stays_closed(project, case):
    modules = [*compile_all(project, [KEPT_CLOSED[case]]), *long_callee(project)]
    expected = Code(project.lto(*OPTIONS, *modules).path)
    linked, opened = open_kernels(project, *modules)
    assert not opened and not Code(linked.path).kernels_that_differ(expected)


def test_each_kernel_keeps_its_own_base_for_dynamic_lds(project):
    kernels = """D unsigned step(unsigned);
        K tiled(int *p) { S int tile[12000]; tile[p[1]] = 1; *p = step(*p) + tile[0]; }
        K plain(int *p) { *p = step(*p); }"""
    callee = long_callee(
        project, statements="extern __shared__ volatile int pool[]; pool[y + 8191] = 6; y = pool[8191];"
    )
    linked, opened = open_kernels(project, *compile_all(project, [kernels]), *callee)
    assert len(opened) == 1 and linked.lds_sizes == {"tiled": 48000, "plain": 0}
    assert first_word(linked.path, "plain", dynamic_lds=32768) == 7


def test_clones_that_use_dynamic_lds_keep_their_own_bases(project):
    kernels = """D unsigned step(unsigned);
        NOINLINE D int spare(int n) { extern __shared__ volatile int pool[]; return pool[n]; }
        K tiled(int *p) { S int tile[10000]; tile[p[1]] = 1; *p = step(*p) + tile[0] + spare(*p); }
        K plain(int *p) { *p = step(*p) + spare(*p); }"""
    linked = project.link(*OPTIONS, *compile_all(project, [kernels]), *long_callee(project))
    assert linked.lds_sizes == {"tiled": 40000, "plain": 0}


def test_what_follows_a_callee_that_never_returns_is_not_linked(project):
    kernel = "D unsigned step(unsigned); D void missing(); K k(int *p) { if (p[1]) { *p = step(*p); missing(); } }"
    modules = compile_all(project, [kernel, "D void die() { __builtin_trap(); }"])
    callee = long_callee(project, statements="D void die(); die();")
    assert first_word(project.link(*OPTIONS, *modules, *callee).path, "k") == 0


def test_a_kernel_whose_callback_escapes_fails_its_trial(project):
    sources = [
        "D int twice(int n) { return 2 * n + 2; } D int apply(int (*f)(int), int n) { return f(n); }",
        """D int twice(int), apply(int (*)(int), int); typedef int (*F)(int);
        K direct(int *p) { *p = apply(twice, *p); }
        K store(F *p) { p[1] = twice; *(int *)p = apply(twice, *(int *)p); }
        K load(F *p) { *(int *)p = p[1] == twice ? p[1](*(int *)p) : 0; }""",
    ]
    modules = compile_all(project, sources)
    expected = Code(project.lto(*OPTIONS, *modules).path)
    linked = project.link(*OPTIONS, *modules)
    assert first_word(linked.path, "direct", "store", "load") == 14
    assert "direct" not in Code(linked.path).kernels_that_differ(expected)


def test_no_restriction_turns_off_the_repair_of_lds(project):
    sources = [
        """NOINLINE D int user(int n) { S int tile[9]; tile[n] = 7; return tile[0]; }
        NOINLINE D int target(int n) { return user(n) + n; } D int (*volatile slot)(int) = target;
        NOINLINE D int inner(int n) { return slot(n) + n; } NOINLINE D int outer(int n) { return inner(n) + n; }
        K k(int *p) { *p = outer(*p); }""",
        "D int size() { return __builtin_amdgcn_groupstaticsize(); }",
        "D int size(); extern D int (*volatile slot)(int); K sized(int *p) { *p = slot(size()); }",
    ]
    modules = compile_all(project, sources, flags=["-mcode-object-version=5"], version=17)
    arguments = [*OPTIONS, f"--llvm={AMD_LIBLLVMS['6.4']}"]
    assert first_word(project.link(*arguments, *modules[:2]).path, "k") == 7
    one_unit = project.module("assembly", 'target triple = "amdgcn-amd-amdhsa"\nmodule asm ".text"')
    run(CLANGS[17], "--target=amdgcn-amd-amdhsa", "-nogpulib", "-emit-llvm", "-c", "assembly.ll", cwd=project.folder)
    assert first_word(project.link(*arguments, modules[0], one_unit).path, "k") == 7
    message = project.error(*arguments, *modules)
    assert "asks for the size of its LDS" in message and "LLVM 20" in message


def test_plain_lto_warns_that_it_leaves_out_the_repair(project):
    source = "extern S int rest[]; NOINLINE D int get(int n) { return rest[n]; } K k(int *p) { *p = get(*p); }"
    modules = compile_all(project, [source], flags=["-mcode-object-version=5"], version=17)
    arguments = [*OPTIONS, "--split=none", *modules]
    assert "keeps that fault" in project.link(f"--llvm={AMD_LIBLLVMS['6.4']}", *arguments, warns=True).warnings
    assert not project.link(f"--llvm={AMD_LIBLLVMS['7.0']}", *arguments).warnings

"""The map of a closed unit's LDS is true, or says that it doesn't know."""

import re

import pytest

from hip import OPTIONS, compile_all, first_word
from interpreter import Device
from toolchain.tools import LIBLLVMS

# Each kernel stores the addresses that its live arrays really have. All the arrays are of one size.
CALLEES = """
    #define ADDRESS(array) (array[ME] = 1, (unsigned)(unsigned long)(__attribute__((address_space(3))) int *)array)
    static D unsigned by_row() { S int dead[64]; unsigned address = ADDRESS(dead); __syncthreads(); return address; }
    static D unsigned by_tree() { S int live[64]; return ADDRESS(live); }
    D unsigned choose(bool first) { return first ? by_row() : by_tree(); }
    NOINLINE D unsigned called() { S int in_callee[64]; return ADDRESS(in_callee); }
    D unsigned aligned() { S __attribute__((aligned(256))) int wide[64]; return ADDRESS(wide); }
"""
KERNELS = """
    D unsigned choose(bool), called(), aligned();
    K k(unsigned *p) { p[0] = choose(false); p[1] = called(); p[2] = aligned(); }
    K other(unsigned *p) { p[0] = choose(true); p[1] = called(); }
"""


def variables(kernel):
    return {it["name"].split("::")[-1]: it["address"] for it in kernel["causes"]["lds_variables"]}


@pytest.mark.parametrize(
    "options", [[], [f"--llvm={LIBLLVMS[23]}"], ["--split=none"], ["--lto-newpm-passes=default<O2>"]], ids=str
)
def test_variables_are_where_the_kernel_finds_them(project, options):
    kernels = project.report(*OPTIONS, *compile_all(project, [KERNELS, CALLEES]), *options)
    device = Device(project.output)
    for name, arrays in {"k": ["live", "in_callee", "wide"], "other": ["dead", "in_callee"]}.items():
        buffer = device.allocate(bytes(12))
        device.launch(name, [buffer], 1, 1, 0, 0)
        addresses = memoryview(device.view(buffer, 12)).cast("B").cast("I")
        assert variables(kernels[name]) == dict(zip(arrays, addresses, strict=False))


def test_a_variable_that_cannot_be_traced_is_not_guessed(project):
    callee = "D int pick(bool first) { S int a[64], b[64]; volatile int *p = first ? a : b; p[ME] = 1; return p[1]; }"
    modules = compile_all(project, ["D int pick(bool); K k(int *p) { *p = pick(false); }", callee])
    printed = project.link(*OPTIONS, *modules, "--kernel-report=-").printed
    assert "256 bytes at 0: laid out by the compiler" in printed
    assert printed.count("256 bytes in the source: removed, or its address is not known") == 2


def test_private_arrays_are_named_and_no_byte_is_listed_twice(project):
    source = """K __launch_bounds__(64) k(int *p) {
        S char odd[3]; odd[ME] = 1;
        struct { int a[3]; float b[2]; } mine; mine.a[p[0]] = p[1]; mine.b[p[2]] = 2; p[ME] = mine.a[p[3]] + mine.b[p[4]];
    }"""
    linked = project.link(*OPTIONS, *compile_all(project, [source]), "--kernel-report=-")
    assert "'private arrays that LLVM moved to LDS', 1280 bytes at 4" in linked.printed
    listed = [
        range(int(start), int(start) + int(size)) for size, start in re.findall(r"(\d+) bytes at (\d+)", linked.printed)
    ]
    assert [byte for part in listed for byte in part] == list(range(linked.kernels["k"].lds))


def test_a_piece_of_a_variable_is_not_given_to_a_dead_one_of_its_size(project):
    callees = """
        D void put(int *q, int n) { *q = n; } D int get(int *q) { return *q; }
        D int flagged(bool wanted) { S int dead; return wanted ? dead : 0; }
    """
    kernel = """D void put(int *, int); D int get(int *), flagged(bool);
        K k(int *p) { __shared__ struct { int a[9], n; } split; if (!ME) put(&split.n, *p); __syncthreads();
        p[ME] = get(&split.n) + flagged(false); }"""
    (found,) = project.report(*OPTIONS, *compile_all(project, [kernel, callees])).values()
    assert (found["lds_bytes"], variables(found)) == (4, {})


def test_a_pointer_to_the_end_of_an_array_does_not_claim_the_next(project):
    kernel = """D int get(volatile int *, int);
        K k(unsigned *p) { S int a[64], b[64]; (a + 64)[-1 - (int)p[0]] = 1; p[1] = get(b, p[1]);
        p[0] = (unsigned long)(__attribute__((address_space(3))) int *)a; }"""
    modules = compile_all(project, [kernel, "D int get(volatile int *q, int n) { return q[n]; }"])
    found = variables(project.report(*OPTIONS, *modules)["k"])
    address = first_word(project.output, "k")
    assert found == {"a": address, "b": 256 - address}


def test_another_kernels_namesake_is_not_taken_for_its_own(project):
    common = """static S int buf[64], both[32];
        NOINLINE D int with_buf(int n) { return buf[n]; } NOINLINE D int with_both(int n) { return both[n]; }"""
    kernels = """D int with_buf(int), with_both(int); static S int buf[64];
        K k(int *p) { *p = buf[*p] + with_both(*p); }
        K a(int *p) { *p = with_buf(*p) + with_both(*p); } K b(int *p) { *p = with_buf(*p) * with_both(*p); }"""
    options = ["--split=none", "-plugin-opt=-amdgpu-lower-module-lds-strategy=module"]
    found = project.report(*OPTIONS, *compile_all(project, [kernels, common]), *options)["k"]
    own = [(it["address"], it["size"]) for it in found["causes"]["lds_variables"] if it["name"] == "buf"]
    assert (found["lds_bytes"], own) == (640, [(384, 256)])

"""The map of a closed unit's LDS is true, or says that it doesn't know."""

import re

import pytest

from hip import OPTIONS, compile_all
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

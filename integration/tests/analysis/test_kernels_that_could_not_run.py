"""A kernel that would trap, compute wrongly or not be found is refused or named, from bitcode too."""

import pytest

from hip import SHORT, compile_all
from toolchain.tools import DRIVER_OPTIONS, LIBLLVMS

CLOSED = ["--split=none"]


@pytest.mark.parametrize(
    ("flag", "mismatch"),
    [
        ("-mwavefrontsize64", "wave size mismatch in call from 'k' (wave32) to 'f(int*)' (wave64)"),
        ("-mcumode", "CU/WGP mode mismatch in call from 'k' (WGP) to 'f(int*)' (CU)"),
    ],
)
def test_a_callee_with_another_mode_is_refused(project, flag, mismatch):
    kernel = SHORT + "D int f(int *); K k(int *p) { *p = f(p); }"
    callee = project.bitcode("callee", SHORT + "NOINLINE D int f(int *p) { return p[ME]; }", "gfx1100", [flag])
    plain = project.bitcode("plain", kernel, "gfx1100")
    alike = project.bitcode("alike", kernel, "gfx1100", [flag])
    for way in [CLOSED, ["--cut-everywhere"], ["--cut-everywhere", f"--llvm={LIBLLVMS[23]}"]]:
        options = [*DRIVER_OPTIONS, "-plugin-opt=mcpu=gfx1100", *way]
        assert mismatch in project.error(*options, plain, callee)
        project.link(*options, alike, callee)


def test_lds_that_has_become_a_trap_is_refused_if_a_kernel_reaches_it(project):
    table = "D int shared(int n) { S int tile[8]; return tile[n]; } D int (*table[])(int) = {shared};"
    options = [*DRIVER_OPTIONS, "-plugin-opt=mcpu=gfx942", *CLOSED, "-mllvm", "-amdgpu-enable-lower-module-lds=false"]
    modules = compile_all(project, [table, "extern D int (*table[])(int); K k(int *p) { *p = table[*p](*p); }"])
    message = project.error(*options, *modules)
    assert "kernel 'k' (m1.hip) can call 'shared(int)', whose use of LDS has been compiled to a trap" in message

    modules = compile_all(project, [table, "extern D int (*table[])(int); K k(void **p) { *p = table; }"])
    assert "non-kernel function" in project.link(*options, *modules, warns=True).warnings


def test_the_alias_of_a_kernel_is_said_to_be_no_kernel(project):
    source = """
        target triple = "amdgcn-amd-amdhsa"
        @fill = alias void (), ptr @module.fill
        define amdgpu_kernel void @module.fill() { ret void }
    """
    linked = project.link(project.ir("m", source, whole_program=True), warns=True)
    assert "fill.kd" not in linked.symbols
    assert "'fill' is only an alias of kernel 'module.fill' (m.o)" in linked.warnings


def test_two_local_kernels_with_one_name_are_refused(project):
    source = """
        @llvm.used = appending global [1 x ptr] [ptr @k], section "llvm.metadata"
        define internal amdgpu_kernel void @k() { ret void }
    """
    message = project.error(project.ir("a", source), project.ir("b", source))
    assert "kernel 'k' (a.o) and kernel 'k' (b.o) have the same name" in message


def test_a_kernel_whose_code_is_overridden_is_refused(project):
    kernel = project.ir("kernel", "define weak amdgpu_kernel void @k() { ret void }")
    function = project.ir("function", "define void @k() noinline { ret void }")
    assert "keeps its descriptor, but its code is replaced by a function in function.o" in project.error(
        kernel, function
    )

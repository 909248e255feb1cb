"""A kernel from bitcode is counted with the callees that only assembly, or the array of constructors, leads to."""

import pytest

from hip import OPTIONS
from toolchain.tools import CLANG, run

KERNEL = '__attribute__((amdgpu_kernel, visibility("protected"))) void k'
HUNGRY = 'volatile int frame[1000]; frame[n] = 1; __asm__ volatile("v_mov_b32 v99, 0" ::: "v99");'
HUNGRY_CONSTRUCTOR = f"volatile int n; __attribute__((constructor)) static void hungry() {{ {HUNGRY} }}"
SMALL_CONSTRUCTOR = "volatile int m; __attribute__((constructor)) static void small() { m++; }"
START_UP = f"""
    extern void (*__init_array_start[])(), (*__init_array_end[])();
    {KERNEL}() {{ for (void (**next)() = __init_array_start; next != __init_array_end; next++) (*next)(); }}
"""


def bitcode(project, name, source):
    path = project.write(f"{name}.c", source)
    flags = ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-nogpulib", "-O2", "-flto", "-fvisibility=hidden"]
    run(CLANG, *flags, "-c", path, "-o", path.with_suffix(".bc"))
    return path.with_suffix(".bc")


def counts_hungry(kernel):
    return kernel.metadata[".vgpr_count"] >= 100 and kernel.scratch >= 4000


def test_a_call_in_inline_assembly_counts(project):
    source = rf"""
        __attribute__((used, noinline)) void hungry(int n) {{ {HUNGRY} }}
        {KERNEL}() {{
          __asm__ volatile("s_getpc_b64 s[16:17]\n s_add_u32 s16, s16, hungry@rel32@lo+4\n"
                           "s_addc_u32 s17, s17, hungry@rel32@hi+12\n s_swappc_b64 s[30:31], s[16:17]"
                           ::: "s16", "s17", "s30", "s31");
        }}
    """
    assert counts_hungry(project.link(*OPTIONS, bitcode(project, "m", source)).kernels["k"])


def test_the_registers_of_a_function_in_the_modules_assembly_count(project):
    source = rf"""
        __asm__(".text\n .globl by_hand\n .hidden by_hand\n by_hand: v_mov_b32 v90, 0\n s_setpc_b64 s[30:31]");
        void by_hand();
        {KERNEL}() {{ by_hand(); }}
    """
    kernel = project.link(*OPTIONS, bitcode(project, "m", source)).kernels["k"]
    assert kernel.metadata[".vgpr_count"] == 91 and kernel.dynamic_stack


def test_constructors_count_whichever_file_gives_the_kernel_that_calls_them(project):
    small, hungry = bitcode(project, "small", SMALL_CONSTRUCTOR), bitcode(project, "hungry", HUNGRY_CONSTRUCTOR)
    for inputs in [(small, project.prelink("hungry.o", hungry)), (project.prelink("small.o", small), hungry)]:
        assert counts_hungry(project.link(*OPTIONS, *inputs).kernels["amdgcn.device.init"])


@pytest.mark.parametrize("is_object", [False, True])
def test_constructors_count_for_a_kernel_that_calls_them_itself(project, is_object):
    start_up = bitcode(project, "start_up", START_UP)
    if is_object:
        start_up = project.prelink("start_up.o", start_up)
    assert counts_hungry(project.link(*OPTIONS, start_up, bitcode(project, "hungry", HUNGRY_CONSTRUCTOR)).kernels["k"])

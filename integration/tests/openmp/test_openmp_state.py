"""What the kernels of an OpenMP program share, although each has a unit of its own."""

import re

import pytest

from interpreter.openmp import OpenMPDevice
from toolchain.openmp import device_bitcode, runtime_19, runtime_22
from toolchain.tools import AMD_LIBLLVMS, LLVM, run

OPTIONS = ["--no-undefined", "-plugin-opt=mcpu=gfx942"]
TRIPLE = 'target triple = "amdgcn-amd-amdhsa"\n'


def regions(project, declared, *statements, name="a", flags=("-O2",)):
    """A module with a function for each statement: `a0`, `a1` and so on."""
    text = f"#pragma omp declare target\n{declared}\n#pragma omp end declare target\n"
    for number, statement in enumerate(statements):
        text += f"void {name}{number}(int *p) {{\n#pragma omp target is_device_ptr(p)\n{{ {statement} }}\n}}\n"
    return device_bitcode(project.write(f"{name}.c", text), "gfx942", flags)


def link(project, *modules):
    return OpenMPDevice(project.link(*OPTIONS, *modules, runtime_22("gfx942")).path)


def link_by_lto(project, *modules):
    return OpenMPDevice(project.lto(*OPTIONS, *modules, runtime_22("gfx942")).path)


def test_a_common_block_has_the_largest_of_its_alignments(project):
    flags = ["-O2", "-fcommon"]
    first = regions(project, "char before, block[64];", "p[0] = block[p[1]]++;", flags=flags)
    second = regions(project, "char block[64] __attribute__((aligned(4096)));", "block[0]++;", name="b", flags=flags)
    assert link(project, first, second).symbols["block"] % 4096 == 0


def test_a_symbol_is_undefined_unless_all_its_uses_are_weak(project):
    weak = regions(project, "__attribute__((weak)) extern int absent; int get(void);", "p[0] = &absent ? 1 : get();")
    strong = regions(project, "extern int absent; int get(void) { return absent; }", name="b")
    assert "undefined symbol: absent" in project.error(*OPTIONS, weak, strong, runtime_22("gfx942"))


def test_a_variable_that_nothing_writes_costs_no_kernel_its_mode(project):
    library = """
        @tracing = hidden addrspace(1) global i32 0
        define hidden i32 @is_tracing() { %value = load i32, ptr addrspace(1) @tracing
            ret i32 %value }
    """
    traced = 'if (is_tracing()) asm volatile(""); _Pragma("omp parallel") p[0] = 1;'
    modules = regions(project, "int is_tracing(void);", traced, traced), project.module("library", TRIPLE + library)
    modes = link(project, *modules).modes()
    assert modes == link_by_lto(project, *modules).modes() and list(modes.values()) == ["made SPMD"] * 2


def test_a_string_has_one_address_in_all_kernels(project):
    """The zero keeps it out of the sections in which a linker merges equal strings."""
    declared = r'static const char *const idle = "id\0le"; const char *state;'
    device = link(project, regions(project, declared, "state = idle; p[0] = 0;", "p[0] = state == idle ? 7 : 8;"))
    answer = device.allocate(bytes(4))
    for kernel in sorted(device.modes()):
        device.launch_region(kernel, [answer], teams=1, threads=64)
    assert device.view(answer, 4)[0] == 7


@pytest.mark.parametrize(("statement", "needs_server"), [("p[0] = ask();", True), ("if (never()) ask();", False)])
def test_the_host_finds_an_rpc_client_only_if_a_kernel_uses_it(project, statement, needs_server):
    library = """
        @__llvm_rpc_client = weak protected addrspace(1) global i32 0
        define hidden i32 @ask() { %answer = load volatile i32, ptr addrspace(1) @__llvm_rpc_client
            ret i32 %answer }
        define hidden i32 @never() { ret i32 0 }
    """
    modules = regions(project, "int ask(void), never(void);", statement), project.module("library", TRIPLE + library)
    exports = set(link(project, *modules).symbols)
    assert exports == set(link_by_lto(project, *modules).symbols)
    assert ("__llvm_rpc_client" in exports) == needs_server


def test_amds_variable_for_the_mode_follows_the_kernel(project):
    """AMD's compilers add `_exec_mode`, which their OpenMPOpt finds by the kernel's name."""
    source = project.write("a.c", "void step(int *p) {\n#pragma omp target is_device_ptr(p)\np[0] = 1;\n}")
    module = device_bitcode(source, "gfx942", ["-O2", "-mllvm", "-openmp-opt-disable"], version=19)
    kernel = re.search(r"(\w+)_kernel_environment", run(LLVM / "llvm-nm", module))[1]
    source = project.write(
        "mode.c", f"#pragma omp declare target\nchar {kernel}_exec_mode = 1;\n#pragma omp end declare target"
    )
    modules = module, device_bitcode(source, "gfx942", version=19), runtime_19("gfx942")
    device = OpenMPDevice(project.link(*OPTIONS, f"--llvm={AMD_LIBLLVMS['7.0']}", *modules).path)
    assert device.modes() == {kernel: "made SPMD"}
    assert device.view(device.symbols[f"{kernel}_exec_mode"], 1)[0] == 3

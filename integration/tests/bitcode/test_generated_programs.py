"""Linked kernels run in an interpreter, which is not a GPU, and give the answers of a build for the host."""

import struct

import pytest

from interpreter import Fault
from programs.routes import CONTROL, RIGHT, ROUTES, Case
from toolchain.elf import Elf
from toolchain.project import Linked


# Both GPUs, with one -O level and with several.
@pytest.mark.parametrize("seed", [0, 1, 2, 5])
def test_every_route_gives_the_hosts_answer(project, seed):
    case = Case(seed, project)
    assert len({it for row in case.expected for it in row}) > 60
    for name in ROUTES:
        assert case.outcome(name) == RIGHT, name
        if name != CONTROL:
            assert set(Linked(project.output).loaded.kernels) == {"first", "second"}, name


# One is cut at direct calls, and the other at a table.
@pytest.mark.parametrize("seed", [4, 19])
def test_a_large_program_is_opened_by_default_and_gives_the_hosts_answer(project, seed):
    case = Case(seed, project)
    assert case.open_kernels(22) == {"first", "second"}
    for name in ("bitcode-22", "bitcode-23", "bitcode-amd-6.4"):
        assert case.outcome(name) == RIGHT, name


KERNELS = """
    extern "C" __device__ unsigned helper(unsigned);
    __shared__ unsigned outer[66];
    extern "C" __global__ void first(unsigned *out, unsigned u) {
        unsigned me = thread_index();
        outer[me] = me * u;
        __syncthreads();
        out[me] = helper(me) + outer[65 - me];
    }
    extern "C" __global__ void second(unsigned *, unsigned) {}
"""
HELPER = """
    __shared__ unsigned inner[66];
    extern "C" __device__ unsigned helper(unsigned me) {
        volatile unsigned frame[40];
        frame[39 - me % 40] = me;
        inner[me] = frame[39 - me % 40] + 1;
        __syncthreads();
        asm volatile("v_mov_b32 v60, 0" ::: "v60");
        return inner[65 - me];
    }
"""


@pytest.mark.parametrize("damage", ["VGPR", "LDS", "scratch", "overlap", "jump"])
def test_the_check_can_fail(project, damage):
    case, objects = Case(0, project), [project.hip("kernels", KERNELS), project.hip("helper", HELPER)]
    case.program.dynamic_lds = 0
    linked = project.link(*objects)
    right = [(65 - me) * case.program.argument + 66 - me for me in range(66)]
    assert case.interpret(linked.path)[0] == right

    data, kernel = bytearray(linked.data), linked.kernels["first"]
    descriptor = data.index(kernel.descriptor)

    def relocated(source, user, target):
        """Where in the output a function refers to a symbol."""
        original = Elf(source)
        start = data.index(linked.contents(linked.symbols[user])) - original.symbols[user].value
        in_code = [it for it in original.relocations if it.section == original.symbols[user].section]
        return [start + it.offset for it in in_code if it.symbol.name.endswith(target)]

    def add(place, amount):
        struct.pack_into("<i", data, place, struct.unpack_from("<i", data, place)[0] + amount)

    if damage == "overlap":
        for place in relocated(objects[1], "helper", "inner"):
            add(place, linked.symbols["outer"].value - linked.symbols["inner"].value)
    elif damage == "jump":
        add(relocated(objects[0], "first", "helper")[0], 2)
    else:
        offset, amount = {"VGPR": (48, -1), "LDS": (0, -4), "scratch": (4, -64)}[damage]
        add(descriptor + offset, amount)
    project.output.write_bytes(data)
    if damage == "overlap":
        assert case.interpret(project.output)[0] != right
    else:
        with pytest.raises(Fault, match=f"^{damage}"):
            case.interpret(project.output)

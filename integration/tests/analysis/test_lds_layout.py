"""Where LDS variables go, in the symbol table and in the instructions."""

import re

import pytest

from assembly import kernel, lds
from toolchain.tools import LLVM, run

HELPER = """
    __shared__ int helper_tile[256];
    extern "C" __device__ int helper(int i) { helper_tile[i] = i; __syncthreads(); return helper_tile[i ^ 1]; }
"""
KERNELS = """
    extern "C" __device__ int helper(int);
    __shared__ int own_tile[100];
    extern "C" __global__ void with_both(int *out) { own_tile[*out] = 1; *out = helper(own_tile[out[1]]); }
    extern "C" __global__ void with_helper(int *out) { *out = helper(*out); }
    extern "C" __global__ void with_none(int *out) { *out = 1; }
"""


def sizes(linked):
    return {name: it.lds for name, it in linked.kernels.items()}


@pytest.mark.parametrize("gpu", ["gfx900", "gfx942", "gfx1030", "gfx1100", "gfx1200"])
def test_a_kernel_gets_the_lds_of_what_it_calls(project, gpu):
    kernels, helper = project.hip("kernels", KERNELS, gpu), project.hip("helper", HELPER, gpu)
    linked = project.link(kernels, helper)
    assert sizes(linked) == {"with_both": 1424, "with_helper": 1024, "with_none": 0}
    assert {name: it.lds for name, it in linked.loaded.kernels.items()} == sizes(linked)
    assert linked.loaded.target == f"amdgcn-amd-amdhsa--{gpu}"
    assert linked.operands(helper, "helper", "helper_tile") == {0}
    assert linked.operands(kernels, "with_both", "own_tile") == {1024}


def test_the_disassembler_shows_the_address(project):
    project.link(project.hip("kernels", KERNELS), project.hip("helper", HELPER))
    listing = run(LLVM / "llvm-objdump", "--disassemble-symbols=with_both", project.output)
    assert re.search(r"_(mov_b32|add_[iu]32)\w* .*\b0x400\b", listing)


@pytest.mark.parametrize("shared", [True, False])
def test_lds_symbols_are_absolute_and_never_dynamic(project, shared):
    linked = project.link(
        project.hip("kernels", KERNELS), project.hip("helper", HELPER), "-e", "helper", shared=shared, warns=not shared
    )
    symbol = linked.symbols["own_tile"]
    assert (symbol.section, symbol.kind, symbol.value, symbol.size) == ("ABS", "NOTYPE", 1024, 400)
    assert symbol.binding == ("LOCAL" if shared else "GLOBAL")
    assert not linked.relocations


def test_packing_fills_the_gap_that_the_frontier_leaves(project):
    objects = [
        project.assembly(name, kernel(name, uses=uses) + "".join(lds(it, size) for it, size in uses.items()), "gfx900")
        for name, uses in {
            "k1": {"popular": 1000, "second": 100},
            "k2": {"popular": 1000},
            "k3": {"popular": 1000},
            "k4": {"second": 100, "own": 600},
        }.items()
    ]
    assert sizes(project.link(*objects))["k4"] == 1100
    assert sizes(project.link(*objects, "--lds-layout=frontier"))["k4"] == 1700


def test_a_sized_extern_variable_is_one_variable(project):
    user = """
        extern __shared__ double block[{size}];
        extern "C" __device__ void touch{n}(int i) {{ block[i] += {n}; }}
    """
    users = [project.hip(f"user{n}", user.format(n=n, size=size)) for n, size in enumerate([64, 128, 64], 1)]
    main = """
        extern "C" __device__ void touch1(int), touch2(int), touch3(int);
        extern "C" __global__ void all(int i) { touch1(i); touch2(i); touch3(i); }
    """
    linked = project.link(project.hip("main", main), *users)
    assert sizes(linked) == {"all": 1024}
    assert [linked.operands(it, f"touch{n}", "block") for n, it in enumerate(users, 1)] == [{0}] * 3


def test_statics_with_one_name_stay_apart(project):
    source = """
        static __shared__ int tile[{size}];
        static __device__ __attribute__((noinline)) int work(int i) {{
          volatile int frame[{size}];
          frame[i] = tile[i]++;
          return frame[1];
        }}
        extern "C" __device__ int {name}(int i) {{ return work(i) + 1; }}
        extern "C" __global__ void only_{name}(int *out) {{ *out = work(*out); }}
    """
    main = """
        extern "C" __device__ int small(int), large(int);
        extern "C" __global__ void both(int *out) { *out = small(*out) + large(*out); }
    """
    small = project.hip("small", source.format(name="small", size=16))
    large = project.hip("large", source.format(name="large", size=512))
    linked = project.link(small, large, project.hip("main", main))
    assert linked.kernels["both"].lds == 64 + 2048
    assert linked.kernels["only_large"].lds == 2048
    assert linked.kernels["only_small"].scratch < 128 and linked.kernels["only_large"].scratch >= 2048


def test_lds_that_no_kernel_reaches_costs_nothing(project):
    unused = """
        __shared__ char huge[60000];
        extern "C" __device__ char nobody_calls_this(int i) { return huge[i]++; }
    """
    linked = project.link(project.hip("kernels", KERNELS), project.hip("helper", HELPER), project.hip("u", unused))
    assert sizes(linked) == {"with_both": 1424, "with_helper": 1024, "with_none": 0}


def test_an_address_in_data_is_reserved_in_every_kernel(project):
    table = ".data\n.globl table\ntable: .long pointed_at + 8\n.size table, 4\n" + lds("pointed_at", 4096, 16)
    table = project.assembly("table", table)
    linked = project.link(project.hip("kernels", KERNELS), project.hip("helper", HELPER), table)
    assert sizes(linked) == {"with_both": 5520, "with_helper": 5120, "with_none": 4096}
    assert linked.contents(linked.symbols["table"]) == (8).to_bytes(4, "little")
    assert not linked.relocations


def test_lds_reserved_by_the_descriptor_is_left_free(project):
    source = project.assembly("k", kernel("k", reserved=100, uses=["tile"]) + lds("tile", 64, 16), "gfx900")
    linked = project.link(source)
    assert (linked.operands(source, "k", "tile"), sizes(linked)) == ({112}, {"k": 176})


def test_debug_information_gets_the_address(project):
    kernels, helper = project.hip("kernels", KERNELS, flags=["-g"]), project.hip("helper", HELPER, flags=["-g"])
    linked = project.link(kernels, helper)
    assert sizes(linked) == {"with_both": 1424, "with_helper": 1024, "with_none": 0}
    assert "No errors." in run(LLVM / "llvm-dwarfdump", "--verify", project.output)
    where = run(LLVM / "llvm-symbolizer", f"--obj={project.output}", hex(linked.symbols["helper"].value))
    assert "helper.hip:3" in where

    notes = project.assembly("notes", '.section .debug_custom,""\n.long own_tile\n' + lds("own_tile", 400))
    linked = project.link(kernels, helper, notes)
    assert linked.file.get_section_by_name(".debug_custom").data() == (1024).to_bytes(4, "little")
    assert sizes(linked)["with_none"] == 0


@pytest.mark.parametrize("name", ["end", "etext", "_edata"])
def test_a_variable_can_have_a_name_that_linkers_define(project, name):
    source = project.assembly("k", kernel("k", reserved=8, uses=[name]) + lds(name, 64), "gfx900")
    linked = project.link(source)
    assert (linked.operands(source, "k", name), sizes(linked)) == ({8}, {"k": 72})

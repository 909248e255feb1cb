"""After `-r`, the final link gives the same kernels as a direct one."""

import itertools

import pytest

from toolchain.elf import Elf
from toolchain.tools import LLD_22, LLD_24, run

# Each file has type ids in another order, so their offsets clash unless they are rebased.
FILE = """
    #define KEEP __attribute__((noinline))
    template <int N> __global__ void shared_kernel(int *p) { __shared__ volatile int t[N]; *p = t[*p]; }
    template __global__ void shared_kernel<8>(int *);
    inline KEEP __device__ int shared_helper(int i) { __shared__ volatile int t[16]; return t[i]; }
    static KEEP __device__ int private_helper(int i) { __shared__ volatile int t[SIZE]; volatile int s[SIZE]; return t[s[i]]; }
    extern __shared__ int dynamic[];
    __device__ TYPE target(TYPE i) { __shared__ volatile TYPE t[SIZE]; return t[(int)i]; }
    __device__ TYPE (*POINTER)(TYPE) = target;
    extern "C" __global__ void NAME(int *p, OTHER (*call)(OTHER)) {
      dynamic[*p] = shared_helper(private_helper(call(*p)));
    }
"""


@pytest.fixture
def objects(project, request):
    types = ["int", "double", "long"]
    names = [
        {"NAME": name, "POINTER": f"{name}_pointer", "SIZE": 20 << n, "TYPE": types[n], "OTHER": types[n - 1]}
        for n, name in enumerate("abc")
    ]
    flags = getattr(request, "param", [])
    return [project.hip(it["NAME"], FILE, flags=[*flags, *(f"-D{k}={v}" for k, v in it.items())]) for it in names]


def meaning(linked):
    addresses = {name: it.value for name, it in linked.symbols.items() if it.section == "ABS" and it.size}
    return {name: it.resources for name, it in linked.kernels.items()}, addresses, sorted(linked.dynamic_symbols)


@pytest.mark.parametrize("objects", [[], ["-g"]], indirect=True)
def test_any_grouping_gives_the_same_kernels(project, objects):
    for a, b, c in itertools.permutations(objects):
        direct = meaning(project.link(a, b, c))
        assert len({resources for resources, _ in direct[0].values()}) == 4
        assert meaning(project.link(project.prelink("ab.o", a, b), c)) == direct
        assert meaning(project.link(a, project.prelink("bc.o", b, c))) == direct
        assert meaning(project.link(project.prelink("abc.o", "ab.o", c))) == direct


def test_records_lds_symbols_and_groups_are_kept(project, objects):
    partial = Elf(project.prelink("ab.o", *objects[:2]))
    assert partial.file["e_type"] == "ET_REL" and partial.file["e_flags"] == Elf(objects[0]).file["e_flags"]
    assert {".amdgpu.info", ".amdgpu.strtab", ".group", ".note"} <= set(partial.section_names)
    assert partial.symbols["_ZZ13shared_helperiE1t"].section == "LDS"


@pytest.mark.parametrize("objects", [["-g"]], indirect=True)
def test_debug_information_survives(project, objects):
    project.link(project.prelink("ab.o", *objects[:2]), objects[2])
    dwarf = Elf(project.output).file.get_dwarf_info()
    assert [it.get_top_DIE().attributes["DW_AT_name"].value for it in dwarf.iter_CUs()] == [
        b"a.hip",
        b"b.hip",
        b"c.hip",
    ]


@pytest.mark.parametrize("lld", [LLD_22, LLD_24], ids=["22", "24"])
def test_the_output_of_lld_links_correctly_or_is_refused(project, objects, lld):
    plain = [
        project.hip("caller", '__device__ int f(int); extern "C" __global__ void k(int *p) { *p = f(*p); }'),
        project.hip("callee", "__device__ int f(int i) { volatile int s[99]; return s[i]; }"),
    ]
    for inputs, must_link in [(plain, True), (objects, False)]:
        direct = meaning(project.link(*inputs))
        run(*lld, "-r", *inputs, "-o", project.folder / "joined.o")
        finished = project.attempt("-shared", "joined.o")
        if finished.returncode == 0 or must_link:
            assert meaning(project.link("joined.o")) == direct
        else:
            assert "joined.o" in finished.stderr and "prelink with wild-amdgpu -r" in finished.stderr

"""The benchmark's projects are what they claim to be, and its check of our output can fail."""

import pytest

import bitcode
import insight
import speed
import workloads
from toolchain.elf import Elf
from toolchain.tools import EXAMPLES


def test_packing_wastes_at_most_half_where_the_frontier_wastes_much_more(project):
    frontier, packed = insight.lds_ratios(workloads.ordinary(project.folder, 200), project.output)
    assert packed <= 1.5 < frontier / 2


@pytest.mark.parametrize("shape", [workloads.ordinary, workloads.deep, workloads.collective])
def test_every_linker_takes_every_shape(project, shape):
    workload = shape(project.folder / "inputs", 8)
    comparison = speed.compare(workload, project.folder, rounds=1)
    assert set(comparison.seconds) > {speed.US, *speed.PEERS}
    assert Elf(project.folder / "ld.lld 24").kernels.keys() == Elf(project.folder / speed.US).kernels.keys()
    # ld.lld's copies have all of their LDS at 0.
    with pytest.raises((AssertionError, ValueError)):
        workload.check(project.folder / "ld.lld 24")


def test_a_file_has_the_stated_contents(project):
    workload = workloads.ordinary(project.folder, 8)
    clone = Elf(project.folder / workloads.OURS / workload.files[5])
    functions = [it for it in clone.symbols.values() if it.kind == "FUNC"]
    assert (len(functions), len(clone.kernels)) == (16 + 8, 8) and 40_000 < len(clone.data) < 50_000


def test_a_folder_of_bitcode(project):
    theirs, *ours = bitcode.from_folder(str(EXAMPLES / "reduce"), project.folder / "copy", rounds=1, level=2).rows()
    assert theirs[:2] == ["reduce", "ld.lld 22"] and [it[1] for it in ours] == ["LLVM 22", "LLVM 23"]
    figures = dict(zip(bitcode.HEADING, ours[0], strict=True))
    assert (figures["same kernels"], figures["worse kernels"]) == ("2 of 2", "0")
    # One has both kernels, and the other the global variables.
    assert figures["units"] == "2"


def test_an_edit_to_dead_code_is_not_timed(project):
    project.bitcode("m", "__device__ int dead(int n) { return n; } __global__ void k(int *p) { *p = 1; }")
    with pytest.raises(RuntimeError, match="changes nothing"):
        list(bitcode.from_folder(f"{project.folder},edit=dead", project.folder / "copy", rounds=1, level=2).rows())


def test_both_linkers_take_the_tiny_modules(project):
    _, row = bitcode.planning(project.folder, rounds=1, counts=[3])
    assert row[0] == "3" and len(Elf(project.folder / "many3/a.out").kernels) == 3

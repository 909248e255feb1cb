"""Comparing a link's kernels with an earlier report or another code object."""

import json

import pytest

from toolchain.tools import DRIVER_OPTIONS

KERNELS = """
    extern "C" __device__ int heavy(int), roomy(int), deep(int);
    extern "C" __global__ __launch_bounds__(256) void registers(int *p) { *p = heavy(*p); }
    extern "C" __global__ __launch_bounds__(256) void shared(int *p) { *p = roomy(*p); }
    extern "C" __global__ void stack(int *p) { *p = deep(*p); }
    extern "C" __global__ void same(int *p) { *p = 1; }
    extern "C" __global__ void LAST() {}
"""
CALLEES = """
    extern "C" __device__ int heavy(int n) { asm volatile("" ::: "vREGISTER"); return n; }
    extern "C" __device__ int roomy(int n) { __shared__ volatile int tile[TILE]; return tile[n]; }
    extern "C" __device__ int deep(int n) { FRAME return n; }
"""
BEFORE = {"REGISTER": "8", "TILE": "16", "FRAME": "", "LAST": "gone"}
AFTER = {"REGISTER": "120", "TILE": "4096", "FRAME": "volatile int a[9]; a[n] = 1;", "LAST": "fresh"}


def objects(project, values, gpu="gfx942"):
    def filled(text):
        for name, value in values.items():
            text = text.replace(name, value)
        return text

    return [project.hip(name, filled(text), gpu) for name, text in [("kernels", KERNELS), ("callees", CALLEES)]]


@pytest.mark.parametrize("baseline", ["before.json", "before.hsaco"])
def test_what_got_worse_and_who_did_it(project, baseline):
    before = project.link(*objects(project, BEFORE), "--kernel-report=before.json")
    project.output.rename(project.folder / "before.hsaco")

    arguments = [*objects(project, AFTER), f"--kernel-baseline={baseline}"]
    after = project.link(*arguments, "--kernel-report=after.json", "--kernel-report=after.txt")
    comparison = json.loads((project.folder / "after.json").read_text())["comparison"]
    assert (comparison["added"], comparison["removed"], comparison["unchanged"]) == (["fresh"], ["gone"], 1)
    changed = {it["name"]: {change["resource"]: change for change in it["changes"]} for it in comparison["changed"]}
    assert list(changed) == ["registers", "shared", "stack"]
    for name, resource, field, culprit in [
        ("registers", "vgprs", "vgprs", "heavy (callees.o)"),
        ("shared", "lds_bytes", "lds", "roomy"),
        ("stack", "scratch_bytes", "scratch", "deep (callees.o)"),
    ]:
        change = changed[name][resource]
        assert [change["before"], change["after"]] == [getattr(it.kernels[name], field) for it in (before, after)]
        assert culprit in change["cause"] and change["cause"] in (project.folder / "after.txt").read_text()

    project.output.unlink()
    failed = project.attempt("-shared", *arguments, "--fail-on-regression", "--kernel-report=ci.json")
    assert failed.returncode == 1 and all(it in failed.stderr for it in changed)
    assert project.output.read_bytes() == after.data and (project.folder / "ci.json").exists()
    project.link(*objects(project, BEFORE), "--kernel-baseline=after.json", "--fail-on-regression")


def test_ld_llds_output_is_a_baseline(project):
    objects(project, BEFORE)
    arguments = [*DRIVER_OPTIONS, "-plugin-opt=mcpu=gfx942", "kernels.bc", "callees.bc"]
    project.lto(*arguments)
    linked = project.link(*arguments, "--kernel-baseline=lto.hsaco", "--fail-on-regression")
    assert "0 worse, 0 changed otherwise, 5 unchanged, 0 added, 0 removed" in linked.printed


def test_a_baseline_that_will_not_do(project):
    project.link(*objects(project, BEFORE, "gfx90a"), "--kernel-report={gpu}.json")
    (project.folder / "cut.hsaco").write_bytes(project.output.read_bytes()[:300])
    project.write("cut.json", (project.folder / "gfx90a.json").read_text()[:300])
    inputs = objects(project, BEFORE)
    for baseline, expected in [
        ("{gpu}.json", "cannot read the baseline gfx942.json"),
        ("gfx90a.json", "is for gfx90a, but this link is for gfx942"),
        ("cut.json", "the baseline cut.json is unusable"),
        ("cut.hsaco", "the baseline cut.hsaco is unusable"),
    ]:
        assert expected in project.error(*inputs, f"--kernel-baseline={baseline}")

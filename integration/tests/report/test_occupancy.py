"""The report's waves per EU are those that LLVM prints for the same kernel compiled whole-program."""

import itertools
import re

import pytest

from assembly import kernel, lds
from toolchain import compiler
from toolchain.project import LOADABLE_GPUS

# VGPRs, SGPRs, LDS bytes and workgroup size.
CASES = [
    *((vgprs, 10, 0, 256) for vgprs in (24, 25, 33, 41, 49, 65, 73, 85, 97, 121, 129, 169, 193, 256)),
    *((8, sgprs, 0, 64) for sgprs in range(38, 92, 3)),
    *itertools.product([8], [10], (0, 4, 1284, 5000, 8252, 21000, 32768), (32, 64, 96, 192, 320, 1024)),
]


def module(cases, attributes=""):
    return "".join(
        f"""
        @tile{n} = internal addrspace(3) global [{max(size, 1)} x i8] poison, align 4
        define amdgpu_kernel void @k{n}() "amdgpu-flat-work-group-size"="{items},{items}" {attributes} {{
          {f"store volatile i8 1, ptr addrspace(3) @tile{n}" if size else ""}
          call void asm sideeffect "", "~{{v{vgprs - 1}}},~{{s{sgprs - 1}}}"()
          ret void
        }}
        """.replace(f"@tile{n} = ", f"@tile{n} = " if size else ";")
        for n, (vgprs, sgprs, size, items) in enumerate(cases)
    )


def printed_by_llvm(project, source, gpu, features=""):
    listing = project.folder / "whole.s"
    compiler.generate(project.write("whole.ll", source), listing, gpu, features=features, whole_program=True)
    return [int(it) for it in re.findall(r"; Occupancy: (\d+)", listing.read_text())]


@pytest.mark.parametrize(
    ("gpu", "features"),
    [
        *itertools.product(["gfx700", "gfx802", "gfx803", "gfx900", "gfx908", "gfx90a", "gfx942", "gfx950"], [""]),
        *itertools.product(
            ["gfx1010", "gfx1030", "gfx1100", "gfx1102", "gfx1200", "gfx1310"],
            ["", "+wavefrontsize64", "+cumode", "+wavefrontsize64,+cumode"],
        ),
        ("gfx9-4-generic", ""),
        ("gfx1250", ""),
    ],
)
def test_waves_per_eu(project, gpu, features):
    project.loads = gpu in LOADABLE_GPUS
    # LLVM PR 222615, which Triton's copy predates, corrected the size of gfx13's register file.
    cases = [it for it in CASES if gpu != "gfx1310" or it[0] < 32]
    source = module(cases)
    report = project.report(project.ir("k", source, gpu, features=features))
    expected = printed_by_llvm(project, source, gpu, features)
    actual = [it["waves_per_eu"] for it in report.values()]
    assert dict(zip(cases, actual, strict=True)) == dict(zip(cases, expected, strict=True))


@pytest.mark.parametrize("gpu", ["gfx900", "gfx90a", "gfx1100"])
def test_the_waves_per_eu_attribute(project, gpu):
    source = module([(8, 10, 0, 64)], '"amdgpu-waves-per-eu"="1,3"')
    (report,) = project.report(project.ir("k", source, gpu)).values()
    assert [report["waves_per_eu"]] == printed_by_llvm(project, source, gpu)
    assert (report["limited_by"], report["to_gain_a_wave"]) == (["waves_per_eu_attribute"], None)


@pytest.mark.parametrize("gpu", ["gfx900", "gfx942", "gfx1100"])
def test_the_stated_saving_is_the_least_that_gains_a_wave(project, gpu):
    cases = [(100, 10, 0, 256), (8, 10, 21000, 256), (130, 10, 21000, 256)]
    report = project.report(project.ir("k", module(cases), gpu)).values()
    for (vgprs, sgprs, size, items), entry in zip(cases, report, strict=True):
        fewer, smaller = entry["to_gain_a_wave"]["vgprs"], entry["to_gain_a_wave"]["lds_bytes"]
        enough = (vgprs - fewer, sgprs, size - smaller, items)
        almost = (enough[0] + bool(fewer), sgprs, enough[2] + (not fewer), items)
        gained, same = printed_by_llvm(project, module([enough, almost]), gpu)
        assert gained > entry["waves_per_eu"] == same
        assert entry["limited_by"] == ["lds"] * bool(smaller) + ["vgprs"] * bool(fewer)


@pytest.mark.parametrize(("wgp_mode", "expected"), [(1, [16, 11, 6]), (0, [15, 11, 5])])
def test_gfx1310_under_an_lds_limit(project, wgp_mode, expected):
    """The figures are from LLVM PR 229153, which Triton's copy of LLVM predates."""
    project.loads = False
    mode, size = [f"workgroup_processor_mode {wgp_mode}"], ".reqd_workgroup_size: [96, 1, 1]"
    source = kernel("k", mode, wave_size=32, metadata=size, uses=["tile"]) + lds("tile", 8252)
    source = project.assembly("k", source, "gfx1310")
    limits = [[], ["--lds-limit=131072"], ["--lds-limit=65536"]]
    assert [project.report(source, *it)["k"]["waves_per_eu"] for it in limits] == expected

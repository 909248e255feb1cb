"""Open kernels are marked, and LLVM's remarks on resources have every kernel's final figures."""

import re

import pytest

from hip import OPTIONS, SHORT, compile_all
from toolchain.tools import LIBLLVMS, LLD_22, run

REMARKS = "-plugin-opt=-pass-remarks-analysis=kernel-resource-usage"
CALLER = "D int mix(int); K calls(int *p) { *p = mix(*p); } K alone(int *p) { *p = 1; }"
CALLEE = """
    NOINLINE D int mix(int n) {
        S int tile[64]; volatile int frame[32]; frame[n] = tile[n]; asm volatile("" ::: "v99"); return frame[3];
    }
"""
KEYS = {
    "TotalSGPRs": ".sgpr_count",
    "VGPRs": ".vgpr_count",
    "ScratchSize [bytes/lane]": ".private_segment_fixed_size",
    "Dynamic Stack": ".uses_dynamic_stack",
    "LDS Size [bytes/block]": ".group_segment_fixed_size",
}


def remarks(printed):
    """By kernel, the figures in their order."""
    blocks = re.split(r".*: Function Name: (.*)\n", printed)[1:]
    return {
        name: dict(re.findall(r":     (.*): (.*)", lines))
        for name, lines in zip(blocks[::2], blocks[1::2], strict=True)
    }


def assert_final(linked, names):
    found = remarks(linked.printed)
    assert sorted(found) == names
    for name, figures in found.items():
        metadata = linked.kernels[name].metadata
        assert {label: figures[label] for label in KEYS} == {label: str(metadata[key]) for label, key in KEYS.items()}
        assert figures["Occupancy [waves/SIMD]"] == ("8" if name == "alone" else "4")
    return found


@pytest.mark.parametrize("version", [22, 23])
def test_remarks_have_the_code_objects_figures_in_llvms_format(project, version):
    arguments = [*OPTIONS, REMARKS, *compile_all(project, [CALLER, CALLEE])]
    # Several partitions would mix their lines.
    from_lld = remarks(run(*LLD_22, *arguments, "--lto-partitions=1", "-o", "lld.so", cwd=project.folder))
    arguments += [f"--llvm={LIBLLVMS[version]}", "--no-imports-from=m1.hip"]
    compiled, cached = (assert_final(project.link(*arguments), ["alone", "calls"]) for _ in range(2))
    assert compiled == cached and list(compiled["calls"]) == list(from_lld["calls"])


def test_the_kernels_of_objects_get_remarks(project):
    objects = [project.hip("caller", SHORT + CALLER), project.hip("callee", SHORT + CALLEE)]
    assert_final(project.link(*objects, REMARKS), ["alone", "calls"])


def test_the_report_says_why_a_kernel_is_open(project):
    arguments = [*OPTIONS, *compile_all(project, [CALLER, CALLEE]), "--no-imports-from=m1.hip"]
    kernels = project.report(*arguments, "--kernel-report=report.txt")
    reason = kernels["calls"]["open_reason"]
    assert "mix(int)" in reason and kernels["alone"]["open_reason"] is None
    text = (project.folder / "report.txt").read_text()
    assert text.startswith("2 kernels for gfx942, 1 open\n")
    assert f"kernel calls (m0.hip)\n  open: its code can differ from LTO's, because {reason}\n" in text

"""What the releases at commits 13acb84 and ce18a96 wrote for the README's example still opens."""

import json
import shutil

from toolchain.tools import EXAMPLES, ROOT

STORED = ROOT / "integration/stored/13acb84"
OBJECTS = [EXAMPLES / "reduce/kernels.o", EXAMPLES / "reduce/block_sum.o"]


def test_an_object_made_by_r(project):
    kernels = [project.link(*it).kernels for it in ([STORED / "prelinked.o"], OBJECTS)]
    old, new = ({name: it.resources for name, it in each.items()} for each in kernels)
    assert old == new and len(old) == 2


def without_new_fields(new, old):
    return {field: without_new_fields(new[field], old[field]) for field in old} if isinstance(old, dict) else new


def test_a_report_is_a_baseline_and_its_fields_keep_their_values(project):
    linked = project.link(*OBJECTS, f"--kernel-baseline={STORED}/report.json")
    assert "0 worse, 0 changed otherwise, 2 unchanged, 0 added, 0 removed" in linked.printed

    for it in OBJECTS:
        shutil.copy(it, project.folder)
    report = project.report(*(it.name for it in OBJECTS))
    for old in json.loads((STORED / "report.json").read_text())["kernels"]:
        assert without_new_fields(report[old["name"]], old) == old


def test_a_report_of_bitcode_is_a_baseline(project):
    baseline = f"--kernel-baseline={STORED.with_name('ce18a96')}/report.json"
    linked = project.link(*(it.with_suffix(".bc") for it in OBJECTS), baseline, "--fail-on-regression")
    assert "0 worse, 0 changed otherwise, 2 unchanged, 0 added, 0 removed" in linked.printed

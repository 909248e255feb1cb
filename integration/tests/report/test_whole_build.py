"""Under `--run`, a build has one report and one verdict."""

import json
import os

import pytest

from hip import SHORT
from toolchain.compiler import WITHOUT_ROCM
from toolchain.project import Linked
from toolchain.tools import CLANG, LINKER, LLVM, attempt, run

SOURCE = """
    static __global__ void in_header(int *p) {{ *p = 1; }} void *use_{name}() {{ return (void *)in_header; }}
    K __launch_bounds__(256) {name}(int *p) {{ S int tile[{tile}]; *p = tile[*p]; }} {more}
"""
GPUS = ["gfx1100", "gfx942"]


@pytest.fixture
def build(project, monkeypatch):
    """Two files, each in a folder of its own and with a device link for each GPU. Make is not the test's
    concern, so a build compiles the files that it is given."""
    monkeypatch.setenv("PATH", f"{LLVM}:{os.environ['PATH']}")
    clang = [CLANG, *WITHOUT_ROCM, "-O2", "-fPIC", "-foffload-lto", *(f"--offload-arch={it}" for it in GPUS)]

    def build(options, flags="", **files):
        commands = []
        for name, (tile, more) in files.items():
            (project.folder / name).mkdir(exist_ok=True)
            project.write(f"{name}/k.hip", SHORT + SOURCE.format(name=name, tile=tile, more=more))
            commands.append(f"{' '.join(map(str, clang))} {flags} -c {name}/k.hip -o {name}.o")
        return attempt(LINKER, *options.split(), "--run", "sh", "-c", " && ".join(commands), cwd=project.folder)

    return build


def read(project, name):
    return json.loads((project.folder / name).read_text())


def counts(comparison):
    return [len(comparison[it]) for it in ("changed", "added", "removed")] + [comparison["unchanged"]]


def test_a_rolling_baseline_follows_incremental_builds(project, build):
    options = "--kernel-report=all.json --kernel-report=new/{gpu}.json"
    assert build(options, a=(64, "K gone() {}"), b=(64, "")).returncode == 0
    report = read(project, "all.json")
    listed = [(report["code_objects"][it["code_object"]]["target"], it["object"]) for it in report["kernels"]]
    assert listed == [(gpu, file) for gpu in GPUS for file in ["a/k.hip"] * 3 + ["b/k.hip"] * 2]
    assert [len(read(project, f"new/{gpu}.json")["kernels"]) for gpu in GPUS] == [5, 5]

    rolling = "--kernel-baseline=all.json --kernel-report=all.json --kernel-report=last.json --fail-on-regression"
    assert build(rolling, a=(64, "")).returncode == 0
    comparison = read(project, "last.json")["comparison"]
    assert (counts(comparison), comparison["removed"], comparison["not_linked"]) == ([0, 0, 2, 4], ["gone"] * 2, 4)
    good = (project.folder / "all.json").read_text()
    assert len(json.loads(good)["kernels"]) == 8

    # The check waits for the end of the build, and neither it nor a failed link costs the baseline.
    worse = build(rolling, b=(16000, ""), a=(64, "K later() {}"))
    assert worse.returncode == 1 and worse.stderr.count("error: --fail-on-regression") == 1
    for gpu in GPUS:
        assert f"b (b/k.hip) for {gpu}: waves per EU" in worse.stderr
    assert "'b::tile' (b/k.hip) grew from 256 to 64000 bytes" in worse.stderr
    assert read(project, "last.json")["comparison"]["added"] == ["later"] * 2
    assert build(rolling, b=(64, "D void absent(); K calls() { absent(); }")).returncode == 1
    assert "undefined symbol: absent()" in read(project, "last.json")["failure"]["message"]
    assert build(rolling).returncode == 0
    assert (project.folder / "all.json").read_text() == good


@pytest.mark.parametrize("baseline", ["absent.json", "absent-{output}.json"])
def test_a_missing_baseline_stops_the_build_before_it_starts(project, build, baseline):
    finished = build(f"--kernel-baseline={baseline}", a=(64, ""))
    assert finished.returncode == 1 and f"cannot read the baseline {baseline}" in finished.stderr
    assert not (project.folder / "a.o").exists()


def test_host_files_are_baselines(project, build):
    build("", a=(64, ""))
    build("", "--offload-compress", b=(64, ""))
    run(CLANG, "-shared", "a.o", "b.o", "-o", "lib.so", cwd=project.folder)
    project.archive("lib.a", project.folder / "a.o", project.folder / "b.o")
    assert b"CCOB" in (project.folder / "b.o").read_bytes()
    old_lds = Linked.inside(project.folder / "a.o").lds_sizes["a"]

    # The build overwrites its baseline.
    assert "0 worse, 0 changed otherwise, 4 unchanged" in build("--kernel-baseline=b.o", b=(64, "")).stdout
    for baseline in ("lib.so", "lib.a"):
        build(f"--kernel-baseline={baseline} --kernel-report=r.json", a=(16000, "K new_one() {}"))
        report = read(project, "r.json")
        comparison = report["comparison"]
        assert (counts(comparison), comparison["not_linked"]) == ([2, 2, 0, 2], 4)
        changes = {it["resource"]: it["before"] for it in comparison["changed"][0]["changes"]}
        assert changes["lds_bytes"] == old_lds
        # The size of an array is in no instruction.
        same = sorted(report["kernels"][it]["demangled_name"] for it in comparison["same_code"])
        assert same == ["a", "a", "in_header(int*)", "in_header(int*)"]

    run(CLANG, "-c", project.write("host.c", "int f;"), cwd=project.folder)
    assert "holds no AMDGPU code that has been linked" in build("--kernel-baseline=host.o", a=(64, "")).stderr


def test_placeholders_are_the_same_for_a_link_that_fails_at_once(project):
    module = project.bitcode("k", SHORT + "K k() {}", "gfx942:xnack+")
    (project.folder / "cut.bc").write_bytes(module.read_bytes()[:100])
    options = ["-shared", "-plugin-opt=mcpu=gfx942", "-plugin-opt=-mattr=+xnack", "--kernel-report={gpu}-{output}.json"]
    assert project.attempt(*options, module, "-o", "k-1a2b3c.out").returncode == 0
    assert project.attempt(*options, "cut.bc", "-o", "k-4d5e6f.out").returncode == 1
    (report,) = project.folder.glob("*.json")
    assert report.name == "gfx942:xnack+-k.out.json" and "cut.bc" in read(project, report.name)["failure"]["message"]

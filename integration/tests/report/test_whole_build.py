"""Under `--run`, a build has one report and one verdict."""

import json
import os

import pytest

from assembly import kernel, lds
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
    idle = build(rolling)
    assert idle.returncode == 0 and "no kernel was reported or compared" in idle.stderr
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


def links(project, options, script, **frames):
    """A build of objects from assembly. Each is a kernel with a frame, and `link NAME` links it."""
    for name, frame in frames.items():
        project.assembly(name, kernel(name, frame=frame), "gfx900")
    define = f"link() {{ {LINKER} -shared $1.o -o $1.so; }}; "
    return attempt(LINKER, *options.split(), "--run", "sh", "-c", define + script, cwd=project.folder)


def test_a_failure_elsewhere_does_not_hide_a_regression(project):
    links(project, "--kernel-report=good.json", "link a", a=0)
    for script in ("link absent; link a", "link a; link absent"):
        finished = links(project, "--kernel-baseline=good.json --fail-on-regression", script, a=16)
        assert finished.returncode == 1 and "scratch: 0 -> 16 bytes" in finished.stderr


def test_a_baseline_for_each_link_is_read_before_the_build(project):
    links(project, "", "link a", a=0)
    finished = links(project, "--kernel-baseline={output} --fail-on-regression", "link a", a=16)
    assert finished.returncode == 1 and "scratch: 0 -> 16 bytes" in finished.stderr


def test_a_new_link_joins_the_baselines_of_the_others(project):
    links(project, "--kernel-report={output}.json", "link a", a=0)
    rolling = "--kernel-report={output}.json --kernel-baseline={output}.json --fail-on-regression"
    assert links(project, rolling, "link b").returncode == 1
    added = links(project, rolling, "link b", b=0)
    assert added.returncode == 0 and "there is no baseline b.so.json" in added.stderr
    assert "scratch: 0 -> 16 bytes" in links(project, rolling, "link b", b=16).stderr


def test_a_new_file_does_not_replace_another_of_its_name(project, build):
    build("--kernel-report=all.json", a=(64, ""))
    assert build("--kernel-baseline=all.json --kernel-report=all.json --fail-on-regression", b=(64, "")).returncode == 0
    report = read(project, "all.json")
    assert report["comparison"]["removed"] == []
    assert sorted(it["object"] for it in report["kernels"]) == ["a/k.hip"] * 4 + ["b/k.hip"] * 4


def test_two_compiles_of_one_file_keep_their_own_baselines(project):
    def build(options, **sizes):
        project.write("k.hip", SHORT + "K __launch_bounds__(64) k(int *p) { S int t[SIZE]; *p = t[*p]; }")
        commands = []
        for variant, size in sizes.items():
            project.write(f"{variant}.h", f"#define SIZE {size}")
            commands.append(f"{clang} -include {variant}.h -c k.hip -o {variant}.o")
        return attempt(LINKER, *options.split(), "--run", "sh", "-c", " && ".join(commands), cwd=project.folder)

    clang = " ".join(map(str, [CLANG, *WITHOUT_ROCM, "-O2", "--offload-arch=gfx942"]))
    build("--kernel-report=good.json", small=64, large=9000)
    for variant, size in {"small": 64, "large": 9000}.items():
        assert "0 changed otherwise, 1 unchanged" in build("--kernel-baseline=good.json", **{variant: size}).stdout


def test_the_kernel_that_is_furthest_over_in_any_link_comes_first(project):
    for name, size in {"a": 35000, "b": 45000}.items():
        project.assembly(name, kernel(name, uses=["s", "t"]) + lds("s", size) + lds("t", size), "gfx900")
    links(project, "--kernel-report=r.txt", "link a; link absent; link b")
    lines = (project.folder / "r.txt").read_text().splitlines()
    assert [line.split()[0] for line in lines[1:3]] == ["b", "a"] and any("absent.o" in line for line in lines)

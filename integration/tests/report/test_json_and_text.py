"""The report says what each kernel costs, and which function is to blame."""

import json

import pytest

from assembly import function, kernel, lds
from hip import OPTIONS, SHORT, compile_all
from toolchain.elf import Elf
from toolchain.tools import ROOT


@pytest.fixture
def objects(project):
    """k calls mid, which calls hungry and deep; ping and pong recurse; `target` is called through a pointer."""
    main = kernel("_Z1kv", ["accum_offset 4"], frame=16, calls=["_Z3midi", "ping"], uses=["own"]) + lds("own", 100)
    indirect = '.amdgpu_indirect_call "v"\n.end_amdgpu_info'
    helpers = [
        function("_Z3midi", frame=32, calls=["hungry", "deep"]).replace(".end_amdgpu_info", indirect),
        function("hungry", vgprs=70, uses=["wide"]) + lds("wide", 1000, 256),
        function("deep", frame=400, sgprs=60),
        function("ping", calls=["pong"]) + function("pong", calls=["ping"]),
    ]
    target = function("target", agprs=9).replace(".end_amdgpu_info", '.amdgpu_typeid "v"\n.end_amdgpu_info')
    sources = {"main": main, "helpers": "".join(helpers), "target": target}
    return [project.assembly(name, text, "gfx90a") for name, text in sources.items()]


def names(chain):
    return [it["name"] for it in chain["functions"]]


def test_json_has_the_metadatas_counts_and_their_causes(project, objects):
    report = project.report(*objects)["_Z1kv"]
    assert json.loads((project.folder / "report.json").read_text())["schema_version"] == 1
    metadata = Elf(project.output).kernels["_Z1kv"].metadata
    for field, key, expected in [
        ("lds_bytes", ".group_segment_fixed_size", 1100),
        ("vgprs", ".vgpr_count", 72 + 9),
        ("agprs", ".agpr_count", 9),
        ("sgprs", ".sgpr_count", 60 + 4),
        ("scratch_bytes", ".private_segment_fixed_size", 16 + 32 + 400),
        ("dynamic_stack", ".uses_dynamic_stack", True),
    ]:
        assert report[field] == metadata[key] == expected

    causes = report["causes"]
    assert (causes["vgprs"]["count"], names(causes["vgprs"]["chain"])) == (70, ["k()", "mid(int)", "hungry"])
    assert names(causes["sgprs"]["chain"]) == names(causes["deepest_stack"]) == ["k()", "mid(int)", "deep"]
    assert [(it["object"], it["indirect"]) for it in causes["agprs"]["chain"]["functions"]] == [
        ("main.o", False),
        ("helpers.o", False),
        ("target.o", True),
    ]
    assert names(causes["dynamic_stack"]["cycle"]) == ["ping", "pong", "ping"]
    placed = [(it["name"], it["address"], it["size"], names(it["chain"])[-1]) for it in causes["lds_variables"]]
    assert placed == [("wide", 0, 1000, "hungry"), ("own", 1000, 100, "k()")]


def test_text_and_why_kernel_give_the_same_explanation(project, objects):
    other = project.assembly("other", kernel("other", ["accum_offset 4"]), "gfx90a")
    everything = project.link(*objects, other, "--kernel-report=-").printed
    assert everything.startswith("2 kernels for gfx90a\n")
    for pattern in ("_Z1k*", "k()", "k"):
        explanation = project.link(*objects, other, f"--why-kernel={pattern}").printed
        assert explanation in everything and "other" not in explanation
        assert "9 AGPRs: k() (main.o) -> mid(int) (helpers.o) -[indirect]-> target (target.o)\n" in explanation
    assert "recursion: ping (helpers.o) -> pong (helpers.o) -> ping (helpers.o)" in everything
    assert "matches no kernel" in project.link(other, "--why-kernel=absent*", warns=True).warnings


def test_gaps_are_counted(project):
    source = kernel("k", uses=["a", "b"]) + lds("a", 4, 256) + lds("b", 10, 64)
    report = project.report(project.assembly("k", source, "gfx900"))["k"]
    assert (report["lds_bytes"], report["lds_used_bytes"], report["lds_gap_bytes"]) == (74, 14, 60)


def test_the_report_is_written_when_a_check_fails(project, objects):
    message = project.error(*objects, "--lds-limit=1024", "--kernel-report=r.json", "--kernel-report=r.txt")
    assert json.loads((project.folder / "r.json").read_text())["kernels"][0]["lds_bytes"] == 1100
    line = "'wide', 1000 bytes at 0: k() (main.o) -> mid(int) (helpers.o) -> hungry (helpers.o)"
    assert line in message and line in (project.folder / "r.txt").read_text()


def test_the_fields_are_the_documented_ones(project, objects):
    def fields(value):
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        return set(value if isinstance(value, dict) else []).union(*map(fields, children))

    project.report(*objects)
    manual = (ROOT / "docs/report.md").read_text()
    written = fields(json.loads((project.folder / "report.json").read_text()))
    assert len(written) > 30 and [it for it in written if f"`{it}`" not in manual] == []


@pytest.mark.parametrize("kind", ["objects", "bitcode"])
@pytest.mark.parametrize(
    ("more", "option", "cause"),
    [
        ("D int absent(); K other(int *p) { *p = absent(); }", "", "undefined symbol: absent()"),
        ("K k() {}", "", "duplicate symbol"),
        ("", "--kernel-baseline=absent.json", "cannot read the baseline"),
        ("", "-Map=absent/folder", "absent/folder"),
    ],
)
def test_no_failure_leaves_a_report_of_success(project, kind, more, option, cause):
    def inputs(*sources):
        if kind == "bitcode":
            return [*OPTIONS, *compile_all(project, sources)]
        return [project.hip(f"o{n}", SHORT + it) for n, it in enumerate(sources)]

    reports = [f"--kernel-report={{output}}-{{gpu}}.{it}" for it in ("json", "txt", "html")]
    project.link(*inputs("K k() {}"), *reports)
    project.error(*inputs("K k() {}", more), *reports, *option.split())
    written = {it: (project.folder / f"out.hsaco-gfx942.{it}").read_text() for it in ("json", "txt", "html")}
    assert cause in json.loads(written["json"])["failure"]["message"] and cause in written["html"]
    assert written["txt"].startswith("the link failed") and cause in written["txt"].splitlines()[1]


def test_every_path_that_is_written_can_name_the_gpu_and_the_output(project, objects):
    options = ["-Map", "--why-extract", "--time-trace", "--dependency-file", "--reproduce", "--kernel-report"]
    project.link(*objects, *(f"{it}={{gpu}}{it}.{{output}}.x" for it in options))
    assert all((project.folder / f"gfx90a{it}.out.hsaco.x").exists() for it in options)


def test_a_failure_starts_with_the_kernel_that_is_furthest_over(project):
    source = "K {}(volatile int *p) {{ S int t[{}]; t[ME] = 1; *p = t[*p]; {} }}"
    # The larger unit is compiled first, and ends the link.
    longer = '_Pragma("unroll") for (int i = 0; i < 1500; i++) p[i] = i;'
    sources = [
        source.format("long_one", 20000, longer),
        source.format("over", 17000, "") + source.format("far_over", 30000, ""),
    ]
    project.error(*OPTIONS, *compile_all(project, sources), "--kernel-report=r.json", "--threads=1")
    headline = json.loads((project.folder / "r.json").read_text())["failure"]["message"].splitlines()[0]
    assert "'far_over' needs 120000 bytes of LDS" in headline

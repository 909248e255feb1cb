"""Comparing a link's kernels with an earlier report or another code object."""

import json

import pytest

from assembly import function, kernel, lds
from hip import OPTIONS, compile_all
from toolchain.elf import Elf
from toolchain.project import Project
from toolchain.tools import DRIVER_OPTIONS, LLVM, run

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


def compared(project, before, after, *options, baseline="before.json"):
    """Each side is the sources of a link of bitcode."""
    project.link(*OPTIONS, *compile_all(project, before), "--kernel-report=before.json", "-o", "out.hsaco")
    project.output.rename(project.folder / "before.hsaco")
    arguments = [f"--kernel-baseline={baseline}", "--kernel-report=after.json", *options]
    finished = project.attempt(*OPTIONS, *compile_all(project, after), *arguments)
    return finished, json.loads((project.folder / "after.json").read_text())


def causes(report):
    return {it["resource"]: it["cause"] for it in report["comparison"]["changed"][0]["changes"]}


@pytest.mark.parametrize("baseline", ["old/report.json", "old/out.hsaco"])
def test_static_kernels_are_matched_across_folders(project, baseline):
    source = "static __global__ __launch_bounds__(256) void k(int *p) {{ S int t[{}]; *p = t[*p]; }} void *at{}() {{ return (void *)k; }}"

    def link(folder, sizes, *options):
        (project.folder / folder).mkdir()
        there = Project(project.folder / folder)
        modules = compile_all(there, [source.format(size, n) for n, size in enumerate(sizes)], flags=[f"-DIN_{folder}"])
        return there.attempt(*OPTIONS, *modules, "--kernel-report=report.json", *options)

    link("old", [64, 128])
    failed = link("new", [64, 16000], f"--kernel-baseline=../{baseline}", "--fail-on-regression")
    report = json.loads((project.folder / "new/report.json").read_text())
    (worse,) = report["comparison"]["changed"]
    assert failed.returncode == 1 and report["kernels"][worse["kernel"]]["object"] == "m1.hip"
    assert {it["resource"]: it["before"] for it in worse["changes"]}["lds_bytes"] == 512
    assert report["failure"]["message"].startswith("--fail-on-regression")


def test_a_baseline_of_another_program_fails_the_check(project):
    finished, _ = compared(project, ["K a() {}"], ["K b() {}"], "--fail-on-regression")
    assert finished.returncode == 1 and "no kernel of this link is in before.json" in finished.stderr


def test_a_first_spill_is_a_regression(project):
    source = """K k(volatile int *p) {{
        volatile int frame[2]; frame[*p] = 1; int v[{0}];
        _Pragma("unroll") for (int i = 0; i < {0}; i++) v[i] = p[ME + i];
        _Pragma("unroll") for (int i = {0}; i--;) p[ME] = v[i];
    }}"""
    _, report = compared(project, [source.format(100)], [source.format(200)])
    spills = Elf(project.output).kernels["k"].metadata[".vgpr_spill_count"]
    (change,) = (it for it in report["comparison"]["changed"][0]["changes"] if it["resource"] == "vgpr_spills")
    assert (change["before"], change["after"], change["is_regression"]) == (0, spills, True)
    assert report["kernels"][0]["vgpr_spills"] == spills > 0


def test_what_changed_most_is_blamed(project):
    source = """
        NOINLINE D int inner(int n) {{ volatile int frame[{}]; frame[n] = n; return frame[1]; }}
        NOINLINE D int outer(int n) {{ volatile int frame[500]; frame[n] = inner(n); return frame[1]; }}
        K __launch_bounds__({}) k(int *p) {{ S int large[5000], grown[{}]; large[*p] = grown[*p] = 1; *p = outer(*p); }}
    """
    before, after = [source.format(10, 512, 10)], [source.format(100, 256, 400)]
    blamed = causes(compared(project, before, after)[1])
    assert "inner(int)" in blamed["scratch_bytes"] and "outer" not in blamed["scratch_bytes"]
    assert "grew from 40 to 1600" in blamed["lds_bytes"] and "large" not in blamed["lds_bytes"]
    assert "launch bound went from 512 to 256" in blamed["workgroup_size"]
    blamed = causes(compared(project, before, after, baseline="before.hsaco")[1])
    assert all("the baseline doesn't list" in blamed[it] for it in ("lds_bytes", "scratch_bytes"))


def test_gaps_are_blamed_where_they_grew_most(project):
    def inputs(small, other):
        text = kernel("k", uses=["small"]) + kernel("wide", uses=["small", "other"]) + kernel("own", uses=["other"])
        return project.assembly("k", text + lds("small", small) + lds("other", other, 256), "gfx900")

    project.link(inputs(16, 256), "--kernel-report=before.json", "--lds-layout=frontier")
    project.link(
        inputs(32, 50000), "--kernel-baseline=before.json", "--kernel-report=after.json", "--lds-layout=frontier"
    )
    changed = json.loads((project.folder / "after.json").read_text())["comparison"]["changed"]
    (cause,) = (
        it["cause"] for row in changed for it in row["changes"] if (row["name"], it["resource"]) == ("k", "lds_bytes")
    )
    assert "lost to gaps" in cause and "small" not in cause


def test_same_code_follows_calls_and_ignores_addresses(project):
    source = """
        D int data[{}];
        NOINLINE D int kept(int n) {{ return data[n]; }} NOINLINE D int edited(int n) {{ return n * {}; }}
        NOINLINE D int pointed(int n) {{ return n; }} D int (*slot)(int) = pointed;
        K same(int *p) {{ *p = kept(*p); }} K below(int *p) {{ *p = edited(*p); }} K anywhere(int *p) {{ *p = slot(*p); }}
    """
    _, report = compared(project, [source.format(9, 1001)], [source.format(9000, 1003)], baseline="before.hsaco")
    assert [report["kernels"][it]["name"] for it in report["comparison"]["same_code"]] == ["same"]


def test_an_edit_to_an_inlined_callee_is_blamed(project):
    kernel = "D int look(int *), calm(int *); K k(int *p) { *p = look(p) + calm(p); }"
    callee = "D int {}(int *p) {{ volatile int t[{}]; static S int buf[{}]; t[p[1]] = buf[*p]; return t[*p]; }}"
    before = [kernel, callee.format("look", 16, 8), callee.format("calm", 64, 999)]
    after = [kernel, callee.format("look", 200, 8), before[2]]
    cause = causes(compared(project, before, after)[1])["scratch_bytes"]
    assert (
        cause.startswith("look(int*) (m1.hip) changed, and the frame of the kernel's body grew") and "calm" not in cause
    )


def test_namesakes_are_told_apart_by_their_files(project):
    kernel = "D int x(int), y(int); K k(int *p) { *p = x(*p) + y(*p); }"
    callee = "static S int buf[{}]; D int {}(int n) {{ buf[n] = 1; return buf[1]; }}"
    before, after = ([kernel, callee.format(size, "x"), callee.format(2048, "y")] for size in (256, 4096))
    assert causes(compared(project, before, after)[1])["lds_bytes"] == "'buf' (m1.hip) grew from 1024 to 16384 bytes"


@pytest.mark.parametrize(("bound", "tile", "blamed"), [(64, 1025, "its launch bound"), (512, 9000, "'k::t'")])
def test_lost_waves_are_blamed_on_the_change_that_costs_them(project, bound, tile, blamed):
    source = "K __launch_bounds__({}) k(int *p) {{ S int t[{}]; t[ME] = 1; *p = t[*p]; }}"
    cause = causes(compared(project, [source.format(256, 1024)], [source.format(bound, tile)])[1])["waves_per_eu"]
    assert cause.startswith(blamed) and ", and " not in cause


def test_scratch_may_grow_by_a_quarter(project):
    def inputs(frame):
        return project.assembly("k", kernel("k", frame=frame), "gfx900")

    project.link(inputs(400), "--kernel-report=before.json")
    check = ["-shared", "--kernel-baseline=before.json", "--fail-on-regression"]
    assert [project.attempt(*check, inputs(frame)).returncode for frame in (500, 504)] == [0, 1]


def test_code_sizes_and_a_stripped_baseline(project):
    inputs = objects(project, BEFORE)
    kernels = project.report(*inputs)
    symbols = Elf(project.output).symbols
    assert {name: it["code_bytes"] for name, it in kernels.items()} == {name: symbols[name].size for name in kernels}
    run(LLVM / "llvm-strip", project.output, "-o", project.folder / "stripped.so")
    printed = project.link(*inputs, "--kernel-baseline=stripped.so").printed
    assert "5 unchanged" in printed and "the baseline is stripped, so its code cannot be compared" in printed


def test_a_failed_link_leaves_a_report_that_is_its_baseline(project):
    inputs = objects(project, BEFORE)
    project.link(*inputs, "--kernel-report=r.json")
    good = (project.folder / "r.json").read_text()
    for failing in ([inputs[0], "--no-undefined"], [*inputs, "--lds-limit=4"]):
        project.error(*failing, "--kernel-baseline=r.json", "--kernel-report=./r.json")
        assert (project.folder / "r.json").read_text() == good
    code = project.link(*inputs).data
    project.output.rename(project.folder / "old.so")
    assert "would be overwritten" in project.error(*inputs, "--kernel-baseline=old.so", "--kernel-report=old.so")
    assert (project.folder / "old.so").read_bytes() == code


def test_a_missing_baseline_is_found_before_anything_is_compiled(project):
    message = project.error(*OPTIONS, *compile_all(project, ["K k() {}"]), "--kernel-baseline=absent.json")
    assert "cannot read the baseline" in message
    assert ", 0 from the cache" in project.link(*OPTIONS, "m0.bc", "--why-recompiled").printed


def test_a_kernel_with_another_parameter_is_still_checked(project):
    source = "template <int N> __global__ void k(int *p{}) {{ {} }} template __global__ void k<{}>(int *{});"
    grown = "volatile int a[99]; a[*p] = 1;"
    before = [source.format("", "", 1, "") + "template __global__ void k<2>(int *);"]
    after = [source.format(", int", grown, 1, ", int") + "template __global__ void k<3>(int *, int);"]
    finished, report = compared(project, before, after, "--fail-on-regression")
    assert finished.returncode == 1 and "void k<1>(int*, int): scratch: 0 -> 400" in finished.stderr
    assert causes(report)["scratch_bytes"].startswith("void k<1>(int*, int) (m0.hip) changed")
    assert [report["comparison"][it] for it in ("added", "removed")] == [["void k<3>(int*, int)"], ["void k<2>(int*)"]]


def test_recursion_is_a_regression_beside_a_large_frame(project):
    def inputs(calls):
        return project.assembly("k", kernel("k", frame=400, calls=["f"]) + function("f", calls=calls), "gfx900")

    project.link(inputs([]), "--kernel-report=before.json")
    failed = project.attempt("-shared", inputs(["f"]), "--kernel-baseline=before.json", "--fail-on-regression")
    assert failed.returncode == 1 and "k: dynamic stack: no -> yes" in failed.stderr


@pytest.mark.parametrize("options", [[], ["--cut-everywhere"]])
@pytest.mark.parametrize(
    ("frame", "result", "is_regression"),
    [(400, "n", False), (1600, "n", True), (400, "n ? deep(n - 1) / a[1] : 0", True)],
)
def test_scratch_is_compared_with_what_a_dynamic_stack_got(project, options, frame, result, is_regression):
    source = f"""__device__ int deep(int n) {{ volatile int a[{frame // 4}]; a[n] = 1; return {result}; }}
        __device__ int flat(int n) {{ return n + 1; }}
        __device__ int (*table[])(int) = {{deep, flat}};
        K k(int *p) {{ *p = table[*p](p[1]); }}"""
    arguments = [*OPTIONS, *compile_all(project, [source])]
    theirs = project.lto(*arguments)
    assert theirs.kernels["k"].dynamic_stack and theirs.kernels["k"].scratch == 0

    assert project.link(*options, *arguments).kernels["k"].scratch >= frame
    finished = project.attempt(*options, *arguments, f"--kernel-baseline={theirs.path}", "--fail-on-regression")
    assert finished.returncode == is_regression, finished.stderr


def test_sgpr_spills_that_grow_are_a_regression(project):
    source = """K k() {{ int s[{0}];
        _Pragma("unroll") for (int i = 0; i < {0}; i++) asm volatile("" : "=s"(s[i]));
        _Pragma("unroll") for (int i = 0; i < {0}; i++) asm volatile("" :: "s"(s[i])); }}"""
    finished, _ = compared(project, [source.format(110)], [source.format(150)], "--fail-on-regression")
    assert finished.returncode == 1 and "k: SGPR spills: " in finished.stderr


def test_a_workgroup_that_registers_have_shrunk_is_no_launch_bound(project):
    def inputs(vgprs):
        return project.assembly("k", kernel("k", calls=["f"]) + function("f", vgprs=vgprs), "gfx900")

    project.link(inputs(8), "--kernel-report=before.json")
    project.link(inputs(200), "--kernel-baseline=before.json", "--kernel-report=after.json", warns=True)
    assert causes(json.loads((project.folder / "after.json").read_text()))["workgroup_size"] == "f (k.o) uses 200 VGPRs"


def test_lds_that_has_only_gained_a_name_is_not_blamed(project):
    source = """K __launch_bounds__(64) k(int *p) {{ S int tile[{}]; tile[ME] = 1;
        struct {{ int a[3]; float b[2]; }} mine; mine.a[p[0]] = p[1]; mine.b[p[2]] = 2; p[ME] = mine.a[p[3]] + mine.b[p[4]]; }}"""
    (before,) = project.report(*OPTIONS, *compile_all(project, [source.format(64)])).values()
    # The last release's reports name no private arrays.
    report = json.loads((project.folder / "report.json").read_text())
    assert report["kernels"][0]["causes"]["lds_variables"].pop()["size"] == before["lds_bytes"] - 256 > 0
    project.write("old.json", json.dumps(report))
    printed = project.link(*OPTIONS, *compile_all(project, [source.format(128)]), "--kernel-baseline=old.json").printed
    assert "since 'k::tile' (m0.hip) grew from 256 to 512 bytes\n" in printed


def test_long_names_with_one_short_form_are_told_apart(project):
    source = """template <class T, class F> __global__ void launch_with_a_name_of_some_length(T *p, F f) {{ f(p); }}
        template <class T> void *use() {{
            auto body = [] D (T *p) {{ {} }}; return (void *)launch_with_a_name_of_some_length<T, decltype(body)>;
        }}
        void *all[] = {{use<short>(), use<float>()}};"""
    after = source.format("volatile int a[99]; a[(int)*p] = 1;")
    finished, _ = compared(project, [source.format("*p = 1;")], [after], "--fail-on-regression")
    for kind in ("short", "float"):
        assert f"launch_with_a_name_of_some_length<use lambda 1> [{kind}]: scratch" in finished.stderr


def test_a_function_is_inlined_for_the_kernel_that_no_longer_calls_it(project):
    callee = "D int part(int *p) { for (int i = 0; i < *p; i++) p[i + 1] *= i; return p[9]; }"
    kernels = "D int part(int *); K inlines(int *p) { *p = part(p); } K calls(int *p) { [[clang::noinline]] part(p); }"
    found = project.report(*OPTIONS, *compile_all(project, [kernels, callee]), "--split=none")
    inlined = {name: [it["name"] for it in kernel["causes"]["inlined"]] for name, kernel in found.items()}
    assert inlined == {"inlines": ["part(int*)"], "calls": []}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('asm volatile("" ::: "v8");', 'asm volatile("" ::: "v120");'),
        ("light(p);", "heavy(p);"),
        tuple(f'_Pragma("unroll {count}") for (int i = 0; i < *p; i++) p[i + 1] = i;' for count in (1, 64)),
    ],
    ids=["constant", "callee", "pragma"],
)
def test_an_edit_of_the_same_size_is_blamed_and_moved_lines_are_not(project, before, after):
    kernel = """D void above(int *), edited(int *), below(int *);
        D void light(int *p) { *p += 1; } D void heavy(int *p) { for (int i = 1; i < 9; i++) p[i] /= *p; }
        K k(int *p) { above(p); edited(p); below(p); light(p); heavy(p); }"""
    callees = """D void light(int *), heavy(int *); D void above(int *p) {{ *p *= 3; }}
        D void edited(int *p) {{ {} }}
        D void below(int *p) {{ for (int i = 0; i < *p; i++) p[i] *= 5; }}"""
    flags = ["-g", "-Xclang", "-disable-llvm-passes"]
    project.link(
        *OPTIONS, *compile_all(project, [kernel, callees.format(before)], flags=flags), "--kernel-report=r.json"
    )
    modules = compile_all(project, [kernel, "\n" + callees.format(after)], flags=flags)
    printed = project.link(*OPTIONS, *modules, "--kernel-baseline=r.json").printed
    assert "since edited(int*) (m1.hip) changed" in printed

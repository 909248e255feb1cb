"""A closed unit's kernel gets the same checks, and the same explanations, as one that the pass adds up."""

import json

import pytest

from hip import OPTIONS, SHORT, WAYS, compile_all, first_word
from toolchain.tools import LIBLLVMS


def test_a_workgroup_that_the_registers_do_not_allow_is_not_offered(project):
    callees = """
        D void wide() { asm volatile("" ::: "v120"); }
        D void matrix() { asm volatile("" ::: "a30"); }
        D void (*table[2])() = {wide, matrix};
    """
    kernel = "extern D void (*table[2])(); K __launch_bounds__(1024) k(int n) { table[n](); }"
    modules = compile_all(project, [callees, kernel])
    for way in WAYS:
        linked = project.link(*way, *modules, warns=True)
        metadata = linked.kernels["k"].metadata
        assert metadata[".vgpr_count"] > 128 and metadata[".max_flat_workgroup_size"] == 768, way
        assert "lowered from 1024 to 768" in linked.warnings


@pytest.mark.parametrize(
    ("declaration", "limit"), [("S int culprit[9000]", "65536"), ("volatile int culprit[20000]", "131")]
)
def test_an_excess_names_its_causes(project, declaration, limit):
    callees = [f"NOINLINE D int f{n}(int n) {{ {declaration}; return culprit[n] + NEXT; }}" for n in range(2)]
    sources = ["D int f1(int);" + callees[0].replace("NEXT", "f1(n)"), callees[1].replace("NEXT", "1")]
    modules = compile_all(project, [*sources, "D int f0(int); K k(int *p) { *p = f0(*p); }"])
    for way in WAYS:
        message = project.error(*way, *modules, "--kernel-report=report.txt")
        assert all(it in message for it in (limit, "f0(int)", "f1(int)", "m1.hip")), message
        assert (project.folder / "report.txt").read_text().startswith("the link failed")


@pytest.mark.parametrize(
    ("gpus", "flags", "cause"),
    [
        (["gfx942", "gfx942"], ["-mcode-object-version=4"], "code object version"),
        (["gfx942:xnack+", "gfx942:xnack-"], [], "xnack"),
    ],
)
def test_a_mismatch_names_both_files(project, cuts_everywhere, gpus, flags, cause):
    first = project.bitcode("first", SHORT + "K a() {}", gpus[0], flags)
    message = project.error(*OPTIONS, first, project.bitcode("second", SHORT + "K b() {}", gpus[1]))
    assert all(it in message for it in ("first.bc", "second.bc", cause, "compile all files"))


@pytest.mark.parametrize(("flag", "cause"), [("-mwavefrontsize64", "wave size"), ("-mcumode", "CU/WGP mode")])
def test_a_partial_link_keeps_the_modes_for_the_final_one_to_check(project, flag, cause):
    kernel = project.bitcode("kernel", SHORT + "D int f(int *); K k(int *p) { *p = f(p); }", "gfx1100")
    callee = project.bitcode("callee", SHORT + "NOINLINE D int f(int *p) { return p[1]; }", "gfx1100", [flag])
    for version in (22, 23):
        library = f"--llvm={LIBLLVMS[version]}"
        message = project.error(library, kernel, project.prelink("callee.o", library, callee))
        assert f"{cause} mismatch in call from 'k'" in message


def test_callees_in_several_units_may_need_as_many_agprs(project):
    sources = [
        'NOINLINE D void inner() { asm volatile("" ::: "a15"); }',
        'D void inner(); NOINLINE D void outer() { inner(); asm volatile("" ::: "a15"); }',
        "D void outer(); K k() { outer(); }",
    ]
    linked = project.link(*OPTIONS, "--imports=none", *compile_all(project, sources))
    assert linked.kernels["k"].metadata[".agpr_count"] == 16


def names(chain):
    return [it["name"].partition("(")[0] for it in chain["functions"]]


@pytest.mark.parametrize("version", [22, 23])
def test_causes_are_those_that_objects_give(project, version):
    sources = [
        """extern S int spare[];
        NOINLINE D int hungry(int n) {
            asm volatile("v_mov_b32 v60, 0" ::: "v60");
            S int near[64]; near[n] = (long)near; return near[n];
        }
        NOINLINE D int deep(int n) { volatile int frame[100]; frame[n] = spare[n] = 0; return frame[n]; }
        D int folded(int n) { S long far[100]; far[n] = n; return (long)far * 1000 + hungry(n) + deep(n); }""",
        "D int folded(int); K __launch_bounds__(256) k(int *p) { *p = folded(*p); } K plain(int *p) { *p = 1; }",
    ]
    arguments = [*OPTIONS, f"--llvm={LIBLLVMS[version]}", *compile_all(project, sources, version=version)]
    unreported = project.link(*arguments).data
    reported = project.link(*arguments, "--kernel-report=report.json", "--why-recompiled")
    assert reported.data == unreported and "units: 0 compiled" in reported.printed
    kernel, plain = json.loads((project.folder / "report.json").read_text())["kernels"]
    causes = kernel["causes"]
    assert kernel["whole_program"] and (causes["vgprs"]["count"], names(causes["vgprs"]["chain"])) == (
        61,
        ["k", "hungry"],
    )
    frames = [it["frame_bytes"] for it in causes["deepest_stack"]["functions"]]
    assert names(causes["deepest_stack"]) == ["k", "deep"] and sum(frames) == kernel["scratch_bytes"] >= 400
    placed = {
        it["name"].rpartition(":")[2]: (it["address"], it["size"], names(it["chain"])) for it in causes["lds_variables"]
    }
    far, near = divmod(first_word(project.output, "k", dynamic_lds=4), 1000)
    assert placed == {
        "near": (near, 256, ["k", "folded", "hungry"]),
        "far": (far, 800, ["k", "folded"]),
        "spare": (kernel["lds_bytes"], 0, ["k", "folded", "deep"]),
    }
    assert [(it["name"], it["object"]) for it in causes["inlined"]] == [("folded(int)", "m0.hip")]
    assert names(plain["causes"]["vgprs"]["chain"]) == ["plain"] and plain["causes"]["vgprs"]["count"] == plain["vgprs"]


def test_lds_alone_limits_a_kernel_from_bitcode_as_it_does_one_from_an_object(project, cuts_everywhere):
    source = "K __launch_bounds__(256) k(int *p) { S int tile[8192]; tile[ME] = 1; *p = tile[*p]; }"
    for inputs in ([*OPTIONS, *compile_all(project, [source])], [project.hip("object", SHORT + source)]):
        kernel = project.report(*inputs)["k"]
        assert (kernel["limited_by"], kernel["to_gain_a_wave"]["lds_bytes"]) == (["lds"], 11264)

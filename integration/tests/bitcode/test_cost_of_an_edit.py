"""An edit costs only the definitions that it changes, with -g too, and in any checkout."""

import hashlib
import re
import shutil

import pytest

from hip import OPTIONS, SHORT, WAYS, compile_all, first_word
from toolchain.project import Project
from toolchain.tools import LIBLLVMS, LLVM, run

WORK = "for (int i = 0; i < p[1]; i++) p[i] = p[i] / p[i + 2] + {};"


def work(seed, loops=40):
    return "".join(WORK.format(seed + n) for n in range(loops))


def compiled(project, *arguments):
    """The lines about the units that were compiled, and the number of all units."""
    *lines, total = project.link(*OPTIONS, "--why-recompiled", *arguments).printed.splitlines()
    return lines, sum(map(int, re.findall(r"\d+", total)))


@pytest.mark.parametrize(("version", "flags"), [(22, ["-g"]), (23, [])], ids=str)
def test_an_edit_to_one_kernel_compiles_one_of_its_files_units(project, cuts_everywhere, version, flags):
    def link(edited, comment=""):
        kernels = (f"K k{n}(int *p) {{ {work(n)} *p = {edited * (n == 5)}; }}\n" for n in range(12))
        return compiled(project, llvm, *compile_all(project, ["".join(kernels) + comment], flags=flags))

    llvm = f"--llvm={LIBLLVMS[version]}"
    assert link(1)[1] >= (12 if cuts_everywhere else 3)
    (line,), _ = link(2)
    assert "m0.hip changed, in 'k5'" in line and link(2, "// A comment moves no line.")[0] == []
    warm = project.output.read_bytes()
    assert warm == project.link(*OPTIONS, llvm, "--no-codegen-cache", "--threads=1", "m0.bc").data
    if flags:
        run(LLVM / "llvm-dwarfdump", "--verify", project.output)
        tables = run(LLVM / "llvm-dwarfdump", "--debug-line", project.output)
        checksums = set(re.findall(r'name: "m0.hip"\n.*\n *md5_checksum: (\w+)', tables))
        assert checksums == {hashlib.md5((project.folder / "m0.hip").read_bytes()).hexdigest()}


@pytest.mark.parametrize(
    ("steps", "options", "unit"), [(100, [], "k"), (100, ["--cut-everywhere"], "f1(int)"), (1100, [], "f1(int)")]
)
def test_a_noinline_callee_leaves_its_caller_only_for_a_long_wait(project, steps, options, unit):
    def link(edited):
        body = "".join(f"x = (x ^ x >> 3) * 5 + {step}; " for step in range(steps))
        callees = [f"NOINLINE D int f{n}(int x) {{ {body} return x * {n + 7 + edited * (n == 1)}; }}" for n in range(3)]
        source = "".join(callees) + "K k(int *p) { *p = f0(f1(f2(*p))); }"
        return compiled(project, *options, *compile_all(project, [source]))[0]

    link(0)
    (line,) = link(10)
    assert line.startswith(f"compiled m0.hip ({unit})")


def test_small_kernels_of_many_files_share_units(project):
    modules = compile_all(project, [f"K k{n}(int *p) {{ *p = {n}; }}" for n in range(20)])
    assert compiled(project, *modules)[1] == 2


def test_no_imports_from_is_advised_and_keeps_the_caller(project):
    def link(edited, *options):
        sources = [f"D void f(int *p) {{ *p = {edited}; }}", "D int g(int n) { return n + 1; }"]
        sources.append(f"D void f(int *); D int g(int); K k(int *p) {{ f(p); {work(0, 400)} *p = g(*p); }}")
        return compiled(project, *options, *compile_all(project, sources))[0]

    link(1)
    (line,) = link(2)
    assert "(k)" in line and "--no-imports-from=m0.hip" in line
    link(2, "--no-imports-from=m0*")
    (line,) = link(3, "--no-imports-from=m0*")
    functions = re.findall(r"<(\w+)>:", run(LLVM / "llvm-objdump", "-d", project.output))
    assert "(f(int*))" in line and sorted(functions) == ["_Z1fPi", "k"]


def test_another_checkout_and_another_copy_of_llvm_use_a_shared_cache(project, cuts_everywhere):
    source = SHORT + f"static __global__ void k(int *p) {{ {work(0)} }} void *launch() {{ return (void *)k; }}"
    printed, kernels = [], []
    for name, caches in [("one", ["../team"]), ("two", ["own", "../team"])]:
        checkout = Project(project.folder / name)
        checkout.folder.mkdir()
        library = shutil.copy(LIBLLVMS[22], checkout.folder)
        flags = ["-g", f"-ffile-prefix-map={checkout.folder}=.", f"-cuid={name}"]
        arguments = [*OPTIONS, f"--llvm={library}", checkout.bitcode("m", source, flags=flags)]
        team = set((project.folder / "team").glob("*"))
        linked = checkout.link(*arguments, "--why-recompiled", *(f"--codegen-cache={it}" for it in caches))
        assert linked.data == checkout.link(*arguments, "--no-codegen-cache").data
        printed.append(linked.printed)
        kernels += linked.kernels
    assert "(k(int*)" in printed[0] and "(k(int*)" not in printed[1] and kernels[0] != kernels[1]
    assert team == set((project.folder / "team").glob("*"))


@pytest.mark.parametrize("way", WAYS)
def test_a_cuid_without_its_leading_zeros_shares_the_cache(project, way):
    # A string table stores `d` as the end of a descriptor's name.
    source = """
        D int d = 5;
        NOINLINE D int f(int n) { S int tile[8]; tile[n & 7] = n; return tile[d & 7] + 2; }
        static __global__ void k(int *p) { S int own[4]; own[ME] = d; *p = f(own[0]); }
        void *launch() { return (void *)k; }"""
    lengths = []
    for cuid in ("c0", "c10"):
        module = project.bitcode("m", SHORT + source, flags=["-g", f"-cuid={cuid}"])
        expected, linked = project.lto(*OPTIONS, module), project.link(*way, "--why-recompiled", module)
        (kernel,) = expected.kernels
        lengths.append(len(kernel.rpartition(".")[2]))
        assert list(linked.kernels) == [kernel] and first_word(linked.path, kernel) == 7
        assert {"d", kernel, f"__hip_cuid_{kernel.rpartition('.')[2]}"} <= set(expected.symbols) & set(linked.symbols)
        names = [
            set(re.findall(r'DW_AT_(?:linkage_)?name\s+\("(.*)"', run(LLVM / "llvm-dwarfdump", it.path)))
            for it in (expected, linked)
        ]
        assert names[0] <= names[1] and not any("$" in it for it in [*names[1], *linked.symbols])
    assert lengths == [16, 14] and "units: 0 compiled" in linked.printed
    assert linked.data == project.link(*way, "--no-codegen-cache", module).data


def test_the_key_covers_a_file_that_an_option_names(project, cuts_everywhere):
    source = """K k(int *p) {
        struct { float weight; short id; } it[3];
        for (int i = 0; i < 3; i++) it[i] = {(float)p[i], (short)p[-i]};
        it[p[4]].weight++; it[p[5]].id++; *p = it[p[6]].weight + it[p[7]].id;
    }"""
    arguments, sizes = [*OPTIONS, "-mllvm=@tuning", *compile_all(project, [source])], set()
    for setting in ("false", "true"):
        project.write("tuning", f"-disable-promote-alloca-to-lds={setting}")
        sizes.add(project.lto(*arguments).kernels["k"].lds)
        assert project.link(*arguments).lds_sizes["k"] == project.lto(*arguments).kernels["k"].lds
    assert len(sizes) == 2


def test_the_cap_spares_the_running_link_and_other_files(project):
    cache, capped = project.folder / "cache", [*OPTIONS, "--codegen-cache=cache", "--codegen-cache-size=1000"]
    first, second = compile_all(project, ["K a() {}", "K b() {}"])
    assert "raise --codegen-cache-size" in project.link(*capped, first, warns=True).warnings
    old, stranger = set(cache.iterdir()), project.write("cache/notes.v1", "not ours")
    project.link(*capped, second, warns=True)
    assert old - set(cache.iterdir()) and stranger.exists()
    assert "units: 0 compiled" in project.link(*capped, "--why-recompiled", second, warns=True).printed


def test_time_leads_with_the_slowest_units_and_kernels(project):
    modules = compile_all(project, [f"K slow(int *p) {{ {work(0, 150)} }} K quick() {{}}"])
    lines = project.link(*OPTIONS, "--cut-everywhere", "--time", *modules).printed.splitlines()
    assert lines[0] == "Slowest units:" and lines[1].endswith("m0.hip (slow)") and "Whole link" in lines[-1]

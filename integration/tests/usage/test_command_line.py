"""Command lines and scripts mean what they do to ld.lld, and so do the options for debugging a link."""

import json
import os
import resource
import shutil
import subprocess

import pytest

import slow
from toolchain.tools import DRIVER_OPTIONS, LINKER, LLD_22, attempt, run

FILES = {
    "first.map": "{ global: x; local: *; };",
    "second.map": "{ global: y; };",
    "spaced.map": "{ global : x; local : *; };",
    "quoted.map": '# A comment\r\n{ global: "x"; extern "C" { [yq]; }; local: *; };\r\n',
    "utf8.ld": "/* größer */ INPUT(k.o)",
    "search.ld": "SEARCH_DIR(.) EXTERN(k) INPUT(-lk)",
    "include.ld": "INCLUDE my-script.ld",
    "my-script.ld": "INPUT(k.o)",
    "group.ld": 'GROUP("k.o" AS_NEEDED(libk.a))',
}
LATIN_1 = os.fsdecode(b"caf\xe9.o")


@pytest.fixture
def files(project):
    kernel = project.hip("k", 'extern "C" __global__ void k() {}', whole_program=True)
    project.assembly("data", ".data\n.globl x, y, z\nx: .long 0\ny: .long 0\nz: .long 0\n")
    for name, text in FILES.items():
        project.write(name, text)
    project.archive("libk.a", kernel)
    project.archive("libnotes.a", kernel, project.folder / "first.map")
    shutil.copy(kernel, project.folder / LATIN_1)


def test_the_same_symbols_are_exported(project, files):
    for line in [
        "k.o --trace",
        "libk.a --whole-archive libk.a --no-whole-archive",
        "--version-script=first.map --version-script=second.map",
        "--version-script=spaced.map",
        "--version-script quoted.map",
        *(it for it in FILES if it.endswith(".ld")),
        "-Tmy-script.ld",
        "-hlibdevice-2.so",
        "-uk -L. -lk",
        "-u k libnotes.a",
        LATIN_1,
        "--build-id=tree",
        "-z max-page-size=0x10000 --no-allow-multiple-definition",
        "-znow -z relro -z noexecstack --icf=safe -O2 --color-diagnostics --no-undefined-version",
    ]:
        arguments = [*line.split(), "data.o"]
        linked = project.link(*arguments, warns="libnotes" in line)
        assert linked.dynamic_symbols.keys() == project.lto(*arguments).dynamic_symbols.keys(), line


def test_the_page_size_and_soname_have_their_effect(project, files):
    linked = project.link("-zmax-page-size=0x10000", "-hlibdevice-2.so", "data.o")
    assert {it["p_align"] for it in linked.file.iter_segments("PT_LOAD")} == {0x10000}
    assert [it.soname for it in linked.file.get_section_by_name(".dynamic").iter_tags("DT_SONAME")] == [
        "libdevice-2.so"
    ]


def test_the_dependency_file_lists_every_file_read(project, files):
    project.write("args.rsp", "include.ld data.o")
    project.link("@args.rsp", "--version-script=first.map", "-L.", "-lk", "--dependency-file=deps.d")
    rule = (project.folder / "deps.d").read_text().replace("\\\n", "").splitlines()[0].split()
    read = {"args.rsp", "include.ld", "my-script.ld", "k.o", "data.o", "first.map", "libk.a"}
    assert (rule[0], {os.path.basename(it) for it in rule[1:]}) == ("out.hsaco:", read)


def test_the_error_limit(project):
    calls = "".join(f"__device__ void f{n}(); __global__ void k{n}() {{ f{n}(); }}" for n in range(30))
    caller = project.hip("caller", calls)
    for limit, shown in [(3, 3), (0, 30)]:
        assert project.error(f"--error-limit={limit}", caller).count("undefined") == shown


def test_a_report_goes_to_dev_stdout(project, files):
    assert (
        project.link("k.o", "--kernel-report=/dev/stdout").printed == project.link("k.o", "--kernel-report=-").printed
    )
    assert project.link("k.o", "--kernel-report=-").printed.startswith("1 kernel for gfx942")


def test_an_input_that_shrinks(project, files):
    """The link waits at a pipe, with the first input mapped."""
    os.mkfifo(project.folder / "pipe.o")
    large = project.assembly("large", ".data\n.globl big\nbig: .fill 3000000, 1, 1\n")
    command = [LINKER, "-shared", "--threads=1", "large.o", "pipe.o", "-o", "out"]
    link = subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True)
    with open(project.folder / "pipe.o", "wb") as pipe:
        os.truncate(large, 0)
        pipe.write((project.folder / "k.o").read_bytes())
    message = link.communicate()[1]
    assert link.returncode == 1 and "wild-amdgpu: error: " in message and "large.o" in message


def test_more_inputs_than_linux_allows_mappings(project):
    """Each file defines another symbol, whose name is patched into a copy of the first."""
    first = project.assembly("first", ".data\n.globl v00000\nv00000: .long 0\n").read_bytes()
    names = [f"v{it:05}" for it in range(70_000)]
    for name in names:
        (project.folder / f"{name}.o").write_bytes(first.replace(b"v00000", name.encode()))
    project.write("args.rsp", "\n".join(f"{it}.o" for it in names))
    assert project.link("@args.rsp").dynamic_symbols.keys() - {""} == set(names)


def test_a_failed_allocation(project):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))

    assert "memory" in project.error("--threads=1", "/dev/zero", preexec_fn=limit)


def test_the_listings_are_ld_llds(project, files):
    project.assembly("user", '.section .data.dead,"aw"\n.quad 0\n.data\n.globl u\nu: .quad k\n')
    for options in (["--why-extract=-"], ["-y", "k"], ["--trace-symbol=x"], ["--gc-sections", "--print-gc-sections"]):
        arguments = [*options, "user.o", "data.o", "libk.a"]
        expected = run(*LLD_22, "-shared", *arguments, cwd=project.folder).splitlines()
        found = [it for it in project.link(*arguments).printed.splitlines() if ".AMDGPU" not in it]
        # The two differ over empty sections, and over a definition that is only seen in an archive's index.
        essential = [it for it in expected if "lazy" not in it and ".text" not in it]
        assert essential and set(essential) <= set(found) <= set(expected), options


def test_reproduce_packs_a_link_that_gives_the_same_bytes(project, files):
    arguments = [project.folder / "include.ld", str(project.folder / "data.o"), "--version-script=first.map"]
    expected = project.link(*arguments, "--reproduce=case.tar").data
    shutil.unpack_archive(project.folder / "case.tar", project.folder / "elsewhere")
    for name in ("k.o", "data.o", *FILES):
        (project.folder / name).unlink()
    run(LINKER, "@response.txt", cwd=project.folder / "elsewhere/case")
    assert (project.folder / "elsewhere/case/out.hsaco").read_bytes() == expected


def test_the_time_trace_has_a_row_for_each_worker(project):
    modules = [slow.module(project, it, 50) for it in "ab"]
    project.link(*DRIVER_OPTIONS, "-plugin-opt=mcpu=gfx942", "--threads=2", "--time-trace=trace.json", *modules)
    events = json.loads((project.folder / "trace.json").read_text())["traceEvents"]
    rows = {it["tid"]: it["args"]["name"] for it in events if it["name"] == "thread_name"}
    jobs = [it for it in events if it["ph"] == "X" and ".hip" in json.dumps(it)]
    assert {rows[it["tid"]] for it in jobs} == {"worker 1", "worker 2"} and all(it["dur"] > 0 for it in jobs)


def test_warnings_can_be_silenced_and_a_wrong_option_gets_the_nearest_name(project, files):
    assert "k" in project.link("-w", "-u", "k", "libnotes.a").kernels
    assert "--gc-sections" in attempt(LINKER, "--gc-sectons", "k.o").stderr

"""A link that is killed, or runs out of room, leaves the previous output whole."""

import re
import subprocess
import time

import pytest

import workloads
from toolchain.tools import LINKER, attempt, run


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    return workloads.ordinary(tmp_path_factory.mktemp("workload"), 200)


def inputs(workload):
    return [workload.folder / workloads.OURS / it for it in workload.files]


def test_a_kill_at_any_moment(project, workload):
    command = [LINKER, "-shared", *inputs(workload), "-o", project.output]
    run(*command)
    workload.check(project.output)
    complete, delay, statuses = project.output.read_bytes(), 0, []
    while 0 not in statuses:
        project.output.write_text("previous")
        link = subprocess.Popen(command)
        time.sleep(delay)
        link.kill()
        statuses.append(link.wait())
        assert project.output.read_bytes() in ([complete] if statuses[-1] == 0 else [complete, b"previous"])
        delay = delay * 1.05 + 0.0002
    assert set(statuses) == {0, -9}


@pytest.mark.parametrize(("room", "fits"), [("64k", False), ("5m", False), ("7m", True)])
def test_a_full_disk(project, workload, room, fits):
    """The output has 6 MB, and 4 MB of that is claimed early."""
    if (probe := attempt("unshare", "--map-root-user", "--mount", "true")).returncode:
        pytest.skip(f"mounting a small file system needs user namespaces: {probe.stderr}")
    script = f"""
        mount -t tmpfs -o size={room} none {project.folder} && cd {project.folder} && echo previous >out
        "$@" -o out; echo $? $(ls -A) $(head -c4 out | tr -cd a-zA-Z)
    """
    finished = attempt(
        "unshare", "--map-root-user", "--mount", "sh", "-c", script, "-", LINKER, "-shared", *inputs(workload)
    )
    assert finished.stdout == ("0 out ELF\n" if fits else "1 out prev\n")
    assert fits or "cannot write out: No space left on device" in finished.stderr


def test_the_output_does_not_depend_on_threads_or_on_where_memory_comes_from(project, workload):
    expected = project.link(*inputs(workload), "--threads=1").data
    for limits in ("true", "ulimit -v 4000000"):
        for threads in (2, 7):
            command = [LINKER, "-shared", *inputs(workload), f"--threads={threads}", "-o", project.output]
            run("sh", "-c", f'{limits} && "$@"', "-", *command)
            assert project.output.read_bytes() == expected


def test_the_tree_of_phases_does_not_depend_on_threads(project, workload):
    def tree(threads):
        printed = run(LINKER, "-shared", *inputs(workload), "--time", f"--threads={threads}", "-o", project.output)
        return re.sub(r" *\d+\.\d+", "", printed).partition("Target hook")[0].partition("Section resolution")[2]

    expected = tree(1)
    assert "check calls" in expected.lower()
    for threads in (2, 3, 8, 16):
        assert tree(threads) == expected


@pytest.mark.parametrize("option", ["--version-script=", "--dynamic-list=", "--kernel-baseline=", "-T", ""])
def test_utf_16_is_named_as_the_cause(project, option):
    (project.folder / "wide").write_text("{ global: *; };", encoding="utf-16")
    message = project.error(project.hip("k", "__global__ void k() {}"), f"{option}wide")
    assert "wide" in message and "save it as UTF-8" in message


def test_a_version_script_with_cr_line_ends(project):
    (project.folder / "versions").write_bytes(b"# Only one is exported.\r{ global: shown; local: *; };\r")
    linked = project.link(project.hip("v", "__device__ int shown, other;"), "--version-script=versions")
    assert "shown" in linked.dynamic_symbols and "other" not in linked.dynamic_symbols


def test_a_symbol_that_is_left_for_the_loader_is_a_warning_unless_that_is_meant(project):
    source = "@absent = external addrspace(1) global i32\n@user = addrspace(1) global ptr addrspace(1) @absent"
    compiled = project.ir("user", source)
    warned, quiet = (project.attempt("-shared", compiled, *it) for it in ([], ["-z", "undefs"]))
    assert (warned.returncode, quiet.returncode, quiet.stderr) == (0, 0, "")
    assert "undefined symbol: absent" in warned.stderr and "AMD's loader" in warned.stderr

"""Workers keep to the threads, the jobserver and the descriptors that there are."""

import os
import pty
import subprocess
import time
from pathlib import Path

import pytest

import slow
from hip import OPTIONS, compile_all
from toolchain.tools import LINKER, attempt


def descendants(pid):
    try:
        children = [
            it for task in Path(f"/proc/{pid}/task").iterdir() for it in (task / "children").read_text().split()
        ]
    except OSError:
        return []
    return [it for child in children for it in [child, *descendants(child)]]


def most_descendants(process):
    most = 0
    while process.poll() is None:
        most = max(most, len(descendants(process.pid)))
        time.sleep(0.005)
    assert process.returncode == 0
    return most


@pytest.fixture
def arguments(project):
    return [*OPTIONS, "--no-fork", "--no-codegen-cache", *(slow.module(project, f"m{n}", 50) for n in range(5))]


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_limits_the_workers(project, arguments, threads):
    link = subprocess.Popen([LINKER, f"--threads={threads}", *arguments], cwd=project.folder)
    assert most_descendants(link) == threads


def test_makes_jobserver_limits_the_workers(project, arguments):
    project.write("Makefile", f"all:\n\t+exec {LINKER} --threads=8 {' '.join(map(str, arguments))}\n")
    make = subprocess.Popen(["make", "-j2"], cwd=project.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    # Make complains if a token is not returned.
    assert (most_descendants(make), make.stderr.read()) == (1 + 2, b"")


def test_few_descriptors_mean_fewer_workers(project, arguments):
    finished = attempt("prlimit", "--nofile=32", LINKER, "--threads=40", *arguments, cwd=project.folder)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_progress_shows_on_a_terminal(project):
    screen, terminal = pty.openpty()
    modules = compile_all(project, ["K k() {}"])
    subprocess.run([LINKER, *OPTIONS, *modules, "-o", project.output], stderr=terminal, check=True)
    shown = os.read(screen, 4096)
    assert b"m0.hip (k)" in shown and shown.endswith(b"\r\x1b[K")

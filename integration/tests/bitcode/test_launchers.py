"""Workers that start through a launcher, on a real Slurm and on shell scripts that misbehave."""

import signal
import subprocess

import pytest

import slow
from toolchain import slurm
from toolchain.tools import DRIVER_OPTIONS, LINKER, run

OPTIONS = [*DRIVER_OPTIONS, "-plugin-opt=mcpu=gfx942", "--no-codegen-cache"]
SRUN = "--codegen-launcher=srun -n1 --unbuffered"


def modules(project, functions):
    return [slow.module(project, it, functions) for it in "abcd"]


def test_on_slurm(project):
    inputs = modules(project, 200)
    expected = project.link(*OPTIONS, *inputs).data

    def start(*more):
        # Tests that a shell runs in the background inherit an ignored SIGINT.
        command = ["env", "--default-signal=INT", LINKER, *OPTIONS, SRUN, *more, *inputs, "-o", project.output]
        project.output.unlink(missing_ok=True)
        link = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        slurm.wait_until(lambda: run("squeue", "--noheader", "--steps"))
        return link

    with slurm.running():
        # More workers than cores, so that some are still in the queue when the link is done.
        link = start(f"--codegen-jobs={slurm.CORES + 2}")
        assert (link.communicate()[1], link.returncode, project.output.read_bytes()) == ("", 0, expected)
        slurm.wait_until(lambda: not slurm.jobs(), seconds=10)

        link = start("--codegen-jobs=2")
        run("scancel", slurm.jobs("--states=RUNNING")[0])
        assert "wild-amdgpu: warning: " in link.communicate()[1]
        assert (link.returncode, project.output.read_bytes()) == (0, expected)
        slurm.wait_until(lambda: not slurm.jobs(), seconds=10)

        for interruption in (signal.SIGINT, signal.SIGKILL):
            link = start("--codegen-jobs=4", "--no-fork")
            link.send_signal(interruption)
            link.communicate()
            slurm.wait_until(lambda: not slurm.jobs(), seconds=10)
            assert link.returncode == -interruption and not project.output.exists()


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ('echo "Welcome to the cluster"; cd /; TMPDIR=/nowhere exec "$@"', ""),
        ('mkdir first 2>/dev/null && exec sleep 600; exec "$@"', ""),
        ("echo wild-amdgpu 0.0.1; exec cat >/dev/null", "the worker is another version"),
        ('echo "no such partition" >&2; exit 1', "no such partition"),
        ('dd bs=1 count=1000 2>/dev/null | "$@"', "was lost"),
    ],
)
def test_whatever_the_launcher_does_the_bytes_are_those_of_a_local_link(
    project, monkeypatch, cuts_everywhere, script, warning
):
    inputs = modules(project, 1)
    expected = project.link(*OPTIONS, *inputs).data
    launcher = project.write("my launcher", f"echo >>{project.folder}/launches; {script}")
    monkeypatch.setenv("WILD_AMDGPU_CODEGEN_LAUNCHER", f"sh '{launcher}'")
    monkeypatch.setenv("WILD_AMDGPU_CODEGEN_JOBS", "3")
    linked = project.link(*OPTIONS, *inputs, warns=bool(warning))
    assert linked.data == expected and warning in linked.warnings
    launches = len((project.folder / "launches").read_text())
    assert launches >= 1 if warning else 1 <= launches <= 3

"""After an edit only its units are compiled, a warm link equals a cold one, and a failure loses nothing."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

import slow
from toolchain.tools import DRIVER_OPTIONS, LIBLLVMS, LINKER

OPTIONS = [*DRIVER_OPTIONS, "-plugin-opt=mcpu=gfx942", "--why-recompiled"]
KERNEL = """
    __device__ int small(int), large(int);
    extern __device__ const int factor;
    extern "C" __global__ __launch_bounds__({bounds}) void k{n}(int *p) {{ *p = {callee}(*p) * factor + {constant}; }}
"""
LIBRARY = """
    extern __device__ const int factor = {factor};
    {weak} __device__ int small(int n) {{ return n * {constant} + {extra}; }}
    {inlining} __device__ int large(int n) {{
        __shared__ volatile int tile[{tile}];
        {body}
        return tile[n] + {extra};
    }}
"""
CHOICES = {
    "bounds": [64, 256, 1024],
    "callee": ["small", "large", ""],
    "constant": [3, 5, 7],
    "factor": [11, 13],
    "weak": ["", "__attribute__((weak))"],
    "inlining": ["", "__attribute__((noinline))"],
    "tile": [16, 64],
    "body": ["", "n = n * n / (n + 3) ^ tile[n & 7];" * 150],
    "extra": ["0", "thread_index()", "__builtin_amdgcn_workgroup_id_y()", "*(int *)__builtin_amdgcn_implicitarg_ptr()"],
}


def first_choices(**changes):
    return {name: values[0] for name, values in CHOICES.items()} | changes


def write(project, n, choices):
    return project.bitcode(f"m{n}", (KERNEL if n else LIBRARY).format(n=n, **choices))


def link(project, *arguments):
    finished = project.attempt(*OPTIONS, *arguments)
    assert finished.returncode == 0, finished.stderr
    return project.output.read_bytes(), [it for it in finished.stdout.splitlines() if ".hip" in it]


@pytest.mark.parametrize(("version", "mode"), [(22, "--split=auto"), (22, "--cut-everywhere"), (23, "--imports=none")])
def test_a_warm_link_gives_the_bytes_of_a_cold_one_after_any_edit(project, version, mode):
    rng, states = random.Random(version), [first_choices() for _ in range(4)]
    modules = [write(project, n, it) for n, it in enumerate(states)]
    options, outputs = [f"--llvm={LIBLLVMS[version]}", mode], set()
    for _ in range(25):
        n = rng.choice([0, 0, 1, 2, 3])
        name = rng.choice([it for it in CHOICES if f"{{{it}}}" in (KERNEL if n else LIBRARY)])
        states[n][name] = rng.choice([it for it in CHOICES[name] if it != states[n][name]])
        write(project, n, states[n])
        level = rng.choice([[], [], ["--lto-O1"], ["--lto-CGO1"], ["-mllvm=-amdgpu-scalarize-global-loads=0"]])
        warm, _ = link(project, *options, *level, *modules)
        assert warm == link(project, *options, *level, "--no-codegen-cache", *modules)[0]
        outputs.add(warm)
    assert len(outputs) > 15


@pytest.mark.parametrize(("version", "imports"), [(22, "auto"), (23, "auto"), (22, "none"), (23, "none")])
def test_only_what_an_edit_touches_is_compiled(project, version, imports):
    arguments = [f"--llvm={LIBLLVMS[version]}", f"--imports={imports}"]
    arguments += [write(project, n, first_choices()) for n in range(3)]
    link(project, *arguments)
    assert link(project, *arguments)[1] == []
    write(project, 2, first_choices(constant=9))
    (line,) = link(project, *arguments)[1]
    assert "m2.hip changed, in 'k2'" in line
    write(project, 0, first_choices(constant=9))
    (line,) = link(project, *arguments)[1]
    assert "m0.hip changed, in 'small(int)'" in line


def children(process):
    tasks = Path(f"/proc/{process.pid}/task")
    return [int(it) for task in tasks.iterdir() for it in (task / "children").read_text().split()]


def is_running(pid):
    return subprocess.run(["ps", "-o", "state=", str(pid)], capture_output=True, check=False).stdout[:1] not in b"Z"


@pytest.mark.parametrize("victim", ["worker", "link"])
def test_a_kill_keeps_the_finished_units_and_leaves_no_worker(project, victim):
    modules = [slow.module(project, "m0", 1), slow.module(project, "m1", 400)]
    cache, options = project.folder / "cache", ["--threads=1", "--no-fork", "--codegen-cache=cache"]
    link(project, *options, modules[0])
    entries = len(list(cache.glob("*.v1")))
    command = [LINKER, *OPTIONS, *options, *modules, "-o", "killed"]
    process = subprocess.Popen(command, cwd=project.folder, stderr=subprocess.PIPE, text=True)
    # The next entry is the second module's summary, after which its unit is compiled.
    while len(list(cache.glob("*.v1"))) == entries:
        time.sleep(0.005)
    time.sleep(0.1)
    (worker,) = children(process)
    os.kill(worker if victim == "worker" else process.pid, signal.SIGKILL)
    message = process.communicate()[1]
    if victim == "worker":
        assert process.returncode == 1 and "m1.hip" in message and "perhaps for lack of memory" in message
    time.sleep(0.3)
    assert not is_running(worker) and not (project.folder / "killed").exists()
    output, lines = link(project, *options, *modules)
    assert not any("(m0(int*)" in it for it in lines) and output == link(project, "--no-codegen-cache", *modules)[0]


def test_links_that_share_a_cache_at_once_agree(project, cuts_everywhere):
    modules = [write(project, n, first_choices()) for n in range(4)]
    outputs = [project.folder / f"{n}.hsaco" for n in range(3)]
    links = [subprocess.Popen([LINKER, *OPTIONS, *modules, "-o", it], stdout=subprocess.DEVNULL) for it in outputs]
    assert [it.wait() for it in links] == [0, 0, 0]
    for entry in list((project.folder / "user-cache/wild-amdgpu").glob("*.v1"))[::2]:
        entry.write_bytes(entry.read_bytes()[:-5])
    assert {it.read_bytes() for it in outputs} == {link(project, *modules)[0]}


def test_a_cache_that_cannot_be_written_is_one_warning(project, cuts_everywhere):
    modules = [write(project, n, first_choices(callee="large")) for n in range(2)]
    linked = project.link(*OPTIONS, f"--codegen-cache={modules[0]}/cache", *modules, warns=True)
    assert linked.lds_sizes == {"k1": 64} and linked.warnings.count("--codegen-cache names a usable folder") == 1

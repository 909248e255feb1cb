"""Times whole processes. Contenders take turns, so that a change in the machine's speed hits them alike."""

import contextlib
import mmap
import os
import random
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from toolchain.tools import attempt, run

Command = Sequence[str | Path]


def seconds(folder: Path, *commands: Command, outputs: Sequence[Path] = ()) -> float:
    """From the start of the first command to the exit of the last. They run at once."""
    redirections = [[(os.POSIX_SPAWN_OPEN, 1, it, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)] for it in outputs]
    environment = dict(os.environ)
    with contextlib.chdir(folder):
        start = time.perf_counter()
        children = [
            os.posix_spawnp(command[0], tuple(command), environment, file_actions=redirections[n] if outputs else [])
            for n, command in enumerate(commands)
        ]
        statuses = [os.waitpid(child, 0)[1] for child in children]
        elapsed = time.perf_counter() - start
    if any(statuses):
        raise RuntimeError(f"{commands[0][0]} failed in {folder}")
    return elapsed


def touch_huge_pages(megabytes: int = 512) -> None:
    """A virtual machine may hand free memory back to its host. This fetches some of it again."""
    with mmap.mmap(-1, megabytes << 20, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)


def medians(
    contenders: Mapping[str, Callable[[], float]], rounds: int, prepare: Callable[[], None] = lambda: None
) -> dict[str, float]:
    """The first round only warms the caches."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    rng = random.Random(0)
    for _ in range(rounds + 1):
        # The state in which one leaves the machine's memory must not always fall to the same successor.
        for name, contender in rng.sample(list(contenders.items()), len(contenders)):
            prepare()
            times[name].append(contender())
            # What a linker leaves to be freed after it exits must not slow the next one.
            time.sleep(times[name][-1] / 2 + 0.005)
    return {name: statistics.median(it[1:]) for name, it in times.items()}


def peak_megabytes(folder: Path, command: Command) -> float:
    """Resident memory, with mapped files. A child of this process would count our own memory too."""
    finished = attempt("/usr/bin/time", "--format=%M", *command, cwd=folder)
    finished.check_returncode()
    return int(finished.stderr.split()[-1]) * 1024 / 1e6


def cost(folder: Path, command: Command) -> tuple[float, float]:
    """Seconds of wall time, and of CPU time with all the processes that the command waits for."""
    before, start = os.times(), time.perf_counter()
    run(*command, cwd=folder)
    elapsed, after = time.perf_counter() - start, os.times()
    return elapsed, after.children_user + after.children_system - before.children_user - before.children_system


def _proportional_kilobytes(pid: str) -> int:
    """Of a process and its descendants. A page that several share is counted once."""
    try:
        own = re.findall(r"(?m)^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        children = [child for it in Path(f"/proc/{pid}/task").glob("*/children") for child in it.read_text().split()]
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return sum(map(int, own)) + sum(map(_proportional_kilobytes, children))


def tree_megabytes(folder: Path, command: Command) -> float:
    """The highest of samples that are 20 ms apart."""
    peak = 0
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, _proportional_kilobytes(str(process.pid)))
            time.sleep(0.02)
    return peak * 1024 / 1e6

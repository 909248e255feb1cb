"""Measures the serial part of a link, which more cores cannot shorten, on a machine that has few.

The linker runs with more threads than cores, and we keep counting those that are running or waiting for a core.
Where most are, the CPU time since the last look is parallel work. Where few are, it is serial, and lasts as long
as their average share of it. So two serial steps that run side by side count as serial, which timing on two
cores would hide. The method needs nothing from the linker, and is the same for ld.lld. It does need a
quiet machine, on which a thread that has run out of work soon gets a core to go to sleep on.
"""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from measure import Command
from toolchain.tools import CLANG, run

THREADS = 8
# With up to this many at work, the rest would be at work too if there were any to share.
FEW_THREADS = 3
INTERVAL_SECONDS = 0.001


@dataclass
class Sample:
    # Seconds from the start of the linker's threads. Before that it is negative.
    moment: float
    serial_seconds: float
    parallel_seconds: float


@dataclass
class Work:
    serial_seconds: float
    parallel_seconds: float

    def seconds_on(self, cores: int) -> float:
        """Amdahl's law. It leaves out all contention for locks and memory, so it is only an estimate."""
        return self.serial_seconds + self.parallel_seconds / cores


def total(samples: Iterable[Sample]) -> Work:
    work = Work(0, 0)
    for sample in samples:
        work.serial_seconds += sample.serial_seconds
        work.parallel_seconds += sample.parallel_seconds
    return work


def _thread_states(pid: int) -> list[bytes]:
    states = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            status = os.open(f"/proc/{pid}/task/{thread}/stat", os.O_RDONLY)
            try:
                states.append(os.read(status, 64).rpartition(b") ")[2][:1])
            finally:
                os.close(status)
    return states


def _cpu_seconds(pid: int) -> float:
    """Python lacks `clock_getcpuclockid`, which gives this number."""
    return time.clock_gettime(~pid << 3 | 2)


@cache
def _library_that_never_yields(folder: Path) -> Path:
    """An idle thread of rayon's yields many times before it sleeps, and would seem to have work meanwhile."""
    library = folder / "never-yield.so"
    run(CLANG, "-shared", "-x", "c", "-", "-o", library, input="int sched_yield(void) { return 0; }")
    return library


def watch(folder: Path, command: Command, scratch: Path) -> list[Sample]:
    samples, counted, threads_started = [], 0.0, None
    environment = os.environ | {"LD_PRELOAD": str(_library_that_never_yields(scratch))}
    with subprocess.Popen([*command, f"--threads={THREADS}"], cwd=folder, env=environment) as process:
        while process.poll() is None:
            time.sleep(INTERVAL_SECONDS)
            now = time.perf_counter()
            states = _thread_states(process.pid)
            seconds = _cpu_seconds(process.pid) - counted
            counted += seconds
            if threads_started is None and len(states) > 1:
                threads_started = now
            at_work = max(states.count(b"R"), 1)
            samples.append(Sample(now, seconds / at_work, 0) if at_work <= FEW_THREADS else Sample(now, 0, seconds))
    if process.returncode != 0 or threads_started is None:
        raise RuntimeError(f"{command[0]} failed in {folder}, or started no threads")
    for sample in samples:
        sample.moment -= threads_started
    return samples

"""Links one workload with us and with both versions of ld.lld, beside a plain copy of its files."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from measure import Command, medians, peak_megabytes, seconds
from toolchain.tools import LINKER, LLD_22, LLD_24
from workloads import FOR_LLD, OURS, Workload

US, NO_FORK, COPY = "wild-amdgpu", "--no-fork", "copy"
PEERS = {"ld.lld 22": LLD_22, "ld.lld 24": LLD_24}


@dataclass
class Comparison:
    name: str
    input_megabytes: float
    seconds: dict[str, float]
    megabytes: dict[str, float]

    @property
    def peer_seconds(self) -> float:
        return min(self.seconds[it] for it in PEERS)

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds[US]


def link_command(workload: Workload, output: Path, linker: Command = (LINKER,)) -> Command:
    inputs = workload.folder / "inputs.rsp"
    inputs.write_text("\n".join(workload.files))
    return [*linker, "-shared", f"@{inputs}", "-o", output]


def compare(workload: Workload, outputs: Path, rounds: int, prepare: Callable[[], None] = lambda: None) -> Comparison:
    """Each contender replaces its own previous output, as a relink does."""
    ours, theirs = workload.folder / OURS, workload.folder / FOR_LLD
    links = {
        US: (ours, link_command(workload, outputs / US)),
        NO_FORK: (ours, link_command(workload, outputs / "no-fork", [LINKER, NO_FORK])),
        **{name: (theirs, link_command(workload, outputs / name, peer)) for name, peer in PEERS.items()},
    }
    cores = min(len(os.sched_getaffinity(0)), len(workload.files))
    cats = [["cat", *workload.files[core::cores]] for core in range(cores)]
    copy = partial(seconds, ours, *cats, outputs=[outputs / f"copy{core}" for core in range(cores)])

    os.sync()
    times = medians({name: partial(seconds, *link) for name, link in links.items()} | {COPY: copy}, rounds, prepare)
    prepare()
    megabytes = {name: peak_megabytes(*link) for name, link in links.items()}
    workload.check(outputs / US)
    size = sum((ours / it).stat().st_size for it in workload.files) / 1e6
    return Comparison(workload.name, size, times, megabytes)


def table(comparisons: Iterable[Comparison]) -> list[list[str]]:
    timed = [US, *PEERS]
    rows = [["project", "input, MB", *(f"{it}, ms" for it in timed), "times as fast"]]
    rows[0] += [f"{NO_FORK}, ms", f"{COPY}, ms", "our peak, MB", "ld.lld's lower peak, MB"]
    for it in comparisons:
        rows.append([it.name, f"{it.input_megabytes:,.1f}", *(f"{it.seconds[name] * 1e3:,.1f}" for name in timed)])
        rows[-1] += [f"{it.speedup:.2f}", *(f"{it.seconds[name] * 1e3:,.1f}" for name in (NO_FORK, COPY))]
        rows[-1] += [f"{it.megabytes[US]:,.0f}", f"{min(it.megabytes[name] for name in PEERS):,.0f}"]
    return rows

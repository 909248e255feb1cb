"""What our own output says about a link: how tightly LDS is packed, and where the time goes."""

import re
import statistics
from collections import defaultdict
from pathlib import Path

from speed import link_command
from toolchain.elf import Elf
from toolchain.tools import LINKER, run
from workloads import OURS, Workload

WHOLE_LINK, WHOLE_PASS, PLACEMENT = "Whole link", "Target hook", "Place LDS and barriers"
# All other time in the pass counts as serial, though parts of it are not.
PARALLEL_PHASES = [
    "Parse objects",
    "Choose COMDAT groups",
    "Read records and metadata",
    "Follow references",
    "Add up kernels",
    "Patch descriptors and metadata",
    "Apply edits",
]


def lds_ratios(workload: Workload, output: Path) -> list[float]:
    """Bytes reserved over bytes used, under `frontier` and `packed`. The generator knows what is used."""
    sizes = []
    for layout in ("frontier", "packed"):
        run(*link_command(workload, output), f"--lds-layout={layout}", cwd=workload.folder / OURS)
        workload.check(output)
        kernels = Elf(output).kernels
        sizes.append([kernels[it].lds for it in workload.reached])
    assert all(packed <= frontier for frontier, packed in zip(*sizes, strict=True)), "packing enlarged a kernel"
    used = sum(workload.lds_sizes[it] for variables in workload.reached.values() for it in variables)
    return [sum(it) / used for it in sizes]


def phase_milliseconds(workload: Workload, output: Path, rounds: int, *options: str) -> dict[str, float]:
    """Medians of what `--time` prints."""
    samples = []
    for _ in range(rounds):
        printed = run(*link_command(workload, output, [LINKER, "--time", *options]), cwd=workload.folder / OURS)
        sample: dict[str, float] = defaultdict(float)
        for milliseconds, phase in re.findall(r"(\d+\.\d+) (\w.*)", printed):
            sample[phase.strip()] += float(milliseconds)
        samples.append(sample)
    return {phase: statistics.median(it[phase] for it in samples) for phase in samples[0]}


def serial_milliseconds(phases: dict[str, float]) -> float:
    return phases[WHOLE_PASS] - sum(phases[it] for it in PARALLEL_PHASES)

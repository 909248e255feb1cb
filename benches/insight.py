"""What our own output says about a link: how tightly LDS is packed, where the time goes, what a report costs."""

import re
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path

from measure import medians, peak_megabytes, seconds
from speed import link_command
from toolchain.elf import Elf
from toolchain.tools import LINKER, run
from workloads import OURS, Workload

WHOLE_LINK = "Whole link"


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


def report_costs(workload: Workload, outputs: Path, rounds: int) -> list[list[str]]:
    folder, plain = workload.folder / OURS, link_command(workload, outputs / "reported")
    commands = {"none": plain} | {
        it: [*plain, f"--kernel-report={outputs}/report.{it}"] for it in ("html", "json", "txt")
    }
    times = medians({name: partial(seconds, folder, it) for name, it in commands.items()}, rounds)
    rows = [[f"report, {workload.name}", "link, ms", "peak, MB", "file, MB"]]
    for name, command in commands.items():
        size = "" if name == "none" else f"{(outputs / f'report.{name}').stat().st_size / 1e6:.1f}"
        rows.append([name, f"{times[name] * 1e3:.0f}", f"{peak_megabytes(folder, [*command, '--no-fork']):.0f}", size])
    return rows

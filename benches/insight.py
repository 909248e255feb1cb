"""What our own output says about a link: how tightly LDS is packed, where the time goes, what a report costs."""

import json
import math
import statistics
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import parallelism
from measure import Command, medians, peak_megabytes, seconds
from speed import PEERS, US, link_command
from toolchain.elf import Elf
from toolchain.tools import LINKER, run
from workloads import FOR_LLD, OURS, Workload

WHOLE_LINK, WHOLE_PROCESS = "Whole link", "Whole process"
ESTIMATED_CORES = (16, 64)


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


def _traced_phases(trace: Path) -> dict[str, tuple[float, float]]:
    """When each phase starts and ends, in seconds from the start of the link, in the order in which they end."""
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    origin = next(event["ts"] for event in events if event["name"] == WHOLE_LINK)
    return {
        event["name"]: ((event["ts"] - origin) / 1e6, (event["ts"] + event["dur"] - origin) / 1e6) for event in events
    }


def _one_round(workload: Workload, objects: str, command: Command, trace: Path | None) -> dict[str, list[float]]:
    """For the whole process and each traced phase, the seconds that make up a row of `phases`."""
    folder = workload.folder / objects
    rows: dict[str, list[float]] = defaultdict(list)
    for options in (["--threads=1"], []):
        elapsed = seconds(folder, [*command, *options])
        # What a linker leaves to be freed after it exits must not slow the next run.
        time.sleep(elapsed / 4)
        for phase, (start, end) in (_traced_phases(trace) if trace else {}).items():
            rows[phase].append(end - start)
        rows[WHOLE_PROCESS].append(elapsed)

    samples = parallelism.watch(folder, command, workload.folder)
    time.sleep(elapsed / 2)
    spans = (_traced_phases(trace) if trace else {}) | {WHOLE_PROCESS: (-math.inf, math.inf)}
    for phase, (start, end) in spans.items():
        work = parallelism.total(sample for sample in samples if start <= sample.moment < end)
        rows[phase] += [work.serial_seconds, *map(work.seconds_on, ESTIMATED_CORES)]
    # Wild has some phases only with several threads.
    return {phase: row for phase, row in rows.items() if len(row) == len(rows[WHOLE_PROCESS])}


def phases(workload: Workload, outputs: Path, rounds: int) -> list[list[str]]:
    """Medians for our phases that take a hundredth of the link, and for the whole of each linker."""
    trace = outputs / "phases.json"
    linkers: dict[str, Command] = {US: [LINKER, f"--time-trace={trace}"], **PEERS}
    measured: dict[tuple[str, str], list[list[float]]] = defaultdict(list)
    for _ in range(rounds):
        for name, linker in linkers.items():
            objects, traced = (OURS, trace) if name == US else (FOR_LLD, None)
            command = link_command(workload, outputs / name, linker)
            for phase, row in _one_round(workload, objects, command, traced).items():
                measured[name, phase].append(row)
    found = {key: [statistics.median(column) for column in zip(*rows, strict=True)] for key, rows in measured.items()}

    table = [
        [workload.name, "phase", "one thread, ms", "all cores, ms", "serial, ms", "serial, of the one-thread link"]
    ]
    table[0] += [f"estimate for {cores} cores, ms" for cores in ESTIMATED_CORES]
    for (name, phase), row in found.items():
        whole = found[name, WHOLE_PROCESS][0]
        if row[0] >= whole / 100:
            cells = [f"{value * 1e3:,.0f}" for value in row]
            table.append([name, phase, *cells[:3], f"{row[2] / whole:.1%}", *cells[3:]])
    return table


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

"""Links a program of bitcode by ld.lld's full LTO, and in units: cold, unchanged, and after an edit."""

import json
import re
import shutil
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import shapes
from measure import Command, cost, seconds, tree_megabytes
from toolchain import compiler
from toolchain.tools import DRIVER_OPTIONS, LIBLLVMS, LINKER, LLD_22, LLVM, run

MODES = {"LLVM 22": (22, "auto"), "LLVM 23": (23, "auto"), "LLVM 23, no imports": (23, "none")}
HEADING = ["program", "link", "cold, s", "CPU, s", "edit, s", "no change, s", "peak, MB", "image, KB"]
HEADING += ["worse kernels", "units", "slowest unit, s"]
# The first line of a body, if other files can see the function.
BODY = re.compile(r"(?m)^define (?!internal|private|linkonce|available).*\{\n(?:[\w.]+:.*\n)?")


def _text(module: Path) -> str:
    return run(LLVM / "llvm-dis", module, "-o", "-")


def _edit(module: Path) -> None:
    """Adds a new comment in assembly to each function, which no optimisation can remove."""
    statement = f'  call void asm sideeffect "; edit {time.time_ns()}", ""()\n'
    run(LLVM / "llvm-as", "-o", module, input=BODY.sub(lambda it: it[0] + statement, _text(module)))


def _unit_seconds(trace: Path) -> Counter[str]:
    times: Counter[str] = Counter()
    for event in json.loads(trace.read_text())["traceEvents"]:
        if job := re.fullmatch("(?:Assemble|Optimise|Generate code for) (.*)", event["name"]):
            times[job[1]] += event["dur"]
    return times


class Program:
    """The modules have to be copies, since they get edited."""

    def __init__(self, name: str, modules: Sequence[Path], edited: Sequence[Path], rounds: int, level: int = 2) -> None:
        self.name, self.edited, self.rounds, self.folder = name, edited, rounds, modules[0].parent
        named = (re.search(r'"target-cpu"="(\w[\w-]*)"', _text(it)) for it in modules)
        gpu = next((it[1] for it in named if it), compiler.DEFAULT_GPU)
        self.arguments = [*DRIVER_OPTIONS, f"-plugin-opt=mcpu={gpu}", f"-plugin-opt=O{level}"]
        self.arguments += [it.name for it in modules]

    def _cold(self, command: Command) -> list[str]:
        """The medians of wall and CPU time, and then the peak memory, from a run that isn't timed."""

        def emptied() -> Command:
            shutil.rmtree(self.folder / "cache", ignore_errors=True)
            return command

        samples = [cost(self.folder, emptied()) for _ in range(self.rounds)]
        medians = [f"{statistics.median(it):.2f}" for it in zip(*samples, strict=True)]
        return [*medians, f"{tree_megabytes(self.folder, emptied()):.0f}"]

    def _edited(self, command: Command, module: Path) -> float:
        original = module.read_bytes()
        _edit(module)
        elapsed = cost(self.folder, command)[0]
        module.write_bytes(original)
        return elapsed

    def _kilobytes(self, output: str) -> str:
        return f"{(self.folder / output).stat().st_size / 1e3:,.0f}"

    def rows(self) -> Iterator[list[str]]:
        wall, cpu, peak = self._cold([*LLD_22, *self.arguments, "-o", "theirs"])
        yield [self.name, "ld.lld 22", wall, cpu, "", "", peak, self._kilobytes("theirs"), "", "", ""]
        for mode, (version, imports) in MODES.items():
            options = ["--no-fork", f"--llvm={LIBLLVMS[version]}", f"--imports={imports}", "--codegen-cache=cache"]
            ours: Command = [LINKER, *options, *self.arguments, "-o", "ours"]
            wall, cpu, peak = self._cold([*ours, "--time-trace=trace.json"])
            units = _unit_seconds(self.folder / "trace.json")
            ((slowest, microseconds),) = units.most_common(1)
            edit = statistics.median(self._edited(ours, it) for it in self.edited)
            unchanged = statistics.median(cost(self.folder, ours)[0] for _ in range(5))
            run(*ours, "--kernel-baseline=theirs", "--kernel-report=report.json", cwd=self.folder)
            report = json.loads((self.folder / "report.json").read_text())
            comparison = report["comparison"]
            assert comparison["added"] == comparison["removed"] == []
            worse = sum(it["is_regression"] or bool(it["hidden_arguments_added"]) for it in comparison["changed"])
            row = ["", mode, wall, cpu, f"{edit:.3f}", f"{unchanged:.3f}", peak, self._kilobytes("ours")]
            yield [
                *row,
                f"{worse} of {len(report['kernels'])}",
                str(len(units)),
                f"{microseconds / 1e6:.2f} ({slowest})",
            ]


def generated(folder: Path, rounds: int) -> list[list[str]]:
    rows = [HEADING]
    for number, name in enumerate(shapes.SHAPES):
        modules = shapes.compile_shape(folder / f"shape{number}", name)
        rows += Program(name, modules, modules[:1] * rounds, rounds).rows()
    return rows


def from_folder(source: Path, folder: Path, rounds: int, level: int) -> list[list[str]]:
    """The edits go to five files that define functions, spread over the folder."""
    folder.mkdir()
    modules = [Path(shutil.copy(it, folder)) for it in sorted(source.glob("*.bc"))]
    candidates = [it for it in modules if BODY.search(_text(it))]
    if not candidates:
        raise RuntimeError(f"{source} has no .bc file that defines a function")
    edited = [candidates[n * len(candidates) // 5] for n in range(5)]
    return [HEADING, *Program(source.name, modules, edited, rounds, level).rows()]


def planning(folder: Path, rounds: int) -> list[list[str]]:
    """A link with nothing to compile reads the summaries, plans, and links the cached objects."""
    rows = [["modules", "link with no change, s", "for each module, µs"]]
    for count in (1000, 10000):
        modules = shapes.many_modules(folder / f"many{count}", count)
        options = [*DRIVER_OPTIONS, f"-plugin-opt=mcpu={compiler.DEFAULT_GPU}", "--codegen-cache=cache"]
        command: Command = [LINKER, f"--llvm={LIBLLVMS[22]}", *options, *(it.name for it in modules)]
        median = statistics.median([seconds(modules[0].parent, command) for _ in range(rounds + 1)][1:])
        rows.append([f"{count:,}", f"{median:.3f}", f"{median / count * 1e6:.0f}"])
    return rows

"""Links a program of bitcode by ld.lld's full LTO, and in units: cold, unchanged, and after an edit."""

import json
import re
import shutil
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import shapes
from chart import Bars
from measure import Command, cost, seconds, tree_megabytes
from toolchain import compiler
from toolchain.elf import Elf
from toolchain.instructions import Code
from toolchain.tools import DRIVER_OPTIONS, LIBLLVMS, LINKER, LLD_22, LLVM, run

VERSIONS = [22, 23]
EDITS = 5
HEADING = ["program", "link", "cold, s", "CPU, s", "edit, s", "times as fast", "no change, s", "peak, MB"]
HEADING += ["image, KB", "same kernels", "worse kernels", "units", "slowest unit, s"]
DEFINITION = r'(?m)^define [^@\n]*@"?({})"?\(.*\{{\n(?:[\w.]+:.*\n)?'


@dataclass
class Settings:
    """How one program is linked and edited."""

    level: int = 2
    # A regular expression for the mangled names of the functions to edit. By default those are kernels.
    edit: str = ""
    # For wild-amdgpu only.
    options: list[str] = field(default_factory=list)


def _unit_seconds(trace: Path) -> Counter[str]:
    times: Counter[str] = Counter()
    for event in json.loads(trace.read_text())["traceEvents"]:
        job = re.fullmatch("(?:Compile|Optimise|Generate code for) (.*)", event["name"])
        # Row 0 has the linker's own phases, and the others are workers.
        if job and event["tid"] != 0:
            times[job[1]] += event["dur"]
    return times


class Program:
    """The modules have to be copies, since they get edited."""

    def __init__(self, name: str, modules: Sequence[Path], rounds: int, settings: Settings) -> None:
        self.name, self.rounds, self.settings, self.folder = name, rounds, settings, modules[0].parent
        self.texts = {it: run(LLVM / "llvm-dis", it, "-o", "-") for it in modules}
        named = (re.search(r'"target-cpu"="(\w[\w-]*)"', it) for it in self.texts.values())
        gpu = next((it[1] for it in named if it), compiler.DEFAULT_GPU)
        self.arguments = [*DRIVER_OPTIONS, f"-plugin-opt=mcpu={gpu}", f"-plugin-opt=O{settings.level}"]
        self.arguments += [it.name for it in modules]
        self.bars: list[Bars] = []

    def _cold(self, command: Command) -> tuple[float, list[str]]:
        """The medians of wall and CPU time, and then the peak memory, from a run that isn't timed."""

        def emptied() -> Command:
            shutil.rmtree(self.folder / "cache", ignore_errors=True)
            return command

        samples = [cost(self.folder, emptied()) for _ in range(self.rounds)]
        wall, cpu = (statistics.median(it) for it in zip(*samples, strict=True))
        return wall, [f"{wall:.2f}", f"{cpu:.2f}", f"{tree_megabytes(self.folder, emptied()):.0f}"]

    def _functions_to_edit(self) -> list[str]:
        """They are spread over those that the settings select."""
        defined = {name for it in self.texts.values() for name in re.findall(DEFINITION.format(r'[^"(]+'), it)}
        matching = [it for it in defined if re.search(self.settings.edit, it)]
        names = sorted(matching if self.settings.edit else Elf(self.folder / "theirs").kernels)
        if not names:
            raise RuntimeError(f"{self.name} has no function to edit")
        return [names[n * len(names) // EDITS] for n in range(EDITS)]

    def _edited(self, command: Command, function: str) -> float:
        """Adds a new statement in assembly, which no optimisation can remove, to each copy of a function."""
        statement = f'  call void asm sideeffect "s_nop 9 ; {time.time_ns()}", ""()\n'
        start, unedited = re.compile(DEFINITION.format(re.escape(function))), (self.folder / "ours").read_bytes()
        originals = {it: it.read_bytes() for it, text in self.texts.items() if function in text}
        for module in originals:
            run(LLVM / "llvm-as", "-o", module, input=start.sub(lambda it: it[0] + statement, self.texts[module]))
        elapsed = cost(self.folder, [*command, "-o", "edited"])[0]
        if (self.folder / "edited").read_bytes() == unedited:
            raise RuntimeError(f"an edit to {function} changes nothing in {self.name}; choose a live function")
        for module, original in originals.items():
            module.write_bytes(original)
        return elapsed

    def _kilobytes(self, output: str) -> str:
        return f"{(self.folder / output).stat().st_size / 1e3:,.0f}"

    def _quality(self, command: Command) -> list[str]:
        """How many kernels have ld.lld's instructions, and how many are worse."""
        run(*command, "--kernel-baseline=theirs", "--kernel-report=report.json", cwd=self.folder)
        report = json.loads((self.folder / "report.json").read_text())
        comparison = report["comparison"]
        assert comparison["added"] == comparison["removed"] == []
        worse = sum(it["is_regression"] or bool(it["hidden_arguments_added"]) for it in comparison["changed"])
        different = Code(self.folder / "ours").kernels_that_differ(Code(self.folder / "theirs"))
        total = len(report["kernels"])
        return [f"{total - len(different)} of {total}", str(worse)]

    def rows(self) -> Iterator[list[str]]:
        lto, (wall, cpu, peak) = self._cold([*LLD_22, *self.arguments, "-o", "theirs"])
        yield [self.name, "ld.lld 22", wall, cpu, "", "", "", peak, self._kilobytes("theirs"), "", "", "", ""]
        for version in VERSIONS:
            options = ["--no-fork", f"--llvm={LIBLLVMS[version]}", "--codegen-cache=cache", *self.settings.options]
            ours: Command = [LINKER, *options, *self.arguments, "-o", "ours"]
            _, (wall, cpu, peak) = self._cold([*ours, "--time-trace=trace.json"])
            units = _unit_seconds(self.folder / "trace.json")
            edit = statistics.median(self._edited(ours, it) for it in self._functions_to_edit())
            unchanged = statistics.median(cost(self.folder, ours)[0] for _ in range(EDITS))
            self.bars.append(Bars(f"{self.name}, LLVM {version}", edit, lto))
            times = [wall, cpu, f"{edit:.3f}", f"{lto / edit:.1f}", f"{unchanged:.3f}"]
            # Another LLVM gives other kernels under any linker.
            sizes = [peak, self._kilobytes("ours"), *(self._quality(ours) if version == 22 else ["", ""])]
            yield ["", f"LLVM {version}", *times, *sizes, str(len(units)), f"{max(units.values()) / 1e6:.2f}"]


def generated(folder: Path, rounds: int) -> list[list[str]]:
    rows = [HEADING]
    for number, name in enumerate(shapes.SHAPES):
        for flags in ([], ["-g"]):
            modules = shapes.compile_shape(folder / f"shape{number}{''.join(flags)}", name, flags)
            rows += Program(", ".join([name, *flags]), modules, rounds, Settings()).rows()
    return rows


def from_folder(argument: str, folder: Path, rounds: int, level: int) -> Program:
    """`argument` is what `--bitcode` takes."""
    source, *details = argument.split(",")
    named = dict(it.partition("=")[::2] for it in details if not it.startswith("-"))
    options = [it for it in details if it.startswith("-")]
    folder.mkdir()
    modules = [Path(shutil.copy(it, folder)) for it in sorted(Path(source).glob("*.bc"))]
    if not modules:
        raise RuntimeError(f"{source} has no .bc file")
    settings = Settings(int(named.get("level", level)), named.get("edit", ""), options)
    return Program(named.get("name", Path(source).name), modules, rounds, settings)


def planning(folder: Path, rounds: int, counts: Sequence[int] = (1000, 10000)) -> list[list[str]]:
    """Tiny modules. A link with nothing to compile reads the summaries, plans, and links the cached objects."""
    rows = [["modules", "ld.lld 22, s", "cold link, s", "link with no change, s", "for each module, µs"]]
    for count in counts:
        modules = shapes.many_modules(folder / f"many{count}", count)
        arguments = [*DRIVER_OPTIONS, f"-plugin-opt=mcpu={compiler.DEFAULT_GPU}", *(it.name for it in modules)]
        command: Command = [LINKER, f"--llvm={LIBLLVMS[22]}", "--codegen-cache=cache", *arguments]
        lto, cold = (seconds(modules[0].parent, it) for it in ([*LLD_22, *arguments], command))
        median = statistics.median(seconds(modules[0].parent, command) for _ in range(rounds))
        rows.append([f"{count:,}", f"{lto:.2f}", f"{cold:.2f}", f"{median:.3f}", f"{median / count * 1e6:.0f}"])
    return rows

"""Builds llama.cpp's kernels as that project does, without -fgpu-rdc: plainly, and under --cache-kernels.

Each time is that of the whole command, from the sources to the finished objects. Some of the files also make a
library with -fgpu-rdc, for tests that link it at once.
"""

import re
import shlex
import shutil
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from measure import Command, cost
from toolchain import real_code
from toolchain.elf import Elf, Kernel
from toolchain.instructions import Code
from toolchain.tools import LINKER, LLVM, run

GPU = "gfx90a"
# For each file: where its kernel template is, the template's last parameter, and what selects one of its kernels.
HEAVY_FILES = {
    "mmvq.cu": ("mmvq.cu", "const int nrows_dst", "type == GGML_TYPE_Q4_0 && ncols_y == 4"),
    "template-instances/mmq-instance-q4_0.cu": ("mmq.cuh", "const int ne0", "mmq_x == 64 && !need_check"),
}
# Those that ggml's own build compiles by default.
ALL_FILES = ["*.cu", "template-instances/fattn-wmma*.cu", "template-instances/mmq*.cu"]
ALL_FILES += [f"template-instances/fattn-vec*{kind}-{kind}.cu" for kind in ("q4_0", "q8_0", "f16")]
# These are host code that calls hipBLAS, which is not installed.
NEED_BLAS = {"ggml-cuda.cu", "out-prod.cu"}
LIBRARY_FILES = ["binbcast.cu", "cpy.cu", "rope.cu"]
TESTS = 4
PLAIN, CACHED = "plain", "cached"
HEADING = ["file", "build", "s", "times as fast", "CPU, s", "times the CPU", "units compiled"]
HEADING += ["same kernels", "worse kernels"]


class Cost(NamedTuple):
    wall: float
    cpu: float
    # None if the linker had no part in it.
    units: int | None


class Checkout:
    """A copy of ggml that can be edited."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        root = Path(shutil.copytree(real_code.GGML, folder / "ggml"))
        self.sources = root / "src/ggml-cuda"
        flags = [*real_code.ggml_flags(folder, root), "-O3", "-fPIC", "-DNDEBUG"]
        self.driver = [str(LLVM / "clang++"), f"--offload-arch={GPU}", *flags]
        self.compiler = [*self.driver, "-x", "hip"]
        self.wrapper = [str(LINKER), f"--codegen-cache={folder}/cache", "--cache-kernels", "--run"]
        self.edits = 0
        for way in (PLAIN, CACHED):
            (folder / way).mkdir()

    def command(self, way: str, source: Path) -> Command:
        prefix = self.wrapper if way == CACHED else []
        return [*prefix, *self.compiler, "-c", source, "-o", f"{way}/{source.stem}.o"]

    def empty_cache(self) -> None:
        shutil.rmtree(self.folder / "cache", ignore_errors=True)

    def edit_comment(self) -> None:
        self.edits += 1
        header = self.sources / "common.cuh"
        header.write_text(f"// Edit {self.edits}.\n{header.read_text()}")

    def edit_kernel(self, name: str, last_parameter: str, condition: str) -> None:
        """No line moves, as ggml puts line numbers into its kernels' messages."""
        self.edits += 1
        path, start = self.sources / name, f"{last_parameter}) {{"
        before, keyword, rest = path.read_text().partition("__global__")
        assert start in rest
        added = f" if constexpr ({condition}) if ({last_parameter.split()[-1]} == -{self.edits}) return;"
        path.write_text(before + keyword + rest.replace(start, start + added, 1))

    def code_object(self, way: str, source: Path) -> Path | None:
        """None if the file has no device code."""
        host = self.folder / way / f"{source.stem}.o"
        if ".hip_fatbin" not in Elf(host).section_names:
            return None
        bundle, output = host.with_suffix(".bundle"), host.with_suffix(".hsaco")
        run(LLVM / "llvm-objcopy", "-Obinary", "--only-section=.hip_fatbin", host, bundle)
        choice = ["--type=o", f"--targets=hipv4-amdgcn-amd-amdhsa--{GPU}"]
        run(LLVM / "clang-offload-bundler", "--unbundle", *choice, f"--input={bundle}", f"--output={output}")
        return output

    def compare(self, sources: Sequence[Path]) -> list[str]:
        """The kernels with the plain build's instructions, and those that need more registers or memory."""
        total = different = worse = 0
        for source in sources:
            plain_file, cached_file = self.code_object(PLAIN, source), self.code_object(CACHED, source)
            if plain_file and cached_file:
                plain, cached = Code(plain_file), Code(cached_file)
                total += len(plain.elf.kernels)
                different += len(cached.kernels_that_differ(plain))
                worse += sum(
                    _needs_more(cached.elf.kernels[name], kernel) for name, kernel in plain.elf.kernels.items()
                )
        return [f"{total - different} of {total}", str(worse)]


def _needs_more(kernel: Kernel, other: Kernel) -> bool:
    return kernel.vgprs > other.vgprs or kernel.scratch > other.scratch or kernel.lds > other.lds


def _cost(folder: Path, command: Command) -> Cost:
    wall, cpu = cost(folder, ["sh", "-c", '"$@" 2>printed || { cat printed; exit 1; }', "sh", *command])
    printed = (folder / "printed").read_text()
    if "to clang, because" in printed:
        raise RuntimeError(printed)
    units = re.search(r"(\d+) units? compiled", printed)
    return Cost(wall, cpu, int(units[1]) if units else None)


def _median_cost(folder: Path, command: Command, prepare: Callable[[], None], rounds: int) -> Cost:
    samples = []
    for _ in range(rounds):
        prepare()
        samples.append(_cost(folder, command))
    wall, cpu, units = zip(*samples, strict=True)
    return Cost(statistics.median(wall), statistics.median(cpu), units[-1])


def _row(name: str, step: str, spent: Cost, baseline: Cost, kernels: Sequence[str] = ("", "")) -> list[str]:
    wall = [f"{spent.wall:.1f}", f"{baseline.wall / spent.wall:.2f}"]
    cpu = [f"{spent.cpu:.1f}", f"{spent.cpu / baseline.cpu:.2f}"]
    return [name, step, *wall, *cpu, "" if spent.units is None else str(spent.units), *kernels]


def _one_file(checkout: Checkout, name: str, rounds: int) -> list[list[str]]:
    source = checkout.sources / name
    plain = _median_cost(checkout.folder, checkout.command(PLAIN, source), lambda: None, rounds)

    def cached(prepare: Callable[[], None]) -> Cost:
        return _median_cost(checkout.folder, checkout.command(CACHED, source), prepare, rounds)

    return [
        _row(source.name, "plain", plain, plain),
        _row("", "first", cached(checkout.empty_cache), plain, checkout.compare([source])),
        _row("", "after an edit to a header's comment", cached(checkout.edit_comment), plain),
        _row("", "after an edit to one kernel", cached(lambda: checkout.edit_kernel(*HEAVY_FILES[name])), plain),
    ]


def tests_of_one_library(checkout: Checkout, names: Sequence[str] = LIBRARY_FILES) -> list[list[str]]:
    """Only the links are timed, each time with an empty cache."""
    folder = checkout.folder
    sources = [checkout.sources / name for name in names]
    for number in range(TESTS):
        sources.append(folder / f"test{number}.cu")
        sources[-1].write_text(f"#include <hip/hip_runtime.h>\n__global__ void test(int *p) {{ *p = {number}; }}\n")
    run(*checkout.compiler, "-fgpu-rdc", "-c", *sources, cwd=folder)
    run(LLVM / "llvm-ar", "rcs", "libggml.a", *(Path(name).with_suffix(".o") for name in names), cwd=folder)

    link = shlex.join([*checkout.driver, "-fgpu-rdc", "--hip-link", "-no-hip-rt", "-shared"])
    outputs = " ".join(f"test{number}.so" for number in range(TESTS))
    (folder / "tests.mk").write_text(f"all: {outputs}\n%.so: %.o\n\t{link} $< libggml.a -o $@\n")
    in_turn, at_once = (
        _median_cost(folder, [*checkout.wrapper, "make", "-Bf", "tests.mk", f"-j{jobs}"], checkout.empty_cache, 1)
        for jobs in (1, TESTS)
    )
    return [
        _row(f"{TESTS} tests that link one library", "make -j1", in_turn, in_turn),
        _row("", f"make -j{TESTS}", at_once, in_turn),
    ]


def heavy_files(folder: Path, rounds: int) -> list[list[str]]:
    checkout = Checkout(folder)
    rows = [HEADING]
    for name in HEAVY_FILES:
        rows += _one_file(checkout, name, rounds)
    return rows + tests_of_one_library(checkout)


def all_files(folder: Path, patterns: Sequence[str] = ALL_FILES) -> list[list[str]]:
    """Each build runs once, under make -j2."""
    checkout = Checkout(folder)
    found = {path for pattern in patterns for path in checkout.sources.glob(pattern)}
    sources = sorted(path for path in found if path.name not in NEED_BLAS)
    rules = ["all: " + " ".join(f"$(WAY)/{source.stem}.o" for source in sources)]
    for source in sources:
        rules.append(f"$(WAY)/{source.stem}.o: {source} {checkout.sources}/common.cuh")
        rules.append(f"\t{shlex.join(checkout.compiler)} -c $< -o $@")
    (folder / "Makefile").write_text("\n".join(rules) + "\n")

    plain = _cost(folder, ["make", "-j2", f"WAY={PLAIN}"])
    cached = [*checkout.wrapper, "make", "-j2", f"WAY={CACHED}"]
    rows = [HEADING, _row(f"{len(sources)} files", "plain", plain, plain)]
    rows.append(_row("", "first", _cost(folder, cached), plain, checkout.compare(sources)))
    checkout.edit_comment()
    rows.append(_row("", "after an edit to a header's comment", _cost(folder, cached), plain))
    return rows

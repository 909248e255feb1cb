"""Builds llama.cpp's kernels as that project does, without -fgpu-rdc: plainly, and under --cache-kernels.

Each time is that of the whole command, from the sources to the finished objects.
"""

import shlex
import shutil
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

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
PLAIN, CACHED = "plain", "cached"


class Checkout:
    """A copy of ggml that can be edited."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        root = Path(shutil.copytree(real_code.GGML, folder / "ggml"))
        self.sources = root / "src/ggml-cuda"
        flags = [*real_code.ggml_flags(folder, root), "-O3", "-fPIC", "-DNDEBUG"]
        self.compiler = [str(LLVM / "clang++"), "-x", "hip", f"--offload-arch={GPU}", *flags]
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


def _median_cost(folder: Path, command: Command, prepare: Callable[[], None], rounds: int) -> tuple[float, float]:
    samples = []
    for _ in range(rounds):
        prepare()
        samples.append(cost(folder, command))
    return statistics.median(wall for wall, _ in samples), statistics.median(cpu for _, cpu in samples)


def _row(name: str, step: str, times: tuple[float, float], plain: tuple[float, float]) -> list[str]:
    (wall, cpu), (plain_wall, plain_cpu) = times, plain
    return [name, step, f"{wall:.1f}", f"{plain_wall / wall:.2f}", f"{cpu:.1f}", f"{cpu / plain_cpu:.2f}"]


HEADING = ["file", "build", "s", "times as fast", "CPU, s", "times the CPU", "same kernels", "worse kernels"]


def _one_file(checkout: Checkout, name: str, rounds: int) -> list[list[str]]:
    source = checkout.sources / name
    plain = _median_cost(checkout.folder, checkout.command(PLAIN, source), lambda: None, rounds)
    rows = [[*_row(source.name, "plain", plain, plain), "", ""]]
    steps: dict[str, Callable[[], None]] = {
        "first": checkout.empty_cache,
        "after an edit to a header's comment": checkout.edit_comment,
        "after an edit to one kernel": lambda: checkout.edit_kernel(*HEAVY_FILES[name]),
    }
    for step, prepare in steps.items():
        times = _median_cost(checkout.folder, checkout.command(CACHED, source), prepare, rounds)
        rows.append([*_row("", step, times, plain), *(checkout.compare([source]) if step == "first" else ["", ""])])
    return rows


def heavy_files(folder: Path, rounds: int) -> list[list[str]]:
    checkout = Checkout(folder)
    return [HEADING, *(row for name in HEAVY_FILES for row in _one_file(checkout, name, rounds))]


def all_files(folder: Path, patterns: Sequence[str] = ALL_FILES) -> list[list[str]]:
    """Each build runs once, under make -j2."""
    checkout = Checkout(folder)
    sources = sorted({path for pattern in patterns for path in checkout.sources.glob(pattern)})
    rules = ["all: " + " ".join(f"$(WAY)/{source.stem}.o" for source in sources)]
    for source in sources:
        rules.append(f"$(WAY)/{source.stem}.o: {source} {checkout.sources}/common.cuh")
        rules.append(f"\t{shlex.join(checkout.compiler)} -c $< -o $@")
    (folder / "Makefile").write_text("\n".join(rules) + "\n")

    plain = cost(folder, ["make", "-j2", f"WAY={PLAIN}"])
    cached = [*checkout.wrapper, "make", "-j2", f"WAY={CACHED}"]
    rows = [HEADING, [*_row(f"{len(sources)} files", "plain", plain, plain), "", ""]]
    rows.append([*_row("", "first", cost(folder, cached), plain), *checkout.compare(sources)])
    checkout.edit_comment()
    rows.append([*_row("", "after an edit to a header's comment", cost(folder, cached), plain), "", ""])
    return rows

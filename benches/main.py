"""Generates projects, links them, checks the output, and prints the tables of docs/performance.md."""

import argparse
import math
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import bitcode
import chart
import insight
import openmp
import speed
import whole_builds
import workloads
from measure import touch_huge_pages
from toolchain import embedding
from toolchain.tools import ROOT, run
from workloads import FOR_LLD, OURS, Workload

Table = list[list[str]]


class Suites:
    def __init__(self, disk: Path, tmpfs: Path, options: argparse.Namespace) -> None:
        self.disk, self.tmpfs, self.options = disk, tmpfs, options
        self.long_rounds = math.ceil(options.rounds / 4)
        self.ordinary = cache(self._ordinary)

    def _ordinary(self, count: int, debug: bool = False, helpers: int = 2) -> Workload:
        return workloads.ordinary(self.disk / f"{count}-{debug}-{helpers}", count, debug, helpers)

    def _compare(
        self, workload: Workload, outputs: Path | None = None, prepare: Callable[[], None] = lambda: None
    ) -> speed.Comparison:
        # Short links are the noisiest, and the cheapest to repeat.
        repeats = 5 if len(workload.files) <= 200 else 1 if len(workload.files) <= 2000 else 0.4
        return speed.compare(workload, outputs or self.tmpfs, math.ceil(self.options.rounds * repeats), prepare)

    def _four_sizes(self) -> list[Workload]:
        return [*map(self.ordinary, (8, 200, 2000)), self.ordinary(2000, debug=True)]

    def own(self) -> Table:
        return speed.table([self._compare(workloads.from_objects(self.disk / "own", self.options.objects))])

    def sizes(self) -> Table:
        comparisons = [self._compare(it) for it in [*self._four_sizes(), self.ordinary(20000)]]
        bars = [chart.Bars(it.name, it.seconds[speed.US], it.peer_seconds) for it in comparisons]
        self.options.chart.write_text(chart.draw("Link time", "the faster ld.lld", bars))
        return speed.table(comparisons)

    def huge_pages(self) -> Table:
        return speed.table(self._compare(it, prepare=touch_huge_pages) for it in self._four_sizes())

    def on_disk(self) -> Table:
        return speed.table(self._compare(self.ordinary(count), self.disk) for count in (8, 200, 2000))

    def shapes(self) -> Table:
        shapes = [workloads.deep(self.disk / "deep", 2000), workloads.collective(self.disk / "collective", 500)]
        return speed.table(map(self._compare, shapes))

    def lds(self) -> Table:
        rows = [["project", "helpers in each file", "frontier", "packed"]]
        for workload, helpers in [(self.ordinary(200, helpers=it), it) for it in (1, 2, 4)] + [
            (self.ordinary(2000), 2)
        ]:
            ratios = insight.lds_ratios(workload, self.tmpfs / "lds")
            rows.append([workload.name, str(helpers), *(f"{it:.2f}" for it in ratios)])
        return rows

    def phases(self) -> Table:
        return insight.phases(self.ordinary(20000), self.tmpfs, self.long_rounds)

    def lto(self) -> Table:
        return bitcode.generated(self.disk, self.long_rounds)

    def own_bitcode(self) -> Table:
        rows, bars = [bitcode.HEADING], []
        for number, argument in enumerate(self.options.bitcode):
            program = bitcode.from_folder(argument, self.disk / f"own{number}", self.long_rounds, self.options.level)
            rows += program.rows()
            bars += program.bars
        self.options.chart.write_text(chart.draw("Relink after an edit to one function", "ld.lld 22's LTO", bars))
        return rows

    def ggml(self) -> Table:
        return whole_builds.heavy_files(self.disk / "ggml", self.long_rounds)

    def all_of_ggml(self) -> Table:
        return whole_builds.all_files(self.disk / "all-of-ggml")

    def target_regions(self) -> Table:
        return openmp.table(self.disk)

    def planning(self) -> Table:
        return bitcode.planning(self.disk, self.long_rounds)

    def report(self) -> Table:
        return insight.report_costs(self.ordinary(2000), self.tmpfs, self.options.rounds)

    def library(self) -> Table:
        small, project = workloads.one_small_kernel(self.disk / "small"), self.ordinary(8).folder
        inputs = {"one small kernel": (small, small), "8 files": (project / OURS, project / FOR_LLD)}
        program = embedding.program("against_lld")
        rows = [["input", "beside", "in process, ms", "spawning it, ms", "times as fast"]]
        for input_name, folders in inputs.items():
            for name, peer in speed.PEERS.items():
                ours, theirs = map(float, run(program, *folders, self.tmpfs, *peer).split())
                rows.append([input_name, name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"])
        return rows


SUITES: dict[str, Callable[[Suites], Table]] = {
    "sizes": Suites.sizes,
    "huge-pages": Suites.huge_pages,
    "disk": Suites.on_disk,
    "shapes": Suites.shapes,
    "lds": Suites.lds,
    "phases": Suites.phases,
    "bitcode": Suites.lto,
    "ggml": Suites.ggml,
    "all-of-ggml": Suites.all_of_ggml,
    "openmp": Suites.target_regions,
    "planning": Suites.planning,
    "report": Suites.report,
    "library": Suites.library,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benches/run", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)} (default: all)")
    parser.add_argument("--objects", nargs="+", type=Path, metavar="FILE", help="link these objects instead")
    parser.add_argument(
        "--bitcode",
        nargs="+",
        metavar="FOLDER",
        help="link each folder's .bc files instead; after commas can come name=LABEL, level=N, "
        "edit=REGEX for the functions to edit (default: kernels), and options for wild-amdgpu",
    )
    parser.add_argument("--level", type=int, default=2, help="their optimisation level (default: 2)")
    parser.add_argument("--rounds", type=int, default=11, help="timed runs of each linker (default: 11)")
    parser.add_argument("--chart", type=Path, default=ROOT / "target/speed.svg", help="where the chart is drawn")
    parser.add_argument("--disk", type=Path, default=ROOT / "target", help="a folder with 3 GB free, for the inputs")
    parser.add_argument("--tmpfs", type=Path, default=Path("/dev/shm"), help="a folder in memory, for the outputs")
    options = parser.parse_args()
    for name in set(options.suites) - set(SUITES):
        parser.error(f"there is no suite '{name}'")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    own: dict[str, Callable[[Suites], Table]] = {"objects": Suites.own, "bitcode": Suites.own_bitcode}
    chosen = {name: it for name, it in own.items() if getattr(options, name)}
    chosen = chosen or {it: SUITES[it] for it in options.suites or SUITES}
    with (
        tempfile.TemporaryDirectory(dir=options.disk.resolve()) as disk,
        tempfile.TemporaryDirectory(dir=options.tmpfs.resolve()) as tmpfs,
    ):
        suites = Suites(Path(disk), Path(tmpfs), options)
        for name, suite in chosen.items():
            heading, *rows = suite(suites)
            lines = (f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])
            print(f"\n## {name}\n", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (OSError, RuntimeError) as error:
        raise SystemExit(f"benches/run: {error}") from None

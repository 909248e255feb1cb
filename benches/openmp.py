"""Links a generated OpenMP program by ld.lld's full LTO, and with a unit for each kernel."""

import random
from collections.abc import Sequence
from pathlib import Path

from interpreter.openmp import OpenMPDevice
from measure import Command, cost
from programs import openmp
from programs.cost import Cost
from toolchain.openmp import device_bitcode, runtime_22
from toolchain.tools import LIBLLVMS, LINKER, LLD_22

GPU = "gfx942"
# Half of the regions have reductions.
KINDS = ["reduction over teams", "spmd", "reduction over teams", "reduction over threads"]
KINDS += ["made SPMD by the link", "reduction over threads", "atomic", "generic"]
REGIONS_IN_A_FILE = 12
HEADING = ["kernels", "ld.lld 22, CPU s", "cold, CPU s", "ratio", "edit, CPU s", "times as fast", "lose SPMD"]
HEADING += ["VGPRs", "LDS", "scratch", "gain a wave", "lose one"]


def table(folder: Path, counts: Sequence[int] = (24, 48, 96)) -> list[list[str]]:
    return [HEADING, *(_row(folder / f"openmp{count}", count) for count in counts)]


def _row(folder: Path, count: int) -> list[str]:
    folder.mkdir()
    kinds = [KINDS[number % len(KINDS)] for number in range(count)]
    random.Random(count).shuffle(kinds)
    files = openmp.cxx(count, kinds, files=count // REGIONS_IN_A_FILE)
    for name, text in files.items():
        (folder / name).write_text(text)
    modules = [device_bitcode(folder / name, GPU) for name in files if name.endswith(".cpp")]
    arguments: Command = ["-shared", "--no-undefined", f"-plugin-opt=mcpu={GPU}", *modules, runtime_22(GPU)]
    ours: Command = [LINKER, "--no-fork", f"--llvm={LIBLLVMS[22]}", "--codegen-cache=cache", *arguments, "-o", "ours"]

    _, lto = cost(folder, [*LLD_22, *arguments, "-o", "theirs"])
    _, cold = cost(folder, ours)
    quality = _quality(folder)
    _edit(folder / "part0.cpp")
    _, edit = cost(folder, ours)
    return [str(count), f"{lto:.1f}", f"{cold:.1f}", f"{cold / lto:.2f}", f"{edit:.2f}", f"{lto / edit:.0f}", *quality]


def _edit(source: Path) -> None:
    """Changes the first region that turns a value, moves all lines, and saves the file as an editor does."""
    saved = source.with_suffix(".new")
    saved.write_text("// An edit.\n" + source.read_text().replace("turn(", "turn(12345u ^ ", 1))
    saved.rename(source)
    device_bitcode(source, GPU)


def _quality(folder: Path) -> list[str]:
    """Each sum is ours, and then ld.lld's."""
    ours, theirs = (OpenMPDevice(folder / name) for name in ("ours", "theirs"))
    their_modes = theirs.modes()
    cells = [str(sum(mode == "generic" != their_modes[name] for name, mode in ours.modes().items()))]
    for field in (".vgpr_count", ".group_segment_fixed_size", ".private_segment_fixed_size"):
        sums = [sum(kernel[field] for kernel in device.metadata.values()) for device in (ours, theirs)]
        cells.append("{:,} / {:,}".format(*sums))
    gains = [Cost.of(ours, name).waves - Cost.of(theirs, name).waves for name in their_modes]
    return [*cells, str(sum(gain > 0 for gain in gains)), str(sum(gain < 0 for gain in gains))]

"""Links a project of bitcode: module by module with our cache, and by ld.lld's full LTO."""

import itertools
import random
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import sources
from measure import Command, medians, seconds
from rewrite import file_id
from toolchain import compiler
from toolchain.elf import Elf
from toolchain.tools import LINKER, LLC, LLD_22
from workloads import KERNELS, other_files

# As clang's HIP driver passes them.
LTO_OPTIONS = ["-m", "elf64_amdgpu", "--no-undefined", "-shared", "-plugin-opt=-amdgpu-internalize-symbols"]
LTO_OPTIONS += ["--lto-partitions=8", f"-plugin-opt=mcpu={compiler.DEFAULT_GPU}", "-plugin-opt=O2"]


def _write_module(folder: Path, file: int, count: int, edit: int = 0) -> Path:
    """Each number of `edit` gives other code."""
    rng = random.Random(file)
    callees = [[f"{it}{rng.randrange(2)}" for it in other_files(rng, file, count, n % 4)] for n in KERNELS]
    source = folder / f"{file_id(file)}.hip"
    text = sources.ordinary(file_id(file), callees, helpers=2)
    source.write_text(text.replace("x + round", f"x + round + {edit}"))
    return compiler.to_bitcode(source)


def table(folder: Path, count: int, rounds: int) -> list[list[str]]:
    folder.mkdir()
    modules = [_write_module(folder, file, count) for file in range(count)]
    cache, edits = folder / "cache", itertools.count(1)
    ours: Command = [LINKER, f"--codegen={LLC}", f"--codegen-cache={cache}", *LTO_OPTIONS, *modules, "-o", "ours"]

    def cold() -> float:
        shutil.rmtree(cache, ignore_errors=True)
        return seconds(folder, ours)

    def edited() -> float:
        _write_module(folder, 0, count, next(edits))
        return seconds(folder, ours)

    peer = "ld.lld 22, full LTO"
    contenders: dict[str, Callable[[], float]] = {
        peer: partial(seconds, folder, [*LLD_22, *LTO_OPTIONS, *modules, "-o", "theirs"]),
        "wild-amdgpu, empty cache": cold,
        "wild-amdgpu, nothing changed": partial(seconds, folder, ours),
        "wild-amdgpu, one file edited": edited,
    }
    times = medians(contenders, rounds)
    assert Elf(folder / "ours").kernels.keys() == Elf(folder / "theirs").kernels.keys()
    rows = [[name, f"{it:.3f}", f"{times[peer] / it:,.1f}"] for name, it in times.items()]
    return [[f"{count} files of bitcode", "seconds", "times as fast"], *rows]

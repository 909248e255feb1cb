"""Generates projects of real compiler output, and knows what a right link of each looks like."""

import itertools
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from elftools.common.exceptions import ELFError

import sources
from rewrite import Template, file_id, for_lld, placeholder
from toolchain import compiler
from toolchain.elf import Elf

TEMPLATES = 4
KERNELS = range(sources.OWN_KERNELS)
LDS_SIZES = [64 << n for n in range(7)]
OURS, FOR_LLD = "objects", "for-lld"


@dataclass
class Workload:
    """`folder` has one folder of objects for us and one for ld.lld, with the same `files`."""

    name: str
    folder: Path
    files: list[str] = field(default_factory=list)
    kernel_count: int | None = None
    lds_sizes: dict[str, int] = field(default_factory=dict)
    # For some kernels, all the LDS variables that they reach.
    reached: dict[str, list[str]] = field(default_factory=dict)

    def add(self, versions: Sequence[bytes | bytearray], suffix: str = ".o") -> None:
        self.files.append(f"{file_id(len(self.files))}{suffix}")
        for place, data in zip((OURS, FOR_LLD), versions, strict=True):
            (self.folder / place).mkdir(parents=True, exist_ok=True)
            (self.folder / place / self.files[-1]).write_bytes(data)

    def add_object(self, path: Path) -> None:
        self.add([path.read_bytes(), for_lld(path)])

    def compile(self, source: str, flags: Sequence[str] = ()) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "template.hip"
        path.write_text(source)
        module = compiler.to_bitcode(path, flags=[*compiler.WITHOUT_ROCM, *flags])
        return compiler.generate(module, module.with_suffix(".o"))

    def check(self, output: Path) -> None:
        """Each kernel is there once, and its variables lie apart and end at its LDS size."""
        linked = Elf(output)
        (note,) = linked.metadata_notes
        assert len(note["amdhsa.kernels"]) == len(linked.kernels) == (self.kernel_count or len(linked.kernels))
        assert all(it.lds == it.metadata[".group_segment_fixed_size"] for it in linked.kernels.values())
        for kernel, variables in self.reached.items():
            end = 0
            for address, size in sorted((linked.symbols[it].value, self.lds_sizes[it]) for it in variables):
                assert address >= end, f"two variables of {kernel} overlap"
                end = address + size
            assert linked.kernels[kernel].lds == end, f"{kernel} has the wrong LDS size"


def other_files(rng: random.Random, file: int, count: int, wanted: int) -> list[str]:
    return [file_id((file + step) % count) for step in rng.sample(range(1, count), wanted)]


def ordinary(folder: Path, count: int, debug: bool = False, helpers: int = 2) -> Workload:
    """Each kernel has an LDS array, and calls up to three helpers in random other files, which have one each."""
    kernel_count = count * sources.OWN_KERNELS + sources.TEMPLATE_KERNELS
    workload = Workload(f"{count:,} files" + " with -g" * debug, folder, kernel_count=kernel_count)
    rng = random.Random(0)
    templates, calls = [], itertools.cycle(range(4))
    for _ in range(TEMPLATES):
        numbers = iter(range(1, 100))
        # For each call, the placeholder of the other file and the number of the helper there.
        slots = [[(next(numbers), rng.randrange(helpers)) for _ in range(next(calls))] for _ in KERNELS]
        callees = [[f"{placeholder(slot)}{helper}" for slot, helper in row] for row in slots]
        source = sources.ordinary(placeholder(0), callees, helpers)
        templates.append((Template(workload.compile(source, ["-g"] * debug)), slots))

    for file in range(count):
        (template, slots), own = templates[file % TEMPLATES], file_id(file)
        ids, names = {0: own}, [f"helper_tile_{own}{n}" for n in range(helpers)]
        for n, row in enumerate(slots):
            ids |= zip((slot for slot, _ in row), other_files(rng, file, count, len(row)), strict=True)
            names.append(f"kernel_tile_{own}{n}")
            workload.reached[f"kernel_{own}{n}"] = [names[-1], *(f"helper_tile_{ids[slot]}{n}" for slot, n in row)]
        workload.lds_sizes |= {name: rng.choice(LDS_SIZES) for name in names}
        workload.add(template.clone(ids, workload.lds_sizes))
    return workload


def deep(folder: Path, count: int) -> Workload:
    workload = Workload(f"call chain through {count:,} files", folder, kernel_count=count * sources.OWN_KERNELS)
    middle, last = (Template(workload.compile(sources.deep(placeholder(0), it))) for it in (placeholder(1), None))
    workload.lds_sizes = {f"tile_{file_id(file)}": 16 for file in range(count)}
    for file in range(count):
        workload.add((middle if file + 1 < count else last).clone({0: file_id(file), 1: file_id(file + 1)}, {}))
        if file % 100 == 0:
            workload.reached[f"kernel_{file_id(file)}0"] = list(workload.lds_sizes)[file:]
    return workload


def collective(folder: Path, count: int) -> Workload:
    workload = Workload(f"one kernel, table of {count * 16:,}", folder, kernel_count=1)
    workload.lds_sizes, workload.reached = {"block": 32768}, {"dispatch": ["block"]}
    workload.add_object(workload.compile(sources.collective_kernel([file_id(it) for it in range(count)])))
    member = Template(workload.compile(sources.collective_member(placeholder(0))))
    for file in range(count):
        workload.add(member.clone({0: file_id(file)}, {}))
    return workload


def from_objects(folder: Path, objects: Iterable[Path]) -> Workload:
    workload = Workload("your objects", folder)
    for path in objects:
        try:
            workload.add_object(path)
        except ELFError as error:
            raise RuntimeError(f"{path} is not an object ({error}); unpack archives, and compile bitcode") from None
    return workload


def one_small_kernel(folder: Path) -> Path:
    """What a JIT links: one finished object. Returns a folder that holds nothing else."""
    objects, source = folder / "objects", folder / "saxpy.hip"
    objects.mkdir(parents=True)
    source.write_text(
        "__global__ void saxpy(float a, float *x, float *y) { y[thread_index()] += a * x[thread_index()]; }"
    )
    compiler.generate(compiler.to_bitcode(source), objects / "saxpy.o", whole_program=True)
    return objects

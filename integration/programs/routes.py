"""Builds one generated program by each route, and compares what it computes with the host's answer."""

import json
import re
import struct
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

from interpreter import Device
from toolchain import compiler
from toolchain.instructions import Code
from toolchain.project import Project
from toolchain.tools import AMD_LIBLLVMS, CLANG, DRIVER_OPTIONS, LIBLLVMS
from wild_amdgpu_check import host
from wild_amdgpu_check.generate import DYNAMIC_STACK_BYTES, GROUP_SIZE, KERNELS, generate

from .cost import Cost

GPUS = ["gfx942", "gfx1100"]


def launch(code_object: Path, argument: int, dynamic_lds: int) -> list[tuple[list[int], Cost]]:
    """Each kernel's answer and cost."""
    device, results = Device(code_object), []
    for kernel in KERNELS:
        out = device.allocate(bytes(4 * GROUP_SIZE))
        device.executed.clear()
        device.launch(kernel, [out, argument], 1, GROUP_SIZE, dynamic_lds, DYNAMIC_STACK_BYTES)
        answer = list(struct.unpack(f"<{GROUP_SIZE}I", device.view(out, 4 * GROUP_SIZE)))
        results.append((answer, Cost.of(device, kernel)))
    return results


class Case:
    def __init__(self, seed: int, project: Project) -> None:
        self.project, self.gpu = project, GPUS[seed % 2]
        self.program = generate(seed)
        self.options = [*DRIVER_OPTIONS, f"-plugin-opt=mcpu={self.gpu}"]
        self.modules, self.objects = cache(self._modules), cache(self._objects)

    def _modules(self, version: int) -> list[Path]:
        files = enumerate(zip(self.program.files, self.program.levels, strict=True))
        return [self.project.bitcode(f"{version}-{n}", text, self.gpu, [level], version) for n, (text, level) in files]

    def _objects(self, version: int) -> list[Path]:
        if version == 23:
            return [compiler.generate_with_23(it, it.with_suffix(".o"), self.gpu) for it in self.modules(23)]
        return [compiler.generate(it, it.with_suffix(".o"), self.gpu) for it in self.modules(22)]

    @cached_property
    def expected(self) -> list[list[int]]:
        return host.answers(self.program, self.project.folder, CLANG)

    def interpret(self, code_object: Path) -> list[list[int]]:
        return [answer for answer, _ in self.launch(code_object)]

    def launch(self, code_object: Path) -> list[tuple[list[int], Cost]]:
        return launch(code_object, self.program.argument, self.program.dynamic_lds)

    def outcome(self, route: str) -> str:
        """`RIGHT`, or what is wrong with a route's kernels."""
        results = self.launch(ROUTES[route](self))
        if [answer for answer, _ in results] != self.expected:
            return "wrong answer"
        if route in COMPARED_WITH_LTO:
            return self._beside_lto(COMPARED_WITH_LTO[route], [cost for _, cost in results])
        return RIGHT

    def open_kernels(self, version: int) -> set[str]:
        """Those that a default link opens."""
        report = self.project.folder / "report.json"
        self.link(f"--llvm={LIBLLVMS[version]}", f"--kernel-report={report}", *self.modules(version))
        return {kernel["name"] for kernel in json.loads(report.read_text())["kernels"] if kernel["open_reason"]}

    def _beside_lto(self, version: int, costs: list[Cost]) -> str:
        """No kernel costs more than LTO's. If one unit has all the code, they have its very instructions.

        Otherwise even a closed kernel can differ in its LDS addresses, which LLVM lays out for a whole unit.
        """
        reference = self.under_lto(version)
        llvm, modules = f"--llvm={LIBLLVMS[version]}", self.modules(version)
        totals = self.project.attempt(*self.options, llvm, "--why-recompiled", *modules).stdout.splitlines()[-1]
        # Global variables have a unit of their own.
        is_one_unit = sum(map(int, re.findall(r"\d+", totals))) <= 2
        different = Code(self.project.output).kernels_that_differ(Code(reference))
        for kernel, ours, (_, theirs) in zip(KERNELS, costs, self.launch(reference), strict=True):
            if kernel in different and is_one_unit:
                return f"one unit but not LTO's: {kernel} has {ours}, against {theirs}"
            if ours.is_worse_than(theirs):
                return f"worse than LTO: {kernel} has {ours}, against {theirs}"
        return RIGHT

    def under_lto(self, version: int) -> Path:
        if version == 22:
            return self.project.lto(*self.options, *self.modules(22)).path
        # No ld.lld 23 can be installed. This route joins the modules as LTO does, with none of our cutting.
        return self.link(_LLVM_23, "--split=none", *self.modules(23)).rename(self.project.folder / "whole.hsaco")

    def link(self, *arguments: str | Path) -> Path:
        """Warnings and notes are allowed, since recursion and merged units have them."""
        finished = self.project.attempt(*self.options, *arguments)
        assert finished.returncode == 0, finished.stderr
        return self.project.output


def _bitcode(library: Path, clang: int, *options: str) -> Callable[[Case], Path]:
    return lambda case: case.link(f"--llvm={library}", *options, *case.modules(clang))


def _archived(case: Case, files: list[Path], *options: str) -> Path:
    return case.link(*options, files[0], case.project.archive(f"lib{files[0].name}.a", *files[1:]))


def _prelinked(case: Case, files: list[Path], *options: str) -> Path:
    part = case.project.prelink("part.o", *options, f"-plugin-opt=mcpu={case.gpu}", *files[:2])
    return case.link(*options, part, *files[2:])


_LLVM_23 = f"--llvm={LIBLLVMS[23]}"
# Each library, with the clang whose bitcode it gets.
_LIBRARIES = {str(version): (path, version) for version, path in LIBLLVMS.items()}
_LIBRARIES |= {f"amd-{release}": (path, 17) for release, path in AMD_LIBLLVMS.items()}
RIGHT = "right"
CONTROL = "ld.lld"
COMPARED_WITH_LTO = {"bitcode-22": 22, "bitcode-23": 23}
ROUTES: dict[str, Callable[[Case], Path]] = {
    CONTROL: lambda case: case.under_lto(22),
    "objects-23": lambda case: case.link(*case.objects(23)),
    "objects-24": lambda case: case.link(*case.objects(24)),
    "objects-archive": lambda case: _archived(case, case.objects(24)),
    "objects-r": lambda case: _prelinked(case, case.objects(24)),
    "objects-gc": lambda case: case.link("--gc-sections", *case.objects(24)),
    **{f"bitcode-{name}": _bitcode(*it) for name, it in _LIBRARIES.items()},
    **{f"bitcode-{name}-cut": _bitcode(*it, "--cut-everywhere") for name, it in _LIBRARIES.items()},
    "bitcode-22-none": _bitcode(LIBLLVMS[22], 22, "--imports=none"),
    "bitcode-23-none": _bitcode(LIBLLVMS[23], 23, "--imports=none"),
    "bitcode-22-r": lambda case: _prelinked(case, case.modules(22), f"--llvm={LIBLLVMS[22]}"),
    "bitcode-archive-gc": lambda case: _archived(case, case.modules(22), "--gc-sections"),
    "bitcode-23-r": lambda case: _prelinked(case, case.modules(23), _LLVM_23),
    "bitcode-and-objects": lambda case: case.link(_LLVM_23, *case.modules(23)[::2], *case.objects(23)[1::2]),
}

"""Builds OpenMP programs in C, C++ and Fortran through the drivers of clang 22 and flang 22."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from .tools import CLANG, CLANGS, LINKER, LLVM, ROOT, attempt, run

FLANG = LLVM / "flang"
LIBRARIES_19 = CLANGS[19].parents[1] / "lib"
# The linker wrapper looks for its tools there.
ENVIRONMENT_PATH = f"{LLVM}{os.pathsep}{os.environ['PATH']}"


@cache
def _shared_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="openmp-")


def runtime_19(gpu: str) -> Path:
    return LIBRARIES_19 / f"libomptarget-amdgpu-{gpu}.bc"


@cache
def runtime_22(gpu: str) -> Path:
    """Debian has a device runtime only for LLVM 19. This is that one, with the entry points that have changed."""
    text = run(LLVM / "llvm-dis", runtime_19(gpu), "-o", "-")
    changes = [
        (r"(define .*)@__kmpc_parallel_51\((.*%8)\)", r"\1@__kmpc_parallel_60(\2, i32 %is_strict)"),
        (r"(define .*@__kmpc_\w+_static_loop_4u\(.*%\d)\)", r"\1, i8 %has_one_iteration)"),
        # A loop's length was passed as its last index.
        (r"(%has_one_iteration\).*\n  %\d+ = add i32 %3), 1", r"\1, 0"),
        (r"(@__oclc_ABI_version =) external .*", r"\1 weak_odr hidden addrspace(4) constant i32 600"),
        # The C library has these. Without optimisation, the runtime's assertions need them.
        (r"(@stdout =) external .*", r"\1 internal addrspace(1) global ptr null"),
        (r"declare (i32 @rpc_fprintf)\(.*", r"define internal \1(ptr, ptr, ptr, i64) { ret i32 0 }"),
    ]
    for pattern, replacement in changes:
        text, count = re.subn(pattern, replacement, text)
        assert count, pattern
    path = Path(_shared_folder().name) / f"runtime-{gpu}.bc"
    run(LLVM / "llvm-as", "-o", path, input=text)
    return path


@cache
def host_libraries() -> list[str]:
    """The options that link a host program with the interpreter's stand-in for libomptarget."""
    folder = _shared_folder().name
    run(CLANG, "-shared", "-fPIC", ROOT / "integration/interpreter/libomptarget.c", "-o", f"{folder}/libomptarget.so")
    Path(folder, "libomp.so").symlink_to(LIBRARIES_19 / "libomp.so.5")
    return [f"-L{folder}", f"-Wl,-rpath,{folder}:{LIBRARIES_19}"]


def compiler_for(source: Path, version: int = 22) -> list[str | Path]:
    if source.suffix == ".f90":
        return [FLANG]
    return [CLANGS[version], "-w", *["--driver-mode=g++"] * (source.suffix == ".cpp")]


def offloading(gpu: str) -> list[str]:
    return ["-fopenmp", f"--offload-arch={gpu}", "-nogpulib"]


def device_bitcode(source: Path, gpu: str, flags: Sequence[str] = ("-O2",), version: int = 22) -> Path:
    output = source.with_suffix(f".{version}.bc")
    options = [*offloading(gpu), *flags, "--offload-device-only", "-emit-llvm", "-c"]
    run(*compiler_for(source, version), *options, source.name, "-o", output, cwd=source.parent)
    return output


class Program:
    """Source files in one folder, in an order in which Fortran's modules can be compiled."""

    def __init__(self, sources: Sequence[Path], gpu: str = "gfx942", flags: Sequence[str] = ("-O2",)) -> None:
        self.sources, self.gpu, self.flags = sources, gpu, flags
        self.folder = sources[0].parent
        self.executable = self.folder / "program"
        self.driver = compiler_for(sources[-1])
        for source in sources:
            self.compile(source)

    def compile(self, source: Path) -> None:
        command = [*compiler_for(source), *offloading(self.gpu), *self.flags, "-c", source.name]
        run(*command, cwd=self.folder, env=os.environ | {"PATH": ENVIRONMENT_PATH})

    def link(self, *options: str, by_us: bool = True) -> subprocess.CompletedProcess[str]:
        """`options` are for the device link."""
        command: list[str | Path] = [LINKER, *options, "--run"] if by_us else []
        command += [*self.driver, *offloading(self.gpu), *self.flags, *host_libraries()]
        command += [f"{source.stem}.o" for source in self.sources]
        command += ["-Xoffload-linker", runtime_22(self.gpu), "-o", self.executable]
        finished = attempt(*command, cwd=self.folder, env=os.environ | {"PATH": ENVIRONMENT_PATH})
        assert finished.returncode == 0, finished.stderr
        return finished

    def code_object(self, name: str = "device.so") -> Path:
        """Takes it out of the executable."""
        path = self.folder / name
        run(LLVM / "llvm-objcopy", "-Obinary", "--only-section=.llvm.offloading", self.executable, path)
        packed = path.read_bytes()
        path.write_bytes(packed[packed.index(b"\x7fELF") :])
        return path

    def answer_without_openmp(self) -> str:
        """What the program prints when the compiler ignores its directives."""
        folder = self.folder / "serial"
        folder.mkdir(exist_ok=True)
        run(*self.driver, *self.sources, "-o", "program", cwd=folder)
        return run(folder / "program")

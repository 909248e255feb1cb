"""Clang turns HIP into bitcode, and LLVM 24 turns bitcode, IR or assembly into objects."""

import sys
from collections.abc import Sequence
from pathlib import Path

from .tools import CLANGS, EXAMPLES, LLC, run

DEFAULT_GPU = "gfx942"
WITHOUT_ROCM: list[str | Path] = ["-nogpuinc", "-nogpulib", "-include", EXAMPLES / "mini_hip.h"]


def to_bitcode(
    source: Path, gpu: str = DEFAULT_GPU, flags: Sequence[str | Path] = WITHOUT_ROCM, version: int = 22
) -> Path:
    """Runs in the source's folder, so that no output names that folder."""
    output = source.with_suffix(".bc")
    device_only = ["-x", "hip", "--offload-device-only", f"--offload-arch={gpu}", "--no-gpu-bundle-output"]
    options: list[str | Path] = [*device_only, "-fgpu-rdc", "-O2", "-fdebug-compilation-dir=."]
    # Clang 17's bitcode stands in for that of ROCm's compilers, which default to this version.
    options += ["-mcode-object-version=5"] * (version == 17) + list(flags)
    run(CLANGS[version], *options, "-emit-llvm", "-c", source.name, "-o", output.name, cwd=source.parent)
    return output


def generate(
    module: Path, output: Path, gpu: str = DEFAULT_GPU, *, features: str = "", whole_program: bool = False
) -> Path:
    """Writes assembly if the output's name ends in .s, and otherwise an object."""
    options = [f"-mcpu={gpu}", "-filetype=" + ("asm" if output.suffix == ".s" else "obj")]
    options += [f"-mattr={features}"] if features else []
    options += [] if whole_program else ["-amdgpu-enable-object-linking"]
    run(sys.executable, "-S", LLC, *options, module, "-o", output)
    return output


def generate_with_23(module: Path, output: Path, gpu: str = DEFAULT_GPU, *, whole_program: bool = False) -> Path:
    """An object from the first LLVM that has object linking."""
    target = ["--target=amdgcn-amd-amdhsa", f"-mcpu={gpu}", "-nogpulib"]
    backend_only = ["-O2", "-Xclang", "-disable-llvm-passes"]
    backend_only += [] if whole_program else ["-mllvm", "-amdgpu-enable-object-linking"]
    run(CLANGS[23], *target, *backend_only, "-c", module, "-o", output)
    return output

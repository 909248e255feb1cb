"""A scratch folder in which a test compiles and links. Every link is also checked by AMD's readers."""

import json
import subprocess
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import comgr, compiler
from .compiler import DEFAULT_GPU, WITHOUT_ROCM
from .elf import Elf
from .loader import Loaded
from .tools import LINKER, LLD_22, LLVM, attempt, run

# The GPUs in these tests that ROCr 6.3.3 knows, with their e_flags.
LOADABLE_GPUS = {
    "gfx900": 0x2C,
    "gfx908": 0x30,
    "gfx1030": 0x36,
    "gfx90a": 0x3F,
    "gfx1100": 0x41,
    "gfx1200": 0x48,
    "gfx942": 0x4C,
}


class Linked(Elf):
    def __init__(self, path: Path, printed: str = "", warnings: str = "", loads: bool = True) -> None:
        """With `loads` false, the caller expects a GPU for which AMD's loader is not tried."""
        super().__init__(path)
        self.printed = printed
        self.warnings = warnings
        self._check(loads)

    @classmethod
    def inside(cls, program: Path, gpu: str = DEFAULT_GPU) -> "Linked":
        """The code object that a host program carries."""
        bundle, path = program.with_suffix(".bundle"), program.with_suffix(".hsaco")
        run(LLVM / "llvm-objcopy", "-Obinary", "--only-section=.hip_fatbin", program, bundle)
        choice = ["--type=o", f"--targets=hipv4-amdgcn-amd-amdhsa--{gpu}"]
        run(LLVM / "clang-offload-bundler", "--unbundle", *choice, f"--input={bundle}", f"--output={path}")
        return cls(path)

    @property
    def is_ours(self) -> bool:
        return b"wild-amdgpu" in self.sections[self.section_names.index(".comment")].data()

    @property
    def lds_sizes(self) -> dict[str, int]:
        return {name: kernel.lds for name, kernel in self.kernels.items()}

    def _check(self, loads: bool) -> None:
        """The hardware reads the descriptor and HIP reads the note, so the two have to agree."""
        assert len(self.metadata_notes) <= 1
        assert not {".amdgpu.info", ".amdgpu.strtab"} & set(self.section_names)
        if not self.metadata_notes:
            return
        seen_by_hip = [
            (it[".name"], int(it[".group_segment_fixed_size"]), int(it[".private_segment_fixed_size"]))
            for it in comgr.read_metadata(self.data)["amdhsa.kernels"]
        ]
        assert seen_by_hip == [(name, kernel.lds, kernel.scratch) for name, kernel in self.kernels.items()]
        for kernel in self.kernels.values():
            # Code object v4 has no such key, although LLVM may set the descriptor's bit.
            is_v4 = self.file["e_ident"]["EI_ABIVERSION"] == 2
            assert is_v4 or kernel.metadata.get(".uses_dynamic_stack", False) == kernel.dynamic_stack

        if self.file["e_type"] != "ET_DYN":
            return
        is_known = self.file["e_flags"] & 0xFF in LOADABLE_GPUS.values()
        assert is_known == loads, "Project.loads has to say whether the loader is tried"
        if loads:
            self.loaded = Loaded(self.data)
            for name, loaded in self.loaded.kernels.items():
                kernel = self.kernels[name]
                assert (loaded.lds, loaded.scratch) == (kernel.lds, kernel.scratch)
                assert loaded.code_address == self.symbols[name].value
            exported = {name for name in self.kernels if f"{name}.kd" in self.dynamic_symbols}
            assert exported <= set(self.loaded.kernels)


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = folder / "out.hsaco"
        # A test for a GPU that AMD's loader doesn't know has to say so here.
        self.loads = True

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(textwrap.dedent(text))
        return path

    def bitcode(
        self, name: str, source: str, gpu: str = DEFAULT_GPU, flags: Sequence[str] = (), version: int = 22
    ) -> Path:
        return compiler.to_bitcode(self.write(f"{name}.hip", source), gpu, [*WITHOUT_ROCM, *flags], version)

    def module(self, name: str, source: str) -> Path:
        """Bitcode from IR."""
        run(LLVM / "llvm-as", self.write(f"{name}.ll", source))
        return self.folder / f"{name}.bc"

    def hip(self, name: str, source: str, gpu: str = DEFAULT_GPU, flags: Sequence[str] = (), **options: Any) -> Path:
        module = self.bitcode(name, source, gpu, flags)
        return compiler.generate(module, module.with_suffix(".o"), gpu, **options)

    def ir(self, name: str, source: str, gpu: str = DEFAULT_GPU, **options: Any) -> Path:
        return compiler.generate(self.write(f"{name}.ll", source), self.folder / f"{name}.o", gpu, **options)

    def assembly(self, name: str, source: str, gpu: str = DEFAULT_GPU, **options: Any) -> Path:
        return compiler.generate(self.write(f"{name}.s", source), self.folder / f"{name}.o", gpu, **options)

    def archive(self, name: str, *members: Path) -> Path:
        run(LLVM / "llvm-ar", "rc", name, *members, cwd=self.folder)
        return self.folder / name

    def attempt(self, *arguments: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
        """Files are named as a user in this folder would name them."""
        is_here = [isinstance(it, Path) and it.parent == self.folder for it in arguments]
        short = [Path(it).name if here else it for it, here in zip(arguments, is_here, strict=True)]
        return attempt(LINKER, "-o", self.output.name, *short, cwd=self.folder, **options)

    def link(self, *arguments: str | Path, shared: bool = True, warns: bool = False, **options: Any) -> Linked:
        finished = self.attempt(*(["-shared"] if shared else []), *arguments, **options)
        assert finished.returncode == 0, finished.stderr
        assert bool(finished.stderr) == warns, finished.stderr or "there was no warning"
        return Linked(self.output, finished.stdout, finished.stderr, self.loads)

    def lto(self, *arguments: str | Path) -> Elf:
        """What ld.lld makes of the same arguments."""
        run(*LLD_22, "-shared", *arguments, "-o", "lto.hsaco", cwd=self.folder)
        return Elf(self.folder / "lto.hsaco")

    def prelink(self, name: str, *arguments: str | Path) -> Path:
        finished = self.attempt("-r", *arguments, "-o", name)
        assert (finished.returncode, finished.stderr) == (0, "")
        return self.folder / name

    def error(self, *arguments: str | Path, **options: Any) -> str:
        """The messages of a link that has to fail, and leave the output as it was."""
        self.output.write_text("previous")
        finished = self.attempt("-shared", *arguments, **options)
        assert finished.returncode == 1, finished.stderr
        assert self.output.read_text() == "previous"
        assert "wild-amdgpu: error: " in finished.stderr and "internal error" not in finished.stderr
        return finished.stderr

    def report(self, *arguments: str | Path, warns: bool = False) -> dict[str, dict[str, Any]]:
        """The kernels of the JSON report, by name."""
        self.link(*arguments, "--kernel-report=report.json", warns=warns)
        return {it["name"]: it for it in json.loads((self.folder / "report.json").read_text())["kernels"]}

"""Where the programs are that `integration/install-tools` installs."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "integration/examples"
LINKER = Path(os.environ.get("WILD_AMDGPU", ROOT / "target/release/wild-amdgpu")).resolve()
LLC = ROOT / "integration/toolchain/triton_llc.py"

LLVM = Path("/usr/lib/llvm-22/bin")
CLANG = LLVM / "clang"
CLANGS = {
    17: ROOT / ".tools/llvm17/bin/clang-17",
    19: Path("/usr/lib/llvm-19/bin/clang"),
    22: CLANG,
    23: ROOT / ".tools/llvm23/bin/clang-23",
}
LIBLLVMS = {
    19: Path("/usr/lib/x86_64-linux-gnu/libLLVM.so.19.1"),
    22: Path("/usr/lib/x86_64-linux-gnu/libLLVM.so.22.1"),
    23: ROOT / ".tools/llvm23/lib/libLLVM.so.23.1",
}
# By ROCm release: the folder into which AMD's Python package is installed, and the library there.
AMD_WHEELS = {it: ROOT / f".tools/amd-{it}" for it in ("6.2", "6.4", "7.0", "7.2")}
AMD_LIBLLVMS = {release: folder / "rocm/llvm/librocmllvm.so" for release, folder in AMD_WHEELS.items()}
AMD_WHEELS["10.0"] = ROOT / ".tools/amd-10.0"
AMD_LIBLLVMS["10.0"] = AMD_WHEELS["10.0"] / "rocm/bindings/llvm/libLLVM.so"
ROCM_LIBRARIES = ROOT / ".tools/conda/lib"
HIPCC = ROOT / ".tools/hipcc/usr/bin/hipcc"
RUST_SOURCE = ROOT / ".tools/rust-src/lib/rustlib/src/rust/library"

_PACKAGES = Path(sysconfig.get_path("purelib"))
TRITON_LIBRARIES = _PACKAGES / "triton/backends/amd/lib"
HIP_HEADERS = _PACKAGES / "triton/backends/amd/include"
LLD_22: list[str | Path] = [LLVM / "ld.lld"]
LLD_24: list[str | Path] = [_PACKAGES / "iree/compiler/_mlir_libs/iree-lld", "-flavor", "gnu"]

# As clang's HIP driver passes them, apart from the GPU and the optimisation level.
DRIVER_OPTIONS = ["-m", "elf64_amdgpu", "--no-undefined", "-shared", "-plugin-opt=-amdgpu-internalize-symbols"]
DRIVER_OPTIONS += ["--lto-partitions=8"]

os.environ["TRITON_LIB"] = str(TRITON_LIBRARIES / "libtriton_amd_codegen.so")


def attempt(*command: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def run(*command: str | Path, **options: Any) -> str:
    """Returns the standard output of a command that has to succeed."""
    finished = attempt(*command, **options)
    if finished.returncode != 0:
        shown = " ".join(map(str, command))[:2000]
        raise RuntimeError(f"{shown}\nended with {finished.returncode}:\n{finished.stdout}{finished.stderr}")
    return finished.stdout

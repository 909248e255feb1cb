"""Compiles real HIP code, with HIP's own headers and AMD's device libraries."""

from collections.abc import Sequence
from pathlib import Path

from . import compiler, rocm
from .tools import ROOT

GGML = ROOT / ".tools/ggml"
# Debian's rocPRIM goes with its HIP 5.2, which expects what clang 22 and today's device libraries no longer have.
# ggml also uses a function that this HIP lacks.
_OLD_HIP_PRELUDE = """
#define __HIP_PLATFORM_AMD__
#define __AMDGCN_WAVEFRONT_SIZE 64
#define __llvm_amdgcn_rcp_f16(x) ((_Float16)1 / (x))
#define __llvm_amdgcn_rcp_2f16(x) (_Float16_2{1, 1} / (_Float16_2)(x))
#define __hmax(a, b) __float2half(fmaxf(__half2float(a), __half2float(b)))
extern "C" inline __attribute__((device, always_inline)) void __atomic_work_item_fence(unsigned, unsigned, unsigned) {
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup");
}
"""
# No kernel of ggml uses BLAS, but its common header names these.
_BLAS_STATUSES = "SUCCESS NOT_INITIALIZED ALLOC_FAILED INVALID_VALUE ARCH_MISMATCH MAPPING_ERROR EXECUTION_FAILED"
_BLAS_STATUSES += " INTERNAL_ERROR NOT_SUPPORTED"
_HIPBLAS = f"""
typedef void *hipblasHandle_t;
enum hipblasStatus_t {{ {", ".join(f"HIPBLAS_STATUS_{status}" for status in _BLAS_STATUSES.split())} }};
hipblasStatus_t hipblasCreate(hipblasHandle_t *), hipblasDestroy(hipblasHandle_t);
"""


def debians_hip(root: Path) -> list[str]:
    """Returns the flags that make clang use Debian's headers, for a GPU with waves of 64."""
    files = {
        "share/hip/version": "HIP_VERSION_MAJOR=5\nHIP_VERSION_MINOR=2\nHIP_VERSION_PATCH=0\n",
        "include/prelude.h": _OLD_HIP_PRELUDE,
        "include/hipblas/hipblas.h": _HIPBLAS,
        "include/rocblas/rocblas.h": "",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "amdgcn").symlink_to(rocm.LIBRARIES / "amdgcn")
    return [f"--rocm-path={root}", "-isystem", str(root / "include"), "-include", "prelude.h", "-std=gnu++17", "-w"]


def ggml_flags(folder: Path, root: Path = GGML) -> list[str]:
    """What the sources below `root` need. HIP is set up in `folder`."""
    macros = ["-DGGML_USE_CUDA", "-DGGML_USE_HIP", "-DGGML_CUDA_DMMV_X=32", "-DGGML_CUDA_MMV_Y=1"]
    return [*debians_hip(folder / "hip"), *macros, f"-I{root}/include", f"-I{root}/src", f"-I{root}/src/ggml-cuda"]


def ggml(folder: Path, names: Sequence[str], gpu: str, flags: Sequence[str]) -> list[Path]:
    """Bitcode of some of llama.cpp's kernels. `names` are those of its .cu files."""
    sources = GGML / "src/ggml-cuda"
    options = [*ggml_flags(folder), *flags]
    modules = []
    for name in names:
        copy = folder / f"{name}.cu"
        copy.write_bytes((sources / copy.name).read_bytes())
        modules.append(compiler.to_bitcode(copy, gpu, options))
    return modules

"""Puts a ROCm tree together from Triton's HIP headers and conda-forge's libraries."""

from pathlib import Path

from .tools import HIP_HEADERS, ROOT

LIBRARIES = ROOT / ".tools/rocm/lib"
FILES = {
    "share/hip/version": "HIP_VERSION_MAJOR=7\nHIP_VERSION_MINOR=1\nHIP_VERSION_PATCH=0\n",
    "lib/cmake/hip-lang/hip-lang-config.cmake": """
        add_library(hip-lang::device INTERFACE IMPORTED)
        set_property(TARGET hip-lang::device PROPERTY INTERFACE_LINK_OPTIONS --hip-link)
        set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)
    """,
}


def assemble(root: Path) -> list[str]:
    """Returns the flags that make clang use it."""
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)
    (root / "include").symlink_to(HIP_HEADERS)
    (root / "amdgcn").symlink_to(LIBRARIES / "amdgcn")
    return [f"--rocm-path={root}", "-isystem", str(root / "include")]

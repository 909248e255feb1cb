"""AMD's device libraries, from Triton's wheel, and the constants that they expect a build to supply."""

from pathlib import Path

from .tools import LLVM, TRITON_LIBRARIES, run

OCML, OCKL = TRITON_LIBRARIES / "ocml.bc", TRITON_LIBRARIES / "ockl.bc"


def controls(isa_version: int, linkage: str) -> str:
    """In IR, for wave64."""
    values = {
        "ISA_version": f"i32 {isa_version}",
        "ABI_version": "i32 600",
        "wavefrontsize64": "i8 1",
        "wavefrontsize_log2": "i32 6",
        "unsafe_math_opt": "i8 0",
        "finite_only_opt": "i8 0",
        "correctly_rounded_sqrt32": "i8 1",
    }
    lines = (f"@__oclc_{name} = {linkage} hidden addrspace(4) constant {value}\n" for name, value in values.items())
    return 'target triple = "amdgcn-amd-amdhsa"\n' + "".join(lines)


def with_every_function_kept(library: Path) -> str:
    """In IR, with the functions made weak. They come `linkonce`, which a compiler drops if nothing calls them."""
    return run(LLVM / "llvm-dis", library, "-o", "-").replace("\ndefine linkonce_odr ", "\ndefine weak_odr ")

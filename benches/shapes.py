"""Programs of bitcode, each of which defeats one simple way to cut a program into units."""

from collections.abc import Callable
from pathlib import Path

from rewrite import file_id, placeholder
from toolchain import compiler
from toolchain.tools import LLVM, run

FILES = 40


def _work(seed: int, loops: int) -> str:
    # LLVM 23 would unroll these loops and LLVM 22 would not, which would drown what is being compared.
    loop = '_Pragma("nounroll") for (int i = 0; i < p[{0}]; i++) x = x * p[i + {1}] + (x >> 3) / (p[i] | 1);'
    return " ".join(loop.format(n, seed + n) for n in range(loops))


def _function(name: str, seed: int, loops: int, calls: str = "", attribute: str = "") -> str:
    return f"{attribute} __device__ int {name}(int *p, int x) {{ {_work(seed, loops)} {calls} return x; }}\n"


def _calls(names: list[str]) -> str:
    return " ".join(f"{{ __device__ int {it}(int *, int); x = {it}(p, x); }}" for it in names)


def _kernel(file: int, callees: list[str]) -> str:
    body = f"int x = thread_index(); {_work(file, 8)} {_calls(callees)} p[thread_index()] = x;"
    return f"__global__ void kernel{file}(int *p) {{ {body} }}\n"


def _library() -> list[str]:
    library = ["".join(_function(f"f{file}_{n}", n, 4) for n in range(40)) for file in range(10)]
    return [_kernel(file, [f"f{file % 10}_{file // 10}"]) for file in range(FILES)] + library


def _large_callee() -> list[str]:
    return [_kernel(file, ["large"]) for file in range(FILES)] + [_function("large", 0, 100)]


def _shared() -> list[str]:
    shared = "".join(_function(f"f{n}", n, 4, attribute="__attribute__((noinline))") for n in range(60))
    return [_kernel(file, [f"f{(file * 7 + n) % 60}" for n in range(10)]) for file in range(FILES)] + [shared]


def _one_kernel() -> list[str]:
    callees = [f"f{n}" for n in range(FILES)]
    return [_kernel(0, callees), *(_function(name, n, 3) for n, name in enumerate(callees))]


def _one_file() -> list[str]:
    return ["".join(_kernel(n, []) for n in range(60))]


SHAPES: dict[str, Callable[[], list[str]]] = {
    "a tenth of a library is live": _library,
    "one very large callee": _large_callee,
    "shared noinline functions": _shared,
    "one kernel calls every file": _one_kernel,
    "60 kernels in one file": _one_file,
}


def compile_shape(folder: Path, name: str, flags: list[str]) -> list[Path]:
    folder.mkdir()
    sources = []
    for number, text in enumerate(SHAPES[name]()):
        sources.append(folder / f"{number:02}.hip")
        sources[-1].write_text(text)
    return [compiler.to_bitcode(it, flags=[*compiler.WITHOUT_ROCM, *flags]) for it in sources]


def many_modules(folder: Path, count: int) -> list[Path]:
    """Each has a kernel that calls a function of the next. They are one module under different names."""
    folder.mkdir()
    own, other = placeholder(0), placeholder(1)
    (folder / "template.ll").write_text(f"""
        source_filename = "-"
        declare hidden i32 @f{other}()
        define hidden i32 @f{own}() {{ ret i32 1 }}
        define amdgpu_kernel void @k{own}(ptr addrspace(1) %out) {{
            %value = call i32 @f{other}()
            store i32 %value, ptr addrspace(1) %out
            ret void
        }}
    """)
    # Unlike llvm-as, opt adds the data layout, without which ld.lld refuses a module.
    run(LLVM / "opt", "-mtriple=amdgcn-amd-amdhsa", folder / "template.ll", "-o", folder / "template.bc")
    template, modules = (folder / "template.bc").read_bytes(), [folder / f"{file_id(it)}.bc" for it in range(count)]
    for number, path in enumerate(modules):
        renamed = template.replace(own.encode(), file_id(number).encode())
        path.write_bytes(renamed.replace(other.encode(), file_id((number + 1) % count).encode()))
    return modules

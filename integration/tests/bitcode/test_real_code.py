"""Real code, with HIP's headers and AMD's device libraries, gets the very instructions of LTO."""

import pytest

from toolchain import compiler, real_code, rocm
from toolchain.instructions import Code
from toolchain.tools import DRIVER_OPTIONS, LIBLLVMS

ROCPRIM = """
    #include <hip/hip_runtime.h>
    #include <iostream>
    #include <rocprim/device/{header}.hpp>
    void run(void *storage, size_t &bytes, int *in, int *out, size_t count) {{ rocprim::{call}; }}
"""
ROCPRIM_CALLS = {
    "device_merge_sort": "merge_sort(storage, bytes, in, out, count)",
    "device_scan": "inclusive_scan(storage, bytes, in, out, count, rocprim::plus<int>())",
    "device_reduce": "reduce(storage, bytes, in, out, count, rocprim::maximum<int>())",
}
# Each kernel holds another number of values across a failed assertion. Only a compiler that knows that the call
# never returns leaves them where they are.
ASSERTS = """
    #include <hip/hip_runtime.h>
    #include <cassert>
    #define EACH _Pragma("unroll") for (int i = 0; i < N; i++)
    template <int N> __global__ void gather(float *p, unsigned *index, int n) {
        float held[N];
        EACH held[i] = p[i * n + threadIdx.x];
        for (int round = 0; round < n; round++) {
            unsigned j = index[round * 256 + threadIdx.x];
            assert(j < n);
            EACH held[i] = held[i] * p[j] + 1;
        }
        EACH p[i * n + threadIdx.x] = held[i];
    }
""" + "".join(f"template __global__ void gather<{n}>(float *, unsigned *, int);\n" for n in range(8, 33))
LIST = """
    #include <hip/hip_runtime.h>
    struct Node { Node *next; float value; };
    __device__ Node *push(Node *head, float value) { return new Node{head, value}; }
    __device__ void show(const Node *head) { for (; head; head = head->next) printf("%p: %f\\n", head, head->value); }
"""
USES_LIST = """
    #include <hip/hip_runtime.h>
    struct Node;
    __device__ Node *push(Node *, float);
    __device__ void show(const Node *);
    __global__ void prints(int n) { printf("%d of %s\\n", n, "many"); }
    __global__ void allocates(void **p, int n) { free(p[threadIdx.x]); p[threadIdx.x] = malloc(n); }
    __global__ void both(Node **heads, float x) { show(heads[threadIdx.x] = push(heads[threadIdx.x], sinf(x))); }
    __global__ void neither(float *p) { p[threadIdx.x] = tgammaf(p[threadIdx.x]); }
"""


def ggml(project, gpu):
    return real_code.ggml(project.folder, ["norm", "softmax", "argsort", "cpy"], gpu, ["-O3", "-DNDEBUG"])


def ggml_for_debugging(project, gpu):
    return real_code.ggml(project.folder, ["norm", "rope", "quantize"], gpu, ["-O3", "-g"])


def rocprim(project, gpu):
    flags = [*real_code.debians_hip(project.folder / "hip"), "-O3"]
    sources = {header: ROCPRIM.format(header=header, call=call) for header, call in ROCPRIM_CALLS.items()}
    return [compiler.to_bitcode(project.write(f"{name}.hip", text), gpu, flags) for name, text in sources.items()]


def assert_printf_and_malloc(project, gpu):
    flags = [*rocm.assemble(project.folder / "rocm"), "-O3"]
    sources = {"asserts": ASSERTS, "list": LIST, "uses_list": USES_LIST}
    return [compiler.to_bitcode(project.write(f"{name}.hip", text), gpu, flags) for name, text in sources.items()]


def hidden_arguments(kernel):
    """Those that cost the runtime something. The ones for the launch's geometry are always there to read."""
    kinds = {argument[".value_kind"] for argument in kernel.metadata.get(".args", [])}
    return {kind for kind in kinds if kind.startswith("hidden") and not kind.endswith(("_x", "_y", "_z", "_dims"))}


def assert_same_kernels(ours, theirs):
    assert ours.kernels_that_differ(theirs) == []
    for name, kernel in theirs.elf.kernels.items():
        assert ours.elf.kernels[name].resources == kernel.resources, name


@pytest.mark.parametrize(
    ("build", "gpu", "least_kernels"),
    [(ggml, "gfx90a", 30), (ggml_for_debugging, "gfx942", 15), (rocprim, "gfx90a", 8)]
    + [(assert_printf_and_malloc, "gfx942", 29)],
)
def test_every_kernel_is_ltos(project, build, gpu, least_kernels):
    arguments = [*DRIVER_OPTIONS, f"-plugin-opt=mcpu={gpu}", "-plugin-opt=O3", *build(project, gpu)]

    def link(version, *options):
        # LLVM warns of ggml's loops that it cannot unroll, as it does under ld.lld.
        return Code(project.link("-w", f"--llvm={LIBLLVMS[version]}", *options, *arguments).path)

    lto = Code(project.lto(*arguments).path)
    assert len(lto.elf.kernels) >= least_kernels
    for options in ([], ["--split=kernels"], ["--split=none"]):
        assert_same_kernels(link(22, *options), lto)

    # No ld.lld 23 can be installed. One unit is joined by LLVM itself, and has just given ld.lld 22's kernels.
    assert_same_kernels(link(23), link(23, "--split=none"))

    cut = link(22, "--cut-everywhere").elf.kernels
    for name, kernel in lto.elf.kernels.items():
        assert (cut[name].lds, hidden_arguments(cut[name])) == (kernel.lds, hidden_arguments(kernel)), name


def test_the_comparison_sees_a_change_in_a_callee_but_not_in_the_layout(project):
    def code(factor, before=""):
        source = f"""{before}
            __attribute__((noinline)) __device__ int f(int n) {{ return n * {factor}; }}
            extern "C" __global__ void calls(int *p) {{ *p = f(*p); }}
            extern "C" __global__ void plain(int *p) {{ *p = 1; }}"""
        return Code(project.lto(project.hip("k", source, whole_program=True)).path)

    original = code(1001)
    assert code(1003).kernels_that_differ(original) == ["calls"]
    moved = code(1001, "__attribute__((used)) __device__ int filler(int n) { return 1000 / n; }")
    assert moved.instruction_count > original.instruction_count and moved.kernels_that_differ(original) == []

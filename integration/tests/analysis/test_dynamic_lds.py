"""All of a kernel's `extern __shared__` arrays start where its fixed size ends."""

from toolchain import compiler

MIXED_TYPES = """
    extern __shared__ char as_chars[];
    extern __shared__ double as_doubles[];
    __shared__ char three[3];
    extern "C" __device__ double callee(int i);
    extern "C" __global__ void mixed(double *out, int i) {
      as_chars[i] = three[i]++;
      *out = as_doubles[i] + callee(i);
    }
"""
CALLEE = """
    extern __shared__ short as_shorts[];
    extern "C" __device__ __attribute__((noinline)) double callee(int i) { return as_shorts[i]; }
"""
USES_SMEM = """
    extern __shared__ float smem[];
    extern "C" __global__ void {name}(float *out, int i) {{
      __shared__ float fixed[{count}];
      smem[i] = fixed[i]++;
      __syncthreads();
      *out = smem[i ^ 1] + fixed[i ^ 1];
    }}
"""


def test_arrays_of_different_types_share_the_base_that_llvm_gives_them(project):
    whole = project.link(project.hip("whole", MIXED_TYPES + CALLEE, whole_program=True)).kernels["mixed"].lds
    kernel, callee = project.hip("kernel", MIXED_TYPES), project.hip("callee", CALLEE)
    linked = project.link(kernel, callee)
    assert linked.kernels["mixed"].lds == whole == 8
    assert linked.operands(kernel, "mixed", "as_chars") == {8}
    assert linked.operands(kernel, "mixed", "as_doubles") == {8}
    assert linked.operands(callee, "callee", "as_shorts") == {8}


def test_the_frontier_warns_when_it_splits_them(project):
    objects = project.hip("kernel", MIXED_TYPES), project.hip("callee", CALLEE)
    linked = project.link(*objects, "--lds-layout=frontier", warns=True)
    assert linked.symbols["as_chars"].value == 3
    assert "dynamic LDS array 'as_shorts' starts at 4, but the launch's dynamic bytes start at 8" in linked.warnings


def test_one_name_in_unrelated_kernels_ties_nothing(project):
    large = project.hip("large", USES_SMEM.format(name="large", count=12288))
    small = project.hip("small", USES_SMEM.format(name="small", count=4) + USES_SMEM.format(name="mid", count=64))
    linked = project.link(large, small)
    for source, name, size in [(large, "large", 49152), (small, "small", 16), (small, "mid", 256)]:
        assert (linked.kernels[name].lds, linked.operands(source, name, "smem")) == (size, {size})


def test_an_array_in_a_device_function_ties_its_kernels(project):
    callers = """
        extern "C" __device__ double callee(int);
        extern __shared__ short as_shorts[];
        extern "C" __global__ void large(double *out, int i) { __shared__ int a[99]; *out = callee(a[i]++); }
        extern "C" __global__ void small(double *out, int i) { *out = callee(as_shorts[i]); }
        extern "C" __global__ void apart(double *out, int i) { *out = as_shorts[i]; }
    """
    callers, callee = project.hip("callers", callers), project.hip("callee", CALLEE)
    linked = project.link(callers, callee)
    assert {name: it.lds for name, it in linked.kernels.items()} == {"large": 396, "small": 396, "apart": 0}
    assert linked.operands(callee, "callee", "as_shorts") == {396}
    assert linked.operands(callers, "small", "as_shorts") == {396}
    assert linked.operands(callers, "apart", "as_shorts") == {0}


def test_function_sections_and_a_partial_link_change_nothing(project):
    source = USES_SMEM.format(name="first", count=4) + USES_SMEM.format(name="second", count=64)
    source = source.replace('extern "C" __global__', 'extern "C" inline __attribute__((used)) __global__')
    kernels = compiler.generate(project.bitcode("kernels", source), project.folder / "kernels.o")
    linked = project.link(project.prelink("joined.o", kernels))
    assert [linked.operands(kernels, it, "smem") for it in ("first", "second")] == [{16}, {256}]

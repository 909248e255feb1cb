"""The HIP sources of the generated projects.

A file refers to itself and to other files by ids of one width. In a template those are
placeholders, so that a compiled template can be cloned by rewriting them.
"""

from collections.abc import Sequence

OWN_KERNELS = 6
TEMPLATE_KERNELS = 2

COMMON = """
#define NOINLINE __attribute__((noinline))
typedef float (*Step)(float, const float *);

template <int ROUNDS> __device__ float churn(float x, const float *in) {
#pragma unroll
  for (int round = 0; round < ROUNDS; ++round) x = x * in[round] + __builtin_sqrtf(x + round);
  return x;
}

template <int COUNT> __device__ float exchange(float (&tile)[COUNT], float x) {
  tile[thread_index() % COUNT] = x;
  __syncthreads();
  return tile[(thread_index() + 1) % COUNT];
}
"""

SHARED_BY_ALL_FILES = """
inline NOINLINE __device__ float wave_sum(float x) {
  __shared__ float partial[64];
  return exchange(partial, x) + x;
}

template <int COUNT> __global__ __launch_bounds__(256) void reduce(const float *in, float *out) {
  __shared__ float tile[COUNT];
  out[block_index()] = wave_sum(exchange(tile, churn<3>(in[thread_index()], in)));
}
template __global__ void reduce<128>(const float *, float *);
template __global__ void reduce<256>(const float *, float *);
"""


def _function(name: str, body: str, rounds: int = 4) -> str:
    signature = f'extern "C" NOINLINE __device__ float {name}(float x, const float *in)'
    return f"{signature} {{ x = churn<{rounds}>(x, in); {body}; return x; }}\n"


def _declaration(name: str) -> str:
    return f'extern "C" __device__ float {name}(float, const float *);\n'


def _kernel(name: str, body: str) -> str:
    signature = f'extern "C" __global__ __launch_bounds__(256) void {name}(const float *in, float *out, int n)'
    return f"{signature} {{ float x = churn<3>(in[thread_index()], in); {body}; out[thread_index()] = x; }}\n"


def ordinary(file: str, callees: Sequence[Sequence[str]], helpers: int) -> str:
    """16 functions and 8 kernels. `callees` has, for each kernel of its own, the ids of the helpers that it calls."""
    text = COMMON + SHARED_BY_ALL_FILES + "".join(_declaration(f"helper_{it}") for row in callees for it in row)
    for n in range(13 - helpers):
        text += _function(f"plain_{file}{n:02}", f"x *= plain_{file}{n - 6:02}(x, in)" if n >= 6 else "", rounds=7)
    for n in range(2):
        text += _function(f"step_{file}{n}", "")
    text += f"__device__ Step steps_{file}[] = {{step_{file}0, step_{file}1}};\n"
    for n in range(helpers):
        text += f"__shared__ float helper_tile_{file}{n}[16];\n"
        text += _function(f"helper_{file}{n}", f"x = exchange(helper_tile_{file}{n}, plain_{file}00(x, in))")
    for n, row in enumerate(callees):
        calls = (
            [f"helper_{it}" for it in row] + [f"plain_{file}{n + 7 - helpers:02}"] + [f"steps_{file}[n]"] * (n % 3 == 0)
        )
        body = f"x = exchange(kernel_tile_{file}{n}, x)" + "".join(f"; x = {it}(x, in)" for it in calls)
        text += f"__shared__ float kernel_tile_{file}{n}[16];\n" + _kernel(f"kernel_{file}{n}", body)
    return text


def deep(file: str, following: str | None) -> str:
    """Two links of a chain that goes on in the next file, 14 leaves, and kernels. All use the file's LDS."""
    use = f"x = exchange(tile_{file}, x)"
    text = COMMON + f"__shared__ float tile_{file}[4];\n" + _declaration(f"upper_{following}")
    text += "".join(_function(f"leaf_{file}{n:02}", use) for n in range(14))
    text += _function(f"lower_{file}", use + (f"; x *= upper_{following}(x, in)" if following else ""))
    text += _function(f"upper_{file}", f"{use}; x *= lower_{file}(x, in)")
    body = "x = upper_{0}(leaf_{0}{1:02}(x, in), in)"
    return text + "".join(_kernel(f"kernel_{file}{n}", body.format(file, n)) for n in range(OWN_KERNELS))


def collective_member(file: str) -> str:
    """16 functions that work in the one LDS block."""
    text = COMMON + "extern __shared__ float block[8192];\n"
    return text + "".join(_function(f"op_{file}{n:02}", "x = exchange(block, x)", rounds=20) for n in range(16))


def collective_kernel(files: Sequence[str]) -> str:
    names = [f"op_{file}{n:02}" for file in files for n in range(16)]
    table = f"__device__ Step table[] = {{{', '.join(names)}}};\n"
    return COMMON + "".join(map(_declaration, names)) + table + _kernel("dispatch", "x = table[n](x, in)")

"""Modules that take LLVM a while, for tests that interrupt it."""


def module(project, name, functions):
    """Each function takes a few milliseconds to compile."""
    body = "for (int i = 0; i < p[1]; i++) p[i] = p[i] / p[i + 2] + p[i + 3] % p[{}];"
    callees = (
        f"static __attribute__((noinline)) __device__ void f{n}(int *p) {{ {body.format(n)} }}"
        for n in range(functions)
    )
    calls = (f"f{n}(p);" for n in range(functions))
    return project.bitcode(name, f"{''.join(callees)} __global__ void {name}(int *p) {{ {''.join(calls)} }}")

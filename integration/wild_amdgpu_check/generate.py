"""Writes a seeded HIP program of several files, which also compiles for the host.

Every function takes a work-item's own value `x` and a value `u` that the workgroup shares. Control flow
depends only on `u`, so barriers are safe anywhere. A function holds values in LDS, registers or scratch
across its calls, so a callee that tramples on them changes the answer.

Every fifth program is large: its functions have so much code that the linker cuts it by default. Half of
those reach the largest functions through a table, and the others make no call through a pointer at all.
"""

import random
from dataclasses import dataclass, field

# More than one wave on every GPU.
GROUP_SIZE = 66
KERNELS = ["first", "second"]
PARAMETERS = "(unsigned x, unsigned u)"
# The most calls that one function may lead to, which bounds the time to interpret it.
MOST_CALLS = 5
# What a launch has to add for a kernel with a dynamic stack.
DYNAMIC_STACK_BYTES = 4096
# In a large program, the steps of ballast in each function, and in each of those that both kernels call. A step is
# four instructions. The first is enough to be worth a cut, and the second makes the kernels slow to compile.
LIGHT_BALLAST, HEAVY_BALLAST, HEAVY_FUNCTIONS = 80, 800, 5
COMMON = f"""\
#define ME thread_index()
#define NEXT(n) ((ME + n) % {GROUP_SIZE})
#ifdef __AMDGCN__
#define THROUGH_REGISTER(n) asm volatile("v_mov_b32 v" #n ", %0\\nv_mov_b32 %0, v" #n : "+v"(x) : : "v" #n)
#define BLOCK_DIM __builtin_amdgcn_workgroup_size_x()
#define HIDDEN_WORD(n) ((const __attribute__((address_space(4))) unsigned *)__builtin_amdgcn_implicitarg_ptr())[n]
#define GRID_DIM HIDDEN_WORD(0)
// ROCm 6.2's LLVM 18 has no such argument.
#define DYNAMIC_LDS_BYTES (__clang_major__ > 18 ? HIDDEN_WORD(30) : {4 * GROUP_SIZE})
#define BLOCK_INDEX __builtin_amdgcn_workgroup_id_x()
#else
#define THROUGH_REGISTER(n)
#define BLOCK_DIM {GROUP_SIZE}
#define GRID_DIM 1
#define DYNAMIC_LDS_BYTES {4 * GROUP_SIZE}
#define BLOCK_INDEX 0
#endif
typedef unsigned (*Step){PARAMETERS};
struct Base {{ __device__ virtual unsigned step{PARAMETERS} const = 0; }};
extern __shared__ unsigned dynamic[];
template <int N> __device__ __attribute__((noinline)) unsigned rotate{PARAMETERS} {{
  static __shared__ unsigned tile[{GROUP_SIZE} + N];
  tile[ME + N] = x; __syncthreads(); x = tile[NEXT(N) + N] + u; __syncthreads();
  return x;
}}
__device__ inline unsigned &tally() {{ static __device__ unsigned count = 5; return count; }}
__device__ inline const unsigned *primes() {{ static const unsigned all[] = {{2, 3, 5, 7}}; return all; }}
"""
# Clang's own headers define this, if they are used.
PURE_VIRTUAL = """\
#ifndef __CLANG_HIP_RUNTIME_WRAPPER_H__
extern "C" __device__ void __cxa_pure_virtual() {}
#endif"""


@dataclass
class Program:
    """The first file has the first kernel, and calls into every other file."""

    files: list[str]
    levels: list[str]
    # Bytes. Only a program that uses them gets any, since they would hide a fixed size that is too small.
    dynamic_lds: int
    # What each kernel gets as `u`.
    argument: int
    is_large: bool


@dataclass
class _Writer:
    rng: random.Random
    files: list[list[str]]
    has_dynamic_lds: bool
    calls_by_pointer: bool
    header: list[str] = field(default_factory=list)
    # By name: how many calls a function makes, with its own.
    costs: dict[str, int] = field(default_factory=dict)

    def number(self) -> int:
        return self.rng.randrange(1, 200) * 2 + 1

    def anywhere(self) -> list[str]:
        return self.rng.choice(self.files)

    def callee(self, most: int) -> str | None:
        names = [name for name, cost in self.costs.items() if cost <= most]
        return self.rng.choice(names[-4:]) if names else None

    def define(self, signature: str, body: str) -> None:
        attribute = self.rng.choice(["", "", "__attribute__((noinline))"])
        self.header.append(f"__device__ {signature};")
        self.anywhere().append(f"__device__ {attribute} {signature} {{ {body} }}")

    def hidden_input(self) -> str:
        return self.rng.choice(["BLOCK_DIM", "GRID_DIM", "BLOCK_INDEX"])

    def leaf(self, name: str) -> str:
        self.define(f"unsigned {name}{PARAMETERS}", f"return x * {self.number()} + {self.hidden_input()};")
        return name

    def call(self, name: str, file: list[str]) -> str:
        """Statements that make a call by one of several means. Adds to the cost of `name`."""
        left = MOST_CALLS - self.costs.pop(name)
        first, second = self.callee(left), self.callee(left)
        spent = max(self.costs[first], self.costs[second]) if first and second else 0
        self.costs[name] = MOST_CALLS - left + spent
        if not spent:
            return f"x = x * {self.number()} + u;"
        tag = f"{name}_{self.rng.getrandbits(24)}"
        # The first seven cases take a function's address.
        match self.rng.randrange(0 if self.calls_by_pointer else 7, 12):
            case 0:
                self.header.append(f"extern __device__ Step table_{tag}[2];")
                self.anywhere().append(f"__device__ Step table_{tag}[2] = {{{first}, {second}}};")
                return f"x = table_{tag}[u & 1](x, u >> 1);"
            case 1:
                for kind, callee in (("A", first), ("B", second)):
                    self.header.append(f"struct {kind}{tag} : Base {{ __device__ unsigned step{PARAMETERS} const; }};")
                    method = f"__device__ unsigned {kind}{tag}::step{PARAMETERS} const {{ return {callee}(x, u) + 1; }}"
                    self.anywhere().append(method)
                choice = "const Base *volatile it = u & 1 ? (Base *)&a : (Base *)&b;"
                return f"{{ A{tag} a; B{tag} b; {choice} x = it->step(x, u >> 1); }}"
            case 2:
                file.append(f"static __device__ unsigned via_{tag}{PARAMETERS} {{ return {first}(x ^ u, u); }}")
                return f"{{ Step volatile it = via_{tag}; x = it(x, u); }}"
            case 3:
                return f"x = (u & 2 ? {first} : {second})(x, u >> 1);"
            case 4:
                leaves = [self.leaf(f"leaf{n}_{tag}") for n in range(2)]
                cases = "".join(f"case {n}: it = {it}; x += {n}; break; " for n, it in enumerate([*leaves, first]))
                return f"{{ Step it = {second}; switch (u & 3) {{ {cases}}} x = it(x, u >> 2); }}"
            case 5:
                self.define(f"unsigned apply_{tag}(Step it, unsigned x, unsigned u)", "return it(x + 1, u) ^ u;")
                return f"x = apply_{tag}({first}, x, u);"
            case 6:
                self.header.append(f"extern __device__ const Step fixed_{tag}[2];")
                self.anywhere().append(f"extern __device__ const Step fixed_{tag}[2] = {{{first}, {second}}};")
                return f"x = fixed_{tag}[{self.rng.choice(['0', '1', 'u & 1'])}](x, u >> 1);"
            case 7:
                cases = "".join(f"case {n}: return x * {self.number()} + (u >> {n % 8}); " for n in range(1, 40))
                body = f"switch (which) {{ {cases}}} return {first}(x, u);"
                self.define(f"unsigned pick_{tag}(int which, unsigned x, unsigned u)", body)
                return f"x = pick_{tag}({self.rng.choice([0, 0, 7])}, x, u);"
            case _:
                return f"x += {first}(x, u + {self.number()});"

    def around(self, name: str, inner: str) -> str:
        """Statements that keep something alive across `inner`."""
        tag, size = f"{name}_{self.rng.getrandbits(24)}", GROUP_SIZE + self.rng.randrange(40)

        def through(tile: str) -> str:
            read = f"x ^= {tile}[NEXT({self.number()})];"
            return f"{tile}[ME] = x + ME; __syncthreads(); {inner} {read} __syncthreads();"

        match self.rng.randrange(14):
            case 0:
                return f"static __shared__ unsigned own_{tag}[{size}]; {through(f'own_{tag}')}"
            case 1:
                return through(f"common{self.rng.randrange(2)}")
            case 2:
                return through("same_name")
            case 3 if self.has_dynamic_lds:
                return through("dynamic") + " x += DYNAMIC_LDS_BYTES;"
            case 4:
                count = self.rng.randrange(3, 30)
                array = f"volatile unsigned a_{tag}[{count}]; a_{tag}[{count - 1}] = u; a_{tag}[x % {count}] = x;"
                return f"{array} {inner} x += a_{tag}[{count - 1}];"
            case 5:
                return f"{inner} THROUGH_REGISTER({self.rng.randrange(44, 64)});"
            case 6:
                values = ", ".join(str(self.number()) for _ in range(8))
                space = self.rng.choice(["__device__", "__constant__", "__device__ const"])
                self.header.append(f"extern {space} unsigned data_{tag}[8];")
                self.anywhere().append(f"extern {space} unsigned data_{tag}[8] = {{{values}}};")
                return f"{inner} x += data_{tag}[x & 7];"
            case 7:
                return f"{inner} x = rotate<{self.rng.randrange(1, 3)}>(x, u);"
            case 8:
                return f"if (ME == 0) tally() += u; __syncthreads(); x += tally(); __syncthreads(); {inner}"
            case 9 | 10:
                return f"{inner} x += {self.hidden_input()} * {self.number()};"
            case 11:
                self.define(f"const void *literal_{tag}()", f'return {self.rng.choice(["", "L"])}"{tag}";')
                self.define(f"bool is_{tag}(const void *it)", f"return it == literal_{tag}();")
                return f"{inner} {{ const void *volatile it = literal_{tag}(); x += is_{tag}(it); }}"
            case 12:
                self.define(f"const unsigned *primes_{tag}()", "return primes();")
                return f"{inner} {{ const unsigned *volatile it = primes_{tag}(); x += it[u & 3] + (it == primes()); }}"
            case _:
                return f"{inner} x = same_function(x);"

    def ballast(self, steps: int) -> str:
        """Code that takes time to compile, but none to run, since `u` is never this large."""
        blocks = []
        # One long chain of operations would overflow clang's stack.
        for first in range(0, steps, 40):
            body = "".join(f"x = (x ^ x >> {step % 7 + 2}) * 5 + {self.number()}; " for step in range(40))
            blocks.append(f"if (u >> 16 > {first + 100}) {{ {body}}} ")
        return "".join(blocks)

    def function(self, name: str, file: list[str], ballast: int) -> None:
        self.costs[name] = 1
        body = " ".join(self.around(name, self.call(name, file)) for _ in range(self.rng.randrange(1, 3)))
        body += self.ballast(ballast)
        attribute = self.rng.choice(["", "__attribute__((noinline))"])
        if ballast == HEAVY_BALLAST:
            attribute = "__attribute__((noinline))"
        signature = f'extern "C" __device__ {attribute} unsigned {name}{PARAMETERS}'
        self.header.append(f"{signature};")
        match self.rng.randrange(7):
            case 0:
                self.header.append(f"__device__ unsigned down_{name}{PARAMETERS};")
                back = f"__device__ unsigned down_{name}{PARAMETERS} {{ return {name}(x + 1, u) * 3; }}"
                self.anywhere().append(back)
                keep = f"if (u & 3) {{ volatile unsigned kept = x; x = down_{name}(x, u - 1); return x ^ kept; }}"
                file.append(f"{signature} {{ {keep} {body} return x; }}")
            case 1:
                other = self.rng.choice([it for it in self.files if it is not file])
                other.append(f'extern "C" __attribute__((weak)) __device__ unsigned {name}{PARAMETERS} {{ return 0; }}')
                file.append(f"{signature} {{ {body} return x; }}")
            case 2:
                file.append(f'extern "C" __device__ unsigned real_{name}{PARAMETERS} {{ {body} return x; }}')
                file.append(f'{signature} __attribute__((alias("real_{name}")));')
            case _:
                file.append(f"{signature} {{ {body} return x; }}")

    def heavy_functions(self) -> list[str]:
        """Returns an expression for each, by which a kernel can call it."""
        names = [f"heavy{number}" for number in range(HEAVY_FUNCTIONS)]
        for name in names:
            self.function(name, self.anywhere(), HEAVY_BALLAST)
            # No other function calls it.
            del self.costs[name]
        if not self.calls_by_pointer:
            return names
        self.header.append(f"extern __device__ const Step heavy[{HEAVY_FUNCTIONS}];")
        self.anywhere().append(f"extern __device__ const Step heavy[{HEAVY_FUNCTIONS}] = {{{', '.join(names)}}};")
        return [f"heavy[(u + {number}) % {HEAVY_FUNCTIONS}]" for number in range(HEAVY_FUNCTIONS)]


def _kernel(name: str, start: str, statements: list[str]) -> str:
    signature = f'extern "C" __global__ void {name}(unsigned *out, unsigned u)'
    return f"{signature} {{ unsigned x = {start}; {' '.join(statements)} out[ME] = x; }}"


def generate(seed: int) -> Program:
    rng, is_large = random.Random(seed), seed % 5 == 4
    statements: list[list[str]] = [[] for _ in range(rng.randrange(3, 6))]
    writer = _Writer(rng, statements, rng.random() < 0.4, calls_by_pointer=not is_large or seed % 20 >= 10)
    for number in range(2):
        writer.header.append(f"extern __shared__ unsigned common{number}[{GROUP_SIZE}];")
        # Nothing calls the function. Under object linking, LLVM 24 stops at LDS that its own file never uses.
        user = f"__device__ void unused{number}(unsigned x) {{ common{number}[x] = x; }}"
        writer.anywhere().append(f"__shared__ unsigned common{number}[{GROUP_SIZE}]; {user}")
    writer.files[0].append(PURE_VIRTUAL)
    for file in writer.files:
        file.append(f"static __shared__ unsigned same_name[{GROUP_SIZE + rng.randrange(9)}];")
        file.append(f"static __device__ unsigned same_function(unsigned x) {{ return x * {writer.number()} + 1; }}")
    for number in range(rng.randrange(4, 10)):
        writer.function(f"f{number}", writer.anywhere(), LIGHT_BALLAST if is_large else 0)
    heavy = writer.heavy_functions() if is_large else []

    # These calls extract every member of an archive.
    anchors = [f"anchor{number}" for number in range(len(writer.files))]
    for anchor, file in zip(anchors, writer.files, strict=True):
        writer.header.append(f"__device__ unsigned {anchor}(unsigned);")
        file.append(f"__device__ unsigned {anchor}(unsigned x) {{ return same_function(x); }}")
    functions = list(writer.costs)
    for kernel, file in zip(KERNELS, [writer.files[0], writer.anywhere()], strict=True):
        calls = [f"x = {anchor}(x);" for anchor in anchors if kernel == KERNELS[0]]
        callees = [rng.choice(functions), functions.pop(), *heavy]
        calls += [writer.around(kernel, f"x += {callee}(x, u);") for callee in callees]
        if is_large:
            # The linker opens two kernels that share LDS only if they use the same variables, so these are twins.
            file.extend(_kernel(twin, f"ME + {number}", calls) for number, twin in enumerate(KERNELS))
            break
        file.append(_kernel(kernel, "ME", calls))

    levels = [rng.choice(["-O0", "-O1", "-O2", "-O3"]) if seed % 3 == 2 else "-O2" for _ in writer.files]
    files = ["\n".join([COMMON, *writer.header, *file, ""]) for file in writer.files]
    dynamic_lds = 4 * GROUP_SIZE if any("dynamic[ME]" in text for text in files) else 0
    return Program(files, levels, dynamic_lds, seed * 37 + 11, is_large)

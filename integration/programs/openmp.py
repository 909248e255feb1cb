"""Generates OpenMP programs in C++ and in Fortran whose answers don't depend on how they are run.

A program is a library of `declare target` functions and variables, a few files of target regions, and a main program
that calls each region in turn and prints a checksum after it. The regions share state, so a variable with two copies
or a kernel in the wrong mode changes a later line. The same source without OpenMP gives the right answers.
"""

import random
from collections.abc import Sequence

LENGTH = 40

# A region of each kind. VALUE becomes a pure expression of `i` and `p[i]`.
CXX_REGIONS = {
    "spmd": """
#pragma omp target teams distribute parallel for map(p[:n]) num_teams(2) thread_limit(64)
    for (int i = 0; i < n; i++) p[i] = VALUE;""",
    "reduction over teams": """
    unsigned sum = 1, bits = 0;
#pragma omp target teams distribute parallel for map(to: p[:n]) reduction(+: sum) reduction(^: bits) num_teams(3)
    for (int i = 0; i < n; i++) { sum += VALUE; bits ^= VALUE; }
    p[0] = sum; p[1] = bits;""",
    "reduction over threads": """
#pragma omp target teams distribute map(p[:n]) num_teams(2) thread_limit(128)
    for (int row = 0; row < 2; row++) {
        unsigned most = 0;
#pragma omp parallel for reduction(max: most)
        for (int i = row * n / 2; i < (row + 1) * n / 2; i++) { unsigned x = VALUE; most = x > most ? x : most; }
        p[row * n / 2] = most;
    }""",
    # When LLVM makes a region SPMD, other waves can read a variable after the first has written it. So the serial
    # part writes only what it does not read.
    "made SPMD by the link": """
#pragma omp target map(p[:n]) thread_limit(128)
    { history[1] = mix0(total); spread(p, n, total); }""",
    "generic": """
#pragma omp target map(p[:n]) thread_limit(128)
    {
        asm volatile(""); // LLVM cannot tell what this does, so it leaves the mode as it is.
        unsigned base = total += ticket();
#pragma omp parallel for
        for (int i = 0; i < n; i++) p[i] = base + VALUE;
        total ^= p[3];
        spread(p, n, base);
    }""",
    "serial": """
#pragma omp target map(p[:n]) thread_limit(64)
    for (int i = 0; i < 3; i++) history[ticket() % 4] += total += VALUE;
#pragma omp target update from(total, history)
    p[2] = total + history[0] + 3 * history[1];""",
    "nested": """
#pragma omp target parallel for map(p[:n]) num_threads(2) thread_limit(64)
    for (int row = 0; row < 2; row++) {
#pragma omp parallel for
        for (int i = 3 * row; i < 3 * row + 3; i++) p[i] = VALUE;
    }""",
    "atomic": """
#pragma omp target teams distribute parallel for map(to: p[:n]) num_teams(2) thread_limit(64)
    for (int i = 0; i < n; i++) {
#pragma omp atomic
        total += VALUE;
    }
#pragma omp target update from(total)
    p[4] = total;""",
    "critical": """
#pragma omp target parallel for map(p[:n]) schedule(dynamic) num_threads(3) thread_limit(64)
    for (int i = 1; i < 6; i++) {
#pragma omp critical
        p[0] += VALUE;
    }""",
    "task": """
#pragma omp target map(p[:n]) thread_limit(64)
    for (int i = 0; i < 2; i++) {
#pragma omp task firstprivate(i)
        p[i] += 1 + VALUE;
#pragma omp taskwait
    }""",
    "set by the host": """
    scale = p[5] | 1;
#pragma omp target update to(scale)
#pragma omp target parallel for map(p[:n]) thread_limit(64)
    for (int i = 0; i < n; i++) p[i] = scale * VALUE;""",
    "template": "    in_header<int>(p, n); in_header<char>(p, n);",
    "constructed": """
#pragma omp target parallel for map(p[:n]) thread_limit(64)
    for (int i = 0; i < n; i++) p[i] = seeded.value + VALUE;""",
}
# In these, an address goes from the host or from one kernel to another.
CXX_REGIONS_WITH_POINTERS = {
    "indirect": """
    Step chosen = p[0] & 1 ? odd : even;
    unsigned long address = (unsigned long)chosen;
#pragma omp target parallel for map(p[:n]) thread_limit(64)
    for (int i = 0; i < n; i++) p[i] = on_device((Step)address)(VALUE);""",
    "pointer through memory": """
#pragma omp target map(p[:n]) thread_limit(64)
    remembered = p[1] & 2 ? odd : even;
#pragma omp target parallel for map(p[:n]) thread_limit(64)
    for (int i = 0; i < n; i++) p[i] = remembered(VALUE);
#pragma omp target map(p[:n]) thread_limit(64)
    p[0] += remembered == odd;""",
    "virtual": """
#pragma omp target map(p[:n]) thread_limit(64)
    shape = p[2] & 1 ? (Shape *)new (room) Square(p[3]) : new (room) Shape;
#pragma omp target parallel for map(p[:n]) thread_limit(64)
    for (int i = 0; i < n; i++) p[i] = shape->area(VALUE);""",
}
CXX_HEADER = """
#pragma omp declare target
extern unsigned total, scale, history[4];
extern const unsigned table[8];
struct Seeded { unsigned value; Seeded(); };
extern Seeded seeded;
unsigned ticket(), mix0(unsigned), mix1(unsigned), mix2(unsigned);
void spread(unsigned *p, int n, unsigned by);
inline unsigned turn(unsigned x) { return x << 7 | x >> 25; }
#pragma omp end declare target
template <class T> void in_header(unsigned *p, int n) {
#pragma omp target teams distribute parallel for map(p[:n]) num_teams(1) thread_limit(64)
    for (int i = 0; i < n; i++) p[i] = turn(p[i]) + sizeof(T);
}
"""
CXX_LIBRARY = """
#pragma omp declare target
unsigned total = 11, scale, history[4] = {1, 2, 3, 4};
const unsigned table[8] = {3, 141, 59, 26, 535, 89, 79, 323};
static unsigned tickets = 40;
unsigned ticket() { return ++tickets; }
void spread(unsigned *p, int n, unsigned by) {
#pragma omp parallel for
    for (int i = 0; i < n; i++) p[i] = p[i] * 3 + by;
}
"""
CXX_CONSTRUCTOR = "Seeded::Seeded() : value(mix1(ticket())) {}\n"
CXX_POINTER_HEADER = """
typedef unsigned (*Step)(unsigned);
unsigned odd(unsigned), even(unsigned);
#pragma omp declare target to(odd, even) indirect
#pragma omp declare target
inline void *operator new(unsigned long, void *place) { return place; }
struct Shape { virtual unsigned area(unsigned x) { return x + 1; } };
struct Square : Shape {
    unsigned side;
    Square(unsigned side) : side(side) {}
    unsigned area(unsigned x) override { return side * side ^ x; }
};
extern Step remembered;
extern Shape *shape;
extern long room[2];
extern "C" Step __llvm_omp_indirect_call_lookup(Step);
inline Step on_device(Step step) {
#ifdef __AMDGPU__
    return __llvm_omp_indirect_call_lookup(step);
#endif
    return step;
}
#pragma omp end declare target
"""
CXX_POINTER_LIBRARY = """
unsigned odd(unsigned x) { return mix0(x) + 1; }
unsigned even(unsigned x) { return turn(x) ^ table[x % 8]; }
#pragma omp declare target
Step remembered;
Shape *shape;
long room[2];
#pragma omp end declare target
"""

# Values stay below 2**16, so that nothing overflows. VALUE is a pure expression of `i` and `p(i)`. Only procedures
# use the module's variables, since flang 22 gives a region its own copy of a scalar.
FORTRAN_REGIONS = {
    "spmd": """
    !$omp target teams distribute parallel do map(p) num_teams(2) thread_limit(64)
    do i = 1, n
      p(i) = VALUE
    end do""",
    "reduction over teams": """
    s = 1
    !$omp target teams distribute parallel do map(to: p) reduction(+: s) num_teams(3)
    do i = 1, n
      s = s + VALUE
    end do
    p(1) = iand(s, 65535)""",
    "serial": """
    !$omp target map(p)
    i = 2
    p(3) = add_to_total(VALUE)
    !$omp end target""",
    "parallel": """
    !$omp target parallel do map(p)
    do i = 1, n
      p(i) = VALUE
    end do""",
    "set by the host": """
    scale = iand(p(5), 255)
    !$omp target update to(scale)
    !$omp target teams distribute parallel do map(p) num_teams(1) thread_limit(64)
    do i = 1, n
      p(i) = scaled(VALUE)
    end do""",
}
FORTRAN_LIBRARY = """module library
  implicit none
  integer :: total = 11, scale = 0
  integer, parameter :: table(0:7) = [3, 141, 59, 26, 535, 89, 79, 323]
  !$omp declare target(total, scale)
contains
  integer function add_to_total(x)
    !$omp declare target
    integer, value :: x
    total = iand(total + x, 65535)
    add_to_total = total
  end function
  integer function scaled(x)
    !$omp declare target
    integer, value :: x
    scaled = iand(x * scale + total, 65535)
  end function
  integer function look_up(x)
    !$omp declare target
    integer, value :: x
    look_up = table(iand(x, 7))
  end function
"""


def _expression(chance: random.Random, leaves: Sequence[str], forms: Sequence[str], depth: int) -> str:
    if depth == 0:
        return chance.choice(leaves)
    operands = [_expression(chance, leaves, forms, chance.randrange(depth)) for _ in range(2)]
    return chance.choice(forms).format(*operands, n=chance.randrange(3, 99), shift=chance.randrange(1, 9))


def _cxx_expression(chance: random.Random, leaves: Sequence[str], callees: int) -> str:
    forms = ["({0} + {1})", "({0} * {n}u ^ {1})", "({0} >> {shift} ^ {1})", "turn({0})", "({1} + table[{0} % 8])"]
    return _expression(chance, leaves, forms + [f"mix{number}({{0}} - {{1}})" for number in range(callees)], 3)


def _fortran_expression(chance: random.Random, leaves: Sequence[str], callees: int) -> str:
    forms = ["iand({0} * {n} + {1}, 65535)", "ieor(ishft({0}, -{shift}), {1})", "ieor({1}, look_up({0}))"]
    return _expression(chance, leaves, forms + [f"mix{number}(ieor({{0}}, {{1}}))" for number in range(callees)], 2)


def _fill(template: str, values: Sequence[str]) -> str:
    for value in values:
        template = template.replace("VALUE", value, 1)
    return template


def cxx(seed: int, kinds: Sequence[str] = (), files: int = 2) -> dict[str, str]:
    """The text of each file, by name. The seed chooses the kinds of region, unless they are given."""
    chance = random.Random(seed)
    regions = CXX_REGIONS | CXX_REGIONS_WITH_POINTERS
    kinds = kinds or chance.choices(list(regions if seed % 3 == 0 else CXX_REGIONS), k=5)
    has_pointers = any(kind in CXX_REGIONS_WITH_POINTERS for kind in kinds)

    library = CXX_LIBRARY
    for number in range(3):
        attribute = chance.choice(["", "__attribute__((noinline)) "])
        library += f"{attribute}unsigned mix{number}(unsigned x) {{ return {_cxx_expression(chance, 'x', number)}; }}\n"
    if "constructed" in kinds:
        library += CXX_CONSTRUCTOR + "Seeded seeded;\n"
    library += "#pragma omp end declare target\n" + CXX_POINTER_LIBRARY * has_pointers

    texts = {"library.cpp": library} | {f"part{number}.cpp": "" for number in range(files)}
    for number, kind in enumerate(kinds):
        body = _fill(regions[kind], [_cxx_expression(chance, ["p[i]", "(unsigned)i"], 3) for _ in range(2)])
        texts[f"part{number % files}.cpp"] += f"\nvoid step{number}(unsigned *p, int n) {{ // {kind}\n{body}\n}}\n"
    steps = [f"step{number}" for number in range(len(kinds))]
    texts["main.cpp"] = f"""
extern "C" int printf(const char *, ...);
typedef void Region(unsigned *, int);
Region {", ".join(steps)};
int main() {{
    unsigned p[{LENGTH}];
    for (int i = 0; i < {LENGTH}; i++) p[i] = i * {2 * seed + 77}u;
    Region *steps[] = {{{", ".join(steps)}}};
    for (Region *step : steps) {{
        step(p, {LENGTH});
        unsigned sum = 0;
        for (unsigned value : p) sum = sum * 31 + value;
        printf("%u\\n", sum);
    }}
}}
"""
    sources = {name: '#include "library.h"\n' + text for name, text in texts.items()}
    return {"library.h": CXX_HEADER + CXX_POINTER_HEADER * has_pointers} | sources


def fortran(seed: int, kinds: Sequence[str] = (), files: int = 2) -> dict[str, str]:
    """As `cxx`. A module comes before its users."""
    chance = random.Random(seed)
    kinds = kinds or chance.choices(list(FORTRAN_REGIONS), k=4)
    library = FORTRAN_LIBRARY
    for number in range(3):
        library += f"  integer function mix{number}(x)\n    !$omp declare target\n    integer, value :: x\n"
        library += f"    mix{number} = {_fortran_expression(chance, 'x', number)}\n  end function\n"

    parts = [f"module part{number}\n  use library\n  implicit none\ncontains\n" for number in range(files)]
    main = "program main\n" + "".join(f"  use part{number}\n" for number in range(files))
    main += f"  integer :: p({LENGTH}), i\n  p = [(iand(i * {2 * seed + 77}, 65535), i = 1, {LENGTH})]\n"
    for number, kind in enumerate(kinds):
        body = _fill(FORTRAN_REGIONS[kind], [_fortran_expression(chance, ["p(i)", "i"], 3)])
        parts[number % files] += f"  subroutine step{number}(p, n) ! {kind}\n    integer :: n, i, s, p(n)"
        parts[number % files] += f"{body}\n  end subroutine\n"
        main += f"  call step{number}(p, {LENGTH})\n  print *, sum([(p(i) * i, i = 1, {LENGTH})])\n"
    modules = {"library.f90": library} | {f"part{number}.f90": text for number, text in enumerate(parts)}
    return {name: text + "end module\n" for name, text in modules.items()} | {"main.f90": main + "end program\n"}

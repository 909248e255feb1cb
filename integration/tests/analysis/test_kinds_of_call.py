"""What a kernel can reach, through the kinds of call that C++ has."""

import pytest

# Each callee is known by its LDS, so a kernel's LDS size says which ones it reaches.
USE = """
    #define USE(bytes) ({ __shared__ char tile[bytes]; tile[i]++; })
    #define NOINLINE __attribute__((noinline))
"""
SHAPES = """
    struct Shape {
      __device__ virtual ~Shape();
      __device__ virtual int area(int i) = 0;
    };
    struct Square : Shape {
      __device__ ~Square() override;
      __device__ int area(int i) override;
    };
"""
DELETE = "__device__ void operator delete(void *) noexcept {}\n__device__ void operator delete(void *, unsigned long) noexcept {}"


def test_virtual_calls_destructor_aliases_and_pure_virtuals(project):
    shapes = """
        __device__ int i_global;
        __device__ Shape::~Shape() { int i = i_global; USE(64); }
        __device__ Square::~Square() {}
        __device__ int Square::area(int i) { return USE(1024); }
    """
    kernels = """
        extern "C" __global__ void measure(Shape *shape, int *out) { *out = shape->area(*out); }
        extern "C" __global__ void destroy(Square *square) { square->Square::~Square(); }
    """
    shapes = project.hip("shapes", USE + DELETE + SHAPES + shapes, flags=["-Xclang", "-mconstructor-aliases"])
    kernels = project.hip("kernels", SHAPES + kernels)
    assert "undefined symbol: __cxa_pure_virtual" in project.error(shapes, kernels, "--no-undefined")

    stub = project.hip("stub", 'extern "C" __device__ void __cxa_pure_virtual() { __builtin_trap(); }')
    linked = project.link(shapes, kernels, stub)
    assert linked.symbols["_ZN6SquareD1Ev"].value == linked.symbols["_ZN6SquareD2Ev"].value
    # By default, a virtual call can reach the destructors too.
    for calls, measure in [("all", 1024 + 64), ("typed", 1024)]:
        report = project.report(f"--indirect-calls={calls}", shapes, kernels, stub)
        assert {name: it["lds_used_bytes"] for name, it in report.items()} == {"measure": measure, "destroy": 64}


def test_an_undefined_function_whose_address_is_taken_adds_nothing(project):
    source = """
        @table = addrspace(1) global [2 x ptr] [ptr @__cxa_pure_virtual, ptr @real]
        declare extern_weak void @__cxa_pure_virtual()
        define void @real() noinline {
          call void asm sideeffect "", "~{v99}"()
          ret void
        }
        define amdgpu_kernel void @k(ptr %function) {
          call void %function()
          ret void
        }
    """
    linked = project.link(project.ir("k", source))
    assert linked.kernels["k"].vgprs == 100
    table = linked.loaded.variables["table"]
    assert linked.loaded.word_at(table) == 0
    assert linked.loaded.word_at(table + 8) == linked.loaded.base + linked.symbols["real"].value


def test_a_table_of_thousands_of_functions(project):
    count = 2000
    functions = "".join(f"static __device__ int f{n}(int i) {{ return i + {n}; }}\n" for n in range(count - 1))
    table = f"""
        {functions}
        static __device__ int f{count - 1}(int i) {{ return USE(512); }}
        static __device__ float other_type(float *p, int i) {{ return USE(4096); }}
        __device__ int (*table[])(int) = {{ {", ".join(f"f{n}" for n in range(count))} }};
        __device__ float (*other)(float *, int) = other_type;
    """
    kernel = """
        extern __device__ int (*table[])(int);
        extern "C" __global__ void dispatch(int *out) { *out = table[*out](*out); }
    """
    objects = [project.hip("kernel", kernel), project.hip("table", USE + table)]
    assert project.link("--indirect-calls=typed", *objects).kernels["dispatch"].lds == 512
    linked = project.link(*objects)
    assert linked.kernels["dispatch"].lds == 512 + 4096
    for n in (0, 1000, count - 1):
        entry = linked.loaded.word_at(linked.loaded.variables["table"] + 8 * n)
        assert entry == linked.loaded.base + linked.symbols[f"_ZL{len(str(n)) + 1}f{n}i"].value


def test_an_address_taken_in_another_file_counts(project):
    taker = 'extern "C" __device__ int target(int);\n__device__ int (*pointer)(int) = target;'
    target = USE + 'extern "C" __device__ int target(int i) { return USE(256); }'
    kernel = 'extern "C" __global__ void k(int (*f)(int), int *out) { *out = f(*out); }'
    kernel, target = project.hip("kernel", kernel), project.hip("target", target)
    assert project.link(kernel, target, project.hip("taker", taker)).kernels["k"].lds == 256

    alone = project.link(kernel, target, warns=True)
    assert "an indirect call has no possible target" in alone.warnings and "k (kernel.o)" in alone.warnings
    assert "--fatal-warnings" in project.error(kernel, target, "--fatal-warnings")


def test_an_undefined_weak_callee_adds_nothing(project):
    kernel = """
        extern "C" __device__ __attribute__((weak)) int optional(int);
        extern "C" __global__ void k(int *out) { if (optional) *out = optional(*out); }
    """
    kernel = project.hip("kernel", kernel)
    linked = project.link(kernel, "--no-undefined")
    assert linked.kernels["k"].lds == 0
    assert not linked.relocations
    present = project.hip("optional", USE + 'extern "C" __device__ int optional(int i) { return USE(32); }')
    assert project.link(kernel, present).kernels["k"].lds == 32


@pytest.mark.parametrize("order", [1, -1])
def test_a_weak_definition_that_loses_is_not_counted(project, order):
    weak = """
        extern "C" __device__ NOINLINE __attribute__((weak)) int hook(int i) { return USE(4096); }
        extern "C" __global__ void k(int *out) { *out = hook(*out); }
    """
    strong = 'extern "C" __device__ int hook(int i) { volatile int a[9]; a[i] = i; return a[1]; }'
    objects = [project.hip("weak", USE + weak), project.hip("strong", strong)]
    kernel = project.link(*objects[::order]).kernels["k"]
    assert kernel.lds == 0 and kernel.scratch >= 36


def test_a_tail_call_counts(project):
    jumper = """
        declare void @target()
        define void @jumper() noinline {
          musttail call void @target()
          ret void
        }
        define amdgpu_kernel void @k() {
          call void @jumper()
          ret void
        }
    """
    target = 'define void @target() {\n call void asm sideeffect "", "~{v99}"()\n ret void\n}'
    assert project.link(project.ir("jumper", jumper), project.ir("target", target)).kernels["k"].vgprs == 100


def test_recursion_across_files_and_alloca_need_a_dynamic_stack(project):
    even = """
        extern "C" __device__ int odd(int), grow(int), leaf(int);
        extern "C" __device__ NOINLINE int even(int n) { return n ? odd(n - 1) * 3 : 1; }
        extern "C" __global__ void recursive(int *out) { *out = even(*out); }
        extern "C" __global__ void growing(int *out) { *out = grow(*out); }
        extern "C" __global__ void bounded(int *out) { *out = leaf(*out); }
    """
    odd = """
        extern "C" __device__ int even(int);
        extern "C" __device__ int odd(int n) { return n ? even(n - 1) * 5 : 0; }
        extern "C" __device__ int grow(int n) { auto a = (volatile int *)__builtin_alloca(n); a[n] = 1; return *a; }
        extern "C" __device__ int leaf(int n) { volatile int a[50]; a[n] = 1; return *a; }
    """
    linked = project.link(project.hip("even", USE + even), project.hip("odd", odd))
    expected = {"recursive": True, "growing": True, "bounded": False}
    assert {name: it.dynamic_stack for name, it in linked.loaded.kernels.items()} == expected
    assert all(it.field(52, 0, 1) == 1 for it in linked.kernels.values())

    v4 = [project.hip(name, text, flags=["-mcode-object-version=4"]) for name, text in [("e", USE + even), ("o", odd)]]
    # Code object v4 cannot state a dynamic stack, so LLVM reserves 16 KiB for recursion.
    reserves = {name: it.scratch >= 16384 for name, it in project.link(*v4).kernels.items()}
    assert reserves == expected


CHAIN = """
    extern "C" __device__ int outside(int);
    extern "C" __device__ NOINLINE int middle(int i) { return outside(i) + 1; }
    extern "C" __global__ void k(int *out) { *out = middle(*out); }
"""


def test_a_callee_without_records_is_an_error(project):
    outside = project.hip("outside", 'extern "C" __device__ int outside(int i) { return i; }', whole_program=True)
    message = project.error(project.hip("k", USE + CHAIN), outside)
    assert "'outside', which has no resource records" in message
    assert "k (k.o) -> middle (k.o) -> outside (outside.o)" in message


def test_all_undefined_symbols_are_reported_even_without_no_undefined(project):
    other = """
        namespace lib { __device__ float missing(float, int); extern __device__ int counter; }
        __device__ float unreached() { return lib::missing(1, lib::counter); }
    """
    message = project.error(project.hip("k", USE + CHAIN), project.hip("other", other))
    assert "undefined symbol: outside\n  referenced by k.o\n  reached by k (k.o) -> middle (k.o) -> outside" in message
    assert "undefined symbol: lib::missing(float, int)\n  referenced by other.o" in message
    assert "undefined symbol: lib::counter\n  referenced by other.o" in message


def test_defsym_excuses_a_function_only_if_no_kernel_can_call_it(project):
    source = 'extern "C" __device__ int absent(); extern "C" __device__ int helper() { return absent(); }'
    helper = project.hip("helper", source)
    idle = project.hip("idle", 'extern "C" __global__ void idle() {}')
    assert list(project.link("--defsym=absent=0", helper, idle).loaded.kernels) == ["idle"]
    user = project.hip("user", 'extern "C" __device__ int helper(); extern "C" __global__ void k() { helper(); }')
    assert "a kernel can call 'absent'" in project.error("--defsym=absent=0", helper, user)

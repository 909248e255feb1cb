"""A kernel's stack is never too small, whether its unit is closed or open."""

import pytest

from hip import OPTIONS, compile_all, first_word
from toolchain.tools import CLANG, LIBLLVMS, run

CLOSED = [*OPTIONS, "--split=none"]
OPEN = [*OPTIONS, "--cut-everywhere"]
THROUGH_POINTER = "D int (*volatile pointer)(int) = deep; K k(int *p) { *p = pointer(*p); }"
# Each call of `down` has a frame of 400 bytes. LLVM believes the attribute, which OpenCL puts on every function.
FALSE_NORECURSE = """
    target datalayout = "e-p3:32:32-p5:32:32-A5-G1"
    target triple = "amdgcn-amd-amdhsa"
    define hidden void @down(i32 %n) noinline norecurse {
      %frame = alloca [100 x i32], addrspace(5)
      %slot = getelementptr i32, ptr addrspace(5) %frame, i32 %n
      %more = load volatile i1, ptr addrspace(5) %slot
      br i1 %more, label %again, label %done
    again:
      call void @down(i32 %n)
      store volatile i32 1, ptr addrspace(5) %slot
      br label %done
    done:
      ret void
    }
    define amdgpu_kernel void @k(i32 %n) {
      call void @down(i32 %n)
      ret void
    }
    !llvm.module.flags = !{!0}
    !0 = !{i32 1, !"amdhsa_code_object_version", i32 VERSION}
"""
# It stands for an LLVM whose warnings of frames have changed beyond recognition, if the module has function NAME.
SILENT_LLVM = """
    #include <dlfcn.h>
    #include <fcntl.h>
    #include <unistd.h>
    typedef int Emit(void *, void *, int, char **, void **);
    void *LLVMGetNamedFunction(void *module, const char *name);
    int LLVMTargetMachineEmitToMemoryBuffer(void *machine, void *module, int kind, char **error, void **buffer) {
      int saved = dup(2);
      if (!*NAME || LLVMGetNamedFunction(module, NAME)) dup2(open("/dev/null", O_WRONLY), 2);
      int failed = ((Emit *)dlsym(RTLD_NEXT, __func__))(machine, module, kind, error, buffer);
      dup2(saved, 2);
      return failed;
    }
"""


def test_a_cycle_through_a_table_hides_no_frame(project):
    library = """
        typedef unsigned (*Step)(unsigned *);
        extern D Step table[];
        D unsigned leaf(unsigned *p) { return 1; }
        D NOINLINE unsigned inner(unsigned *p, Step step) {
          volatile unsigned b[400]; b[p[1] + 399] = 5; return step(p) + b[399];
        }
        D NOINLINE unsigned outer(unsigned *p) {
          volatile unsigned a[400]; a[p[1] + 399] = 7; return inner(p, table[p[3]]) + a[399];
        }
        D Step table[] = {leaf, outer};
    """
    modules = compile_all(project, ["D unsigned outer(unsigned *); K k(unsigned *p) { *p = outer(p); }", library])
    assert project.link(*CLOSED, *modules).kernels["k"].scratch >= project.lto(*OPTIONS, *modules).kernels["k"].scratch
    for way in (CLOSED, OPEN):
        assert project.link(*way, *modules).kernels["k"].scratch > 2 * 1600
        assert first_word(project.output, "k") == 1 + 5 + 7


def test_a_cycle_that_is_never_closed_has_room_for_all_its_frames(project):
    def step(name, body):
        return f"D NOINLINE int {name}(int *p) {{ volatile int a[400]; a[p[1] + 399] = 1; return {body} + a[399]; }}"

    sources = [
        "D int first(int *); K k(int *p) { *p = first(p); }",
        "D int second(int *);" + step("first", "second(p)"),
        "D int first(int *);" + step("second", "(p[2] ? first(p) : 0)"),
    ]
    modules = compile_all(project, sources)
    for way in (CLOSED, OPEN):
        assert project.link(*way, *modules).kernels["k"].scratch > 2 * 1600
        assert first_word(project.output, "k") == 2


@pytest.mark.parametrize(
    ("body", "flags", "options", "reserved"),
    [
        ("frame[n] = n ? deep(n - 1) : 0;", ["-mcode-object-version=4"], [], 16384),
        (
            "*(volatile char *)__builtin_alloca(n) = 1;",
            [],
            ["-mllvm", "-amdgpu-assume-dynamic-stack-object-size=3000"],
            3000,
        ),
    ],
    ids=["recursion in v4", "alloca with an option"],
)
def test_a_dynamic_stack_behind_a_pointer_gets_its_reserve(project, body, flags, options, reserved):
    source = f"D int deep(int n) {{ volatile int frame[5000]; {body} return frame[n]; }}" + THROUGH_POINTER
    modules = compile_all(project, [source], flags=flags)
    for way in (CLOSED, OPEN):
        assert project.link(*way, *options, *modules).kernels["k"].scratch >= 20000 + reserved


def test_recursion_that_llvm_has_missed_makes_the_stack_dynamic(project):
    module = project.module("v5", FALSE_NORECURSE.replace("VERSION", "500"))
    assert not project.lto(*OPTIONS, module).kernels["k"].dynamic_stack
    assert project.link(*CLOSED, module).kernels["k"].dynamic_stack

    # Code object v4 cannot say so, and gets what LLVM reserves for recursion that it knows of.
    module = project.module("v4", FALSE_NORECURSE.replace("VERSION", "400"))
    assert project.link(*CLOSED, module).kernels["k"].scratch > 16384 + 400


def test_the_stack_that_an_option_reserves_for_recursion_is_added(project):
    sources = [
        "D int fib(int); K k(int *p) { *p = fib(*p); }",
        "NOINLINE D int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }",
    ]
    arguments = ["-mllvm", "-amdgpu-assume-external-call-stack-size=5000", *compile_all(project, sources)]
    assert project.lto(*OPTIONS, *arguments).kernels["k"].scratch >= 5000
    for way in (CLOSED, OPEN):
        assert 5000 < project.link(*way, *arguments).kernels["k"].scratch < 11000


@pytest.mark.parametrize("definition", ["private @f", "internal @0", 'internal @".Lf"', 'internal @"it\'\\0As"'])
def test_a_frame_counts_whatever_the_linkage_and_the_name(project, definition):
    linkage, name = definition.split()
    source = f"""
        target triple = "amdgcn-amd-amdhsa"
        @pointer = protected addrspace(1) externally_initialized global ptr {name}
        define {linkage} void {name}(i32 %n) {{
          %frame = alloca [1000 x i32], addrspace(5)
          %slot = getelementptr i32, ptr addrspace(5) %frame, i32 %n
          store volatile i32 1, ptr addrspace(5) %slot
          ret void
        }}
        define amdgpu_kernel void @k(i32 %n) {{
          %callee = load volatile ptr, ptr addrspace(1) @pointer
          call void %callee(i32 %n)
          ret void
        }}
    """
    module = project.module("m", source)
    for way in (CLOSED, OPEN):
        assert project.link(*way, module).kernels["k"].scratch >= 4000


def silent_llvm(project, function):
    library = project.folder / "libLLVM.so"
    shim = project.write("silent.c", SILENT_LLVM.replace("NAME", f'"{function}"'))
    run(CLANG, "-shared", "-fPIC", "-D_GNU_SOURCE", shim, "-Wl,--no-as-needed", LIBLLVMS[22], "-o", library)
    return library


def test_an_llvm_that_names_no_frame_is_refused(project):
    source = "D int deep(int n) { volatile int frame[100]; return frame[n]; }" + THROUGH_POINTER
    message = project.error(*OPTIONS, f"--llvm={silent_llvm(project, '')}", *compile_all(project, [source]))
    assert "does not tell the sizes of stack frames" in message


def test_a_frame_that_llvm_does_not_name_stops_the_link(project):
    library = silent_llvm(project, "deep")
    sources = [
        'extern "C" D int deep(int); K k(int *p) { *p = deep(*p); }',
        'extern "C" NOINLINE D int deep(int n) { volatile int frame[100]; return frame[n]; }',
    ]
    modules = compile_all(project, sources)
    for way, cause in [(CLOSED, "has named frames for only 0"), (OPEN, "but a frame of only 0")]:
        finished = project.attempt(*way, f"--llvm={library}", *modules)
        assert finished.returncode == 1 and cause in finished.stderr, finished.stderr
        assert not project.output.exists()

"""What goes into the units of an OpenMP program, and which of them an edit compiles again."""

import re
import shutil

import pytest

from toolchain.instructions import Code
from toolchain.openmp import device_bitcode, runtime_22
from toolchain.project import Project
from toolchain.tools import LLVM, run

OPTIONS = ["--no-undefined", "-plugin-opt=mcpu=gfx942"]


def function(*statements, name="step"):
    regions = [f"#pragma omp target is_device_ptr(p)\n{{ {statement} }}\n" for statement in statements]
    return f"void {name}(int *p) {{\n{''.join(regions)}}}\n"


def save(project, text, name="a.c", flags=("-O2",)):
    """As an editor does: the file gets a new inode."""
    project.write("saved", text).rename(project.folder / name)
    return device_bitcode(project.folder / name, "gfx942", flags)


def link(project, *modules, **options):
    """Also returns the lines that say what was compiled."""
    linked = project.link(*OPTIONS, "--why-recompiled", *modules, runtime_22("gfx942"), **options)
    return linked, re.findall("(?m)^compiled .*", linked.printed)


def region_names(module):
    return set(re.findall(r"(?m)^__omp_offloading_\w+$", run(LLVM / "llvm-nm", "-gj", module)))


def test_only_a_changed_region_is_compiled_however_the_others_are_renamed(project):
    link(project, save(project, function("p[0] = 1;", "p[1] *= 3;")))

    module = save(project, "\n" * 100 + function("p[0] = 1;", "p[1] *= 3;"))
    linked, compiled = link(project, module)
    assert compiled == []
    assert {name for name in linked.dynamic_symbols if "offloading" in name and "." not in name} == region_names(module)
    warm = linked.data
    assert link(project, "--codegen-cache=empty", module)[0].data == warm

    _, compiled = link(project, save(project, "\n" + function("p[0] = 1;", "p[1] *= 5;")))
    assert len(compiled) == 1 and "line 5" in compiled[0] and "a.c changed, in 'step'" in compiled[0]

    _, compiled = link(project, save(project, function("p[9] = 9;", "p[0] = 1;", "p[1] *= 5;")))
    assert len(compiled) == 1 and "line 2" in compiled[0]


def test_with_debug_information_a_file_that_is_saved_again_compiles_nothing(project):
    text, flags = function("p[0] = 1;"), ["-O2", "-g"]
    link(project, save(project, text, flags=flags))
    module = save(project, text, flags=flags)
    linked, compiled = link(project, module)
    kernel = min(region_names(module), key=len)
    assert compiled == []
    in_output = set(re.findall(rb"__omp_offloading_[^_]+_[^_]+_", linked.data))
    assert in_output == {kernel.removesuffix("step_l2").encode()}
    assert f'DW_AT_name\t("{kernel}")' in run(LLVM / "llvm-dwarfdump", linked.path)


def test_another_checkout_of_fortran_compiles_nothing(project):
    source = "subroutine {}(x)\ninteger x\n!$omp target map(x)\nx = x + {}\n!$omp end target\nend\n"
    sources = [project.write(f"{name}.f90", source.format(name, len(name))) for name in ("up", "further")]
    link(project, *(device_bitcode(path, "gfx942") for path in sources))
    other = Project(project.folder / "other")
    other.folder.mkdir()
    for path in sources:
        shutil.copy(path, other.folder)
    linked, compiled = link(other, *(device_bitcode(other.folder / path.name, "gfx942") for path in sources))
    assert compiled == [] and len(linked.kernels) == 2


@pytest.mark.parametrize(
    ("statement", "is_kept"), [("p[0] = heap[p[1]]++;", True), ("if (off()) heap[p[1]]++;", False)]
)
def test_shared_state_is_there_once_or_not_at_all(project, statement, is_kept):
    state = 'target triple = "amdgcn-amd-amdhsa"\n@heap = hidden addrspace(1) global [65536 x i32] zeroinitializer\n'
    state += "define hidden i32 @off() { ret i32 0 }"
    declared = "#pragma omp declare target\nextern int heap[65536]; int off(void);\n#pragma omp end declare target\n"
    modules = save(project, declared + function(statement, statement)), project.module("state", state)
    linked, _ = link(project, *modules)
    assert run(LLVM / "llvm-nm", "-j", linked.path).split().count("heap") == is_kept


def test_a_function_in_an_object_keeps_the_program_in_one_unit(project):
    declared = "#pragma omp declare target\nint outside(int);\n#pragma omp end declare target\n"
    module = save(project, declared + function("p[0] = outside(p[0]);", "p[0] = 1;"))
    outside = project.ir("outside", 'target triple = "amdgcn-amd-amdhsa"\ndefine i32 @outside(i32 %x) { ret i32 %x }')
    linked, compiled = link(project, module, outside, warns=True)
    assert len(compiled) == 1 and "a.c shares 'outside' with an object" in linked.warnings


def test_a_function_whose_last_call_goes_during_code_generation_needs_no_code(project):
    """At -O1, that is what becomes of a region once the runtime's function that starts it has been inlined."""
    text = """
        target triple = "amdgcn-amd-amdhsa"
        define internal void @region(ptr %p) noinline { store volatile i32 1, ptr %p
            ret void }
        define internal void @start(i1 %is_wanted, ptr %p) alwaysinline { br i1 %is_wanted, label %call, label %end
        call:
            call void @region(ptr %p)
            br label %end
        end:
            ret void }
        define amdgpu_kernel void @k(ptr %p) { call void @start(i1 false, ptr %p)
            ret void }
    """
    linked = project.link(*OPTIONS, "--lto-O0", project.module("a", text))
    assert list(linked.kernels) == ["k"] and "region" not in linked.symbols


def test_kernels_that_reach_a_table_of_the_runtimes_share_a_unit_with_it(project):
    runtime = """
        target triple = "amdgcn-amd-amdhsa"
        @hook = hidden addrspace(1) global ptr @callback
        define internal void @callback(ptr %p) { store i32 1, ptr %p
            ret void }
        define hidden void @__kmpc_hooked(ptr %p) { %callee = load volatile ptr, ptr addrspace(1) @hook
            call void %callee(ptr %p)
            ret void }
    """
    declared = "#pragma omp declare target\nvoid __kmpc_hooked(int *);\n#pragma omp end declare target\n"
    module = save(project, declared + function("__kmpc_hooked(p);", "__kmpc_hooked(p + 1);", "p[0] = 2;"))
    linked, _ = link(project, module, project.module("hooks", runtime), warns=True)
    assert "2 kernels are compiled together" in linked.warnings and "'callback' can be called" in linked.warnings


def test_a_copy_of_the_runtime_beside_the_kernels_can_hold_the_programs_pointers(project):
    declared = """
        #pragma omp declare target
        int (*remembered)(int);
        static int twice(int x) { return 2 * x; }
        __attribute__((noinline)) void __kmpc_with_inlined_region(void) { remembered = twice; }
        #pragma omp end declare target
    """
    module = save(project, declared + function("__kmpc_with_inlined_region();", "p[0] = remembered(p[0]);"))
    linked, _ = link(project, module, warns=True)
    assert "2 kernels are compiled together" in linked.warnings and "'twice' can be called" in linked.warnings


def test_functions_that_only_the_runtime_calls_back_tie_no_kernels_together(project):
    runtime = """
        target triple = "amdgcn-amd-amdhsa"
        define hidden void @__kmpc_rfun_sum_i(ptr %p) { store volatile i32 1, ptr %p
            ret void }
        define hidden void @__kmpc_xteamr_i_16x64(ptr %p, ptr %reducer) { call void %reducer(ptr %p)
            ret void }
    """
    declared = "void __kmpc_rfun_sum_i(int *), __kmpc_xteamr_i_16x64(int *, void (int *));"
    declared = f"#pragma omp declare target\n{declared}\n#pragma omp end declare target\n"
    reduction = "__kmpc_xteamr_i_16x64(p, __kmpc_rfun_sum_i);"
    tasks = 'int last; _Pragma("omp taskloop lastprivate(last)") for (int i = 0; i < 9; i++) last = p[i];'
    module = save(project, declared + function(reduction, tasks, reduction + "p[0] = 2;"))
    _, compiled = link(project, module, project.module("reductions", runtime))
    assert sum("target region" in line for line in compiled) == 3


def test_a_kernel_has_the_code_that_lto_gives_it_when_it_is_alone(project):
    text = """
        void sum(int *p, int n) {
            int total = 0;
        #pragma omp target teams distribute parallel for is_device_ptr(p) reduction(+: total)
            for (int i = 0; i < n; i++) total += p[i];
        #ifdef WITH_AWKWARD_REGION
        #pragma omp target is_device_ptr(p)
            { asm volatile("");
        #pragma omp parallel
              p[0] = n; }
        #endif
        }
    """
    source = project.write("a.c", text)
    alone = project.lto(*OPTIONS, device_bitcode(source, "gfx942"), runtime_22("gfx942"))
    linked, _ = link(project, device_bitcode(source, "gfx942", ["-O2", "-DWITH_AWKWARD_REGION"]))
    (kernel,) = alone.kernels
    assert len(linked.kernels) == 2
    assert Code(linked.path).of_kernel(kernel) == Code(alone.path).of_kernel(kernel)

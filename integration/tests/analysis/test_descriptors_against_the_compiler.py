"""A program, compiled whole-program and for object linking, gives the same descriptors and metadata."""

import re

import pytest

from assembly import module_flags
from toolchain.project import LOADABLE_GPUS

GPUS = [
    "gfx700",
    "gfx701",
    "gfx702",
    "gfx703",
    "gfx704",
    "gfx705",
    "gfx801",
    "gfx802",
    "gfx803",
    "gfx805",
    "gfx810",
    "gfx900",
    "gfx902",
    "gfx904",
    "gfx906",
    "gfx908",
    "gfx909",
    "gfx90a",
    "gfx90c",
    "gfx942",
    "gfx950",
    "gfx9-generic",
    "gfx9-4-generic",
    "gfx1010",
    "gfx1011",
    "gfx1012",
    "gfx1013",
    "gfx10-1-generic",
    "gfx1030",
    "gfx1031",
    "gfx1032",
    "gfx1033",
    "gfx1034",
    "gfx1035",
    "gfx1036",
    "gfx10-3-generic",
    "gfx1100",
    "gfx1101",
    "gfx1102",
    "gfx1103",
    "gfx1150",
    "gfx1151",
    "gfx1152",
    "gfx1153",
    "gfx1154",
    "gfx11-generic",
    "gfx1170",
    "gfx1171",
    "gfx1172",
    "gfx11-7-generic",
    "gfx1200",
    "gfx1201",
    "gfx12-generic",
    "gfx1250",
    "gfx1250-strict",
    "gfx1251",
    "gfx12-5-generic",
]

# Clobbers set each function's registers, so that they don't depend on how LDS is addressed.
MODULE = """
    @own = internal addrspace(3) global [100 x i32] poison, align 16
    @helpers = internal addrspace(3) global [64 x i32] poison, align 16

    define internal void @many_vgprs() noinline norecurse {
      call void asm sideeffect "", "~{v57}"()
      ret void
    }
    define internal void @many_sgprs() noinline norecurse {
      call void asm sideeffect "", "~{s77},~{vcc}"()
      ret void
    }
    define internal void @inner_frame() noinline norecurse {
      %frame = alloca [100 x i32], addrspace(5)
      store volatile i32 1, ptr addrspace(5) %frame
      ret void
    }
    define internal void @outer_frame() noinline norecurse {
      %frame = alloca [30 x i32], addrspace(5)
      store volatile i32 1, ptr addrspace(5) %frame
      call void @inner_frame()
      call void @many_vgprs()
      ret void
    }
    define internal void @sized_at_run_time(i32 %count) noinline norecurse {
      %frame = alloca i32, i32 %count, addrspace(5)
      store volatile i32 1, ptr addrspace(5) %frame
      ret void
    }
    define internal void @uses_lds() noinline norecurse {
      store volatile i32 1, ptr addrspace(3) @helpers
      call void asm sideeffect "", "~{v45},~{s60}"()
      ret void
    }

    define amdgpu_kernel void @empty() {
      ret void
    }
    define amdgpu_kernel void @own_lds() {
      store volatile i32 1, ptr addrspace(3) @own
      call void asm sideeffect "", "~{v9},~{s20}"()
      ret void
    }
    define amdgpu_kernel void @callee_lds() {
      call void @uses_lds()
      ret void
    }
    define amdgpu_kernel void @registers() {
      call void @many_vgprs()
      call void @many_sgprs()
      ret void
    }
    define amdgpu_kernel void @stack() {
      call void @outer_frame()
      call void @inner_frame()
      ret void
    }
    define amdgpu_kernel void @padded() "amdgpu-waves-per-eu"="1,2" "amdgpu-flat-work-group-size"="1,64" {
      call void @many_vgprs()
      ret void
    }
"""
DYNAMIC_STACK = """
    define amdgpu_kernel void @alloca(i32 %count) {
      call void @sized_at_run_time(i32 %count)
      ret void
    }
"""
AGPRS = """
    define internal void @many_agprs() noinline norecurse {
      call void asm sideeffect "", "~{a62}"()
      ret void
    }
    define amdgpu_kernel void @both_kinds() {
      call void @many_agprs()
      call void @many_vgprs()
      ret void
    }
"""


def compare(project, source, gpu, features="", version=6, xnack=None):
    project.loads = gpu in LOADABLE_GPUS
    source += module_flags(
        {"amdhsa_code_object_version": version * 100} | ({} if xnack is None else {"amdgpu.xnack": xnack})
    )
    whole = project.link(project.ir("whole", source, gpu, features=features, whole_program=True))
    linked = project.link(project.ir("linked", source, gpu, features=features))
    assert len(whole.kernels) == source.count("amdgpu_kernel")
    assert linked.file["e_flags"] == whole.file["e_flags"]
    assert linked.file["e_ident"]["EI_ABIVERSION"] == version - 2
    assert {name: it.resources for name, it in linked.kernels.items()} == {
        name: it.resources for name, it in whole.kernels.items()
    }
    assert linked.metadata_notes == whole.metadata_notes
    return linked


def test_the_list_is_whole():
    assert len(set(GPUS)) == 57


@pytest.mark.parametrize("gpu", GPUS)
def test_every_gpu(project, gpu):
    compare(project, MODULE + DYNAMIC_STACK, gpu)


@pytest.mark.parametrize("gpu", ["gfx1010", "gfx1030", "gfx1100", "gfx1151", "gfx1200"])
@pytest.mark.parametrize("features", ["+wavefrontsize64", "+cumode", "+wavefrontsize64,+cumode"])
def test_wave64_and_cu_mode(project, gpu, features):
    kernel = compare(project, MODULE + DYNAMIC_STACK, gpu, features).kernels["registers"]
    assert (kernel.field(56, 10, 1), kernel.field(48, 29, 1)) == ("64" not in features, "cumode" not in features)


@pytest.mark.parametrize("gpu", ["gfx801", "gfx900", "gfx90a", "gfx942", "gfx1010"])
@pytest.mark.parametrize("xnack", [0, 1])
def test_xnack(project, gpu, xnack):
    linked = compare(project, MODULE + DYNAMIC_STACK, gpu, xnack=xnack)
    assert linked.file["e_flags"] >> 8 & 3 == 2 + xnack


@pytest.mark.parametrize("gpu", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx9-4-generic"])
def test_agprs(project, gpu):
    compare(project, MODULE + AGPRS, gpu)


@pytest.mark.parametrize("gpu", ["gfx803", "gfx90a", "gfx1100"])
@pytest.mark.parametrize("version", [4, 5])
def test_code_object_versions(project, gpu, version):
    compare(project, MODULE + (DYNAMIC_STACK if version > 4 else ""), gpu, version=version)


@pytest.mark.parametrize("gpu", ["gfx803", "gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1200", "gfx1250"])
def test_each_function_in_a_file_of_its_own(project, gpu):
    """A call to another file takes more SGPRs and hidden arguments, so only the rest is compared."""
    project.loads = gpu in LOADABLE_GPUS
    source = MODULE + DYNAMIC_STACK + AGPRS * (gpu in ("gfx908", "gfx90a", "gfx942"))
    source = source.replace("define internal", "define hidden")
    whole = project.link(project.ir("whole", source, gpu, whole_program=True))
    definitions = re.findall(r"(?s)define .*?\n    }\n", source)
    signatures = [re.search(r"void (@\w+)\(.*?\)", it) for it in definitions]
    variables = re.findall(r"((@\w+) = internal .*\n)", source)
    objects = []
    for number, text in enumerate(definitions):
        used = [line for line, name in variables if name in text.split()]
        used += [f"declare hidden {it[0]}\n" for it in signatures if f"call void {it[1]}(" in text]
        objects.append(project.ir(f"part{number}", "".join(used) + text, gpu))
    linked = project.link(*objects)

    def needs(code_object, extra_stack):
        return {
            name: (
                it.lds,
                it.scratch + extra_stack * (name == "stack"),
                it.dynamic_stack,
                it.metadata.get(".agpr_count"),
                max(it.vgprs, 46),
            )
            for name, it in code_object.kernels.items()
        }

    # Not knowing which registers its callees use, outer_frame saves one more.
    assert len(objects) >= 13 and needs(linked, 0) == needs(whole, 16)
    assert len({it.kernels["registers"].metadata[".sgpr_count"] for it in (linked, whole)}) == 1


def both_ways(project, source, warns=False):
    whole = project.link(project.ir("whole", source, "gfx900", whole_program=True)).kernels["k"]
    return whole, project.link(project.ir("linked", source, "gfx900"), warns=warns).kernels["k"]


def differences(whole, linked):
    return {key for key in whole.metadata | linked.metadata if whole.metadata.get(key) != linked.metadata.get(key)}


def test_known_difference_llvm_assumes_the_worst_of_an_indirect_call(project):
    source = """
        @pointer = addrspace(1) global ptr @small
        define void @small() norecurse { ret void }
        define void @large(i32 %other_type) norecurse {
          call void asm sideeffect "", "~{v60}"()
          ret void
        }
        define amdgpu_kernel void @k() {
          %callee = load volatile ptr, ptr addrspace(1) @pointer
          call void %callee()
          ret void
        }
    """
    whole, linked = both_ways(project, source)
    assert (whole.vgprs, whole.dynamic_stack, linked.dynamic_stack) == (61, True, False) and linked.vgprs < 61


def test_known_difference_llvm_assumes_recursion_without_norecurse(project):
    source = """
        define void @callee() noinline { call void asm sideeffect "", ""() ret void }
        define amdgpu_kernel void @k() { call void @callee() ret void }
    """
    whole, linked = both_ways(project, source)
    assert differences(whole, linked) == {".uses_dynamic_stack"} and whole.dynamic_stack


def test_known_difference_llvm_pads_registers_up_to_what_lds_allows(project):
    source = """
        @tile = internal addrspace(3) global [40000 x i8] poison
        define amdgpu_kernel void @k() "amdgpu-flat-work-group-size"="64,64" {
          store volatile i8 1, ptr addrspace(3) @tile
          ret void
        }
    """
    whole, linked = both_ways(project, source)
    assert not differences(whole, linked) and whole.field(48, 0, 6) > linked.field(48, 0, 6)

"""Named barriers get ids, in both of the forms that compilers write."""

from assembly import function, kernel, lds

GPU = "gfx1250"
DECLARATIONS = """
    declare void @llvm.amdgcn.s.barrier.join(ptr addrspace(15))
    declare void @helper()
"""
KERNELS = """
    @mine = addrspace(15) global target("amdgcn.named.barrier", 0) poison
    define amdgpu_kernel void @both() {
      call void @llvm.amdgcn.s.barrier.join(ptr addrspace(15) @mine)
      call void @helper()
      ret void
    }
    define amdgpu_kernel void @helper_only() {
      call void @helper()
      ret void
    }
    define amdgpu_kernel void @none() {
      ret void
    }
"""
HELPER = """
    @array = addrspace(15) global [4 x target("amdgcn.named.barrier", 0)] poison
    declare void @llvm.amdgcn.s.barrier.join(ptr addrspace(15))
    define void @helper() {
      call void @llvm.amdgcn.s.barrier.join(ptr addrspace(15) @array)
      ret void
    }
"""
MINE, ARRAY = "__amdgpu_named_barrier.mine", "__amdgpu_named_barrier.array"


def blocks(linked):
    return {name: it.field(44, 14, 3) for name, it in linked.kernels.items()}


def compiled(project):
    return project.ir("kernels", DECLARATIONS + KERNELS, GPU), project.ir("helper", HELPER, GPU)


def test_llvm_24_barriers_get_their_ids_once_their_lengths_are_given(project):
    project.loads = False
    kernels, helper = compiled(project)
    message = project.error(kernels, helper)
    assert all(it in message for it in (MINE, ARRAY, "helper.o", "--barrier-slots=1"))
    linked = project.link(kernels, helper, "--barrier-slots=1")
    assert (linked.operands(helper, "helper", ARRAY), linked.operands(kernels, "both", MINE)) == ({1}, {2})
    assert blocks(linked) == {"both": 1, "helper_only": 1, "none": 0}
    assert MINE not in linked.dynamic_symbols


def test_barrier_slots_gives_an_array_its_length(project):
    project.loads = False
    kernels, helper = compiled(project)
    linked = project.link(kernels, helper, "--barrier-slots=array=4", "--barrier-slots=1")
    assert linked.operands(kernels, "both", MINE) == {5}
    assert blocks(linked) == {"both": 2, "helper_only": 1, "none": 0}

    assert blocks(project.link(kernels, helper, "--barrier-slots=8"))["both"] == 4
    message = project.error(kernels, helper, f"--barrier-slots={ARRAY}=16", "--barrier-slots=1")
    assert "kernel 'both' (kernels.o) needs named barrier ids up to 17, over the limit of 16" in message
    assert "ids 1 to 16: both (kernels.o) -> helper (helper.o)" in message
    misspelt = project.error(kernels, helper, "--barrier-slots=typo=2", "--barrier-slots=1")
    assert "names 'typo', which is not a named barrier" in misspelt and ARRAY in misspelt


def older_form(project, gpu):
    main = kernel("k", wave_size=32, uses=[MINE], calls=["helper"]) + lds(MINE, 16)
    helper = function("helper", uses=[ARRAY]) + lds(ARRAY, 64)
    return project.assembly("k", main, gpu), project.assembly("helper", helper, gpu)


def test_the_older_form_is_sized_and_gets_an_address(project):
    project.loads = False
    main, helper = older_form(project, GPU)
    linked = project.link(main, helper)
    assert (linked.operands(helper, "helper", ARRAY), linked.operands(main, "k", MINE)) == ({0x802010}, {0x802050})
    assert (blocks(linked), linked.kernels["k"].lds) == ({"k": 2}, 0)


def test_a_gpu_without_named_barriers(project):
    assert "uses named barriers, which gfx1200 lacks" in project.error(*older_form(project, "gfx1200"))


def test_one_barrier_in_both_forms_is_refused(project):
    kernels = project.ir("kernels", DECLARATIONS + KERNELS, GPU)
    helper = project.assembly("helper", function("helper", uses=[MINE]) + lds(MINE, 16), GPU)
    assert "is an id here but an address in helper.o" in project.error(kernels, helper, "--barrier-slots=1")

"""A kernel that the GPU cannot run is an error that says why. One that just fits is not."""

import pytest

from assembly import function, kernel, lds, module_flags
from toolchain.elf import Elf
from toolchain.project import LOADABLE_GPUS

UNIFIED = ["accum_offset 4"]


def pair(project, gpu, descriptor=(), metadata="", declarations="", **needs):
    """A small kernel, and its callee with these needs."""
    wave_size = 64 if gpu.startswith("gfx9") or "wavefront_size32 0" in descriptor else 32
    features = "+wavefrontsize64" if "wavefront_size32 0" in descriptor else ""
    main = kernel("k", descriptor, wave_size=wave_size, metadata=metadata, calls=["callee"])
    callee = function("callee", **needs) + declarations
    return project.assembly("k", main, gpu, features=features), project.assembly("callee", callee, gpu)


def test_an_lds_overflow_names_the_largest_variables_and_their_callers(project):
    main = """
        __device__ int middle(int);
        __shared__ char staging[30000];
        __global__ void convolve(int *out) { *out = middle(staging[*out]++); }
    """
    middle = "__device__ int fft(int);\n__device__ int middle(int i) { return fft(i) + 1; }"
    fft = "__shared__ char twiddles[40000];\n__device__ int fft(int i) { return twiddles[i]++; }"
    objects = project.hip("main", main), project.hip("middle", middle), project.hip("fft", fft)
    assert project.error(*objects, "--kernel-report=failed.txt").splitlines() == [
        (
            "wild-amdgpu: error: AMDGPU object linking: kernel 'convolve(int*)' (main.o) "
            "needs 70000 bytes of LDS, over the limit of 65536 on gfx942"
        ),
        "  'twiddles', 40000 bytes at 0: convolve(int*) (main.o) -> middle(int) (middle.o) -> fft(int) (fft.o)",
        "  'staging', 30000 bytes at 40000: convolve(int*) (main.o)",
        "  shrink these variables, or split the kernel",
    ]
    assert "LDS: 70000 bytes" in (project.folder / "failed.txt").read_text()


@pytest.mark.parametrize(
    ("gpu", "descriptor", "options", "limit"),
    [
        ("gfx900", [], [], 65536),
        ("gfx950", UNIFIED, [], 163840),
        ("gfx950", UNIFIED, ["--lds-limit=64K"], 65536),
        ("gfx900", [], ["--lds-limit=131072"], 65536),
        ("gfx1250", [], [], 327680),
        ("gfx1310", ["workgroup_processor_mode 1"], [], 196608),
        ("gfx1310", ["workgroup_processor_mode 0"], [], 98304),
        ("gfx1310", ["workgroup_processor_mode 1"], ["--lds-limit=131072"], 131072),
        ("gfx1310", ["workgroup_processor_mode 0"], ["--lds-limit=131072"], 65536),
    ],
)
def test_lds_limits(project, gpu, descriptor, options, limit):
    project.loads = gpu in LOADABLE_GPUS

    def objects(size):
        return pair(project, gpu, descriptor, uses=["a", "b"], declarations=lds("a", size - 100, 1) + lds("b", 100, 1))

    assert project.link(*objects(limit), *options).kernels["k"].lds == limit
    assert f"needs {limit + 1} bytes of LDS, over the limit of {limit}" in project.error(*objects(limit + 1), *options)


@pytest.mark.parametrize(
    ("gpu", "need", "limit", "message"),
    [
        ("gfx900", "sgprs", 102, "needs 103 SGPRs, over the limit of 102"),
        ("gfx1100", "sgprs", 106, "needs 107 SGPRs, over the limit of 106"),
        ("gfx900", "frame", 8387584 // 64, "needs 131057 bytes of scratch for each work-item, over the limit"),
        ("gfx900", "agprs", 0, "uses AGPRs, which gfx900 lacks"),
    ],
)
def test_register_and_scratch_limits(project, gpu, need, limit, message):
    project.link(*pair(project, gpu, **{need: limit}))
    error = project.error(*pair(project, gpu, **{need: limit + 1}))
    assert message in error and "-> callee (callee.o" in error


def test_too_many_vgprs(project):
    assert project.link(*pair(project, "gfx900", vgprs=256), warns=True).kernels["k"].field(48, 0, 6) == 63
    assert "needs 257 VGPRs, over the limit of 256" in project.error(*pair(project, "gfx900", vgprs=257))
    assert "over the limit of 512" in project.error(*pair(project, "gfx90a", UNIFIED, vgprs=256, agprs=257))


def test_a_workgroup_size_that_the_vgprs_rule_out(project):
    linked = project.link(*pair(project, "gfx90a", UNIFIED, vgprs=116, agprs=42), warns=True)
    assert linked.kernels["k"].metadata[".max_flat_workgroup_size"] == 768
    assert "lowered from 1024 to 768\n  116 VGPRs: k (k.o) -> callee (callee.o)\n  42 AGPRs: " in linked.warnings

    required = pair(project, "gfx90a", UNIFIED, ".reqd_workgroup_size: [32, 32, 1]", vgprs=116, agprs=42)
    assert "requires workgroups of 1024 items, but its 158 VGPRs allow only 768" in project.error(*required)


@pytest.mark.parametrize("gpu", ["gfx1310", "gfx13-generic"])
@pytest.mark.parametrize("wave32", [1, 0])
def test_gfx13_gets_the_descriptor_that_the_assembler_gives(project, gpu, wave32):
    project.loads = False
    mode = [f"wavefront_size32 {wave32}"]
    barrier = "__amdgpu_named_barrier.b"
    declarations = lds("tile", 300) + lds(barrier, 80)
    objects = pair(project, gpu, mode, vgprs=57, frame=48, uses=["tile", barrier], declarations=declarations)
    totals = ["next_free_vgpr 57", "next_free_sgpr 4", "group_segment_fixed_size 300", "named_barrier_count 2"]
    totals += ["private_segment_fixed_size 48", "enable_private_segment 1", *mode]
    settings = "".join(f".amdhsa_{it}\n" for it in totals)
    source = f"k:\n.rodata\n.amdhsa_kernel k\n{settings}.end_amdhsa_kernel\n"
    expected = Elf(project.assembly("expected", source, gpu, features="" if wave32 else "+wavefrontsize64"))
    actual = project.link(*objects).kernels["k"].descriptor
    assert actual[:16] + bytes(8) + actual[24:] == expected.contents(expected.symbols["k.kd"])


@pytest.mark.parametrize(
    ("gpu", "flags", "message"),
    [
        ("gfx942", {}, "incompatible GPU architecture: a.o has gfx90a but b.o has gfx942"),
        ("gfx90a", {"amdgpu.xnack": 0}, "incompatible xnack setting: a.o has xnack on but b.o has xnack off"),
        ("gfx90a", {"amdgpu.sramecc": 0}, "incompatible sramecc setting: a.o has sramecc on but b.o has sramecc off"),
        ("gfx90a", {"amdhsa_code_object_version": 500}, "incompatible code object version: a.o has 6 but b.o has 5"),
    ],
)
def test_inputs_for_different_targets(project, gpu, flags, message):
    first = project.ir("a", module_flags({"amdgpu.xnack": 1, "amdgpu.sramecc": 1}), "gfx90a")
    assert message in project.error(first, project.ir("b", module_flags(flags), gpu))

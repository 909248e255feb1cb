"""`--cache-kernels` gives the kernels that clang alone makes of a file without -fgpu-rdc, and changes nothing else."""

import os
import re
import shutil

import pytest

from toolchain import rocm
from toolchain.compiler import WITHOUT_ROCM
from toolchain.instructions import Code
from toolchain.project import Linked
from toolchain.tools import CLANG, CLANGS, EXAMPLES, HIPCC, LIBLLVMS, LINKER, LLVM, attempt, run

OLD, NEW = "--no-offload-new-driver", "--offload-new-driver"
# LTO's pipeline would unroll the first loop again. The second changes if its bitcode is written and read.
# The template changes if its LDS, its inline function or the variable in that becomes internal.
SOURCE = """
    extern __shared__ float scores[];
    __device__ int counter = 5;
    __constant__ float weights[4] = {1, 2, 3, 4};
    __attribute__((noinline)) __device__ int step(int x) { return x * counter + STEP; }
    extern "C" __global__ void best(float *out, int count) {
      float top = 0;
      for (int i = 0; i < count; i++) top = __builtin_fmaxf(top, scores[2 * i]);
      *out = top + step(count);
    }
    extern "C" __global__ void blend(const float *part, const float *weight, float *out, int count) {
      int lane = thread_index(); float top = weight[0], sum = 0;
      for (int i = 1; i < count; i++) top = __builtin_fmaxf(top, weight[i]);
      for (int i = 0; i < count; i++) sum += (weight[i] - top) * part[i * 64 + lane];
      out[lane] = sum * weights[count & 3] + step(lane);
    }
    extern "C" __global__ void pairs(_Float16 *__restrict out, const _Float16 *__restrict in) {
      for (int i = 0; i < 8; i++) out[i] = in[i] * in[i + 8];
    }
    inline __device__ int look_up(int i) { static int table[4] = {1, 2, 3, 4}; return table[i & 3]; }
    template <int N> __global__ void inlines(int *p) {
      __shared__ int never_read;
      never_read = N;
      *p = look_up(p[1]) + look_up(N);
    }
    template __global__ void inlines<2>(int *);
"""


@pytest.fixture
def clang(project, monkeypatch):
    """Makes the command that compiles k.hip."""
    monkeypatch.chdir(project.folder)
    # conda-forge's clang 23 comes without the tools that bundle code.
    monkeypatch.setenv("PATH", f"{LLVM}:{os.environ['PATH']}")
    project.write("k.hip", SOURCE)
    common = [*WITHOUT_ROCM, "-DSTEP=1", "--offload-arch=gfx1100", "-c", "k.hip"]
    return lambda *flags, version=22: [CLANGS[version], *common, *flags]


def cached(*command):
    """What the build printed."""
    finished = attempt(LINKER, "--cache-kernels", "--run", *command)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stderr


def units(printed):
    """The counts of those compiled and those from the cache."""
    return tuple(map(int, re.search(r"(\d+) units? compiled, (\d+) from the cache", printed).groups()))


def assert_same_kernels(ours, plain, gpu="gfx1100"):
    ours, plain = Linked.inside(ours, gpu), Linked.inside(plain, gpu)
    assert ours.is_ours and not plain.is_ours and ours.kernels
    assert Code(ours.path).kernels_that_differ(Code(plain.path)) == []
    for name, kernel in ours.kernels.items():
        assert kernel.metadata == plain.kernels[name].metadata
    variables = [{name for name in it.loaded.variables if "cuid" not in name} for it in (ours, plain)]
    assert variables[0] == variables[1]


@pytest.mark.parametrize(
    ("version", "driver", "flags"),
    [
        *((22, OLD, [level]) for level in ("-O0", "-O1", "-O2", "-O3", "-Os")),
        (22, NEW, []),
        (22, NEW, ["-O3", "-mcumode"]),
        (22, OLD, ["-O3", "-g", "-Xoffload-linker", "-mllvm=-amdgpu-scalarize-global-loads=0"]),
        (22, OLD, ["-O3", "-fno-unroll-loops"]),
        (22, NEW, ["-O3", "-fno-slp-vectorize", "-fno-vectorize"]),
        (22, NEW, ["-O3", "-Xarch_device", "-O1", "-Xclang", "-mllvm", "-Xclang", "-amdgpu-scalarize-global-loads=0"]),
        (22, OLD, ["-O3", "-mllvm", "-amdgpu-early-inline-all=true", "-mllvm", "-amdgpu-function-calls=false"]),
        (19, OLD, ["-O3"]),
        (23, OLD, ["-O0"]),
        (23, OLD, ["-O3"]),
        (23, OLD, ["-Oz"]),
    ],
    ids=str,
)
def test_the_kernels_are_those_of_the_plain_build(project, clang, version, driver, flags):
    run(*clang(OLD, *flags, "-o", "plain.o", version=version))
    assert units(cached(*clang(driver, *flags, "-o", "ours.o", version=version)))[0] > 0
    assert_same_kernels(project.folder / "ours.o", project.folder / "plain.o")


@pytest.mark.parametrize("driver", [OLD, NEW])
def test_several_gpus_and_a_rebuild(project, clang, driver):
    flags = ["-O3", "--offload-arch=gfx90a:xnack-"]
    run(*clang(OLD, *flags, "-o", "plain.o"))
    compiled, _ = units(cached(*clang(driver, *flags, "-o", "ours.o")))
    project.write("k.hip", "// A comment.\n" + SOURCE)
    assert units(cached(*clang(driver, *flags, "-o", "ours.o"))) == (0, compiled)
    for gpu in ("gfx1100", "gfx90a:xnack-"):
        assert_same_kernels(project.folder / "ours.o", project.folder / "plain.o", gpu)


@pytest.mark.parametrize(
    "flags",
    [
        [OLD, "-fgpu-rdc"],
        [NEW, "-fgpu-rdc"],
        [OLD, "--offload-device-only", "-S"],
        [OLD, "--offload-device-only", "-emit-llvm", "--offload-arch=gfx90a", "--gpu-bundle-output"],
        [OLD, "--offload-device-only", "-fhip-emit-relocatable"],
        [OLD, "--offload-host-only"],
    ],
    ids=str,
)
def test_other_outputs_keep_their_bytes(project, clang, flags):
    # By default, this id is a hash of the driver's arguments.
    command = clang("-O3", "-cuid=1", "-w", *flags, "-o")
    run(*command, "plain")
    assert "units" not in cached(*command, "ours")
    assert (project.folder / "ours").read_bytes() == (project.folder / "plain").read_bytes()


@pytest.mark.parametrize("name", ["a.c", "a.cpp"])
def test_a_host_program_keeps_its_bytes_and_gets_no_warning(project, name):
    command = [CLANG, "-Wall", "-Werror", "-O2", "-g", project.write(name, "int main(void) { return 3; }"), "-o"]
    run(*command, project.folder / "plain")
    assert cached(*command, project.folder / "ours") == ""
    assert (project.folder / "ours").read_bytes() == (project.folder / "plain").read_bytes()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["-finstrument-functions"], "only clang itself can carry out -finstrument-functions"),
        (["-Rpass-analysis=kernel-resource-usage"], "only clang itself can carry out -Rpass-analysis"),
        (["-ffast-math"], "only clang itself can carry out -ffp-contract=fast"),
        (["-Oz"], "only clang itself can vectorise at -Oz"),
        (["-B", LLVM], f"the device linker is {LLVM}/lld"),
    ],
    ids=["instrumented", "remarks", "fast math", "-Oz", "another linker"],
)
def test_what_the_link_cannot_do_is_left_to_clang(project, clang, flags, reason):
    hooks = 'extern "C" __device__ __attribute__((no_instrument_function, used)) void __cyg_profile_func_{}(void *, void *) {{}}'
    project.write("k.hip", hooks.format("enter") + hooks.format("exit") + SOURCE)
    run(*clang(OLD, "-O3", *flags, "-o", "plain.o"))
    assert f"left 1 device compile to clang, because {reason}" in cached(*clang(OLD, "-O3", *flags, "-o", "ours.o"))
    ours, plain = (Code(Linked.inside(project.folder / name, "gfx1100").path) for name in ("ours.o", "plain.o"))
    assert ours.kernels_that_differ(plain) == []


@pytest.mark.parametrize(
    ("before", "flags", "reason"),
    [
        (["--llvm=missing.so"], [OLD], "the link would find no libLLVM for LLVM22"),
        ([], [NEW, "-Xoffload-linker", f"--llvm={LIBLLVMS[23]}"], "but the link would use LLVM23"),
    ],
    ids=["none", "another"],
)
def test_without_clangs_own_llvm_the_file_is_left_to_clang(clang, before, flags, reason):
    finished = attempt(LINKER, *before, "--cache-kernels", "--run", *clang(*flags))
    assert finished.returncode == 0 and reason in finished.stderr


def test_a_command_that_also_links_a_static_library(project, clang):
    """The old driver gives the device link an archive of the library's device code."""
    run(CLANG, "-fPIC", "-c", project.write("host.c", "int host;"))
    project.archive("libhost.a", project.folder / "host.o")
    command = [word for word in clang(OLD, "-O3", "-fPIC", "-shared", "-no-hip-rt", "-L.") if word != "-c"]
    run(*command, "-lhost", "-o", "plain.so")
    assert "warning" not in cached(*command, "-lhost", "-o", "ours.so")
    assert_same_kernels(project.folder / "ours.so", project.folder / "plain.so")

    project.bitcode("more", "__global__ void more() {}", "gfx1100")
    assert "its kernels can differ from clang's" in cached(*command, "-Xoffload-linker", "more.bc")


def test_a_compile_error_is_given_once_and_is_the_last_word(project, clang):
    project.write("k.hip", "int broken = ;")
    plain, ours = attempt(*clang(OLD)), attempt(LINKER, "--cache-kernels", "--run", *clang(OLD))
    assert (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr) and plain.returncode == 1


@pytest.mark.parametrize(("flags", "is_shown"), [([], True), (["-w"], False), (["-Wno-pass-failed"], False)], ids=str)
def test_the_optimisers_warnings_follow_clangs_options(project, clang, flags, is_shown):
    loop = '_Pragma("clang loop unroll(full)") for (int i = 0; i < p[0]; i++) p[i + 1] += i;'
    project.write("k.hip", f"__global__ void k(int *p) {{ {loop} }}")
    assert ("loop not unrolled" in attempt(*clang(OLD, "-O3", *flags)).stderr) == is_shown
    assert ("loop not unrolled" in cached(*clang(OLD, "-O3", *flags))) == is_shown


def test_under_ccache(project, clang, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(project.folder / "ccache"))
    run(*clang(OLD, "-O3", "-o", "plain.o"))
    command = ["ccache", *clang(OLD, "-O3", "-x", "hip", "-o", "ours.o")]
    assert units(cached(*command))[0] > 0
    assert_same_kernels(project.folder / "ours.o", project.folder / "plain.o")
    (project.folder / "ours.o").unlink()
    assert "units" not in cached(*command)
    assert_same_kernels(project.folder / "ours.o", project.folder / "plain.o")


def test_the_permanent_recipe(project, clang, monkeypatch):
    run(*clang(OLD, "-O3", "-o", "plain.o"))
    run(LINKER, "--cache-kernels", "--install-aliases=wild")
    monkeypatch.setenv("COMPILER_PATH", str(project.folder / "wild"))
    monkeypatch.setenv("WILD_AMDGPU_OPTIONS", "--why-recompiled")
    printed = run(
        *clang(OLD, "-O3", "-Xarch_device", f"-Wp,-load,{project.folder}/wild/cache-kernels.so", "-o", "ours.o")
    )
    assert re.search(r"units: [1-9]\d* compiled", printed)
    assert_same_kernels(project.folder / "ours.o", project.folder / "plain.o")


def test_cmake_and_ninja_with_both_kinds_of_file(project):
    source, output = project.folder / "source", project.folder / "build"
    shutil.copytree(EXAMPLES / "cmake", source)
    project.write(
        "source/fill.hip", "#include <hip/hip_runtime.h>\n__global__ void fill(int *p) { p[threadIdx.x] = 1; }"
    )
    with_rdc = (source / "CMakeLists.txt").read_text().replace("-fgpu-rdc", "-fgpu-rdc --offload-new-driver")
    project.write("source/CMakeLists.txt", with_rdc + "add_library(fill SHARED fill.hip)")
    settings = {"COMPILER": LLVM / "clang++", "ARCHITECTURES": "gfx90a", "COMPILER_ROCM_ROOT": project.folder / "rocm"}
    settings["FLAGS"] = " ".join(rocm.assemble(project.folder / "rocm"))
    definitions = [f"-DCMAKE_HIP_{name}={value}" for name, value in settings.items()]
    cached("cmake", "-GNinja", "-S", source, "-B", output, "-DCMAKE_BUILD_TYPE=Release", *definitions)

    assert "2 device links done" in cached("ninja", "-C", output)
    assert Linked.inside(output / "block_sums", "gfx90a").lds_sizes == {"_Z14sum_of_indexesPf": 1024}
    assert Linked.inside(output / "libfill.so", "gfx90a").lds_sizes == {"_Z4fillPi": 0}
    assert cached("ninja", "-C", output) == ""


def test_hipcc(project, monkeypatch):
    flags = rocm.assemble(project.folder / "rocm")
    # Debian's hipcc looks for clang 15 by name.
    (project.folder / "clang++-15").symlink_to(CLANG)
    monkeypatch.setenv("HIP_CLANG_PATH", str(project.folder))
    monkeypatch.setenv("HIP_PLATFORM", "amd")
    monkeypatch.setenv("ROCM_PATH", str(project.folder / "rocm"))
    monkeypatch.setenv("DEVICE_LIB_PATH", str(project.folder / "rocm/amdgcn/bitcode"))
    kernel = '__global__ void k(float *p) { assert(p[1] > 0); printf("%f", p[2]); *p = sinf(*p) + expf(p[1]); }'
    source = project.write("k.hip", f"#include <hip/hip_runtime.h>\n#include <cassert>\n{kernel}")
    command = [HIPCC, *flags, "--offload-arch=gfx90a", "-c", source, "-o"]
    run(*command, project.folder / "plain.o")
    assert units(cached(*command, project.folder / "ours.o"))[0] > 0
    assert_same_kernels(project.folder / "ours.o", project.folder / "plain.o", "gfx90a")

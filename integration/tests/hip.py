"""Short HIP programs of several files, for the tests of bitcode."""

from interpreter import Device
from toolchain.tools import AMD_LIBLLVMS, CLANGS, DRIVER_OPTIONS, LIBLLVMS, run

OPTIONS = [*DRIVER_OPTIONS, "-plugin-opt=mcpu=gfx942"]
SHORT = """
    #define D __device__
    #define K extern "C" __global__ void
    #define S __shared__ volatile
    #define ME thread_index()
    #define NOINLINE __attribute__((noinline))
    #define HIDDEN ((const __attribute__((address_space(4))) unsigned *)__builtin_amdgcn_implicitarg_ptr())
"""
# Each LLVM, by default and with every cut.
WAYS = [[*OPTIONS, f"--llvm={LIBLLVMS[version]}", *cuts] for version in (22, 23) for cuts in ([], ["--cut-everywhere"])]
# What HIP gives a kernel with a dynamic stack, unless the program asks for more.
DEFAULT_STACK = 1024


def compile_all(project, sources, gpu="gfx942", flags=(), version=22):
    return [project.bitcode(f"m{n}", SHORT + text, gpu, flags, version) for n, text in enumerate(sources)]


def first_word(code_object, *kernels, dynamic_lds=0):
    """Interprets the kernels in turn, with one work-item, on one buffer of zeros."""
    device = Device(code_object)
    buffer = device.allocate(bytes(4096))
    for kernel in kernels:
        device.launch(kernel, [buffer], 1, 1, dynamic_lds, DEFAULT_STACK)
    return int.from_bytes(device.view(buffer, 4), "little")


def amd_bitcode(project):
    """AMD's library writes it, with an ident like that of ROCm 6.4's compiler, which cannot be installed."""
    ident = "AMD clang version 19.0.0git (https://github.com/RadeonOpenCompute/llvm-project roc-6.4.0 25133)"
    source = f"""
        target triple = "amdgcn-amd-amdhsa"
        define protected amdgpu_kernel void @k() {{ ret void }}
        !llvm.ident = !{{!0}}
        !0 = !{{!"{ident}"}}
    """
    run(
        CLANGS[17],
        "--target=amdgcn-amd-amdhsa",
        "-nogpulib",
        "-emit-llvm",
        "-c",
        project.write("k.ll", source),
        cwd=project.folder,
    )
    written = project.attempt(*OPTIONS, f"--llvm={AMD_LIBLLVMS['6.4']}", "--lto-emit-llvm", "k.bc", "-o", "amd.bc")
    assert written.returncode == 0, written.stderr
    return project.folder / "amd.bc"

"""AMD's own device code: rocPRIM and rocRAND kernels, which call the math library across files."""

import re

from toolchain import compiler, device_libraries
from toolchain.elf import Elf
from toolchain.tools import LIBLLVMS, LLVM, run

GPU = "gfx90a"
# Debian's HIP 5.2 headers expect what clang 22 and today's device libraries no longer have.
PRELUDE = """
    #define __AMDGCN_WAVEFRONT_SIZE 64
    #define __llvm_amdgcn_rcp_f16(x) (1 / (x))
    #define __llvm_amdgcn_rcp_2f16(x) (x)
    extern "C" inline __attribute__((device, used)) void __atomic_work_item_fence(unsigned, unsigned, unsigned) {}
"""
SCAN = """
    #include <hip/hip_runtime.h>
    #include <rocprim/rocprim.hpp>
    using Scan = rocprim::block_scan<int, 256, rocprim::block_scan_algorithm::reduce_then_scan>;
    extern "C" __device__ const int scan_bytes = sizeof(Scan::storage_type);
    extern "C" __device__ int scan(int x) {
      __shared__ Scan::storage_type storage;
      Scan().inclusive_scan(x, x, storage);
      return x;
    }
"""
KERNELS = """
    #include <hip/hip_runtime.h>
    #include <rocprim/rocprim.hpp>
    #include <rocrand/rocrand_kernel.h>
    using Sort = rocprim::block_radix_sort<int, 256, 4>;
    extern "C" __device__ const int sort_bytes = sizeof(Sort::storage_type);
    extern "C" __device__ int scan(int);
    extern "C" __device__ double __ocml_tgamma_f64(double);
    extern "C" __global__ __launch_bounds__(256) void sort_and_scan(int (*keys)[4]) {
      __shared__ Sort::storage_type storage;
      Sort().sort(keys[threadIdx.x], storage);
      keys[threadIdx.x][0] = scan(keys[threadIdx.x][0]);
    }
    extern "C" __global__ __launch_bounds__(256) void sample(double *out) {
      rocrand_state_philox4x32_10 state;
      rocrand_init(1, threadIdx.x, 0, &state);
      out[threadIdx.x] = __ocml_tgamma_f64(rocrand_normal_double(&state));
    }
"""


def test_rocprim_rocrand_and_ocml(project):
    flags = ["-nogpulib", "-DNDEBUG", "-include", project.write("prelude.h", PRELUDE)]
    sources = [project.write("kernels.hip", KERNELS), project.write("scan.hip", SCAN)]
    modules = [compiler.to_bitcode(it, GPU, flags) for it in sources]
    ocml = project.ir("ocml", device_libraries.with_every_function_kept(device_libraries.OCML), GPU)
    # Triton's code generator cannot compile the rest of this library.
    wanted = ["--recursive", "--rfunc=^__ockl_(get_local_id|fprintf_)"]
    ockl = project.ir("ockl", run(LLVM / "llvm-extract", *wanted, device_libraries.OCKL, "-S"), GPU)
    controls = project.ir("controls", device_libraries.controls(9010, "weak_odr"), GPU)
    report = project.report(
        "--no-undefined", f"--llvm={LIBLLVMS[23]}", f"-plugin-opt=mcpu={GPU}", *modules, ocml, ockl, controls
    )

    linked = Elf(project.output)
    sizes = [int.from_bytes(linked.contents(linked.symbols[it]), "little") for it in ("sort_bytes", "scan_bytes")]
    assert (linked.kernels["sort_and_scan"].lds, linked.kernels["sample"].lds) == (sum(sizes), 0)

    # The compiler's own count for the function that the report blames.
    cause = report["sample"]["causes"]["vgprs"]
    culprit = cause["chain"]["functions"][-1]
    listing = compiler.generate(project.folder / "ocml.ll", project.folder / "ocml.s", GPU).read_text()
    records = listing.split(f".amdgpu_info {culprit['name']}\n")[1].split(".end_amdgpu_info")[0]
    vgprs, agprs = (int(re.search(rf"num_{it} (\d+)", records)[1]) for it in ("vgpr", "agpr"))
    assert (culprit["object"], cause["count"]) == ("ocml.o", vgprs)
    assert linked.kernels["sample"].vgprs == (vgprs + 3) // 4 * 4 + agprs

#include <cstdio>
#include <hip/hip_runtime.h>

__device__ float block_sum(float value);

__global__ __launch_bounds__(256) void sum_of_indexes(float *out) { *out = block_sum(threadIdx.x); }

int main() {
  float *out;
  if (hipHostMalloc(&out, sizeof *out) != hipSuccess) return std::puts("no GPU"), 1;
  sum_of_indexes<<<1, 256>>>(out);
  if (hipDeviceSynchronize() != hipSuccess) return std::puts("the kernel failed"), 1;
  std::printf("%g\n", *out);
}

#include "../mini_hip.h"

// In another file, with shared memory of its own that the compiler cannot see from here.
extern "C" __device__ float block_sum(float value);

__global__ __launch_bounds__(256) void sum(const float *in, float *out) {
  out[block_index()] = block_sum(in[block_index() * 256 + thread_index()]);
}

__global__ __launch_bounds__(256) void roughness(const float *in, float *out) {
  __shared__ float tile[512];
  unsigned thread = thread_index();
  tile[thread] = in[block_index() * 256 + thread];
  tile[thread + 256] = in[block_index() * 256 + thread + 256];
  __syncthreads();
  float step = tile[thread + 1] - tile[thread];
  out[block_index()] = block_sum(step * step);
}

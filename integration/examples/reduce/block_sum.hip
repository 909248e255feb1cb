#include "../mini_hip.h"

// Adds up one value from each of a block's 256 threads.
extern "C" __device__ float block_sum(float value) {
  __shared__ float partial[256];
  unsigned thread = thread_index();
  partial[thread] = value;
  for (unsigned half = 128; half > 0; half /= 2) {
    __syncthreads();
    if (thread < half) partial[thread] += partial[thread + half];
  }
  __syncthreads();
  return partial[0];
}

// The little of HIP that the examples and tests use, so that they compile without ROCm.
#pragma once
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __launch_bounds__(items) __attribute__((amdgpu_flat_work_group_size(1, items)))

static __device__ inline unsigned thread_index() { return __builtin_amdgcn_workitem_id_x(); }
static __device__ inline unsigned block_index() { return __builtin_amdgcn_workgroup_id_x(); }

static __device__ inline void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The host side of a kernel refers to these two.
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, struct ihipStream_t *);

// Lets a generated program be compiled with HIP's headers.
#pragma once
#include <hip/hip_runtime.h>

static __device__ inline unsigned thread_index() { return __builtin_amdgcn_workitem_id_x(); }

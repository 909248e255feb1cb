// Lets a generated program run on the host, with a thread for each work-item of one workgroup.
#pragma once
#include <pthread.h>
#define __global__
#define __device__
#define __constant__
#define __shared__

inline thread_local unsigned work_item;
inline pthread_barrier_t workgroup;
inline unsigned thread_index() { return work_item; }
inline void __syncthreads() { pthread_barrier_wait(&workgroup); }

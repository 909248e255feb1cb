// Runs each kernel of a generated program on the GPU, and prints a line of its results.
// The arguments are the kernels' own, and the bytes of dynamic LDS.
#include <hip/hip_runtime.h>
#include <stdio.h>
#include <stdlib.h>

extern "C" __global__ void first(unsigned *, unsigned), second(unsigned *, unsigned);

static void check(hipError_t status, const char *step) {
  if (status == hipSuccess) return;
  fprintf(stderr, "%s: %s\n", step, hipGetErrorString(status));
  exit(1);
}

int main(int, char **arguments) {
  unsigned argument = atoi(arguments[1]), dynamic_lds = atoi(arguments[2]), results[GROUP_SIZE], *out;
  check(hipMalloc(&out, sizeof results), "hipMalloc");
  // The programs recurse, deeper than the default allows at -O0.
  check(hipDeviceSetLimit(hipLimitStackSize, DYNAMIC_STACK_BYTES), "hipDeviceSetLimit");
  const void *kernels[] = {(const void *)first, (const void *)second};
  for (const void *kernel : kernels) {
    void *parameters[] = {&out, &argument};
    check(hipMemset(out, 0, sizeof results), "hipMemset");
    check(hipLaunchKernel(kernel, dim3(1), dim3(GROUP_SIZE), parameters, dynamic_lds, nullptr), "hipLaunchKernel");
    check(hipMemcpy(results, out, sizeof results, hipMemcpyDeviceToHost), "hipMemcpy");
    for (unsigned value : results) printf("%u ", value);
    puts("");
  }
}

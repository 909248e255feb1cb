// Runs each kernel of a generated program, and prints a line of its results.
#include <stdio.h>
#include <stdlib.h>

extern "C" void first(unsigned *, unsigned), second(unsigned *, unsigned);
unsigned dynamic[GROUP_SIZE];
static unsigned out[GROUP_SIZE], argument;
static void (*kernel)(unsigned *, unsigned);

static void *run(void *index) {
  work_item = (unsigned long)index;
  kernel(out, argument);
  return nullptr;
}

int main(int, char **arguments) {
  argument = atoi(arguments[1]);
  pthread_barrier_init(&workgroup, nullptr, GROUP_SIZE);
  decltype(kernel) kernels[] = {first, second};
  for (auto chosen : kernels) {
    kernel = chosen;
    pthread_t threads[GROUP_SIZE];
    for (unsigned long index = 0; index < GROUP_SIZE; index++) pthread_create(&threads[index], nullptr, run, (void *)index);
    for (pthread_t thread : threads) pthread_join(thread, nullptr);
    for (unsigned value : out) printf("%u ", value);
    puts("");
  }
}

/* Prints how many times quicker a strided get is than a get of each element, at best of three. */
#include <shmem.h>
#include <stdio.h>
#include <time.h>

enum { COUNT = 5000 };
static long far[3 * COUNT], near[2 * COUNT];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int main(void) {
  double best = 0;
  for (int at = 0; at < 3 * COUNT; ++at) far[at] = at;
  shmem_init();
  for (int round = 0; round < 3 && shmem_my_pe() == 0; ++round) {
    const double start = now();
    shmem_long_iget(near, far, 2, 3, COUNT, 1);
    const double middle = now();
    for (int at = 0; at < COUNT; ++at) {
      if (near[2 * at] != shmem_long_g(far + 3 * at, 1)) shmem_global_exit(1);
    }
    const double ratio = (now() - middle) / (middle - start);
    best = ratio > best ? ratio : best;
  }
  if (shmem_my_pe() == 0) printf("%f", best);
  shmem_finalize();
}

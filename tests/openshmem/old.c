/* A program of the 1990s, which never finalizes; with a profiling tool's stand-in for one call. */
#include <mpp/shmem.h>
#include <pshmem.h>
#include <stdio.h>

static int counter, adds;

int shmem_int_fadd(int* dest, int value, int pe) {
  ++adds;
  return pshmem_int_fadd(dest, value, pe);
}

int main(void) {
  long* flag;
  start_pes(0);
  flag = (long*)shmalloc(sizeof *flag);
  *flag = 0;
  shmem_barrier_all();
  if (shmem_int_fadd(&counter, 1, 0) == _num_pes() - 1) shmem_long_p(flag, 1, 0);
  if (_my_pe() == 0) {
    shmem_wait(flag, 0);
    printf("%d PEs, %d add seen\n", shmem_int_fetch(&counter, 0), adds);
  }
  return 0;
}

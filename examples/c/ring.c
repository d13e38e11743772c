// An OpenSHMEM program: each PE sends its number to the next.
//
//   oshcc ring.c -o ring && oshrun -np 4 ./ring
#include <shmem.h>
#include <stdio.h>

static int inbox;
static uint64_t arrived;

int main(void) {
  shmem_init();
  const int me = shmem_my_pe(), n_pes = shmem_n_pes();
  shmem_int_put_signal(&inbox, &me, 1, &arrived, 1, SHMEM_SIGNAL_SET, (me + 1) % n_pes);
  shmem_signal_wait_until(&arrived, SHMEM_CMP_EQ, 1);
  printf("PE %d heard from PE %d\n", me, inbox);
  shmem_finalize();
  return (inbox + 1) % n_pes != me;
}

/* Two builds whose variables do not line up, though they fill the same pages unless EXTRA is large. */
#include <shmem.h>
#include <stdio.h>

#ifdef EXTRA
long extra[EXTRA] = {1};
#endif
long variable = 1;

int main(int count, char** arguments) {
  shmem_init();
  long* const word = count > 1 && arguments[1][0] == 'h' ? shmem_calloc(1, sizeof *word) : &variable;
  if (shmem_my_pe() == 0) shmem_long_p(word, 42, 1);
  shmem_barrier_all();
  if (shmem_my_pe() == 1) printf("%ld %d\n", *word, shmem_addr_accessible(&variable, 0));
  shmem_finalize();
}

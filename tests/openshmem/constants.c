/* Constants of BYTES bytes are symmetric, or a get from them is refused. */
#include <shmem.h>
#include <stdio.h>

static const char table[BYTES] = {[BYTES - 1] = 7};

int main(void) {
  shmem_init();
  printf("%d\n", shmem_char_g(&table[BYTES - 1], 0));
  shmem_finalize();
}

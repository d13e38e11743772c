/* Makes the mistake that its argument names, on its last PE, while the others wait. */
#include <shmem.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char** argv) {
  static long word, sync[SHMEM_SYNC_SIZE];
  long on_stack = 0;
#define IS(NAME) (argc == 2 && !strcmp(argv[1], NAME))
  if (IS("early")) shmem_long_p(&word, 1, 0);
  if (IS("early_rank")) shmem_my_pe();
  shmem_init();
  if (IS("heap") && shmem_my_pe() == 0) printf("heap ");
  if (IS("heap")) {
    void *const fits = shmem_malloc(3 << 19), *const more = shmem_malloc(1 << 20);
    if (shmem_my_pe() == 0) printf("%d %d\n", fits != NULL, more != NULL);
  }
  if (shmem_my_pe() == shmem_n_pes() - 1) {
    if (IS("stack")) shmem_long_p(&on_stack, 1, 0);
    if (IS("pe")) shmem_long_atomic_inc(&word, 5);
    if (IS("compare")) shmem_long_wait_until(&word, 9, 0);
    if (IS("unlock")) shmem_clear_lock(&word);
    if (IS("outsider")) shmem_barrier(0, 0, 1, sync);
    if (IS("context")) shmem_ctx_long_p(SHMEM_CTX_INVALID, &word, 1, 0);
    if (IS("exit")) printf("last words"), shmem_global_exit(42);
  }
  shmem_finalize();
  return 0;
}

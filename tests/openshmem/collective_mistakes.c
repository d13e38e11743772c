/* Makes the mistake that its argument names. PE 1 is the odd one out. */
#include <complex.h>
#include <shmem.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char** argv) {
  static long sums[2], terms[2], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], sync[SHMEM_SYNC_SIZE];
  static double complex point;
  static long double length;
#define IS(NAME) (argc == 2 && !strncmp(argv[1], NAME, strlen(NAME)))
  for (int i = 0; IS("dirty_") && i < SHMEM_SYNC_SIZE; ++i) sync[i] = atol(argv[1] + strlen("dirty_"));
  shmem_init();
  const int odd = shmem_my_pe() == 1, set = shmem_n_pes() - 1, is_in_set = shmem_my_pe() < set;
  long *const small = shmem_calloc(16, sizeof(long)), *const gap = shmem_calloc(1024, sizeof(long));
  long* const large = shmem_calloc(1024, sizeof(long));

  if (IS("allocation")) odd ? (void)shmem_malloc(8) : (void)shmem_long_sum_reduce(SHMEM_TEAM_WORLD, sums, terms, 2);
  if (IS("zeroed")) odd ? shmem_malloc(8) : shmem_calloc(1, 8);
  if (IS("finalize") && odd) shmem_barrier_all();
  if (IS("free") && odd) shmem_free(gap);
  if (IS("complex") && odd) shmem_complexd_sum_reduce(SHMEM_TEAM_WORLD, &point, &point, 1);
  if (IS("complex") && !odd) shmem_longdouble_sum_reduce(SHMEM_TEAM_WORLD, &length, &length, 1);
  if (IS("type") && odd) shmem_double_broadcast(SHMEM_TEAM_WORLD, (double*)large, (double*)small, 2, 0);
  if (IS("type") && !odd) shmem_long_broadcast(SHMEM_TEAM_WORLD, large, small, 2, 0);
  if (IS("set_call") && odd) shmem_barrier(0, 0, set, sync);
  if ((IS("set_") || IS("dirty_")) && is_in_set) {
    shmem_long_sum_to_all(sums, terms, 1 + (IS("set_count") && odd), 0, 0, set, work, sync);
  }
  if (IS("short_dest")) shmem_long_fcollect(SHMEM_TEAM_WORLD, small, large, 16);
  if (IS("short_again")) {
    shmem_long_fcollect(SHMEM_TEAM_WORLD, gap, large, 16);
    shmem_free(gap);
    shmem_long_fcollect(SHMEM_TEAM_WORLD, shmem_malloc(sizeof(long)), large, 16);
  }
  if (IS("short_source")) shmem_long_alltoall(SHMEM_TEAM_WORLD, large, small, 16);
  shmem_finalize();
  return 0;
}

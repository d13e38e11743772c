/* Teams, contexts, and collectives on teams and on active sets. */
#include <complex.h>

#include "check.h"

void test_teams_and_contexts(void) {
  const shmem_team_config_t asked = {3};
  shmem_team_config_t found = {-1};
  shmem_team_t even, back, row, column, of;
  shmem_ctx_t context;
  static int inbox;
  const int evens = (n + 1) / 2;
  CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 2, evens, &asked, SHMEM_TEAM_NUM_CONTEXTS, &even));
  CHECK(shmem_team_split_strided(even, evens - 1, -1, evens, NULL, 0, &back) == (me % 2 ? -1 : 0));
  if (me % 2) {
    CHECK(even == SHMEM_TEAM_INVALID && back == SHMEM_TEAM_INVALID && shmem_team_my_pe(even) == -1);
    CHECK(shmem_team_create_ctx(even, 0, &context) && context == SHMEM_CTX_INVALID);
    CHECK(shmem_ctx_get_team(context, &of) && of == SHMEM_TEAM_INVALID && shmem_sync(even));
    shmem_ctx_quiet(context);
    shmem_ctx_destroy(context);
  } else {
    CHECK(!shmem_team_get_config(even, SHMEM_TEAM_NUM_CONTEXTS, &found) && found.num_contexts == 3);
    CHECK(shmem_team_n_pes(back) == evens && shmem_team_my_pe(back) == evens - 1 - me / 2);
    CHECK(shmem_team_translate_pe(back, 0, SHMEM_TEAM_WORLD) == 2 * (evens - 1));
    CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 1, back) == -1);
    CHECK(!shmem_team_create_ctx(back, 0, &context) && !shmem_ctx_get_team(context, &of) && of == back);
    shmem_p(context, &inbox, me, me / 2);
    shmem_ctx_quiet(context);
    shmem_sync(back);
    CHECK(inbox == 2 * (evens - 1) - me);
  }
  shmem_team_destroy(back);
  shmem_team_destroy(even);
  CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, n + 1, NULL, 0, &even) && !even);
  /* More contexts than the pool has, since a team takes its contexts with it. */
  for (int i = 0; i < 10; ++i) {
    CHECK(!shmem_team_split_2d(SHMEM_TEAM_WORLD, 3, NULL, 0, &row, NULL, 0, &column));
    CHECK(shmem_team_my_pe(row) == me % 3 && shmem_team_my_pe(column) == me / 3);
    for (int j = 0; j < 8; ++j) CHECK(!shmem_team_create_ctx(row, 0, &context));
    shmem_team_destroy(row);
    shmem_team_destroy(column);
  }
}

enum { MOST = 700 };
static long dest[2 * MAX_PES * MOST], source[3 * MAX_PES * MOST];

static void reset(void) {
  shmem_barrier_all();
  for (int i = 0; i < 3 * n * MOST; ++i) source[i] = 100000 * me + i;
  for (int i = 0; i < 2 * n * MOST; ++i) dest[i] = -1;
  shmem_barrier_all();
}

static void test_counts(int count) {
  const shmem_team_t all = SHMEM_TEAM_WORLD;
  reset();
  CHECK(!shmem_broadcast(all, dest, source, count, n - 1) && dest[count] == -1);
  for (int i = 0; i < count; ++i) CHECK(dest[i] == 100000 * (n - 1) + i);
  reset();
  shmem_fcollect(all, dest, source, count);
  for (int i = 0; i < n * count; ++i) CHECK(dest[i] == 100000 * (i / count) + i % count);
  reset();
  shmem_collect(all, dest, source, me % 2 ? 0 : count);
  for (int i = 0; i < (n + 1) / 2 * count; ++i) CHECK(dest[i] == 200000 * (i / count) + i % count);
  reset();
  shmem_alltoallmem(all, dest, source, count * sizeof(long));
  for (int i = 0; i < n * count; ++i) CHECK(dest[i] == 100000 * (i / count) + me * count + i % count);
  reset();
  shmem_alltoalls(all, dest, source, 2, 3, count);
  for (int i = 0; i < n * count; ++i) {
    CHECK(dest[2 * i] == 100000 * (i / count) + 3 * (me * count + i % count) && dest[2 * i + 1] == -1);
  }
  reset();
  shmem_sum_inscan(all, dest, source, count);
  shmem_sum_exscan(all, source, source, count);
  for (int i = 0; i < count; ++i) {
    CHECK(source[i] == 50000 * me * (me - 1) + me * i && dest[i] == source[i] + 100000 * me + i);
  }
  shmem_max_reduce(all, dest, dest, count);
  for (int i = 0; i < count; ++i) CHECK(dest[i] == 50000 * n * (n - 1) + n * i);

  static long double fine[MOST];
  static double complex turn[MOST];
  for (int i = 0; i < count; ++i) fine[i] = 1 + (me + 1) * 0x1p-60L, turn[i] = I;
  shmem_min_reduce(all, fine, fine, count);
  shmem_prod_reduce(all, turn, turn, count);
  const double complex powers[4] = {1, I, -1, -I};
  for (int i = 0; i < count; ++i) CHECK(fine[i] == 1 + 0x1p-60L && turn[i] == powers[n % 4]);
}

void test_collectives(void) {
  const int counts[] = {0, 1, 5, MOST};
  for (int i = 0; i < 4; ++i) test_counts(counts[i]);
  static unsigned char bits;
  bits = (unsigned char)(1 << me % 8);
  shmem_or_reduce(SHMEM_TEAM_WORLD, &bits, &bits, 1);
  CHECK(bits == (n < 8 ? (1 << n) - 1 : 255));
  CHECK(!shmem_int_sum_reduce(SHMEM_TEAM_WORLD, NULL, NULL, 0) && !shmem_collectmem(SHMEM_TEAM_WORLD, NULL, NULL, 0));
  CHECK(shmem_fcollect(SHMEM_TEAM_INVALID, dest, source, 1));
}

/* The even and the odd PEs at once, with one pSync, and then all PEs. */
static void test_set(int start, int log_stride, int size) {
  static long sync[SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE], inbox;
  const int rank = (me - start) >> log_stride;
#define PE(RANK) (start + ((RANK) << log_stride))
#define SET start, log_stride, size
  for (long round = 0; round < 5; ++round) {
    shmem_p(&inbox, round, PE((rank + 1) % size));
    shmem_barrier(SET, sync);
    CHECK(inbox == round);
    shmem_sync(SET, sync);
  }
  reset();
  shmem_broadcast64(dest, source, 2, size - 1, SET, sync);
  CHECK(dest[1] == (rank == size - 1 ? -1 : 100000 * PE(size - 1) + 1));
  reset();
  shmem_collect64(dest, source, rank + 1, SET, sync);
  CHECK(dest[size * (size + 1) / 2 - 1] == 100000 * PE(size - 1) + size - 1);
  reset();
  shmem_alltoall32(dest, source, 2, SET, sync);
  for (int i = 0; i < size; ++i) CHECK(dest[i] == 100000 * PE(i) + rank);
  reset();
  shmem_long_max_to_all(source, source, MOST, SET, work, sync);
  CHECK(source[MOST - 1] == 100000 * PE(size - 1) + MOST - 1);
  shmem_barrier_all();
  for (int i = 0; i < SHMEM_SYNC_SIZE; ++i) CHECK(sync[i] == SHMEM_SYNC_VALUE);
  shmem_barrier_all();
}

void test_active_sets(void) {
  test_set(me % 2, 1, (n + 1 - me % 2) / 2);
  test_set(0, 0, n);
}

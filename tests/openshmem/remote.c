/* Puts, gets, atomics, signals, waits and locks. */
#include "check.h"

#define TRANSFERS(T)                                                       \
  do {                                                                     \
    static T dest[12], mine[12];                                           \
    T got[12] = {0};                                                       \
    for (int i = 0; i < 12; ++i) dest[i] = 0, mine[i] = (T)(me + i + 1);   \
    shmem_barrier_all();                                                   \
    shmem_p(dest, mine[0], next);                                          \
    shmem_put(dest + 1, mine + 1, 2, next);                                \
    shmem_put_nbi(SHMEM_CTX_DEFAULT, dest + 3, mine + 3, 1, next);         \
    shmem_iput(dest + 4, mine, 2, 3, 2, next);                             \
    shmem_ibput(dest + 7, mine, 3, 4, 2, 2, next);                         \
    shmem_barrier_all();                                                   \
    const int from[12] = {0, 1, 2, 3, 0, -1, 3, 0, 1, -1, 4, 5};           \
    for (int i = 0; i < 12; ++i) CHECK(dest[i] == (T)(from[i] < 0 ? 0 : before + from[i] + 1)); \
    got[0] = shmem_g((const T*)mine, next);                                \
    shmem_get(got + 1, mine + 1, 2, next);                                 \
    shmem_get_nbi(got + 3, mine + 3, 1, next);                             \
    shmem_iget(got + 4, mine, 2, 3, 2, next);                              \
    shmem_ibget(got + 7, mine, 3, 4, 2, 2, next);                          \
    shmem_pe_quiet(&next, 1);                                              \
    for (int i = 0; i < 12; ++i) CHECK(got[i] == (T)(from[i] < 0 ? 0 : next + from[i] + 1)); \
    shmem_barrier_all();                                                   \
  } while (0)

void test_transfers(void) {
  TRANSFERS(char);
  TRANSFERS(unsigned short);
  TRANSFERS(float);
  TRANSFERS(int64_t);
  TRANSFERS(long double);

  static uint64_t wide[4];
  const uint64_t values[4] = {1, 2, 3, 4};
  shmem_putmem(NULL, NULL, 0, next);
  shmem_getmem_nbi(NULL, NULL, 0, next);
  shmem_iput32(NULL, NULL, 2, 2, 0, next);
  shmem_put128(wide, values, 2, next);
  shmem_fence();
  shmem_put16(wide, values + 3, 1, next);
  shmem_barrier_all();
  CHECK(wide[0] == 4 && wide[3] == 4);
}

#define ATOMICS(T)                                                                              \
  do {                                                                                          \
    static T counter, own;                                                                      \
    T old = 99;                                                                                 \
    counter = own = 0;                                                                          \
    shmem_barrier_all();                                                                        \
    shmem_atomic_inc(&counter, 0);                                                              \
    shmem_atomic_add(SHMEM_CTX_DEFAULT, &counter, 2, 0);                                        \
    CHECK(shmem_atomic_fetch_inc(&own, next) == 0 && shmem_atomic_fetch_add(&own, 5, next) == 1); \
    CHECK(shmem_atomic_fetch_or(&own, 9, next) == 6 && shmem_atomic_fetch_and(&own, 13, next) == 15); \
    CHECK(shmem_atomic_fetch_xor(&own, 6, next) == 13 && shmem_atomic_swap(&own, 3, next) == 11); \
    CHECK(shmem_atomic_compare_swap(&own, 4, 8, next) == 3);                                    \
    shmem_atomic_compare_swap_nbi(&old, &own, 3, 7, next);                                      \
    shmem_quiet();                                                                              \
    CHECK(old == 3);                                                                            \
    shmem_atomic_fetch_nbi(&old, &own, next);                                                   \
    shmem_barrier_all();                                                                        \
    CHECK(old == 7 && counter == (T)(me == 0 ? 3 * n : 0));                                     \
    shmem_barrier_all();                                                                        \
  } while (0)

void test_atomics(void) {
  ATOMICS(int32_t);
  ATOMICS(unsigned long long);
  static double real;
  shmem_atomic_set(&real, -1.5, next);
  shmem_barrier_all();
  CHECK(shmem_atomic_swap(&real, 2.25, next) == -1.5 && shmem_atomic_fetch(&real, next) == 2.25);
}

void test_signals_and_waits(void) {
  static uint64_t signal;
  static int payload[MAX_PES], flags[4];
  signal = 0;
  memset(flags, 0, sizeof flags);
  shmem_barrier_all();
  shmem_put_signal_nbi(payload + me, &me, 1, &signal, 2, SHMEM_SIGNAL_ADD, 0);
  shmem_putmem_signal(NULL, NULL, 0, &signal, 1, SHMEM_SIGNAL_ADD, 0);
  shmem_signal_add(&signal, 1, 0);
  if (me == 0) CHECK(shmem_signal_wait_until(&signal, SHMEM_CMP_GE, 4 * n) == shmem_signal_fetch(&signal));
  for (int pe = 0; me == 0 && pe < n; ++pe) CHECK(payload[pe] == pe);

  const int odd_only[4] = {1, 0, 1, 0}, none[4] = {1, 1, 1, 1};
  int wanted[4] = {0, -1, 0, -3};
  size_t indices[4];
  shmem_p(flags + 1, -1, next);
  shmem_atomic_set(flags + 3, -3, next);
  while (!shmem_test(flags + 1, SHMEM_CMP_LT, 0)) continue;
  shmem_wait_until_all(flags, 4, odd_only, SHMEM_CMP_LT, 0);
  shmem_wait_until_all_vector(flags, 4, NULL, SHMEM_CMP_EQ, wanted);
  CHECK(shmem_wait_until_some(flags, 4, indices, NULL, SHMEM_CMP_NE, 0) == 2 && indices[1] == 3);
  CHECK(!shmem_test_all(flags, 4, NULL, SHMEM_CMP_EQ, 0) && shmem_test_all(flags, 4, none, SHMEM_CMP_EQ, 5));
  CHECK(shmem_wait_until_any(flags, 4, none, SHMEM_CMP_EQ, 5) == SIZE_MAX);
  CHECK(shmem_wait_until_some(flags, 4, indices, none, SHMEM_CMP_EQ, 5) == 0);
  CHECK(shmem_int_test_any(NULL, 0, NULL, SHMEM_CMP_EQ, 0) == SIZE_MAX);
  CHECK(shmem_test_some_vector(flags, 4, indices, odd_only, SHMEM_CMP_GT, wanted) == 0);
  unsigned named = 0;
  for (int i = 0; i < 100; ++i) named |= 1u << shmem_test_any_vector(flags, 4, NULL, SHMEM_CMP_EQ, wanted);
  CHECK(named == 15);
}

void test_locks(void) {
  static long lock, total;
  total = 0;
  shmem_barrier_all();
  for (int turn = 0; turn < 6; ++turn) {
    if (turn % 3 > 0) shmem_set_lock(&lock);
    while (turn % 3 == 0 && shmem_test_lock(&lock)) continue;
    shmem_p(&total, shmem_g(&total, n - 1) + 1, n - 1);
    shmem_clear_lock(&lock);
  }
  shmem_barrier_all();
  CHECK(lock == 0 && shmem_g(&total, n - 1) == 6 * n);
}

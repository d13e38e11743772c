/* The CPU benchmark, in calls that Open MPI's OpenSHMEM has too. `rows pair` needs 2 PEs, `rows
 * crowd`, `rows sweep` and `rows scale` any number, and `rows empty` only starts and ends.
 *
 * Each row is timed through the library and, where there is one, as the same work written bare. */
#define _POSIX_C_SOURCE 200809L
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SAMPLES = 7, MIB = 1 << 20, LARGEST = 64 * MIB, WORDS = MIB / sizeof(long) };

static int me, n;
static long syncs[2][SHMEM_SYNC_SIZE];
static long *dest, *source, *work;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static int in_order(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

/* Prints the median nanoseconds of one of STEP's UNITS. `i` counts its runs from 1. */
#define TIME(ROW, WHO, ACTS, TIMES, UNITS, STEP)                                   \
  do {                                                                             \
    double samples[SAMPLES];                                                       \
    long i = 0;                                                                    \
    for (int sample = 0; sample < SAMPLES; ++sample) {                             \
      shmem_barrier_all();                                                         \
      const double start = now();                                                  \
      for (const long end = (ACTS) ? i + (TIMES) : i; i < end;) {                  \
        ++i;                                                                       \
        STEP;                                                                      \
      }                                                                            \
      shmem_quiet();                                                               \
      samples[sample] = (now() - start) / (TIMES) / (UNITS);                       \
    }                                                                              \
    shmem_barrier_all();                                                           \
    qsort(samples, SAMPLES, sizeof *samples, in_order);                            \
    if (me == 0) printf("row\t%s\t%s\t%g\n", ROW, WHO, samples[SAMPLES / 2]);      \
  } while (0)

static long pattern(int pe, size_t at) { return (long)(at * 7 + pe + 1); }

/* Ends the job unless the row did its work, and clears `words` of `dest` for the next. */
static void check(const char* row, int holds, size_t words) {
  if (!holds) {
    fprintf(stderr, "%s left wrong data on PE %d\n", row, me);
    shmem_global_exit(1);
  }
  memset(dest, 0, words * sizeof *dest);
}

static int is_copy_of(int pe, size_t words) {
  for (size_t at = 0; at < words; ++at) {
    if (dest[at] != pattern(pe, at)) return 0;
  }
  return 1;
}

static void small_calls(void) {
  enum { TIMES = 200000 };
  long* const there = shmem_ptr(dest, 1 - me);
  TIME("put_quiet", "library", me == 0, TIMES, 1, (shmem_long_put(dest, source, 1, 1), shmem_quiet()));
  check("put_quiet", me == 0 || is_copy_of(0, 1), 1);
  TIME("get", "library", me == 0, TIMES, 1, shmem_long_get(dest, source, 1, 1));
  check("get", me == 1 || is_copy_of(1, 1), 1);
  TIME("fetch_add", "library", me == 0, TIMES, 1, shmem_long_atomic_fetch_add(dest, 1, 1));
  check("fetch_add", me == 0 || *dest == SAMPLES * TIMES, 1);
  TIME("put_nbi", "library", me == 0, TIMES, 1, shmem_long_put_nbi(dest + i % 512, source + i % 512, 1, 1));
  check("put_nbi", me == 0 || is_copy_of(0, 512), 512);
  TIME("ping_pong", "library", 1, 20000, 2, {
    if (me == 0) shmem_long_p(dest, i, 1);
    shmem_long_wait_until(dest, SHMEM_CMP_EQ, i);
    if (me == 1) shmem_long_p(dest, i, 0);
  });
  check("ping_pong", *dest == SAMPLES * 20000, 1);
  if (!there) return;
  TIME("ping_pong", "limit", 1, 20000, 2, {
    if (me == 0) __atomic_store_n(there, i, __ATOMIC_RELEASE);
    while (__atomic_load_n(dest, __ATOMIC_ACQUIRE) != i) continue;
    if (me == 1) __atomic_store_n(there, i, __ATOMIC_RELEASE);
  });
  TIME("put_quiet", "limit", me == 0, TIMES, 1,
       (__atomic_store_n(there, i, __ATOMIC_RELEASE), __atomic_thread_fence(__ATOMIC_SEQ_CST)));
  TIME("fetch_add", "limit", me == 0, TIMES, 1, __atomic_fetch_add(there, 1, __ATOMIC_ACQ_REL));
  check("the limits", 1, 1);
}

static void copies(void) {
  void* (*volatile copy)(void*, const void*, size_t) = memcpy;
  void* const there = shmem_ptr(dest, 1);
  const size_t sizes[] = {4 << 10, 64 << 10, MIB, LARGEST};
  for (int size = 0; size < 4; ++size) {
    const size_t bytes = sizes[size];
    const long times = 2L * LARGEST / bytes;
    char row[32];
    snprintf(row, sizeof row, "put_%zu", bytes);
    TIME(row, "library", me == 0, times, bytes, shmem_putmem(dest, source, bytes, 1));
    check(row, me == 0 || is_copy_of(0, bytes / sizeof *dest), 0);
    if (there) TIME(row, "limit", me == 0, times, bytes, copy(there, source, bytes));
    check(row, 1, bytes / sizeof *dest);
  }
}

#define ALL 0, 0, n

static void all_reduce(const char* row, int words, long times) {
  TIME(row, "library", 1, times, 1, shmem_long_sum_to_all(dest, source, words, ALL, work + i % 2 * WORDS, syncs[i % 2]));
  check(row, dest[words - 1] == n * pattern(0, words - 1) + n * (n - 1) / 2, words);
}

static void collectives(void) {
  TIME("barrier", "library", 1, 20000, 1, shmem_barrier_all());
  all_reduce("all_reduce", 1, 20000);
  TIME("all_to_all", "library", 1, 20000, 1, shmem_alltoall64(dest, source, 1, ALL, syncs[i % 2]));
  check("all_to_all", dest[1 - me] == pattern(1 - me, me), 2);
  all_reduce("all_reduce_large", WORDS, 50);
  TIME("broadcast", "library", 1, 50, 1, (shmem_broadcast64(dest, source, WORDS, 0, ALL, syncs[0]), shmem_barrier_all()));
  check("broadcast", me == 0 || is_copy_of(0, WORDS), WORDS);
}

/* Times STEP, which moves `bytes`, and then checks that HOLDS. */
#define SWEEP(WORK, ACTS, TIMES, STEP, HOLDS)                            \
  do {                                                                   \
    char row[64];                                                        \
    snprintf(row, sizeof row, "%s, %zu bytes, %d PEs", WORK, bytes, n);  \
    TIME(row, "library", ACTS, TIMES, bytes, STEP);                      \
    check(row, HOLDS, (n * bytes + 16) / sizeof *dest);                  \
  } while (0)

/* Odd sizes on both sides of each change of method, to show any cliff between the rows. */
static void sweep(void) {
  char *const to = (char*)dest, *const from = (char*)source;
  long peers[2] = {pattern(1, 0), pattern(1, 1)};
  for (size_t bytes = 1; n == 2 && bytes <= MIB; bytes += bytes < 8 ? bytes + 1 : 2 * bytes) {
    const long times = 1 + 4L * MIB / (bytes + 200);
    SWEEP("get", me == 0, times, shmem_getmem(to, from, bytes, 1), me == 1 || !memcmp(to, peers, bytes < 16 ? bytes : 16));
    SWEEP("put unaligned", me == 0, times, shmem_putmem(to + 3, from, bytes, 1), me == 0 || to[3] == pattern(0, 0));
  }
  const size_t lengths[] = {1, 7, 127, 129, 1001, 2047, 2049, 16001};
  for (size_t at = 0; at < sizeof lengths / sizeof *lengths; ++at) {
    const size_t words = lengths[at], bytes = words * sizeof *dest, last = words - 1;
    const long times = 2 + (n == 2 ? 800 : 60) / (1 + words / 500);
    SWEEP("all-reduce", 1, times, shmem_long_sum_to_all(dest, source, words, ALL, work + i % 2 * WORDS, syncs[i % 2]),
          dest[last] == n * pattern(0, last) + n * (n - 1) / 2);
    SWEEP("broadcast + barrier", 1, times, (shmem_broadcast64(dest, source, words, 0, ALL, syncs[0]), shmem_barrier_all()),
          me == 0 || is_copy_of(0, words));
    SWEEP("all-to-all", 1, times, shmem_alltoall64(dest, source, words, ALL, syncs[i % 2]),
          dest[last] == pattern(0, me * words + last));
  }
}

/* This PE's part of the job's RAM, with shared pages split among their users, and page tables. */
static long kibibytes(void) {
  const char* const fields[][2] = {{"/proc/self/smaps_rollup", "Pss: %ld"}, {"/proc/self/status", "VmPTE: %ld"}};
  long total = 0, part;
  char line[256];
  for (int at = 0; at < 2; ++at) {
    FILE* const file = fopen(fields[at][0], "r");
    while (file && fgets(line, sizeof line, file)) total += sscanf(line, fields[at][1], &part) == 1 ? part : 0;
    if (file) fclose(file);
  }
  return total;
}

int main(int argc, char** argv) {
  const char* const part = argc == 2 ? argv[1] : "";
  for (int i = 0; i < SHMEM_SYNC_SIZE; ++i) syncs[0][i] = syncs[1][i] = SHMEM_SYNC_VALUE;
  shmem_init();
  me = shmem_my_pe(), n = shmem_n_pes();
  if (strcmp(part, "empty") != 0 && strcmp(part, "scale") != 0) {
    const size_t bytes = strcmp(part, "pair") == 0 ? LARGEST : 4 * MIB;
    dest = shmem_calloc(bytes, 1), source = shmem_malloc(bytes), work = shmem_malloc(2 * MIB);
    for (size_t at = 0; at < bytes / sizeof *source; ++at) source[at] = pattern(me, at);
  }
  if (strcmp(part, "pair") == 0 && n == 2) {
    small_calls(), copies(), collectives();
  } else if (strcmp(part, "crowd") == 0) {
    TIME("crowded_barrier", "library", 1, 300, 1, shmem_barrier_all());
    all_reduce("crowded_all_reduce", 1, 300);
  } else if (strcmp(part, "sweep") == 0 && n <= 8) {
    sweep();
  } else if (strcmp(part, "scale") == 0) {
    TIME("barrier", "library", 1, 100, 1, shmem_barrier_all());
    if (me == 0) printf("row\tmemory\tlibrary\t%ld\n", kibibytes());
    shmem_barrier_all();
  }
  fflush(stdout);
  shmem_finalize();
  return 0;
}

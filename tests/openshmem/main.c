/* Every family of the standard's calls, twice over: the job starts again after it has ended. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

int me, n, next, before;

static long preset = 41;
static const long table[] = {5, 6, 7};
static char vast[64 << 20];

static void test_variables(void) {
  static long local;
  long on_stack = 0;
  CHECK(shmem_long_g(&preset, next) == 41);
  CHECK(shmem_long_g(&table[2], next) == 7);
  CHECK(shmem_long_broadcast(SHMEM_TEAM_WORLD, &local, &table[1], 1, n - 1) == 0 && local == 6);
  CHECK(shmem_addr_accessible(&local, next) && !shmem_addr_accessible(&on_stack, next));
  CHECK(shmem_pe_accessible(n - 1) && !shmem_pe_accessible(n) && !shmem_addr_accessible(&local, -1));
  CHECK(shmem_ptr(&local, me) == &local && !shmem_ptr(&on_stack, me) && !shmem_ptr(&local, n));
  shmem_char_p(&vast[sizeof vast - 1], (char)(me + 1), next);
  local = me;
  shmem_barrier_all();
  CHECK(vast[sizeof vast - 1] == before + 1);
  const long* const theirs = shmem_team_ptr(SHMEM_TEAM_WORLD, &local, next);
  CHECK(theirs ? *theirs == next : shmem_team_translate_pe(SHMEM_TEAM_WORLD, next, SHMEM_TEAM_SHARED) < 0);
}

static void test_a_forked_child_has_its_own_variables(void) {
  int status = -1;
  const pid_t child = fork();
  if (child == 0) _exit(preset++ == 41 ? 0 : 1);
  CHECK(waitpid(child, &status, 0) == child && status == 0 && preset == 41);
}

static void test_memory(void) {
  CHECK(!shmem_malloc(0) && !shmem_calloc(0, 8) && !shmem_calloc(SIZE_MAX / 2 + 2, 2));
  CHECK(!shmem_align(24, 8) && !shmem_realloc(NULL, 0));
  shmem_free(NULL);
  void* const small = shmem_align(2, 2);
  CHECK(small);
  shmem_free(small);
  char* const aligned = shmem_align(1 << 16, 1);
  int* block = shmem_malloc_with_hints(100 * sizeof *block, SHMEM_MALLOC_SIGNAL_REMOTE);
  CHECK((uintptr_t)aligned % (1 << 16) == 0);
  for (int i = 0; i < 100; ++i) block[i] = me + i;
  CHECK(!shmem_realloc(block, SIZE_MAX));
  block = shmem_realloc(block, 100000 * sizeof *block);
  CHECK(block[99] == me + 99 && shmem_int_g(block + 99, next) == next + 99);
  block = shmem_realloc(block, sizeof *block);
  CHECK(block[0] == me && !shmem_realloc(block, 0));
  block = shmem_calloc(100, sizeof *block);
  for (int i = 0; i < 100; ++i) CHECK(shmem_int_g(block + i, next) == 0);
  shmem_free(block);
  shmem_free(aligned);
}

static void* count_through_a_context(void* counter) {
  shmem_ctx_t context;
  CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &context) == 0);
  for (int i = 0; i < 50; ++i) shmem_atomic_inc(context, (long*)counter, 0);
  shmem_ctx_destroy(context);
  return NULL;
}

static void test_threads(void) {
  long* const counter = shmem_calloc(1, sizeof *counter);
  pthread_t threads[3];
  for (int i = 0; i < 3; ++i) pthread_create(&threads[i], NULL, count_through_a_context, counter);
  for (int i = 0; i < 3; ++i) pthread_join(threads[i], NULL);
  shmem_sync_all();
  CHECK(shmem_atomic_fetch(counter, 0) == 150 * n);
  shmem_free(counter);
}

static void run(int level) {
  int provided = -1, started = -1, major, minor;
  char name[SHMEM_MAX_NAME_LEN];
  shmem_query_initialized(&started);
  if (started || shmem_init_thread(level, &provided) != 0) exit(8);
  me = shmem_my_pe(), n = shmem_n_pes(), next = (me + 1) % n, before = (me + n - 1) % n;
  shmem_init();
  shmem_finalize();
  shmem_query_initialized(&started);
  shmem_info_get_version(&major, &minor);
  shmem_info_get_name(name);
  CHECK(started && provided == level && major == 1 && minor == 5 && !strcmp(name, SHMEM_VENDOR_STRING));

  void (*const tests[])(void) = {
      test_variables, test_memory,             test_transfers,   test_atomics,    test_signals_and_waits,
      test_locks,     test_teams_and_contexts, test_collectives, test_active_sets};
  for (size_t i = 0; i < sizeof tests / sizeof *tests; ++i) {
    tests[i]();
    shmem_barrier_all();
  }
  if (level == SHMEM_THREAD_MULTIPLE) test_threads(), test_a_forked_child_has_its_own_variables();
  shmem_finalize();
}

int main(void) {
  run(SHMEM_THREAD_SERIALIZED);
  run(SHMEM_THREAD_MULTIPLE);
  if (me == 0) printf("%d PEs pass\n", n);
}

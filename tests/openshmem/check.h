/* What the families of tests share. */
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(CONDITION)                                                                     \
  do {                                                                                       \
    if (!(CONDITION)) {                                                                      \
      fprintf(stderr, "%s:%d on PE %d: %s\n", __FILE__, __LINE__, shmem_my_pe(), #CONDITION); \
      shmem_global_exit(9);                                                                  \
    }                                                                                        \
  } while (0)

enum { MAX_PES = 16 };

extern int me, n, next, before;

void test_transfers(void), test_atomics(void), test_signals_and_waits(void), test_locks(void);
void test_teams_and_contexts(void), test_collectives(void), test_active_sets(void);

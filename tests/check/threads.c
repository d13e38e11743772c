// Mistakes among the threads of a PE.
#include <omp.h>
#include <pthread.h>
#include <shmem.h>
#include <stdatomic.h>

#include "cases.h"

static long x, y, flag, row[4];
static atomic_int ready;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

CASE(the_masters_get_is_not_awaited, 2) {
#pragma omp parallel num_threads(2)
  {
#pragma omp master
    shmem_long_get(&y, &x, 1, 1 - me);  // race
    if (fixed) {
#pragma omp barrier
    }
    USE(y);  // race
  }
}

CASE(a_single_does_not_wait, 2) {
#pragma omp parallel num_threads(2)
  {
#pragma omp single nowait
    {
      shmem_long_get_nbi(&y, &x, 1, 1 - me);  // race
      shmem_quiet();
    }
    if (fixed) {
#pragma omp barrier
    }
    USE(y);  // race
  }
}

CASE(one_thread_makes_the_barrier, 2) {
  if (me == 0) shmem_long_p(&x, 1, 1);  // race
#pragma omp parallel num_threads(2)
  {
    if (omp_get_thread_num() == 0) shmem_barrier_all();
    if (fixed) {
#pragma omp barrier
    }
    USE(x);  // race
  }
}

CASE(sections_overlap, 2) {
#pragma omp parallel sections num_threads(2)
  {
#pragma omp section
    shmem_long_p(&row[0], 1, 1 - me);  // race
#pragma omp section
    shmem_long_p(&row[fixed], 2, 1 - me);  // race
  }
}

CASE(iterations_share_a_buffer, 2) {
#pragma omp parallel for num_threads(2) schedule(static, 1) ordered
  for (int at = 0; at < 2; ++at) {
    if (!fixed) shmem_long_get(&y, &row[at], 1, 1 - me);  // race
#pragma omp ordered
    FIX(shmem_long_get(&y, &row[at], 1, 1 - me));
  }
}

CASE(a_task_is_not_awaited, 2) {
#pragma omp parallel num_threads(2)
#pragma omp single
  {
#pragma omp task
    shmem_long_get(&y, &x, 1, 1 - me);  // race
    if (fixed) {
#pragma omp taskwait
    }
    USE(y);  // race
  }
}

CASE(a_critical_section_completes_no_put, 2) {
#pragma omp parallel num_threads(2)
#pragma omp critical
  {
    shmem_long_p(&x, 1, 1 - me);  // race
    FIX(shmem_fence());
  }
}

static void *send(void *unused);

CASE(a_quiet_misses_an_unjoined_threads_put, 2) {
  pthread_t sender;
  pthread_create(&sender, NULL, send, NULL);
  FIX(pthread_join(sender, NULL));
  shmem_barrier_all();
  USE(x);  // race
  if (!fixed) pthread_join(sender, NULL);
}

static void *send(void *unused) {
  shmem_long_p(&x, 1, 1 - me);  // race
  return unused;
}

static void *fetch(void *unused);

CASE(a_mutex_is_not_taken, 2) {
  pthread_t fetcher;
  pthread_create(&fetcher, NULL, fetch, NULL);
  FIX(pthread_mutex_lock(&mutex));
  USE(y);  // race
  FIX(pthread_mutex_unlock(&mutex));
  pthread_join(fetcher, NULL);
}

static void *fetch(void *unused) {
  pthread_mutex_lock(&mutex);
  shmem_long_get(&y, &x, 1, 1 - me);  // race
  pthread_mutex_unlock(&mutex);
  return unused;
}

static void *announce(void *unused);

CASE(an_atomic_of_the_language_comes_too_soon, 2) {
  pthread_t sender;
  pthread_create(&sender, NULL, announce, NULL);
  while (!atomic_load(&ready)) sched_yield();
  shmem_fence();
  shmem_long_p(&flag, 1, 1 - me);
  shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);
  USE(x);  // race
  pthread_join(sender, NULL);
}

static void *announce(void *unused) {
  if (!fixed) atomic_store(&ready, 1);
  shmem_long_p(&x, 1, 1 - me);  // race
  FIX(atomic_store(&ready, 1));
  return unused;
}

int main(int count, char **words) {
  int level;
  fixed = count > 1 && strcmp(words[1], "fixed") == 0;
  shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level);
  me = shmem_my_pe();
  chosen();
  shmem_finalize();
}

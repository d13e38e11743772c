// Mistakes of a PE's one host thread.
#include <shmem.h>
#include <time.h>

#include "cases.h"

static long x, y, flag, lock, row[8], rows[16], flags[4];
static uint64_t sig;
static long sync_words[SHMEM_BARRIER_SYNC_SIZE];

static shmem_ctx_t context(void) {
  shmem_ctx_t made;
  if (shmem_ctx_create(0, &made) != 0) abort();
  return made;
}

static void await(long value) { shmem_long_wait_until(&flag, SHMEM_CMP_EQ, value); }

// Local buffers.

CASE(nbi_source_is_reused, 2) {
  long value = 1;
  if (me != 0) return;
  shmem_long_put_nbi(&x, &value, 1, 1);  // race
  FIX(shmem_quiet());
  value = 2;  // race
  shmem_long_put_nbi(&y, &value, 1, 1);
  shmem_quiet();
}

CASE(a_fence_frees_no_source, 2) {
  if (me != 0) return;
  shmem_long_put_nbi(&x, &y, 1, 1);  // race
  USE(y);
  fixed ? shmem_quiet() : shmem_fence();
  y = 2;  // race
}

CASE(nbi_destination_is_read, 2) {
  long value = 0;
  if (me != 0) return;
  shmem_long_get_nbi(&value, &x, 1, 1);  // race
  FIX(shmem_quiet());
  USE(value);  // race
  shmem_quiet();
}

CASE(nbi_destination_is_sent, 2) {
  if (me != 0) return;
  shmem_long_get_nbi(&y, &x, 1, 1);  // race
  FIX(shmem_quiet());
  shmem_long_put(row, &y, 1, 1);  // race
}

CASE(two_gets_fill_one_buffer, 2) {
  if (me != 0) return;
  shmem_long_get_nbi(&row[0], &x, 1, 1);  // race
  shmem_long_get_nbi(&row[fixed], &y, 1, 1);  // race
}

CASE(a_fetched_value_is_read_early, 2) {
  if (me != 0) return;
  shmem_long_atomic_fetch_add_nbi(&y, &x, 1, 1);  // race
  fixed ? shmem_quiet() : shmem_fence();
  USE(y);  // race
}

CASE(a_signals_source_is_cleared, 2) {
  if (me != 0) return;
  shmem_long_put_signal_nbi(row, rows, 8, &sig, 1, SHMEM_SIGNAL_SET, 1);  // race
  FIX(shmem_quiet());
  memset(rows, 0, sizeof rows);  // race
}

CASE(a_source_is_freed, 2) {
  long *values = calloc(8, sizeof *values);
  shmem_long_put_nbi(row, values, 8, 1 - me);  // race
  FIX(shmem_quiet());
  free(values);  // race
}

// Conflicts at the target.

CASE(put_and_load, 2) {
  if (me == 0) shmem_long_p(&x, 1, 1);  // race
  FIX(shmem_barrier_all());
  if (me == 1) USE(x);  // race
}

CASE(get_and_store, 2) {
  if (me == 0) USE(shmem_long_g(&x, 1));  // race
  if (me == 1) USE(x);
  FIX(shmem_sync_all());
  if (me == 1) x = 1;  // race
}

CASE(put_and_put, 3) {
  if (me == 0) shmem_long_p(&x, 1, 2);  // race
  FIX(shmem_barrier_all());
  if (me == 1) shmem_long_p(&x, 2, 2);  // race
}

CASE(put_and_get, 3) {
  if (me == 0) shmem_long_p(&row[fixed], 1, 2);  // race
  USE(shmem_long_g(row, 2));  // race
}

CASE(own_puts_pass_each_other, 2) {
  if (me != 0) return;
  shmem_long_p(&x, 1, 1);  // race
  FIX(shmem_fence());
  shmem_long_p(&x, 2, 1);  // race
}

CASE(a_get_passes_a_fence, 2) {
  if (me != 0) return;
  shmem_long_p(&x, 1, 1);  // race
  fixed ? shmem_quiet() : shmem_fence();
  USE(shmem_long_g(&x, 1));  // race
}

CASE(a_fence_ignores_an_nbi_get, 2) {
  if (me != 0) return;
  shmem_long_get_nbi(&y, &x, 1, 1);  // race
  fixed ? shmem_quiet() : shmem_fence();
  shmem_long_p(&x, 1, 1);  // race
}

CASE(one_byte_overlaps, 2) {
  if (me == 0) shmem_putmem(row, "abcd", 4 - fixed, 1);  // race
  if (me == 1) ((char *)row)[3] = 1;  // race
}

CASE(strided_puts_interleave, 3) {
  if (me == 0) shmem_long_iput(rows, row, 2, 1, 8, 2);  // race
  if (me == 1) shmem_long_iput(rows + 1, row, 3 - fixed, 1, 5, 2);  // race
}

CASE(a_strided_get_meets_a_loop, 2) {
  if (me == 0) shmem_long_iget(row, rows, 1, 4, 4, 1);  // race
  for (int at = 1; me == 1 && at < 16; at += 3 + fixed) rows[at] = at;  // race
}

CASE(memcpy_reads_what_is_put, 2) {
  long copy[8];
  if (me == 0) shmem_long_p(&row[5], 1, 1);  // race
  FIX(shmem_barrier_all());
  if (me == 1) memcpy(copy, row, sizeof row);  // race
  USE(copy);
}

CASE(through_pointers_and_aliases, 2) {
  void (*volatile send)(long *, long, int) = shmem_long_p;
  long *block = shmem_calloc(4, sizeof *block), *volatile alias = block + 1;
  if (me == 0) send(&block[2], 1, 1);  // race
  FIX(shmem_barrier_all());
  if (me == 1) alias[1] = 2;  // race
  shmem_free(block);
}

// Atomics.

CASE(atomic_and_load, 2) {
  if (me == 0) shmem_long_atomic_inc(&x, 1);  // race
  if (me == 1 && fixed) USE(shmem_long_atomic_fetch(&x, 1));
  if (me == 1 && !fixed) USE(x);  // race
}

CASE(atomic_and_put, 3) {
  if (me == 0) USE(shmem_long_atomic_fetch(&x, 2));  // race
  if (me == 1 && fixed) shmem_long_atomic_set(&x, 1, 2);
  if (me == 1 && !fixed) shmem_long_p(&x, 1, 2);  // race
}

CASE(atomics_of_two_sizes, 2) {
  if (me == 0) shmem_long_atomic_add(&x, 1, 1);  // race
  if (me == 1 && fixed) shmem_int64_atomic_add(&x, 1, 1);
  if (me == 1 && !fixed) shmem_int_atomic_add((int *)&x, 1, 1);  // race
}

CASE(atomics_of_two_types, 2) {
  if (me != 0) return;
  shmem_long_atomic_set(&x, 1, 1);  // race
  FIX(shmem_fence());
  shmem_double_atomic_set((double *)&x, 1, 1);  // race
}

CASE(a_counter_is_read_before_all_have_added, 3) {
  shmem_long_atomic_inc(&flag, 0);  // race
  FIX(if (me == 0) await(3));
  if (me == 0) USE(flag);  // race
}

CASE(the_last_to_count_reads, 3) {
  shmem_long_p(&row[me], 1, 0);  // race
  FIX(shmem_fence());
  if (shmem_long_atomic_fetch_inc(&x, 0) == 2) shmem_long_get(rows, row, 3, 0);  // race
}

// Flags and signals.

CASE(a_flag_passes_its_data, 2) {
  if (me == 0) {
    shmem_long_put(row, rows, 8, 1);  // race
    FIX(shmem_fence());
    shmem_long_p(&flag, 1, 1);
  } else {
    await(1);
    USE(row[7] + flag);  // race
  }
}

CASE(a_fence_is_for_one_target, 3) {
  if (me == 0) {
    shmem_long_p(&x, 1, 1);  // race
    fixed ? shmem_quiet() : shmem_fence();
    shmem_long_atomic_set(&flag, 1, 2);
  } else if (me == 2) {
    await(1);
    USE(shmem_long_g(&x, 1));  // race
  }
}

CASE(the_last_word_is_no_flag, 2) {
  rows[7] = 1;
  if (me == 0) shmem_long_put(row, rows, 8, 1);  // race
  if (me == 1) shmem_long_wait_until(&row[7], SHMEM_CMP_EQ, 1);
  if (me == 1) USE(row[fixed ? 7 : 0]);  // race
}

CASE(a_signal_covers_only_its_payload, 2) {
  if (me == 0) {
    shmem_long_p(&x, 1, 1);  // race
    FIX(shmem_fence());
    shmem_long_put_signal(row, rows, 8, &sig, 1, SHMEM_SIGNAL_SET, 1);
  } else {
    shmem_signal_wait_until(&sig, SHMEM_CMP_EQ, 1);
    USE(row[3]);
    USE(x);  // race
  }
}

CASE(too_few_signals_are_awaited, 3) {
  if (me < 2) shmem_long_put_signal(&row[me], &x, 1, &sig, 1, SHMEM_SIGNAL_ADD, 2);  // race
  if (me == 2) shmem_signal_wait_until(&sig, SHMEM_CMP_GE, 1 + fixed);
  if (me == 2) USE(row[0] + row[1]);  // race
}

CASE(a_buffer_is_refilled_with_no_answer, 2) {
  for (long round = 1; round <= 3; ++round) {
    if (me == 0) {
      shmem_long_put_signal(&x, &round, 1, &sig, 1, SHMEM_SIGNAL_ADD, 1);  // race
      fixed ? await(round) : shmem_fence();
    } else {
      shmem_signal_wait_until(&sig, SHMEM_CMP_GE, round);
      USE(x);  // race
      shmem_long_atomic_inc(&flag, 0);
    }
  }
}

CASE(a_store_is_announced_unfenced, 2) {
  if (me == 0) {
    x = 1;  // race
    FIX(shmem_fence());
    shmem_long_atomic_set(&flag, 1, 1);
  } else {
    await(1);
    USE(shmem_long_g(&x, 0));  // race
  }
}

CASE(a_flag_is_polled_by_plain_loads, 2) {
  if (me == 0) shmem_long_p(&flag, 1, 1);  // race
  while (me == 1 && fixed && !shmem_long_test(&flag, SHMEM_CMP_EQ, 1)) continue;
  while (me == 1 && *(volatile long *)&flag == 0) continue;  // race
}

CASE(any_flag_is_taken_for_all, 3) {
  if (me < 2) {
    shmem_long_p(&row[me], 1, 2);  // race
    shmem_fence();
    shmem_long_p(&flags[me], 1, 2);
  } else {
    shmem_long_wait_until_any(flags, 2, NULL, SHMEM_CMP_EQ, 1);
    FIX(shmem_long_wait_until_all(flags, 2, NULL, SHMEM_CMP_EQ, 1));
    USE(row[0] + row[1]);  // race
  }
}

// Contexts, teams, locks and collectives.

CASE(a_fence_is_for_one_context, 2) {
  shmem_ctx_t own = context();
  if (me == 0) {
    shmem_ctx_long_p(own, &x, 1, 1);  // race
    fixed ? shmem_ctx_quiet(own) : shmem_ctx_fence(own);
    shmem_long_p(&flag, 1, 1);
  } else {
    await(1);
    USE(x);  // race
  }
}

CASE(a_barrier_completes_only_the_default_context, 2) {
  shmem_ctx_t own = context();
  shmem_ctx_long_p(own, &x, 1, 1 - me);  // race
  FIX(shmem_ctx_destroy(own));
  shmem_barrier_all();
  USE(x);  // race
}

CASE(a_sync_is_no_barrier, 2) {
  shmem_long_p(&x, 1, 1 - me);  // race
  FIX(shmem_quiet());
  shmem_sync_all();
  USE(x);  // race
}

CASE(a_teams_sync_leaves_others_out, 4) {
  shmem_team_t even;
  shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 2, 2, NULL, 0, &even);
  if (me == 0) shmem_long_p(&x, 1, 1 + fixed);  // race
  shmem_quiet();
  if (me % 2 == 0) shmem_team_sync(even);
  USE(x);  // race
}

CASE(an_active_set_leaves_others_out, 3) {
  if (me == 0) shmem_long_p(&x, 1, 2);  // race
  if (me < 2 + fixed) shmem_barrier(0, 0, 2 + fixed, sync_words);
  USE(x);  // race
}

CASE(a_read_lies_outside_the_lock, 2) {
  FIX(shmem_set_lock(&lock));
  const long seen = shmem_long_g(&x, 0);  // race
  if (!fixed) shmem_set_lock(&lock);
  shmem_long_p(&x, seen + 1, 0);  // race
  shmem_clear_lock(&lock);
}

CASE(two_locks_guard_one_word, 2) {
  long *const own = &flags[fixed ? 0 : me];
  while (shmem_test_lock(own)) continue;
  shmem_long_p(&x, me, 0);  // race
  shmem_clear_lock(own);
}

CASE(a_reduction_completes_no_put, 2) {
  shmem_long_p(&flag, 1, 1 - me);  // race
  FIX(shmem_quiet());
  shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &y, &x, 1);
  USE(flag + y);  // race
}

CASE(a_peers_result_is_read_early, 2) {
  shmem_long_fcollect(SHMEM_TEAM_WORLD, row, &x, 1);  // race
  FIX(shmem_sync_all());
  USE(shmem_long_g(&row[1], 1 - me));  // race
}

CASE(a_broadcast_tells_only_of_its_root, 2) {
  if (me == 1) x = 1;  // race
  shmem_long_broadcast(SHMEM_TEAM_WORLD, row, rows, 8, fixed);
  if (me == 0) USE(shmem_long_g(&x, 1));  // race
}

// Hangs, and other mistakes.

CASE(each_waits_for_the_other, 2) {
  FIX(shmem_long_p(&flag, 1, 1 - me));
  shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);  // hang
}

CASE(a_lock_is_held_across_a_barrier, 2) {
  shmem_set_lock(&lock);  // hang
  FIX(shmem_clear_lock(&lock));
  shmem_barrier_all();  // hang
}

CASE(a_sleeper_is_no_hang, 2) {
  const struct timespec nap = {0, 600000000};
  if (me == 0 && fixed) nanosleep(&nap, NULL), shmem_long_p(&flag, 1, 1);
  if (me == 1) shmem_long_wait_until(&flag, SHMEM_CMP_EQ, 1);  // hang
  shmem_barrier_all();  // hang
}

CASE(allocations_differ, 2) {
  shmem_free(shmem_malloc(fixed ? 8 : 8 + 8 * me));  // mismatch
}

CASE(collectives_come_in_another_order, 2) {
  if (me == 0 || fixed) shmem_sync_all();  // mismatch
  shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &y, &x, 1);  // mismatch
  if (me == 1 && !fixed) shmem_sync_all();
}

CASE(roots_differ, 2) {
  shmem_long_broadcast(SHMEM_TEAM_WORLD, row, rows, 8, fixed ? 0 : me);  // mismatch
}

CASE(a_put_passes_its_allocation, 2) {
  long *block = shmem_malloc(3 * sizeof *block);
  shmem_long_put(block, rows, 4 - fixed, 1 - me);  // overrun
}

CASE(a_get_passes_its_variable, 2) {
  long copy[9];
  shmem_long_get(copy, row, 9 - fixed, 1 - me);  // overrun
}

CASE(a_store_passes_its_allocation, 2) {
  long *block = shmem_malloc(3 * sizeof *block);
  for (int at = 0; at < 4 - fixed; ++at) block[at] = at;  // overrun
}

CASE(a_block_is_used_after_its_free, 2) {
  long *block = shmem_malloc(sizeof *block);
  if (!fixed) shmem_free(block);
  shmem_long_p(block, 1, 1 - me);  // use-after-free
}

CASE(some_schedule_fails, 2) {
  if (me == 0) {
    shmem_long_atomic_set(&x, 1, 1);
    FIX(shmem_fence());
    shmem_long_atomic_set(&flag, 1, 1);
  } else {
    await(1);
    if (shmem_long_atomic_fetch(&x, 1) != 1) abort();  // failure
  }
}

int main(int count, char **words) {
  fixed = count > 1 && strcmp(words[1], "fixed") == 0;
  shmem_init();
  me = shmem_my_pe();
  chosen();
  shmem_finalize();
}

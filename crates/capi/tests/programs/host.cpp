// The host's calls, on the CPU device.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "check.hpp"

static const rocshmem_ctx_t ctx = ROCSHMEM_CTX_DEFAULT;
static const rocshmem_team_t world = ROCSHMEM_TEAM_WORLD;

static bool peers_are_mapped() { return !getenv("ROCSHMEM_DISABLE_MIXED_IPC"); }

static rocshmem_team_t split(rocshmem_team_t parent, int start, int stride, int size) {
  rocshmem_team_t team = world;
  CHECK(rocshmem_team_split_strided(parent, start, stride, size, nullptr, 0, &team) == 0);
  return team;
}

CASE(puts_gets_and_signals_reach_the_named_pe) {
  short* data = zeros<short>(9);
  uint64_t* signal = zeros<uint64_t>(1);
  const short mine[3] = {short(me), short(-me), 7};
  rocshmem_short_put_nbi(data, mine, 3, next_pe);
  rocshmem_short_p(data + 3, short(me + 100), next_pe);
  rocshmem_fence();
  rocshmem_short_put_signal(data + 5, mine, 3, signal, 5, ROCSHMEM_SIGNAL_SET, next_pe);
  CHECK(rocshmem_signal_wait_until(signal, ROCSHMEM_CMP_NE, 0) == 5);
  const short p = short(previous_pe), wanted[9] = {p, short(-p), 7, short(p + 100), 0, p, short(-p), 7, 0};
  CHECK(std::equal(data, data + 9, wanted));
  rocshmem_barrier_all();
  short back[3];
  rocshmem_getmem(back, data, sizeof back, next_pe);
  CHECK(std::equal(back, back + 3, mine) && rocshmem_short_g(data + 1, next_pe) == -me);
  for (int pe = 0; pe < n; ++pe) rocshmem_signal_add(signal, 2, pe);
  rocshmem_barrier_all();
  CHECK(rocshmem_signal_fetch(signal) == 5u + 2 * n);
}

CASE(each_atomic_does_what_its_name_says) {
  int32_t* word = zeros<int32_t>(2);
  const int pe = next_pe;
  rocshmem_int32_atomic_set(word, -3, pe), rocshmem_quiet();
  CHECK(rocshmem_int32_atomic_fetch_inc(word, pe) == -3);
  rocshmem_int32_atomic_inc(word, pe), rocshmem_int32_atomic_add(word, 4, pe), rocshmem_quiet();
  CHECK(rocshmem_int32_atomic_fetch_add(word, 7, pe) == 3);
  CHECK(rocshmem_int32_atomic_compare_swap(word, 9, 1, pe) == 10);
  CHECK(rocshmem_int32_atomic_compare_swap(word, 10, 12, pe) == 10);
  CHECK(rocshmem_int32_atomic_fetch_or(word, 5, pe) == 12);
  CHECK(rocshmem_int32_atomic_fetch_and(word, 7, pe) == 13);
  CHECK(rocshmem_int32_atomic_fetch_xor(word, 6, pe) == 5);
  rocshmem_int32_atomic_or(word, 9, pe), rocshmem_fence();
  rocshmem_int32_atomic_and(word, 14, pe), rocshmem_fence();
  rocshmem_int32_atomic_xor(word, 3, pe), rocshmem_quiet();
  CHECK(rocshmem_int32_atomic_swap(word, 0, pe) == 9 && rocshmem_int32_atomic_fetch(word + 1, pe) == 0);
  double* real = zeros<double>(1);
  CHECK(rocshmem_double_atomic_swap(real, 1.5, pe) == 0 && rocshmem_double_atomic_fetch(real, pe) == 1.5);
}

CASE(threads_share_a_word_through_contexts_of_their_own) {
  long* count = zeros<long>(1);
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([count] {
      rocshmem_ctx_t own;
      CHECK(rocshmem_ctx_create(ROCSHMEM_CTX_SERIALIZED, &own) == 0);
      for (int k = 0; k < 1000; ++k) rocshmem_ctx_long_atomic_inc(own, count, 0);
      rocshmem_ctx_destroy(own);
    });
  }
  for (std::thread& thread : threads) thread.join();
  rocshmem_barrier_all();
  CHECK(rocshmem_long_g(count, 0) == 4000 * n);
}

BARE_CASE(ptr_is_usable_or_null) {
  int foreign = 0;
  CHECK(!rocshmem_ptr(&foreign, 0) && rocshmem_my_pe() == -1 && rocshmem_n_pes() == -1);
  rocshmem_init();
  me = rocshmem_my_pe(), n = rocshmem_n_pes();
  int* word = zeros<int>(1);
  CHECK(rocshmem_ptr(word, me) == word);
  CHECK(!rocshmem_ptr(&foreign, me) && !rocshmem_ptr(nullptr, me));
  CHECK(!rocshmem_ptr(word, -1) && !rocshmem_ptr(word, n));
  int* const theirs = static_cast<int*>(rocshmem_ptr(word, (me + 1) % n));
  CHECK((theirs != nullptr) == (n == 1 || peers_are_mapped()));
  if (theirs) *theirs = me + 1;
  else rocshmem_int_p(word, me + 1, (me + 1) % n);
  rocshmem_barrier_all();
  CHECK(*word == (me + n - 1) % n + 1);
  rocshmem_finalize();
  CHECK(!rocshmem_ptr(word, 0) && rocshmem_my_pe() == -1);
}

CASE(allocation_aligns_clears_and_gives_null_when_it_cannot) {
  char* block = static_cast<char*>(rocshmem_malloc(1000));
  CHECK(block && uintptr_t(block) % 128 == 0);
  memset(block, 1, 1000);
  rocshmem_free(block), rocshmem_free(nullptr);
  block = zeros<char>(1000);
  CHECK(std::count(block, block + 1000, 0) == 1000);
  const void* aligned = rocshmem_align(4096, 1);
  CHECK(aligned && uintptr_t(aligned) % 4096 == 0);
  CHECK(!rocshmem_align(0, 1) && !rocshmem_align(4, 1) && !rocshmem_align(24, 1));
  CHECK(!rocshmem_malloc(0) && !rocshmem_malloc(SIZE_MAX) && !rocshmem_calloc((1ul << 63) + 1, 2));
}

CASE(pools_run_out_cleanly_and_fill_again) {
  for (int round = 0; round < 3; ++round) {
    rocshmem_ctx_t contexts[4];
    rocshmem_team_t teams[4];
    for (int i = 0; i < 3; ++i) {
      CHECK(rocshmem_ctx_create(0, contexts + i) == 0 && contexts[i] != ctx);
      CHECK(std::count(contexts, contexts + i, contexts[i]) == 0);
      teams[i] = split(world, 0, 1, n);
    }
    CHECK(rocshmem_ctx_create(0, contexts + 3) != 0 && contexts[3] == ROCSHMEM_CTX_INVALID);
    CHECK(rocshmem_team_split_strided(world, 0, 1, n, nullptr, 0, teams + 3) == -1 && !teams[3]);
    for (int i = 0; i < 4; ++i) {
      rocshmem_barrier(teams[i]);
      rocshmem_ctx_destroy(contexts[i]), rocshmem_team_destroy(teams[i]);
    }
  }
}

CASE(teams_nest_translate_and_may_differ_by_pe) {
  CHECK(n == 5 && rocshmem_team_n_pes(ROCSHMEM_TEAM_SHARED) == (peers_are_mapped() ? 5 : 1));
  const rocshmem_team_t half = split(world, me % 2, 2, 3 - me % 2);
  const int size = rocshmem_team_n_pes(half);
  CHECK(size == 3 - me % 2 && rocshmem_team_my_pe(half) == me / 2);
  CHECK(rocshmem_team_translate_pe(half, 1, world) == 2 + me % 2);
  CHECK(rocshmem_team_translate_pe(world, 1 - me % 2, half) == -1);
  CHECK(rocshmem_team_translate_pe(half, size, world) == -1);
  const rocshmem_team_t back = split(half, size - 1, -1, 2);
  CHECK(rocshmem_team_my_pe(back) == (me == 0 ? -1 : me >= 3 ? 0 : 1));

  int* word = zeros<int>(1);
  rocshmem_ctx_t on_half;
  CHECK(rocshmem_team_create_ctx(half, 0, &on_half) == 0);
  CHECK(rocshmem_ctx_my_pe(on_half) == me / 2 && rocshmem_ctx_n_pes(on_half) == size);
  rocshmem_ctx_int_atomic_add(on_half, word, me, 0);
  rocshmem_ctx_barrier(on_half, half);
  CHECK(*word == (me == 0 ? 6 : me == 1 ? 4 : 0));

  rocshmem_team_t row, column;
  CHECK(rocshmem_team_split_2d(world, 3, nullptr, 0, &row, nullptr, 0, &column) == 0);
  CHECK(rocshmem_team_my_pe(row) == me % 3 && rocshmem_team_n_pes(row) == (me < 3 ? 3 : 2));
  CHECK(rocshmem_team_my_pe(column) == me / 3 && rocshmem_team_n_pes(column) == (me == 2 ? 1 : 2));
}

CASE(bad_team_arguments_give_a_status) {
  const int bad[][3] = {{0, 0, 2}, {0, -1, 2}, {0, n, 2}, {0, 1, 0}, {-1, 1, 1}, {1, INT32_MAX, 3}};
  rocshmem_team_t team, other;
  for (const auto& [start, stride, size] : bad) {
    team = world;
    CHECK(rocshmem_team_split_strided(world, start, stride, size, nullptr, 0, &team) == -1 && !team);
  }
  CHECK(rocshmem_team_split_strided(world, 0, 1, me == 0 ? -1 : n, nullptr, 0, &team) == -1);
  CHECK(rocshmem_team_split_2d(world, 0, nullptr, 0, &team, nullptr, 0, &other) == -1 && !other);
  const rocshmem_team_t none = ROCSHMEM_TEAM_INVALID;
  CHECK(rocshmem_team_split_strided(none, 0, 1, 1, nullptr, 0, &team) == -1);
  CHECK(rocshmem_team_my_pe(none) == -1 && rocshmem_team_n_pes(none) == -1);
  CHECK(rocshmem_team_translate_pe(world, 0, none) == -1 && rocshmem_team_translate_pe(none, 0, world) == -1);
  if (me == 0) rocshmem_barrier(none), rocshmem_team_sync(none), rocshmem_barrier_on_stream(none, 0);
  CHECK(rocshmem_ctx_int_sum_reduce(ctx, none, nullptr, nullptr, 1) == ROCSHMEM_ERROR);
  rocshmem_team_destroy(none), rocshmem_team_destroy(world), rocshmem_team_destroy(ROCSHMEM_TEAM_SHARED);
  rocshmem_barrier(world);
}

CASE(collectives_work_at_every_count) {
  for (int count : {0, 1, 3, 700}) {
    const size_t room = size_t(n) * (count + n) + 1;
    int *source = zeros<int>(room), *dest = zeros<int>(room);
    for (size_t i = 0; i < room; ++i) source[i] = me * 10000 + int(i);
    // Checks the first `length` numbers of the result, and that no other was written.
    const auto expect = [&](int length, auto wanted) {
      for (int i = 0; i < int(room); ++i) CHECK(dest[i] == (i < length ? wanted(i) : 0));
      std::fill(dest, dest + room, 0);
    };
    rocshmem_ctx_int_broadcast(ctx, world, dest, source, count, n - 1);
    expect(count, [&](int i) { return (n - 1) * 10000 + i; });
    rocshmem_int_fcollect(world, dest, source, count);
    expect(count * n, [&](int i) { return i / count * 10000 + i % count; });
    rocshmem_int_alltoall(world, dest, source, count);
    expect(count * n, [&](int i) { return i / count * 10000 + me * count + i % count; });
    CHECK(rocshmem_ctx_int_sum_reduce(ctx, world, dest, source, count) == 0);
    expect(count, [&](int i) { return n * (n - 1) * 5000 + n * i; });
    CHECK(rocshmem_ctx_int_max_reduce_scatter(ctx, world, dest, source, count) == 0);
    expect(count, [&](int i) { return (n - 1) * 10000 + me * count + i; });

    std::vector<int> joined, received;
    std::vector<size_t> out(n), out_at(n), in(n), in_at(n);
    for (int pe = 0; pe < n; ++pe) {
      for (int i = 0; i < count + pe; ++i) joined.push_back(pe * 10000 + i);
      out[pe] = count + (me + 2 * pe) % n, out_at[pe] = pe;
      in[pe] = count + (pe + 2 * me) % n, in_at[pe] = received.size();
      for (size_t i = 0; i < in[pe]; ++i) received.push_back(pe * 10000 + me + int(i));
    }
    rocshmem_int_collect(world, dest, source, count + me);
    expect(int(joined.size()), [&](int i) { return joined[i]; });
    rocshmem_int_alltoallv(world, dest, in.data(), in_at.data(), source, out.data(), out_at.data());
    expect(int(received.size()), [&](int i) { return received[i]; });
  }
}

CASE(sixteen_bit_floats_are_numbers) {
  __half* half = zeros<__half>(1);
  __hip_bfloat16* brain = zeros<__hip_bfloat16>(1);
  rocshmem_half_p(half, -1.5f, next_pe), rocshmem_bfloat16_p(brain, 3.f, next_pe);
  rocshmem_half_wait_until(half, ROCSHMEM_CMP_LT, -1.f);
  rocshmem_barrier_all();
  rocshmem_ctx_half_sum_reduce(ctx, world, half, half, 1);
  rocshmem_ctx_bfloat16_sum_reduce(ctx, world, brain, brain, 1);
  CHECK(*half == -1.5f * n && *brain == 3.f * n);
}

CASE(status_arrays_leave_out_all_none_or_some) {
  long* words = zeros<long>(4);
  long values[4] = {1, -2, 0, 4};
  std::copy(values, values + 4, words);
  const int all[4] = {1, 1, -1, 7}, none[4] = {}, some[4] = {1, 0, 1, 0};
  size_t found[4];
  rocshmem_long_wait_until_all(words, 4, all, ROCSHMEM_CMP_EQ, 9);
  CHECK(rocshmem_long_wait_until_any(words, 4, all, ROCSHMEM_CMP_EQ, 1) == SIZE_MAX);
  CHECK(rocshmem_long_wait_until_any(nullptr, 0, nullptr, ROCSHMEM_CMP_EQ, 1) == SIZE_MAX);
  CHECK(rocshmem_long_wait_until_some(words, 4, found, all, ROCSHMEM_CMP_EQ, 1) == 0);
  for (const int* status : {none, static_cast<const int*>(nullptr)}) {
    rocshmem_long_wait_until_all_vector(words, 4, status, ROCSHMEM_CMP_EQ, values);
    CHECK(rocshmem_long_wait_until_some(words, 4, found, status, ROCSHMEM_CMP_GT, 0) == 2);
    CHECK(found[0] == 0 && found[1] == 3 && !rocshmem_long_test_all(words, 4, status, ROCSHMEM_CMP_NE, 0));
  }
  CHECK(rocshmem_long_test_all(words, 4, some, ROCSHMEM_CMP_NE, 0));
  CHECK(rocshmem_long_wait_until_any(words, 4, some, ROCSHMEM_CMP_GT, 0) == 3);
  CHECK(rocshmem_long_test_any(words, 4, some, ROCSHMEM_CMP_EQ, 1) == SIZE_MAX);
  CHECK(rocshmem_long_test(words + 1, ROCSHMEM_CMP_LT, 0) && !rocshmem_long_test(words, ROCSHMEM_CMP_LT, 0));
  rocshmem_barrier_all();
  rocshmem_long_p(words + 1, 5, next_pe);
  CHECK(rocshmem_long_wait_until_some_vector(words, 4, found, some, ROCSHMEM_CMP_GT, values) == 1);
  CHECK(found[0] == 1);
}

// The block is touched only at its ends, so it costs no memory.
CASE(offsets_pass_4_gib) {
  const size_t far = (size_t(1) << 32) + 24;
  char* block = static_cast<char*>(rocshmem_malloc(far + 8));
  CHECK(block);
  rocshmem_putmem(block + far, "beyond", 7, next_pe);
  rocshmem_barrier_all();
  CHECK(strcmp(block + far, "beyond") == 0 && block[24] == 0);
  CHECK(static_cast<char*>(rocshmem_malloc(1)) > block + far);
}

CASE(buffers_register_once_and_apart) {
  static char buffer[8192];
  CHECK(rocshmem_buffer_register(nullptr, 8) != 0 && rocshmem_buffer_register(buffer, 0) != 0);
  CHECK(rocshmem_buffer_register(buffer + 100, 100) == 0);
  CHECK(rocshmem_buffer_register(buffer, 101) != 0 && rocshmem_buffer_register(buffer + 199, 1) != 0);
  CHECK(rocshmem_buffer_register(buffer, 100) == 0 && rocshmem_buffer_register(buffer + 200, 1) == 0);
  CHECK(rocshmem_buffer_unregister(buffer + 101) != 0 && rocshmem_buffer_unregister(buffer + 100) == 0);
  rocshmem_buffer_unregister_all();
  CHECK(rocshmem_buffer_unregister(buffer) != 0);

  buffer[0] = char(me + 1);
  CHECK(!rocshmem_buffer_register_symmetric(me == 0 ? nullptr : buffer, 64));
  char* shared = static_cast<char*>(rocshmem_buffer_register_symmetric(buffer, 64));
  CHECK(shared && rocshmem_char_g(shared, next_pe) == next_pe + 1);
  rocshmem_char_p(shared + 1, char(me + 1), next_pe);
  CHECK(rocshmem_buffer_unregister_symmetric(shared) == 0 && buffer[1] == previous_pe + 1);
  CHECK(rocshmem_buffer_unregister_symmetric(shared) != 0);
}

CASE(stream_calls_run_in_order) {
  int* data = zeros<int>(4 + 2 * n);
  uint64_t* signal = zeros<uint64_t>(2);
  int *sent = data + 4, *received = sent + n, got = -1;
  data[0] = me + 1;
  for (int pe = 0; pe < n; ++pe) sent[pe] = me * 10 + pe;
  // The stream cannot pass this until the host has queued everything.
  rocshmem_signal_wait_until_on_stream(signal + 1, ROCSHMEM_CMP_EQ, 1, 0);
  rocshmem_putmem_signal_on_stream(data + 1, data, 4, signal, 1, ROCSHMEM_SIGNAL_ADD, next_pe, 0);
  rocshmem_signal_wait_until_on_stream(signal, ROCSHMEM_CMP_GE, 1, 0);
  rocshmem_putmem_on_stream(data + 2, data + 1, 4, next_pe, 0);
  rocshmem_quiet_on_stream(0), rocshmem_barrier_all_on_stream(0);
  rocshmem_getmem_on_stream(&got, data + 2, 4, next_pe, 0);
  rocshmem_sync_all_on_stream(0), rocshmem_team_sync_on_stream(world, 0);
  CHECK(rocshmem_ctx_int_sum_reduce_on_stream(ctx, world, data + 2, data + 2, 1, 0) == 0);
  rocshmem_broadcastmem_on_stream(world, data + 3, data, 4, n - 1, 0);
  rocshmem_alltoallmem_on_stream(world, received, sent, 4, 0);
  rocshmem_putmem_signal_on_stream(data, data, 0, signal, 9, ROCSHMEM_SIGNAL_SET, me, 0);
  CHECK(got == -1);
  rocshmem_signal_set(signal + 1, 1, me);
  rocshmem_signal_wait_until(signal, ROCSHMEM_CMP_EQ, 9);
  CHECK(got == previous_pe + 1 && data[2] == n * (n + 1) / 2 && data[3] == n);
  for (int pe = 0; pe < n; ++pe) CHECK(received[pe] == pe * 10 + me);
}

CASE(ready_contexts_work_on_the_host) {
  int* word = zeros<int>(1);
  CHECK(rocshmem_ctx_array[0] != rocshmem_ctx_array[143] && rocshmem_ctx_array[0] != ctx);
  rocshmem_ctx_int_p(rocshmem_ctx_array[143], word, me + 1, next_pe);
  rocshmem_ctx_barrier(rocshmem_ctx_array[143], world);
  CHECK(*word == previous_pe + 1 && *static_cast<rocshmem_ctx_t*>(rocshmem_get_device_ctx()) == ctx);
}

static void count_pes(int wanted) {
  long* count = zeros<long>(1);
  rocshmem_long_atomic_inc(count, rocshmem_n_pes() - 1);
  rocshmem_barrier(split(world, 0, 1, wanted));
  CHECK(rocshmem_long_g(count, wanted - 1) == wanted);
  CHECK(oxshmem_state.n_pes == wanted && oxshmem_state.my_pe == rocshmem_my_pe());
}

// Three PEs, then two of them backwards by unique id, then the three again.
BARE_CASE(a_second_init_has_ranks_of_its_own) {
  rocshmem_init();
  const int launched_as = rocshmem_my_pe();
  count_pes(3);
  rocshmem_uniqueid_t* shown = zeros<rocshmem_uniqueid_t>(1);
  if (launched_as == 0) CHECK(rocshmem_get_uniqueid(shown) == ROCSHMEM_SUCCESS);
  rocshmem_broadcastmem(world, shown, shown, sizeof *shown, 0);
  rocshmem_init_attr_t attr;
  CHECK(rocshmem_set_attr_uniqueid_args(1 - launched_as, 2, shown, &attr) == ROCSHMEM_SUCCESS);
  rocshmem_finalize();
  CHECK(oxshmem_state.n_pes == 0);

  const int status = rocshmem_init_attr(ROCSHMEM_INIT_WITH_UNIQUEID, &attr);
  CHECK(status == (launched_as < 2 ? ROCSHMEM_SUCCESS : ROCSHMEM_ERROR));
  CHECK(rocshmem_my_pe() == 1 - launched_as);
  if (launched_as < 2) count_pes(2), rocshmem_finalize();

  rocshmem_init();
  CHECK(rocshmem_my_pe() == launched_as);
  count_pes(3);
  rocshmem_finalize();
}

CASE(inits_nest) {
  int* word = zeros<int>(1);
  rocshmem_init(), rocshmem_finalize();
  CHECK(rocshmem_n_pes() == n && rocshmem_int_g(word, next_pe) == 0);
}

BARE_CASE(the_first_calls_wait_for_a_slow_pe) {
  usleep(getpid() % 4 * 40000);
  rocshmem_init();
  if (rocshmem_my_pe() == 1) usleep(50000);
  count_pes(rocshmem_n_pes());
  rocshmem_finalize();
}

CASE(a_library_that_is_loaded_later_knows_the_job) {
  for (int round = 0; round < 2; ++round) {
    void* library = dlopen(argument, RTLD_NOW);
    CHECK(library);
    CHECK(reinterpret_cast<int (*)()>(dlsym(library, "pes_that_kernels_see"))() == n);
    dlclose(library);
  }
}

CASE(describe) {
  char name[ROCSHMEM_MAX_NAME_LEN];
  int major, minor, patch, level;
  rocshmem_info_get_name(name);
  rocshmem_vendor_get_version_info(&major, &minor, &patch);
  rocshmem_query_thread(&level);
  const char *const backends[] = {"gda", "ro", "ipc", "sim"}, *const wanted = getenv("ROCSHMEM_BACKEND");
  CHECK(level == ROCSHMEM_THREAD_MULTIPLE);
  CHECK(strcmp(backends[int(rocshmem_query_backend_type())], wanted ? wanted : "ipc") == 0);
  printf("PE %d of %d: %s, %d.%d.%d\n", me, n, name, major, minor, patch);
}

CASE(count_calls) {
  long* data = zeros<long>(3);
  rocshmem_long_p(data, 1, 0);
  rocshmem_reset_stats();
  rocshmem_long_put(data, data + 1, 1, 0), rocshmem_long_p(data + 2, 1, 0), rocshmem_quiet();
  rocshmem_dump_stats();
}

CASE(exit_while_others_wait) {
  if (me == 1) rocshmem_global_exit(42);
  rocshmem_barrier_all();
}

BARE_CASE(init_with_mpi) {
  rocshmem_init_attr_t attr{};
  CHECK(rocshmem_init_attr(ROCSHMEM_INIT_WITH_MPI_COMM, &attr) == ROCSHMEM_ERROR);
}

BARE_CASE(call_before_init) { rocshmem_barrier_all(); }

// PE 1 makes the mistake that `argument` names, while the others wait for it.
CASE(mistake) {
  uint64_t *word = zeros<uint64_t>(2), outside = 0;
  const rocshmem_team_t gone = split(world, 0, 1, n);
  rocshmem_team_destroy(gone);
  split(world, 0, 1, n);
  const auto is = [](const char* name) { return me == 1 && strcmp(argument, name) == 0; };
  if (is("pe")) rocshmem_uint64_p(word, 1, n);
  if (is("address")) rocshmem_uint64_atomic_inc(&outside, 0);
  if (is("length")) rocshmem_putmem(word, word, (size_t(1) << 32) + 8, 0);
  if (is("count")) rocshmem_uint64_get(&outside, word, (size_t(1) << 61) + 1, 0);
  if (is("negative")) rocshmem_ctx_uint64_sum_reduce(ctx, world, word, word, -1);
  if (is("operator")) rocshmem_putmem_signal(word, &outside, 8, word + 1, 1, 9, 0);
  if (is("stream_operator")) rocshmem_putmem_signal_on_stream(word, word, 0, word, 1, 10, 0, 0);
  if (is("comparison")) rocshmem_uint64_wait_until(word, 6, 0);
  if (is("stream_comparison")) rocshmem_signal_wait_until_on_stream(word, -1, 0, 0);
  if (is("context")) rocshmem_ctx_quiet(ROCSHMEM_CTX_INVALID);
  if (is("team")) rocshmem_barrier(gone);
  if (is("root")) rocshmem_uint64_broadcast(world, word, word, 1, n);
  rocshmem_barrier_all();
}

int main(int argc, char** argv) { return run_case(argc, argv); }

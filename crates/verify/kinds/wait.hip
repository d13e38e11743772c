// Waits, tests and polls. Each PE updates the next one's words, and watches its own.
//
// Compile with: -DOXSHMEM_NO_INLINE -DOXSHMEM_NO_FLOAT16

#include "common.hpp"

namespace verify {

constexpr size_t WATCHED = 8, COMPARISONS = 6;

// For a comparison: a word's first value, which fails it, and the value that ends the wait.
struct Comparison {
  long first, last;
  static constexpr long WITH = 5;

  EITHER_SIDE explicit Comparison(int cmp) {
    const bool low = cmp == ROCSHMEM_CMP_LT || cmp == ROCSHMEM_CMP_LE;
    const bool strict = cmp == ROCSHMEM_CMP_NE || cmp == ROCSHMEM_CMP_GT || cmp == ROCSHMEM_CMP_LT;
    const long towards = low ? -1 : 1;
    first = strict ? WITH : WITH - towards;
    last = first + towards;
  }
};

EITHER_SIDE void watch_one(const Args& args, long* words) {
  for (int cmp = 0; cmp < int(COMPARISONS); ++cmp) {
    const Comparison values(cmp);
    // Below zero, so that a comparison without sign is caught.
    const long with = Comparison::WITH, shift = cmp % 2 ? -with : -with - 1;
    long* const word = words + cmp;
    rocshmem_long_atomic_swap(word, values.first + shift, rocshmem_my_pe());
    EXPECT(rocshmem_long_test(word, cmp, with + shift), 0);
    rocshmem_barrier_all();
    rocshmem_long_atomic_set(word, values.last + shift, pe_after(1));
    if (args.form.op == Op::One) rocshmem_long_wait_until(word, cmp, with + shift);
    while (args.form.op == Op::Test && !rocshmem_long_test(word, cmp, with + shift)) {
    }
    EXPECT(rocshmem_long_atomic_fetch(word, rocshmem_my_pe()), values.last + shift);
  }
}

// Makes the call of this name in its scalar or its vector form.
#define WATCH(NAME, ...)                                                                    \
  (args.form.has(VECTOR)                                                                    \
       ? rocshmem_long_##NAME##_vector(words, WATCHED, __VA_ARGS__, ROCSHMEM_CMP_EQ, values) \
       : rocshmem_long_##NAME(words, WATCHED, __VA_ARGS__, ROCSHMEM_CMP_EQ, values[0]))

// Masked words stay unset for All. For Any and Some they are set first, as decoys.
EITHER_SIDE void watch_many(const Args& args, long* words) {
  constexpr size_t none = ~size_t(0), early = 2, late = 5;
  const Op op = args.form.op;
  long values[WATCHED];
  int some_masked[WATCHED], all_masked[WATCHED];
  size_t found[WATCHED];
  for (size_t i = 0; i < WATCHED; ++i) {
    values[i] = args.form.has(VECTOR) ? 10 + long(i) : 10;
    some_masked[i] = args.form.has(STATUS) && i % 3 == 0;
    all_masked[i] = 1;
  }
  const int* const status = args.form.has(STATUS) ? some_masked : nullptr;
  WATCH(wait_until_all, all_masked);
  EXPECT(WATCH(wait_until_any, all_masked), none);
  EXPECT(WATCH(wait_until_some, found, all_masked), 0);
  EXPECT(WATCH(test_all, status), 0);
  EXPECT(WATCH(test_any, status), none);
  EXPECT(WATCH(test_some, found, status), 0);
  rocshmem_barrier_all();

  for (size_t i = 0; i < WATCHED; ++i) {
    if (bool(some_masked[i]) != (op == Op::All)) rocshmem_long_atomic_set(words + i, values[i], pe_after(1));
  }
  rocshmem_fence();
  if (op == Op::Some) rocshmem_long_atomic_set(words + early, values[early], pe_after(1));
  if (op != Op::All) rocshmem_long_atomic_set(words + late, values[late], pe_after(1));

  if (op == Op::All) {
    WATCH(wait_until_all, status);
    for (size_t i = 0; i < WATCHED; ++i) {
      EXPECT(rocshmem_long_atomic_fetch(words + i, rocshmem_my_pe()), some_masked[i] ? 0 : values[i]);
    }
  } else if (op == Op::Any) {
    EXPECT(WATCH(wait_until_any, status), late);
  } else {
    const size_t count = WATCH(wait_until_some, found, status);
    EXPECT(count == 1 || count == 2, true);
    EXPECT(found[0] == early || found[0] == late, true);
    rocshmem_barrier_all();
    EXPECT(WATCH(wait_until_some, found, status), 2);
    EXPECT(size_t(1) << found[0] | size_t(1) << found[1], 1 << early | 1 << late);
  }
}

#undef WATCH

EITHER_SIDE void watch(const Args& args) {
  long* const words = reinterpret_cast<long*>(args.words);
  args.form.op == Op::One || args.form.op == Op::Test ? watch_one(args, words) : watch_many(args, words);
  rocshmem_barrier_all();
}

#if defined(OXSHMEM_KERNEL_SIDE)

KERNEL waits(Args args) {
  if (Group(args).index == 0) watch(args);
}

// Every lane of a group must come to see the whole value.
KERNEL poll_signal(Args args) {
  const Group group(args);
  const auto value = [&](int pe) { return uint64_t(pe + 1) << 40 | group.index; };
  uint64_t* const word = args.words + group.index;
  if (group.acts()) rocshmem_signal_set(word, value(rocshmem_my_pe()), pe_after(1));
  group.sync();
  uint64_t fetched = 0;
  while (fetched == 0) fetched = VERIFY_SCOPED(uint64_t, signal_fetch, word);
  EXPECT(fetched, value(pe_after(-1)));
  close_context(args, ROCSHMEM_CTX_DEFAULT);
}

// Each workgroup passes a count round the PEs, or with `ALL_PES` shows it to all of them at once.
KERNEL ping(Args args) {
  const rocshmem_ctx_t ctx = open_context(args, nullptr);
  const int me = rocshmem_my_pe(), n_pes = rocshmem_n_pes();
  uint64_t* const words = args.words + size_t(blockIdx.x) * n_pes;
  for (uint64_t round = 1; round <= args.loops && threadIdx.x == 0; ++round) {
    rocshmem_ctx_fence(ctx);
    if (args.form.has(ALL_PES)) {
      for (int pe = 0; pe < n_pes; ++pe) rocshmem_ctx_uint64_p(ctx, words + me, round, pe);
      rocshmem_uint64_wait_until_all(words, n_pes, nullptr, ROCSHMEM_CMP_GE, round);
      // No peer can be more than one round ahead.
      EXPECT(rocshmem_uint64_test_all(words, n_pes, nullptr, ROCSHMEM_CMP_LE, round + 1), 1);
    } else {
      if (me == 0) rocshmem_ctx_uint64_p(ctx, words, round, pe_after(1));
      EXPECT(rocshmem_signal_wait_until(words, ROCSHMEM_CMP_NE, round - 1), round);
      if (me != 0) rocshmem_ctx_uint64_p(ctx, words, round, pe_after(1));
    }
  }
  close_context(args, ctx);
}

#else

inline void waits(const Case& row) {
  const Symmetric<uint64_t> words(WATCHED);
  Args args = row.args();
  args.words = words;
  row.form.caller == Caller::Host ? watch(args) : row.run("waits", args);
}

inline void all_waits(const Case& row) {
  Case each = row;
  for (const Op op : {Op::One, Op::Test, Op::All, Op::Any, Op::Some}) {
    for (const unsigned options : {0u, unsigned(VECTOR), unsigned(STATUS), unsigned(VECTOR | STATUS)}) {
      each.form = {op, row.form.caller, options};
      if (options == 0 || op >= Op::All) waits(each);
    }
  }
}

inline void signal_fetches(const Case& row) {
  row.require_room();
  const Symmetric<uint64_t> words(row.groups());
  Args args = row.args();
  args.words = words;
  row.run("poll_signal", args);
}

inline void pings(const Case& row) {
  row.require_room();
  const size_t count = size_t(row.workgroups) * row.n_pes;
  const Symmetric<uint64_t> words(count);
  Args args = row.args();
  args.loops = 10;
  args.words = words;
  row.run("ping", args);
  rocshmem_barrier_all();
  std::vector<uint64_t> wanted(count);
  for (size_t i = 0; i < count; i += row.form.has(ALL_PES) ? 1 : row.n_pes) wanted[i] = args.loops;
  expect_same("word", read<uint64_t>(words, count), wanted);
}

// The stream copies a payload that comes with the signal, which is sent only once all streams wait.
inline void stream_waits(const Case&) {
  const Symmetric<uint64_t> words(3);
  uint64_t *const signal = words, *const payload = words + 1, *const seen = words + 2;
  uint64_t round = 0;
  for (const Way way : WAYS) {
    for (int cmp = 0; cmp < int(COMPARISONS); ++cmp) {
      step = "with comparison " + to_string(cmp) + describe(way);
      const Comparison values(cmp);
      write(signal, std::vector{values.first});
      void* const stream = stream_for(way);
      if (way == Way::Graph) verify_begin_capture();
      rocshmem_signal_wait_until_on_stream(signal, cmp, Comparison::WITH, stream);
      verify_queue_copy(seen, payload, sizeof *seen, stream);
      if (way == Way::Graph) verify_end_capture(), verify_replay();
      rocshmem_barrier_all();
      EXPECT(verify_is_idle(stream), false);
      rocshmem_barrier_all();
      ++round;
      rocshmem_uint64_put_signal(payload, &round, 1, signal, values.last, ROCSHMEM_SIGNAL_SET, pe_after(1));
      rocshmem_quiet();
      verify_synchronize(stream);
      EXPECT(read<uint64_t>(seen, 1)[0], round);
      rocshmem_barrier_all();
    }
  }
}

#endif

}  // namespace verify

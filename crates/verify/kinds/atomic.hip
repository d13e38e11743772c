// Atomics. Every thread of every PE updates every PE, itself included.
//
// Where the order of updates shows in the fetched values, all threads share one word on each PE,
// and each value must be fetched once. Else each has a word of its own, whose history is known.
//
// Compile with: -DOXSHMEM_NO_INLINE -DOXSHMEM_NO_FLOAT16

#include "common.hpp"

namespace verify {

// The first value is just below a carry, which must reach the top of a wide word and must not
// leave a narrow one.
constexpr uint64_t FIRST_VALUE = 0x12345678fffffffd;

EITHER_SIDE bool shares_a_word(Op op) {
  return op == Op::Swap || op == Op::CompareSwap || op == Op::Inc || op == Op::Add;
}

EITHER_SIDE uint64_t increment(Op op) { return op == Op::Add ? 3 : 1; }

// What the thread with this number in the job uses in one iteration.
EITHER_SIDE uint64_t operand(const Args& args, size_t thread, unsigned loop) {
  const uint64_t index = thread * args.loops + loop;
  if (args.form.op == Op::Swap) return FIRST_VALUE + 1 + index;
  const auto bits = [&](int draw) { return uint64_t(mix(index, draw)) << 32 | mix(index, draw + 1); };
  // An And clears a quarter of the bits and an Or sets as many, so later updates still change some.
  return args.form.op == Op::And ? bits(0) | bits(2) : bits(0) & bits(2);
}

#define ATOMIC(TYPE, NAME, ...)                                                    \
  (args.form.has(DEFAULT_CONTEXT) ? rocshmem_##TYPE##_atomic_##NAME(__VA_ARGS__) \
                                  : rocshmem_ctx_##TYPE##_atomic_##NAME(ctx, __VA_ARGS__))
#define UPDATE(TYPE, NAME, ...)                                            \
  args.form.has(FETCHING) ? ATOMIC(TYPE, fetch_##NAME, word, __VA_ARGS__) \
                          : (ATOMIC(TYPE, NAME, word, __VA_ARGS__), 0)

// Defines a function that makes one update of a word of T, and gives the value that it fetched.
#define DEFINE_UPDATE(TYPE, T)                                                               \
  EITHER_SIDE T update(const Args& args, rocshmem_ctx_t ctx, T* word, T value, int pe) {     \
    switch (args.form.op) {                                                                  \
      case Op::Fetch: return ATOMIC(TYPE, fetch, word, pe);                                  \
      case Op::Set: return rocshmem_ctx_fence(ctx), ATOMIC(TYPE, set, word, value, pe), 0;   \
      case Op::Swap: return ATOMIC(TYPE, swap, word, value, pe);                             \
      case Op::Inc: return UPDATE(TYPE, inc, pe);                                            \
      case Op::Add: return UPDATE(TYPE, add, T(increment(Op::Add)), pe);                     \
      case Op::And: return UPDATE(TYPE, and, value, pe);                                     \
      case Op::Or: return UPDATE(TYPE, or, value, pe);                                       \
      case Op::Xor: return UPDATE(TYPE, xor, value, pe);                                     \
      default:                                                                               \
        /* The word never holds the first guess, so a swap that ignores it is caught. */     \
        for (T guess = T(FIRST_VALUE - 1);;) {                                               \
          const T seen = ATOMIC(TYPE, compare_swap, word, guess, T(guess + 1), pe);          \
          if (seen == guess) return seen;                                                    \
          guess = seen;                                                                      \
        }                                                                                    \
    }                                                                                        \
  }
DEFINE_UPDATE(uint32, uint32_t)
DEFINE_UPDATE(uint64, uint64_t)
#undef DEFINE_UPDATE
#undef UPDATE
#undef ATOMIC

// Words 0 and 2 stay untouched beside a shared word.
template <class T>
EITHER_SIDE void run_updates(const Args& args, rocshmem_ctx_t ctx, size_t group, uint64_t* fetched) {
  const size_t thread = rocshmem_my_pe() * args.groups + group;
  T* const word = reinterpret_cast<T*>(args.words) + 1 + (shares_a_word(args.form.op) ? 0 : thread);
  for (unsigned loop = 0; loop < args.loops; ++loop) {
    for (int steps = args.form.has(SELF) ? 1 : rocshmem_n_pes(); steps > 0; --steps) {
      const int pe = pe_after(steps - 1);
      fetched[(pe * args.groups + group) * args.loops + loop] =
          update(args, ctx, word, T(operand(args, thread, loop)), pe);
    }
  }
}

EITHER_SIDE void run_updates(const Args& args, rocshmem_ctx_t ctx, size_t group, uint64_t* fetched) {
  args.unit == 4 ? run_updates<uint32_t>(args, ctx, group, fetched)
                 : run_updates<uint64_t>(args, ctx, group, fetched);
}

#if defined(OXSHMEM_KERNEL_SIDE)

KERNEL atomics(Args args) {
  const rocshmem_ctx_t ctx = open_context(args, nullptr);
  const size_t group = Group(args).index;
  run_updates(args, ctx, group, args.table);
  // Only the last thread waits, so the grid need not fit on the GPU at once.
  if (args.form.has(AWAIT) && group + 1 == args.groups) {
    const uint64_t updates = rocshmem_n_pes() * args.groups * args.loops;
    rocshmem_uint64_wait_until(args.words + 1, ROCSHMEM_CMP_EQ, FIRST_VALUE + updates * increment(args.form.op));
  }
  close_context(args, ctx);
}

#else

// `fetched` has what each update of this PE fetched, and `words` ends as they must be.
template <class T>
void check_updates(const Args& args, std::vector<uint64_t> fetched, std::vector<T>& words, T last) {
  const Op op = args.form.op;
  std::vector<uint64_t> wanted(fetched.size());
  for (size_t index = 0; index < wanted.size(); ++index) {
    T& word = words[1 + (shares_a_word(op) ? 0 : index / args.loops)];
    const T value = T(operand(args, index / args.loops, unsigned(index % args.loops)));
    wanted[index] = word;
    word = op == Op::Fetch                    ? word
           : op == Op::Set || op == Op::Swap ? value
           : op == Op::And                    ? word & value
           : op == Op::Or                     ? word | value
           : op == Op::Xor                    ? word ^ value
                                              : T(word + increment(op));
  }
  if (op == Op::Swap) {
    // Any swap may be the last, and its value is the one that nobody fetched.
    wanted.push_back(words[1]);
    fetched.push_back(words[1] = last);
  }
  if (!args.form.has(FETCHING)) return;
  if (shares_a_word(op)) {
    std::sort(fetched.begin(), fetched.end());
    std::sort(wanted.begin(), wanted.end());
  }
  expect_same("fetched value", fetched, wanted);
}

template <class T>
void atomics_on(const Case& row) {
  step = "on " + to_string(8 * sizeof(T)) + " bits";
  const Form form = row.form;
  Args args = row.args();
  args.unit = sizeof(T);
  args.loops = form.has(FLOOD) ? 1 : form.caller == Caller::Host ? 16 : 4;
  const size_t each = args.groups * args.loops;
  std::vector<T> wanted(2 + (shares_a_word(form.op) ? 1 : row.n_pes * args.groups));
  for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = T(mix(row.me, i) * uint64_t(0x100000003));
  if (shares_a_word(form.op)) wanted[1] = T(FIRST_VALUE);
  const Symmetric<uint64_t> words(wanted.size()), table(row.n_pes * each);
  args.words = words;
  args.table = table;
  write(words, wanted);
  rocshmem_barrier_all();

  if (form.caller == Caller::Host) {
    rocshmem_ctx_t ctx = ROCSHMEM_CTX_DEFAULT;
    if (!form.has(DEFAULT_CONTEXT)) EXPECT(rocshmem_ctx_create(0, &ctx), ROCSHMEM_SUCCESS);
    std::vector<uint64_t> fetched(row.n_pes * each);
    run_updates(args, ctx, 0, fetched.data());
    rocshmem_ctx_destroy(ctx);
    write(table, fetched);
  } else {
    row.run("atomics", args);
  }
  rocshmem_barrier_all();

  const int callers = form.has(SELF) ? 1 : row.n_pes;
  std::vector<uint64_t> fetched(callers * each);
  for (int pe = 0; pe < callers && form.has(FETCHING); ++pe) {
    rocshmem_uint64_get(&fetched[pe * each], table + row.me * each, each, form.has(SELF) ? row.me : pe);
  }
  const std::vector<T> got = read<T>(words, wanted.size());
  check_updates(args, fetched, wanted, got[1]);
  expect_same("word", got, wanted);
}

inline void atomics(const Case& row) {
  if (!row.form.has(WIDE)) atomics_on<uint32_t>(row);
  if (!row.form.has(NARROW)) atomics_on<uint64_t>(row);
}

#endif

}  // namespace verify

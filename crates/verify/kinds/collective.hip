// Collectives that move or combine data, from the host, a stream or a kernel.
//
// Each count runs apart and, where that is allowed, in place. Teams, roots, types and alignments
// change from run to run, and all bytes in and around both buffers are compared.
//
// Compile with: -DOXSHMEM_NO_INLINE -DOXSHMEM_NO_FLOAT16

#include "common.hpp"

#if !defined(OXSHMEM_KERNEL_SIDE)
#include <cfloat>
#include <cmath>
#endif

// The reductions that are run, each with a size of its own. `A` is the result so far.
#define EACH_REDUCTION(X)                 \
  X(float_sum, float, A + B)              \
  X(uint64_prod, uint64_t, A * B)          \
  X(short_max, short, A < B ? B : A)      \
  X(uint8_xor, uint8_t, A ^ B)

namespace verify {

// Bytes go by the `mem` calls, and wider elements by the calls for int on a context.
// `args.table` has the four arrays of an uneven all-to-all.
EITHER_SIDE void move_blocks(const Args& args) {
  const rocshmem_ctx_t ctx = ROCSHMEM_CTX_DEFAULT;
  const rocshmem_team_t team = args.team;
  const int count = int(args.count), root = args.numbers[0], n_pes = rocshmem_n_pes();
  int *const dest = reinterpret_cast<int*>(args.dest), *const source = reinterpret_cast<int*>(args.source);
  const size_t* const table = reinterpret_cast<size_t*>(args.table);
#define MOVE(NAME, ...)                                                      \
  args.unit == 1 ? CALL(NAME##mem, team, args.dest, args.source, __VA_ARGS__) \
                 : CALL(ctx_int_##NAME, ctx, team, dest, source, __VA_ARGS__)
  switch (args.form.op) {
    case Op::Broadcast: return MOVE(broadcast, count, root);
    case Op::AllToAll: return MOVE(alltoall, count);
    case Op::Fcollect: return MOVE(fcollect, count);
    case Op::Collect: return MOVE(collect, count);
    default:
      CALL(int_alltoallv, team, dest, table, table + n_pes, source, table + 2 * n_pes, table + 3 * n_pes);
  }
#undef MOVE
}

#define BUFFERS(T) \
  ROCSHMEM_CTX_DEFAULT, args.team, reinterpret_cast<T*>(args.dest), reinterpret_cast<T*>(args.source), int(args.count)

EITHER_SIDE void combine_blocks(const Args& args) {
  int status = -1;
#define REDUCE(NAME, T, RULE)                                                          \
  if (args.unit == sizeof(T)) {                                                        \
    status = args.form.op == Op::Reduce ? STATUS_OF(ctx_##NAME##_reduce, BUFFERS(T))   \
                                        : STATUS_OF(ctx_##NAME##_reduce_scatter, BUFFERS(T)); \
  }
  EACH_REDUCTION(REDUCE)
#undef REDUCE
  EXPECT(status, args.team == ROCSHMEM_TEAM_INVALID ? ROCSHMEM_ERROR : ROCSHMEM_SUCCESS);
}

#if defined(OXSHMEM_KERNEL_SIDE)

KERNEL move_collectively(Args args) {
  if (Group(args).index == 0) move_blocks(args);
}

KERNEL combine_collectively(Args args) {
  if (Group(args).index == 0) combine_blocks(args);
}

#else

inline void queue_collective(const Args& args, void* stream) {
  const size_t bytes = args.count * args.unit;
  if (args.form.op == Op::Broadcast) {
    return rocshmem_broadcastmem_on_stream(args.team, args.dest, args.source, bytes, args.numbers[0], stream);
  }
  if (args.form.op == Op::AllToAll) {
    return rocshmem_alltoallmem_on_stream(args.team, args.dest, args.source, bytes, stream);
  }
#define REDUCE(NAME, T, RULE)                                                     \
  if (args.unit == sizeof(T)) {                                                   \
    const int status = rocshmem_ctx_##NAME##_reduce_on_stream(BUFFERS(T), stream); \
    EXPECT(status != 0, args.team == ROCSHMEM_TEAM_INVALID);                      \
  }
  EACH_REDUCTION(REDUCE)
#undef REDUCE
}

inline bool combines(Op op) { return op == Op::Reduce || op == Op::ReduceScatter; }

inline std::string name_of(Op op) {
  const char* const names[] = {"broadcast", "alltoall", "fcollect", "collect", "alltoallv", "reduce", "reduce_scatter"};
  return names[int(op) - int(Op::Broadcast)];
}

// What one call should do, as seen by the member with rank `me`.
struct Model {
  Op op;
  size_t count, unit;
  unsigned round;
  int me, size;

  int root() const { return int(round / 2 % size); }
  size_t block() const { return count * unit; }

  // Elements that one member sends another. Where lengths may differ, they do.
  size_t sent(int from, int to) const {
    const size_t fewer = op == Op::Collect ? 3 * from : op == Op::AllToAllV ? 3 * from + 5 * to : 0;
    return count - fewer % (count + 1);
  }

  // Where a member's block lies in either buffer of an all-to-all.
  size_t place(int rank) const { return rank * (op == Op::AllToAllV ? count + 1 : count); }

  Bytes source(int rank) const {
    const bool each = op == Op::AllToAll || op == Op::AllToAllV || op == Op::ReduceScatter;
    Bytes data = patterned(round * 64 + rank, unit * (each ? place(size) : sent(rank, 0)));
    for (size_t at = 0; at < data.size() && combines(op); at += unit) {
      // Odd factors keep a product from zero, and floats of many magnitudes make order matter.
      if (unit == sizeof(long)) data[at] |= 1;
      if (unit == sizeof(float)) data[at + 3] = (data[at + 3] & 0x83) | 0x40;
    }
    return data;
  }

  template <class T, class Rule>
  Bytes combined(Rule rule) const {
    std::vector<T> result(count), operands(count);
    for (int rank = 0; rank < size && count > 0; ++rank) {
      std::memcpy(operands.data(), source(rank).data() + (op == Op::Reduce ? 0 : me * block()), block());
      for (size_t i = 0; i < count; ++i) result[i] = rank == 0 ? operands[i] : rule(result[i], operands[i]);
    }
    const unsigned char* const bytes = reinterpret_cast<unsigned char*>(result.data());
    return Bytes(bytes, bytes + block());
  }

  Bytes dest() const {
#define REDUCE(NAME, T, RULE) \
  if (combines(op) && unit == sizeof(T)) return combined<T>([](T A, T B) { return T(RULE); });
    EACH_REDUCTION(REDUCE)
#undef REDUCE
    if (op == Op::Broadcast) return source(root());
    Bytes all;
    for (int rank = 0; rank < size; ++rank) {
      const bool each = op == Op::AllToAll || op == Op::AllToAllV;
      const Bytes data = source(rank);
      const auto first = data.begin() + (each ? place(me) * unit : 0);
      if (each) all.resize(place(rank) * unit);
      all.insert(all.end(), first, first + sent(rank, me) * unit);
    }
    return all;
  }

  std::vector<size_t> table() const {
    std::vector<size_t> table(4 * size);
    for (int rank = 0; rank < size; ++rank) {
      table[rank] = sent(rank, me);
      table[2 * size + rank] = sent(me, rank);
      table[size + rank] = table[3 * size + rank] = place(rank);
    }
    return table;
  }

  // The order of a sum is free, so each of `got` that is within rounding replaces its `wanted`.
  void allow_rounding(const unsigned char* got, unsigned char* wanted) const {
    const Bytes scales = combined<float>([](float a, float b) { return std::abs(a) + std::abs(b); });
    for (size_t at = 0; at < block(); at += sizeof(float)) {
      float sum, exact, scale;
      std::memcpy(&sum, got + at, sizeof sum);
      std::memcpy(&exact, wanted + at, sizeof exact);
      std::memcpy(&scale, &scales[at], sizeof scale);
      if (std::abs(sum - exact) <= size * FLT_EPSILON * std::abs(scale)) std::memcpy(wanted + at, &sum, sizeof sum);
    }
  }
};

class Collectives {
 public:
  explicit Collectives(const Case& row) : row_(row) {}

  void run_all(Op op) {
    const bool has_place = combines(op) || op == Op::Broadcast || op == Op::Fcollect;
    for (const auto& [count, unit] : counts(op)) {
      run(op, count, unit, false, true);
      if (has_place) run(op, count, unit, true, true);
    }
    run(op, 1, sizeof(int), false, false);
  }

 private:
  // Counts and the sizes of their elements. Every count is summed as floats too.
  std::vector<std::pair<size_t, unsigned>> counts(Op op) const {
    std::vector<size_t> sizes = row_.sizes();
    if (row_.form.has(EVERY_COUNT)) sizes.clear();
    for (size_t bytes = 4; bytes <= row_.max_bytes && row_.form.has(EVERY_COUNT); bytes += 4) sizes.push_back(bytes);
    std::vector<std::pair<size_t, unsigned>> all{{0, 4}};
    for (size_t i = 0; i < sizes.size(); ++i) {
      const size_t count = sizes[i] / 4;
      const unsigned other = combines(op) ? std::array{1u, 2u, 8u}[i % 3] : 1;
      if (count > 0) all.emplace_back(count, 4);
      if (op != Op::AllToAllV) all.emplace_back(row_.form.has(EVERY_COUNT) ? count : sizes[i] / other, other);
    }
    return all;
  }

  // Room for either buffer, with untouched bytes on both sides.
  size_t room(size_t block) const { return (row_.n_pes * (block + 8) + 127) / 64 * 64; }

  void run(Op op, size_t count, unsigned unit, bool in_place, bool valid) {
    const unsigned round = ++rounds_, bits = mix(round, 0);
    const bool reversed = bits % 2;
    const Model model{op, count, unit, round, reversed ? row_.n_pes - 1 - row_.me : row_.me, row_.n_pes};
    step = name_of(op) + " of " + to_string(count) + " elements of " + to_string(unit) + " bytes" +
           (in_place ? " in place" : "") + (valid ? "" : " on the invalid team");
    const size_t dest = 16 + (bits & 2 ? 0 : unit), half = room(model.block());
    const size_t own_block = dest + (op == Op::Fcollect ? model.me * model.block() : 0);
    const size_t source = in_place ? own_block : half + 16 + (bits & 4 ? 0 : unit);

    Args args = row_.args();
    args.form.op = op;
    args.team = !valid ? ROCSHMEM_TEAM_INVALID : reversed ? reversed_ : ROCSHMEM_TEAM_WORLD;
    args.count = op == Op::Collect ? model.sent(model.me, 0) : count;
    args.unit = unit;
    args.dest = arena_ + dest;
    args.source = arena_ + source;
    args.numbers[0] = model.root();

    Bytes before(2 * half);
    const Bytes input = model.source(model.me), output = valid ? model.dest() : Bytes();
    std::copy(input.begin(), input.end(), &before[source]);
    Bytes wanted = before;
    std::copy(output.begin(), output.end(), &wanted[dest]);

    const auto check = [&](const Bytes& got) {
      // In place, what follows a member's part of the result is undefined.
      if (op == Op::ReduceScatter && in_place) {
        std::copy(&got[dest + output.size()], &got[dest + input.size()], &wanted[dest + output.size()]);
      }
      const bool sums = valid && combines(op) && unit == sizeof(float);
      if (sums) model.allow_rounding(&got[dest], &wanted[dest]);
      expect_same("the buffers' byte", got, wanted);
      if (sums && op == Op::Reduce) expect_equal_on_next_pe(args.dest, &got[dest], output.size());
    };
    if (row_.form.caller != Caller::Stream) return check(call(args, before, model.table()));
    const std::string what = step;
    for (const Way way : WAYS) {
      step = what + describe(way);
      check(queue(way, args, before.size(), input));
    }
  }

  Bytes call(Args args, const Bytes& before, std::vector<size_t> table) {
    const bool on_host = row_.form.caller == Caller::Host, combining = combines(args.form.op);
    write(arena_, before);
    if (args.form.op == Op::AllToAllV) write(table_, table);
    args.table = on_host ? table.data() : table_;
    rocshmem_barrier_all();
    if (on_host) {
      combining ? combine_blocks(args) : move_blocks(args);
    } else {
      row_.run(combining ? "combine_collectively" : "move_collectively", args);
    }
    return read(arena_, before.size());
  }

  // The stream itself writes the source just before the call, and copies the arena just after.
  Bytes queue(Way way, const Args& args, size_t bytes, const Bytes& input) {
    verify_zero(arena_, bytes);
    write(staged_, input);
    rocshmem_barrier_all();
    blocked_.run(row_, way, [&](void* stream) {
      verify_queue_copy(args.source, staged_, input.size(), stream);
      queue_collective(args, stream);
      verify_queue_copy(staged_, arena_, bytes, stream);
    });
    return read(staged_, bytes);
  }

  static void expect_equal_on_next_pe(const char* result, const unsigned char* own, size_t bytes) {
    Bytes theirs(bytes);
    rocshmem_barrier_all();
    rocshmem_getmem(theirs.data(), result, bytes, pe_after(1));
    expect_same("on the next PE, the sum's byte", theirs, Bytes(own, own + bytes));
    rocshmem_barrier_all();
  }

  const Case& row_;
  const size_t most_ = 2 * room(row_.form.has(EVERY_COUNT) ? 2 * row_.max_bytes + 8 : row_.sizes().back() + 8);
  const Team reversed_;
  const Symmetric<char> arena_{most_}, staged_{row_.form.caller == Caller::Stream ? most_ : 1};
  const Symmetric<uint64_t> table_{4 * size_t(row_.n_pes)};
  BlockedStream blocked_;
  unsigned rounds_ = 0;
};

// A form with no operation runs all that its caller has.
inline void collectives(const Case& row) {
  row.require_one_workgroup();
  Collectives runs(row);
  if (row.form.op != Op::None) return runs.run_all(row.form.op);
  for (const Op op : {Op::Broadcast, Op::AllToAll, Op::Reduce}) runs.run_all(op);
  if (row.form.caller == Caller::Stream) return;
  for (const Op op : {Op::Fcollect, Op::Collect, Op::AllToAllV, Op::ReduceScatter}) runs.run_all(op);
}

#endif

}  // namespace verify

#undef BUFFERS
#undef EACH_REDUCTION

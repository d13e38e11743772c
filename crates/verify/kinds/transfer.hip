// Puts and gets: plain, with a signal, and with a fence and a flag.
//
// Each group has slots of its own in the destination, with untouched bytes between them. Every
// second slot is unaligned on both sides.
//
// Compile with: -DOXSHMEM_NO_INLINE -DOXSHMEM_NO_FLOAT16

#include "common.hpp"

namespace verify {

constexpr unsigned RANDOM_SLOTS = 64;

EITHER_SIDE unsigned slots_per_group(Form form) {
  return form.has(RANDOM) ? RANDOM_SLOTS : form.has(ALL_PES) ? unsigned(rocshmem_n_pes()) : 1;
}

EITHER_SIDE size_t pitch(size_t bytes) { return (bytes + 38) / 16 * 16; }

struct Slot {
  size_t dest, source, bytes;
  int distance;  // From the PE that calls to its target.

  EITHER_SIDE Slot(const Args& args, size_t index) {
    const uint32_t bits = mix(args.round, index), skews = (index + args.round) % 2 ? bits : 0;
    const bool random = args.form.has(RANDOM);
    dest = 16 + index * pitch(args.count) + skews % 16 / args.unit * args.unit;
    source = 16 * index + skews / 16 % 16 / args.unit * args.unit;
    bytes = random ? 1 + (bits >> 12) % args.count : args.count;
    distance = int(random ? bits >> 8 & 255 : 1 + index / args.groups);
  }

  // The PE whose data this PE's slot ends up with.
  EITHER_SIDE int origin(Form form) const {
    return pe_after(form.op == Op::Get ? distance : -distance);
  }
};

// The flag's value once slot `index` has come. Odd rounds add to its first value, which is 1.
EITHER_SIDE uint64_t arrival(size_t index) { return (uint64_t(5) << 32) + index; }

#define ELEMENTS_OF(TYPE, T)                                                          \
  case sizeof(T):                                                                     \
    for (size_t at = 0; at < bytes; at += sizeof(T)) {                                \
      T* const to = reinterpret_cast<T*>(dest + at);                                  \
      const T* const from = reinterpret_cast<const T*>(source + at);                  \
      if (put) {                                                                      \
        plain ? rocshmem_##TYPE##_p(to, *from, pe) : rocshmem_ctx_##TYPE##_p(ctx, to, *from, pe); \
      } else {                                                                        \
        *to = plain ? rocshmem_##TYPE##_g(from, pe) : rocshmem_ctx_##TYPE##_g(ctx, from, pe); \
      }                                                                               \
    }                                                                                 \
    break;

#define FOUR_WAYS(MAKE, PUT, GET, ...)                               \
  (put ? (nbi ? MAKE(PUT##_nbi, __VA_ARGS__) : MAKE(PUT, __VA_ARGS__)) \
       : (nbi ? MAKE(GET##_nbi, __VA_ARGS__) : MAKE(GET, __VA_ARGS__)))
#define ALONE(NAME, ...) rocshmem_##NAME(__VA_ARGS__)

EITHER_SIDE void move(const Args& args, rocshmem_ctx_t ctx, char* dest, const char* source,
                      size_t bytes, int pe) {
  const bool put = args.form.op == Op::Put, nbi = args.form.has(NBI);
  const bool plain = args.form.has(DEFAULT_CONTEXT);
  if (args.form.has(ELEMENTS)) {
    switch (args.unit) {
      ELEMENTS_OF(char, char)
      ELEMENTS_OF(short, short)
      ELEMENTS_OF(int, int)
      ELEMENTS_OF(long, long)
    }
  } else if (!plain) {
    FOUR_WAYS(CALL, ctx_putmem, ctx_getmem, ctx, dest, source, bytes, pe);
  } else if (args.unit == sizeof(int)) {
    FOUR_WAYS(ALONE, int_put, int_get, reinterpret_cast<int*>(dest),
              reinterpret_cast<const int*>(source), bytes / sizeof(int), pe);
  } else {
    FOUR_WAYS(ALONE, putmem, getmem, dest, source, bytes, pe);
  }
}

#undef ALONE
#undef FOUR_WAYS
#undef ELEMENTS_OF

#if defined(OXSHMEM_KERNEL_SIDE)

// It goes backwards, since the bytes that come last are the likeliest to be missing.
IN_KERNEL void inspect(const Args& args, const Group& group, const Slot& slot) {
  constexpr size_t run = 64;
  const int origin = slot.origin(args.form);
  const unsigned char* const payload = reinterpret_cast<unsigned char*>(args.dest + slot.dest);
  for (size_t done = group.lane * run; done < slot.bytes; done += group.lanes * run) {
    const size_t end = slot.bytes - done;
    for (size_t at = end < run ? 0 : end - run; at < end; ++at) {
      EXPECT(payload[at], pattern(origin, slot.source + at));
    }
  }
}

// With a peer that is not mapped there is no pointer, and the bytes go by a put.
IN_KERNEL bool store(const Args& args, char* dest, const char* source, size_t bytes, int pe) {
  char* const there = static_cast<char*>(rocshmem_ptr(dest, pe));
  EXPECT(there != nullptr, args.numbers[0]);
  EXPECT(rocshmem_ptr(dest, rocshmem_my_pe()), dest);
  EXPECT(rocshmem_ptr(args.fault, pe), nullptr);
  for (size_t at = 0; there && at < bytes; ++at) there[at] = source[at];
  return there != nullptr;
}

KERNEL transfer(Args args) {
  const Group group(args);
  const Form form = args.form;
  const rocshmem_ctx_t ctx = open_context(args, args.team);
  const size_t slots = slots_per_group(form) * args.groups;
  for (size_t index = group.index; index < slots; index += args.groups) {
    const Slot slot(args, index);
    char *const dest = args.dest + slot.dest, *const source = args.source + slot.source;
    const int pe = pe_after(slot.distance);
    if (form.has(POINTER) && store(args, dest, source, slot.bytes, pe)) continue;
    move(args, ctx, dest, source, slot.bytes, form.has(TEAM) ? rocshmem_n_pes() - 1 - pe : pe);
  }
  if (form.op == Op::Get) {
    if (form.has(NBI) && group.acts()) rocshmem_ctx_quiet(ctx);
    group.sync();
    for (size_t index = group.index; index < slots; index += args.groups) {
      inspect(args, group, Slot(args, index));
    }
  }
  close_context(args, ctx);
}

IN_KERNEL void send(const Args& args, const Group& group, rocshmem_ctx_t ctx, size_t index) {
  const Form form = args.form;
  const Slot slot(args, index);
  char *const dest = args.dest + slot.dest, *const source = args.source + slot.source;
  uint64_t* const flag = args.words + index;
  const int pe = pe_after(slot.distance);
  const bool adds = args.round % 2;
  if (form.has(SIGNAL)) {
    const int op = adds ? ROCSHMEM_SIGNAL_ADD : ROCSHMEM_SIGNAL_SET;
    const uint64_t value = arrival(index) - adds;
    return form.has(NBI) ? CALL(ctx_putmem_signal_nbi, ctx, dest, source, slot.bytes, flag, value, op, pe)
                         : CALL(ctx_putmem_signal, ctx, dest, source, slot.bytes, flag, value, op, pe);
  }
  const size_t chunk = form.has(CHUNKS) ? (slot.bytes + 12) / 13 : slot.bytes;
  for (size_t at = 0; at < slot.bytes; at += chunk) {
    const size_t bytes = chunk < slot.bytes - at ? chunk : slot.bytes - at;
    form.has(NBI) ? rocshmem_ctx_putmem_nbi_wave(ctx, dest + at, source + at, bytes, pe)
                  : rocshmem_ctx_putmem_wave(ctx, dest + at, source + at, bytes, pe);
  }
  if (!group.acts()) return;
  adds ? rocshmem_ctx_fence(ctx, pe) : rocshmem_ctx_fence(ctx);
  if (form.has(SMALL_FLAG)) return rocshmem_ctx_uint64_p(ctx, flag, arrival(index), pe);
  adds ? rocshmem_ctx_signal_add(ctx, flag, arrival(index) - 1, pe)
       : rocshmem_ctx_signal_set(ctx, flag, arrival(index), pe);
}

// Each group sends, and then reads what it is sent the moment that the flag allows.
KERNEL deliver(Args args) {
  const Group group(args);
  const rocshmem_ctx_t ctx = open_context(args, args.team);
  const size_t slots = slots_per_group(args.form) * args.groups;
  for (size_t index = group.index; index < slots; index += args.groups) send(args, group, ctx, index);
  for (size_t index = group.index; index < slots; index += args.groups) {
    if (group.acts()) {
      EXPECT(rocshmem_signal_wait_until(args.words + index, ROCSHMEM_CMP_NE, 1), arrival(index));
    }
    group.sync();
    inspect(args, group, Slot(args, index));
  }
  close_context(args, ctx);
}

// Leaves a put for the stream to complete.
KERNEL put_and_leave(Args args) {
  const Slot slot(args, 0);
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
  rocshmem_putmem_nbi(args.dest + slot.dest, args.source + slot.source, slot.bytes, pe_after(1));
}

#else

// The buffers of a row of transfers, and what they must come to hold.
struct Slots {
  const Case& row;
  const size_t slots = slots_per_group(row.form) * row.groups();
  const size_t source_bytes = row.sizes().back() + 16 * (slots + 1);
  Symmetric<char> dest{dest_bytes(row.sizes().back())}, source{source_bytes};
  Symmetric<uint64_t> flags{slots};
  std::vector<Bytes> sources{size_t(row.n_pes)};
  Args args = row.args();

  explicit Slots(const Case& row) : row(row) {
    args.dest = dest;
    args.source = source;
    args.words = flags;
  }

  size_t dest_bytes(size_t bytes) const { return 16 + slots * pitch(bytes); }

  const Bytes& source_of(int pe) {
    if (sources[pe].empty()) sources[pe] = patterned(pe, source_bytes);
    return sources[pe];
  }

  // Readies the next round on all PEs.
  void begin(size_t bytes) {
    step = "at " + to_string(bytes) + " bytes";
    const bool typed = row.form.has(DEFAULT_CONTEXT) && bytes >= sizeof(int) && args.round % 4 < 2;
    args.unit = row.form.has(ELEMENTS) ? unsigned(std::min<size_t>(bytes, 8)) : typed ? sizeof(int) : 1;
    args.count = bytes;
    ++args.round;
    verify_zero(args.dest, dest_bytes(bytes));
    write(flags, std::vector<uint64_t>(slots, 1));
    rocshmem_barrier_all();
  }

  void check(const char* seen) {
    Bytes wanted(dest_bytes(args.count));
    for (size_t index = 0; index < slots; ++index) {
      const Slot slot(args, index);
      std::memcpy(&wanted[slot.dest], &source_of(slot.origin(row.form))[slot.source], slot.bytes);
    }
    expect_same("the destination's byte", read(seen, wanted.size()), wanted);
  }
};

inline char* registered_buffer(size_t bytes, Local local) {
  char* const buffer = static_cast<char*>(verify_allocate(bytes, local));
  EXPECT(rocshmem_buffer_register(buffer, bytes), ROCSHMEM_SUCCESS);
  return buffer;
}

inline void move_on_host(const Args& args) {
  rocshmem_ctx_t ctx = ROCSHMEM_CTX_DEFAULT;
  if (!args.form.has(DEFAULT_CONTEXT)) EXPECT(rocshmem_ctx_create(0, &ctx), ROCSHMEM_SUCCESS);
  const Slot slot(args, 0);
  move(args, ctx, args.dest + slot.dest, args.source + slot.source, slot.bytes, pe_after(1));
  rocshmem_ctx_destroy(ctx);
}

inline bool next_pe_is_mapped(const void* symmetric) {
  const int next = pe_after(1);
  const bool mapped = rocshmem_ptr(symmetric, next) != nullptr;
  if (rocshmem_team_translate_pe(ROCSHMEM_TEAM_WORLD, next, ROCSHMEM_TEAM_SHARED) >= 0) {
    EXPECT(mapped, true);
  }
  if (rocshmem_query_backend_type() == BackendType::IPC_BACKEND) EXPECT(mapped, true);
  return mapped;
}

inline void transfers(const Case& row) {
  const Form form = row.form;
  const bool waits = form.has(SIGNAL | FENCE);
  if (waits) row.require_room();
  const Team reversed;
  Slots slots(row);
  Args& args = slots.args;
  args.team = reversed;
  args.numbers[0] = next_pe_is_mapped(args.dest);

  const Local local = form.has(HOST_BUFFER)     ? Local::Host
                      : form.has(DEVICE_BUFFER) ? Local::Device
                                                : row.local;
  char*& own_side = form.op == Op::Put ? args.source : args.dest;
  if (local != Local::Heap) {
    const size_t most = std::max(slots.dest_bytes(row.sizes().back()), slots.source_bytes);
    own_side = registered_buffer(most, local);
  }
  write(args.source, slots.source_of(row.me));

  for (const size_t bytes : row.sizes()) {
    // A lone slot needs two rounds to be both aligned and unaligned.
    for (int rounds = slots.slots == 1 ? 2 : 1; rounds > 0; --rounds) {
      slots.begin(bytes);
      form.caller == Caller::Host ? move_on_host(args) : row.run(waits ? "deliver" : "transfer", args);
      rocshmem_barrier_all();
      slots.check(args.dest);
    }
  }
  if (local != Local::Heap) EXPECT(rocshmem_buffer_unregister(own_side), ROCSHMEM_SUCCESS);
}

inline void random_transfers(const Case& row) {
  Case each = row;
  for (const Op op : {Op::Put, Op::Get}) {
    each.form.op = op;
    transfers(each);
  }
}

// The stream itself writes the call's input just before it, and copies its output just after.
// With `AWAIT`, the put is a kernel's, and the call under test is the quiet that follows it.
inline void stream_transfers(const Case& row) {
  const Form form = row.form;
  if (form.has(AWAIT)) verify_load("put_and_leave");
  Slots slots(row);
  const Args& args = slots.args;
  const size_t most = slots.dest_bytes(row.sizes().back());
  const Symmetric<char> input(std::max(most, slots.source_bytes)), seen(most);
  BlockedStream blocked;
  write(form.op == Op::Put ? input : slots.source, slots.source_of(row.me));
  for (const Way way : WAYS) {
    for (const size_t bytes : row.sizes()) {
      if (form.op == Op::Put) verify_zero(args.source, slots.source_bytes);
      slots.begin(bytes);
      step += describe(way);
      const Slot slot(args, 0);
      char *const dest = args.dest + slot.dest, *const source = args.source + slot.source;
      const auto signal_and_wait = [&](size_t sent, void* stream) {
        const bool adds = args.round % 2;
        rocshmem_putmem_signal_on_stream(dest, source, sent, args.words, arrival(0) - adds,
                                         adds ? ROCSHMEM_SIGNAL_ADD : ROCSHMEM_SIGNAL_SET,
                                         pe_after(1), stream);
        rocshmem_signal_wait_until_on_stream(args.words, ROCSHMEM_CMP_EQ, arrival(0), stream);
      };
      blocked.run(row, way, [&](void* stream) {
        verify_queue_copy(form.op == Op::Put ? source : dest, input + slot.source, bytes, stream);
        if (form.op == Op::Get) {
          rocshmem_getmem_on_stream(dest, source, bytes, pe_after(1), stream);
        } else if (form.has(SIGNAL)) {
          signal_and_wait(bytes, stream);
        } else if (form.has(AWAIT)) {
          row.launch("put_and_leave", args, stream);
          rocshmem_quiet_on_stream(stream);
          signal_and_wait(0, stream);
        } else {
          rocshmem_putmem_on_stream(dest, source, bytes, pe_after(1), stream);
          rocshmem_sync_all_on_stream(stream);
        }
        verify_queue_copy(seen, args.dest, slots.dest_bytes(bytes), stream);
      });
      slots.check(seen);
      rocshmem_barrier_all();
    }
  }
}

#endif

}  // namespace verify

// The kernel's reading of a script. `script.rs` says what each verb does, and asserts that its
// numbers are these.
#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

constexpr int MAX_WORDS = 24, CONTEXTS = 3;

enum Verb {
  Put, PutFrom, PutNbi, SignalSet, SignalAdd, Get, GetNbi, Set, Add, Fetch, FetchAdd,
  Wait, Load, Store, Fence, FenceTo, Quiet, QuietTo, Sync, Barrier,
};

struct Op {
  uint32_t verb, context, pe, at, local, len;
  uint64_t value;
};

__device__ void perform(const Op op, uint64_t* memory, uint64_t*& seen) {
  const rocshmem_ctx_t ctx = op.context == 0 ? ROCSHMEM_CTX_DEFAULT : rocshmem_ctx_array[op.context];
  uint64_t *const at = memory + op.at, *const local = memory + op.local;
  const int pe = int(op.pe);
  uint64_t words[MAX_WORDS];
  for (uint32_t i = 0; i < op.len; ++i) words[i] = op.value;
  switch (op.verb) {
    case Put: rocshmem_ctx_putmem(ctx, at, words, 8 * op.len, pe); break;
    case PutFrom: rocshmem_ctx_putmem(ctx, at, local, 8 * op.len, pe); break;
    case PutNbi: rocshmem_ctx_putmem_nbi(ctx, at, local, 8 * op.len, pe); break;
    case SignalSet:
    case SignalAdd:
      rocshmem_ctx_putmem_signal(ctx, at, words, 8 * op.len, local, 1,
                                 op.verb == SignalSet ? ROCSHMEM_SIGNAL_SET : ROCSHMEM_SIGNAL_ADD, pe);
      break;
    case Get:
      rocshmem_ctx_getmem(ctx, words, at, 8 * op.len, pe);
      for (uint32_t i = 0; i < op.len; ++i) *seen++ = words[i];
      break;
    case GetNbi: rocshmem_ctx_getmem_nbi(ctx, local, at, 8 * op.len, pe); break;
    case Set: rocshmem_ctx_uint64_atomic_set(ctx, at, op.value, pe); break;
    case Add: rocshmem_ctx_uint64_atomic_add(ctx, at, op.value, pe); break;
    case Fetch: *seen++ = rocshmem_ctx_uint64_atomic_fetch(ctx, at, pe); break;
    case FetchAdd: *seen++ = rocshmem_ctx_uint64_atomic_fetch_add(ctx, at, op.value, pe); break;
    case Wait: rocshmem_uint64_wait_until(at, ROCSHMEM_CMP_EQ, op.value); break;
    case Load:
      for (uint32_t i = 0; i < op.len; ++i) *seen++ = at[i];
      break;
    case Store:
      for (uint32_t i = 0; i < op.len; ++i) at[i] = op.value;
      break;
    case Fence: rocshmem_ctx_fence(ctx); break;
    case FenceTo: rocshmem_ctx_fence(ctx, pe); break;
    case Quiet: rocshmem_ctx_quiet(ctx); break;
    case QuietTo: rocshmem_ctx_pe_quiet(ctx, &pe, 1); break;
    case Sync: rocshmem_sync_all(); break;
    case Barrier: rocshmem_barrier_all(); break;
  }
}

__global__ void perform_rounds(const Op* ops, uint64_t count, uint64_t* memory, uint64_t words,
                               uint64_t rounds, uint64_t* seen) {
  for (; rounds > 0; --rounds, memory += words) {
    // Brings the zeros into this thread's cache, where a weak acquire would find them later.
    uint64_t stale = 0;
    for (uint64_t i = 0; i < words; i += 4) stale |= memory[i];
    *seen = stale;
    rocshmem_sync_all();
    for (uint64_t i = 0; i < count; ++i) perform(ops[i], memory, seen);
    rocshmem_quiet();
    for (int context = 1; context < CONTEXTS; ++context) rocshmem_ctx_quiet(rocshmem_ctx_array[context]);
  }
}

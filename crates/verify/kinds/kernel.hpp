// Helpers for the kinds' kernels.
#pragma once

#define KERNEL __global__ __launch_bounds__(1024) void
#define IN_KERNEL OXSHMEM_DEVICE

#define VERIFY_EXPECT(GOT, WANTED, CHECK) verify::expect(args.fault, GOT, WANTED, CHECK)

// Makes the call at the scope of `args`. The first has the call's status, and the second no value.
#define STATUS_OF(NAME, ...) VERIFY_SCOPED(int, NAME, __VA_ARGS__)
#define CALL(NAME, ...) VERIFY_SCOPED(void, NAME, __VA_ARGS__)
#define VERIFY_SCOPED(RESULT, NAME, ...)                                               \
  (args.form.caller == Caller::Workgroup ? RESULT(rocshmem_##NAME##_wg(__VA_ARGS__))   \
   : args.form.caller == Caller::Wave    ? RESULT(rocshmem_##NAME##_wave(__VA_ARGS__)) \
                                         : RESULT(rocshmem_##NAME(__VA_ARGS__)))

namespace verify {

__device__ inline __attribute__((noinline)) void note(Fault* fault, uint64_t got, uint64_t wanted,
                                                      const char* check) {
  using namespace oxshmem;
  if (shim::update<shim::Order::Relaxed>(&fault->taken, 4, AtomicOp::Swap, 1) != 0) return;
  fault->workgroup = blockIdx.x;
  fault->thread = threadIdx.x;
  fault->got = got;
  fault->wanted = wanted;
  for (size_t i = 0; check[i] && i + 1 < sizeof fault->check; ++i) fault->check[i] = check[i];
}

IN_KERNEL void expect(Fault* fault, uint64_t got, uint64_t wanted, const char* check) {
  if (got != wanted) note(fault, got, wanted, check);
}

// The thread, wave or workgroup with which this thread calls.
struct Group {
  oxshmem::Scope scope;
  unsigned lane, lanes;
  unsigned place;  // Among the groups of its workgroup.
  size_t index;    // Among those of the grid.

  IN_KERNEL explicit Group(const Args& args) {
    using oxshmem::Scope;
    const Caller caller = args.form.caller;
    scope = caller == Caller::Workgroup ? Scope::Workgroup
            : caller == Caller::Wave    ? Scope::Wave
                                        : Scope::Thread;
    const unsigned width = caller == Caller::Workgroup ? blockDim.x
                           : caller == Caller::Wave    ? oxshmem::device::wave_width()
                                                       : 1;
    lane = threadIdx.x % width;
    lanes = oxshmem::device::lanes(scope).size;
    place = threadIdx.x / width;
    index = size_t(blockIdx.x) * ((blockDim.x + width - 1) / width) + place;
  }

  // The lane that acts for the group. The library's own is the first, so this is the last.
  IN_KERNEL bool acts() const { return lane + 1 == lanes; }
  IN_KERNEL void sync() const { oxshmem::device::group_sync(scope); }
};

// The whole workgroup's context, on `team` if the form asks for one.
IN_KERNEL rocshmem_ctx_t open_context(const Args& args, rocshmem_team_t team) {
  rocshmem_ctx_t ctx = ROCSHMEM_CTX_DEFAULT;
  if (args.form.has(DEFAULT_CONTEXT)) return ctx;
  // The pool may be smaller than the grid.
  while (args.form.has(TEAM) ? rocshmem_wg_team_create_ctx(team, ROCSHMEM_CTX_WG_PRIVATE, &ctx)
                             : rocshmem_wg_ctx_create(ROCSHMEM_CTX_WG_PRIVATE, &ctx)) {
  }
  return ctx;
}

// Completes the workgroup's operations.
IN_KERNEL void close_context(const Args& args, rocshmem_ctx_t ctx) {
  if (!args.form.has(DEFAULT_CONTEXT)) return rocshmem_wg_ctx_destroy(&ctx);
  __syncthreads();
  if (threadIdx.x == 0) rocshmem_quiet();
}

}  // namespace verify

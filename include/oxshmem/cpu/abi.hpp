// Generated from crates/device/src/cpu/abi.rs. Do not edit.

#pragma once

#include <stddef.h>
#include <stdint.h>

namespace oxshmem {
namespace cpu {

/// Bytes of dynamic shared memory that a workgroup can have.
constexpr static const uint32_t MAX_SHARED_BYTES = 65536;

/// The most workgroups of one grid that run at once.
constexpr static const size_t MAX_RESIDENT = 1024;

/// The site of a `__syncwarp()` with no mask.
constexpr static const uint32_t WAVE_BARRIER = 4294967295;

/// The site at which a lane only lets those behind it catch up, and in time gives up on those that poll.
constexpr static const uint32_t LOCKSTEP = 4294967294;

/// A size in up to three dimensions, made from `x`, `(x, y)` or `(x, y, z)`.
struct Dim3 {
  /// The dimension that varies fastest.
  uint32_t x;
  /// The second dimension.
  uint32_t y;
  /// The dimension that varies slowest.
  uint32_t z;
};

/// A call, an iteration of a loop or a branch that a lane is in. Lanes whose steps are all equal
/// are together, and otherwise the outermost difference says which is behind.
struct Step {
  Step *outer;
  /// Tells it from others that lanes may enter from the same point, such as an `if`'s two arms.
  uint32_t id;
  /// The statement that the lane has come to.
  uint32_t place;
  /// How many times that has begun or ended a call, an iteration or a wave operation.
  uint64_t events;
};

/// What a lane learns from a barrier or a wave operation.
struct Reply {
  /// The source lane's value, or the lane's own if the source took no part.
  uint64_t value;
  /// The lanes whose value was not zero: a mask in a wave, a count at a barrier.
  uint64_t votes;
  /// The lanes that took part, likewise.
  uint64_t voters;
};

/// One lane's part in an operation of its wave.
struct Offer {
  uint64_t value;
  /// The lanes that must take part unless they have exited; zero for whichever come to this point.
  uint64_t mask;
  /// The lane's innermost step; null in code that was not rewritten.
  Step *step;
  /// The line of the operation.
  uint32_t site;
  /// The lane of the wave whose value is wanted.
  uint32_t source;
};

/// The workgroup that a thread is running. It lives as long as the thread.
struct Workgroup {
  Dim3 index;
  Dim3 grid;
  Dim3 threads;
  uint32_t wave_width;
  uint32_t lanes;
  /// The first lane that has not started.
  uint32_t next_lane;
  /// The lane that is running.
  uint32_t lane;
  /// False between kernels.
  bool running;
  /// Set by a lane to say that the workgroup is not idle, though it polls.
  bool progressed;
  /// Set by a lane to say that what looks like polling may be work, which must not sleep.
  bool restless;
  /// The running lane's innermost step.
  Step *step;
  void *dynamic_shared;
  Reply (*barrier)(Workgroup *workgroup, bool vote);
  Reply (*exchange)(Workgroup *workgroup, Offer offer);
  void (*relax)(Workgroup *workgroup);
  /// Does not return.
  void (*fail)(Workgroup *workgroup, const char *message);
};

/// Starts lanes of the workgroup, one after another, until none is unstarted.
using Entry = void(*)(Workgroup *workgroup, const void *args);

/// A kernel of a module. Its arguments lie end to end, with no padding.
struct KernelInfo {
  Entry entry;
  size_t parameter_count;
  const size_t *parameter_sizes;
};

}  // namespace cpu
}  // namespace oxshmem

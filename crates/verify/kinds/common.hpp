// What the kinds' host code and kernels share.
//
// Each .hip file here is read twice: when the command is built, for its host code, and at run time,
// for its kernels. What stands outside both sections makes the same calls on either side.
#pragma once

#include <rocshmem/rocshmem.hpp>

#define EITHER_SIDE OXSHMEM_ANYWHERE

namespace verify {

using namespace rocshmem;

// Who makes the call under test.
enum class Caller { Thread, Wave, Workgroup, Host, Stream };

enum class Op {
  None, Put, Get,
  Fetch, Set, Swap, CompareSwap, Inc, Add, And, Or, Xor,
  Sync, Barrier,
  Broadcast, AllToAll, Fcollect, Collect, AllToAllV, Reduce, ReduceScatter,
  One, Test, All, Any, Some,
};

enum Option : unsigned {
  NBI = 1 << 0,
  DEFAULT_CONTEXT = 1 << 1,  // Else the call takes a context that was created for it.
  TEAM = 1 << 2,             // The context or the collective is not on WORLD.
  ELEMENTS = 1 << 3,         // p and g.
  POINTER = 1 << 4,          // Stores through rocshmem_ptr.
  ALL_PES = 1 << 5,
  RANDOM = 1 << 6,           // Targets and lengths.
  HOST_BUFFER = 1 << 7,
  DEVICE_BUFFER = 1 << 8,
  SIGNAL = 1 << 9,
  FENCE = 1 << 10,
  SMALL_FLAG = 1 << 11,      // The flag after a fence is a put, not an atomic.
  CHUNKS = 1 << 12,
  FETCHING = 1 << 13,
  NARROW = 1 << 14,          // 32-bit words only.
  WIDE = 1 << 15,            // 64-bit words only.
  SELF = 1 << 16,
  FLOOD = 1 << 17,           // One update for each of very many threads.
  AWAIT = 1 << 18,
  VECTOR = 1 << 19,
  STATUS = 1 << 20,
  EVERY_COUNT = 1 << 21,
};

// How a kind differs from the others that share its code.
struct Form {
  Op op = Op::None;
  Caller caller = Caller::Thread;
  unsigned options = 0;

  EITHER_SIDE bool has(unsigned option) const { return (options & option) != 0; }
};

// The first check that failed in a kernel.
struct Fault {
  unsigned taken, workgroup, thread;
  uint64_t got, wanted;
  char check[128];
};

// The one parameter of every kernel.
struct Args {
  Form form;
  unsigned round;  // Varies data, alignment and roots from one launch to the next.
  unsigned loops;
  unsigned unit;   // Bytes in an element.
  size_t count;
  size_t groups;   // Threads, waves or workgroups that call.
  char* dest;
  char* source;
  uint64_t* words;
  uint64_t* table;
  rocshmem_team_t team;
  Fault* fault;
  int numbers[8];
};

EITHER_SIDE uint32_t mix(uint64_t a, uint64_t b) {
  uint32_t x = uint32_t(a * 0x01000193 + b + 1) * 0x9e3779b1u;
  x = (x ^ x >> 15) * 0x85ebca6bu;
  return x ^ x >> 13;
}

// A byte of test data. It is never zero, which is what untouched memory holds.
EITHER_SIDE unsigned char pattern(uint64_t seed, size_t index) {
  const unsigned char byte = static_cast<unsigned char>(mix(seed, index) >> 24);
  return byte == 0 ? 1 : byte;
}

// The PE that lies `steps` after this one, wrapping around.
EITHER_SIDE int pe_after(int steps) {
  const int n_pes = rocshmem_n_pes();
  return (rocshmem_my_pe() + steps % n_pes + n_pes) % n_pes;
}

}  // namespace verify

#define VERIFY_TEXT(TOKEN) #TOKEN
#define VERIFY_LINE(LINE) VERIFY_TEXT(LINE)

// Fails the row unless two integers are equal. A kernel goes on, so that no peer waits in vain, and
// needs its `args` in scope.
#define EXPECT(GOT, WANTED) \
  VERIFY_EXPECT(uint64_t(GOT), uint64_t(WANTED), #GOT " (line " VERIFY_LINE(__LINE__) ")")

#if defined(OXSHMEM_KERNEL_SIDE)
#include "kernel.hpp"
#else
#include "host.hpp"
#endif

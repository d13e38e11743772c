// Which lanes of a wave meet, after branches, loops and calls that part them. The answers are those
// of a GPU whose waves run in lockstep, so this is not for CUDA.
#include <hip/hip_runtime.h>

using Mask = unsigned long long;
__device__ inline unsigned lane() { return __lane_id(); }
__device__ inline Mask above() { return __ballot(1); }

#include "check.hpp"
#include "waves_helper.hpp"

__device__ Mask below();

// The wave's lanes for which `holds` is true.
template <class Test>
__device__ Mask where(Test holds) {
  Mask mask = 0;
  for (int at = 0; at < warpSize; ++at) mask |= Mask(holds(unsigned(at))) << at;
  return mask;
}

#define WHERE(...) where([=]([[maybe_unused]] unsigned l) { return bool(__VA_ARGS__); })
#define ALL WHERE(true)
#define SAME(got, wanted) note(wrong, (got) == (wanted), __LINE__)

__device__ void note(int* wrong, bool is_right, int line) {
  if (!is_right) atomicMax(wrong, line);
}

__global__ void after_a_ragged_loop(int* wrong) {
  for (auto helper : {0, 1, 2, 3}) {
    for (unsigned turn = 0; turn < lane() % 5; ++turn) SAME(__ballot(1), WHERE(l % 5 > turn));
    SAME(helper == 0 ? above() : helper == 1 ? below() : helper == 2 ? in_header() : in_other_file(), ALL);
  }
  unsigned turn = 0;
  while (turn < lane() % 3) SAME(below(), WHERE(l % 3 > turn)), ++turn;
  do SAME(above(), WHERE(l % 3 < 3 - (turn - lane() % 3)));
  while (++turn < 3);
  SAME(above(), ALL);
}

__global__ void at_each_turn(int* wrong) {
#pragma GCC unroll 2
  for (unsigned turn = 0; turn < 4; ++turn) {
    SAME(__ballot(1), ALL);
    if (lane() % 4 == turn) continue;
    if (lane() % 2) SAME(__ballot(1), WHERE(l % 2 && l % 4 != turn));
  }
  for (unsigned turn = 0;; ++turn) {
    if (lane() % 3 == turn) {
      SAME(above(), WHERE(l % 3 == turn));
      break;
    }
  }
  SAME(__activemask(), ALL);
}

__global__ void in_branches(int* wrong) {
  if (lane() < 3) SAME(above(), 7u); else if (lane() < 5) SAME(above(), 0x18u);
  SAME(above(), ALL);
  SAME(lane() < 3 ? above() : above(), lane() < 3 ? 7 : ALL - 7);
  SAME(in_header(lane() == 1 && __any(1)), 2u);
  SAME(in_header(lane() != 1 || __ballot(1) == 2), ALL);
  lane() == 2 ? __syncwarp() : void();
  switch (lane() % 4) {
    case 0: SAME(below(), WHERE(l % 4 == 0)); break;
    case 1:
    case 2: {
      SAME(below(), WHERE(l % 4 == 1 || l % 4 == 2));
      break;
    }
    default: break;
  }
  SAME(above(), ALL);
}

__device__ Mask unless_odd() {
  if (lane() % 2) return 0;
  return __ballot(1);
}

__device__ Mask descend(unsigned depth) { return depth == 0 ? __ballot(1) : descend(depth - 1); }

__global__ void with_returns_and_jumps(int* wrong) {
  SAME(unless_odd() | above(), ALL);
  SAME(descend(lane() % 2), lane() % 2 ? WHERE(l % 2) : WHERE(l % 2 == 0));
  unsigned turn = 0;
again:
  SAME(__ballot(1), WHERE(l % 3 >= turn));
  if (lane() % 2) SAME(__ballot(1), WHERE(l % 2 && l % 3 >= turn));
  if (turn++ < lane() % 3) goto again;
  if (lane() > 4) goto done;
  SAME(__ballot(1), 0x1fu);
done:
  SAME(above(), ALL);
  if (lane() > 1) return;
  SAME(above(), 3u);
}

// CUDA joins the two barriers of the arms; HIP runs the first `if` to its end.
__global__ void at_wave_barriers(int* wrong) {
  __shared__ unsigned words[128];
  unsigned* const mine = words + threadIdx.x - lane();
  mine[lane()] = 0;
  if (lane() == 9) {
    __syncwarp();
    mine[9] = 5;
  }
  __syncwarp();
  SAME(mine[9], 5u);
  if (lane() % 2) {
    __syncwarp();
    __syncwarp();
    SAME(mine[0], 6u);
  } else {
    __syncwarp();
    mine[0] = 6;
    __syncwarp();
  }
}

__device__ void scan(volatile unsigned* sums) {
  sums[lane()] = 1;
  for (unsigned step = 1; step < unsigned(warpSize); step *= 2)
    if (lane() >= step) sums[lane()] += sums[lane() - step];
}

__global__ void through_volatile_memory(int* wrong) {
  __shared__ unsigned sums[128], flag;
  scan(sums + threadIdx.x - lane());
  SAME(sums[threadIdx.x], lane() + 1);
  if (threadIdx.x == 0) flag = 0;
  __syncthreads();
  // The first lanes wait for the last, and for one of their own wave.
  const auto seen = static_cast<volatile unsigned*>(&flag);
  if (threadIdx.x == 0) while (*seen != 2) {}
  if (threadIdx.x == 1) {
    while (flag != 1) __threadfence_block();
    *seen = 2;
  }
  if (threadIdx.x == blockDim.x - 1) flag = 1;
}

#ifdef INDIRECT
struct Voter {
  __device__ Mask operator()() const { return __ballot(1); }
};

struct Last {
  Mask& out;
  __device__ explicit Last(Mask& to) : out{to} {}
  __device__ ~Last() { out = __ballot(1); }
};

template <class Vote>
__global__ void by_no_name(int* wrong, Vote vote) {
  Mask (*const pointer)() = lane() % 2 ? above : below;
  for (unsigned turn = 0; turn < lane() % 3; ++turn) SAME(vote(), WHERE(l % 3 > turn));
  SAME(vote(), ALL);
  if (lane() < 2) SAME(pointer(), Mask(1) << lane());
  Mask mask = 0;
  {
    const Last last(mask);
    for (unsigned turn = 0; turn < lane() % 3; ++turn) vote();
  }
  SAME(mask, ALL);
  constexpr int folded = [](int x) { return std::max(x, 1); }(2);
  static_assert(folded == 2);
}
#endif

__device__ Mask below() { return __ballot(1); }

int main() {
  const auto run = [](auto kernel, auto... more) {
    Words wrong;
    kernel<<<2, 128>>>(wrong.at, more...);
    expect(wrong[0] == 0, "a kernel's check", wrong[0]);
  };
  run(after_a_ragged_loop);
  run(at_each_turn);
  run(in_branches);
  run(with_returns_and_jumps);
  run(at_wave_barriers);
  run(through_volatile_memory);
#ifdef INDIRECT
  const auto lambda = [] { return __ballot(1); };
  run(by_no_name<Voter>, Voter());
  run(by_no_name<decltype(lambda)>, lambda);
#endif
  return verdict();
}

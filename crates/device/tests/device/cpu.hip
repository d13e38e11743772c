// Not for GPUs: kernels for what only the CPU device does.
__device__ uint64_t those_here() { return __ballot(1); }

__global__ void give_up(uint64_t* out, uint64_t) {
  if (blockIdx.x == 5 && threadIdx.x == 3) oxshmem::cpu::fail("the reason");
  while (*out == 0) oxshmem::cpu::relax();
}

__global__ void diverge(uint64_t*, uint64_t) {
  if (threadIdx.x % 2) __syncthreads(); else __syncwarp(0xffffffff);
}

__device__ uint64_t descend(uint64_t depth) {
  volatile char frame[1000];
  for (auto& byte : frame) byte = 1;
  return depth == 0 ? 0 : descend(depth - 1) + frame[depth % 1000];
}

__global__ void recurse(uint64_t* out, uint64_t depth) {
  __syncthreads();
  out[0] = descend(depth);
}

__global__ void reconverge(uint64_t* out, uint64_t) {
  uint64_t branch = 0;
  if (threadIdx.x < 3) {
    branch = __ballot(1);
  } else if (threadIdx.x < 5) {
    branch = __ballot(1);
  }
  out[threadIdx.x] = branch << 8 | __ballot(1);
}

__global__ void after_ragged_loop(uint64_t* out, uint64_t) {
  uint64_t turns = 0;
  for (unsigned at = threadIdx.x; at < 10; at += blockDim.x) turns += __any(1);
  out[threadIdx.x] = turns << 8 | those_here();
}

// Lane 0 polls for a lane of another wave; its own wave waits for it.
__global__ void broadcast_after_poll(uint64_t* out, uint64_t) {
  uint64_t seen = 0;
  if (threadIdx.x == 64) {
    for (int turn = 0; turn < 5; ++turn) oxshmem::cpu::relax();
    out[64] = 8;
  } else if (threadIdx.x < 32) {
    while (threadIdx.x == 0 && (seen = out[64]) == 0) oxshmem::cpu::relax();
    out[threadIdx.x] = __shfl(seen, 0);
  }
}

template <class T>
__global__ void convert(const float* wide, T* narrow, float* back) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  narrow[at] = wide[at];
  back[at] = narrow[at];
}

// The kernels of the device tests. Each takes an array of words and one number.
typedef unsigned long long Word;

#ifdef OXSHMEM_CUDA
#define WAVE(name, ...) name##_sync(0xffffffff, __VA_ARGS__)
#else
#define WAVE(name, ...) name(__VA_ARGS__)
#endif

__device__ unsigned lanes() { return blockDim.x * blockDim.y * blockDim.z; }
__device__ unsigned lane() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
__device__ unsigned group() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }
__device__ unsigned id() { return group() * lanes() + lane(); }

__global__ void add_id(Word* out, Word base) { out[id()] += base + id(); }

__global__ void reverse(Word* out, Word live) {
  __shared__ unsigned staged[1024];
  if (lane() >= live) return;
  staged[lane()] = id();
  __syncthreads();
  out[id()] = staged[live - 1 - lane()];
}

__global__ void reverse_dynamic(Word* out, Word stride) {
  HIP_DYNAMIC_SHARED(unsigned, staged)
  staged[lane() * stride] = id();
  __syncthreads();
  out[id()] = staged[(lanes() - 1 - lane()) * stride];
}

__global__ void vote_at_barrier(Word* out, Word below) {
  out[id()] = __syncthreads_count(lane() < below) * 100;
  out[id()] += __syncthreads_or(lane() < below) * 10;
  out[id()] += __syncthreads_and(lane() < below);
}

__global__ void shuffle(Word* out, Word) {
  Word* mine = out + 7 * id();
  const Word value = (Word{id()} << 32) + 1;
  mine[0] = WAVE(__shfl, value, 3);
  mine[1] = WAVE(__shfl_up, value, 2);
  mine[2] = WAVE(__shfl_down, value, 1, 8);
  mine[3] = WAVE(__shfl_xor, value, 5);
  mine[4] = WAVE(__ballot, lane() % 3 == 0);
  mine[5] = WAVE(__any, lane() == 1);
  mine[6] = WAVE(__all, lane() != 1);
}

// Every workgroup waits for all the others.
template <bool polite>
__global__ void meet(Word* out, Word) {
  if (lane() == 0) {
    atomicAdd(out, 1);
    while ((polite ? atomicAdd(out, 0) : *static_cast<volatile Word*>(out)) < gridDim.x) {}
  }
  __syncthreads();
  atomicAdd(out + 1, 1);
}

// The first lane waits for the last, which starts after it.
__global__ void wait_for_last_lane(Word* out, Word value) {
  if (lane() == lanes() - 1) atomicExch(out, value);
  if (lane() == 0) {
    while (atomicCAS(out, value, value + 1) != value) {}
  }
}

__global__ void wait_for_word(Word* out, Word value) {
  while (atomicAdd_system(out, 0) != value) {}
}

__global__ void update(Word* out, Word) {
  atomicAdd(out, 2);
  atomicMax(out + 1, id());
  atomicOr(out + 2, Word{1} << id() % 40);
  atomicAdd(reinterpret_cast<double*>(out + 3), 0.5);
  atomicInc(reinterpret_cast<unsigned*>(out + 4), 6);
  out[5] = __popc(0xf0f0) + 100 * __ffs(8) + 10000 * __clz(1) + 1000000 * max(2, min(9, 5));
}

struct Triple { char tag; double value; short last; };
__global__ void mixed(char a, Word* out, Triple b, float c) { *out = a + b.tag + b.value + b.last + c; }

extern "C" { __constant__ Word factor[2]; }
extern "C" __global__ void scale(Word* out, Word plus) { out[id()] = out[id()] * factor[1] + plus; }

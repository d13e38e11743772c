// rocSHMEM's tile reductions, signals on streams, kernels of one call and broadcast on an active set.
#include <rocshmem/rocshmem_TILE.hpp>

#include <vector>

#include "check.hpp"

using namespace rocshmem;

template <class T>
struct Matrix {
  using element_type = T;
  static constexpr int ndim = 2;
  T* data;
  int rows_apart, columns_apart;
  __device__ T* data_handle() const { return data; }
  __device__ int stride(int axis) const { return axis == 0 ? rows_apart : columns_apart; }
};

struct Place {
  int row, column;
  __device__ int get(int axis) const { return axis == 0 ? row : column; }
};

constexpr int SIDE = 12, ALL = SIDE * SIDE;

// The sum goes to private memory, transposed. The maximum and the minimum are made in place.
template <class T>
__global__ void reduce(T* numbers, T* sums) {
  const Matrix<T> own{numbers, SIDE, 1}, transposed{sums, 1, SIDE};
  rocshmem_tile_sum_reduce_wg(ROCSHMEM_TEAM_WORLD, transposed, own, Place{1, 2}, Place{11, 9}, 0, 0);
  rocshmem_ctx_tile_max_reduce_wg(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, own, own, Place{0, 0}, Place{SIDE, 7}, 1, 0);
  if (threadIdx.x == 0) rocshmem_tile_min_reduce(ROCSHMEM_TEAM_WORLD, own, own, Place{0, 7}, Place{SIDE, 9}, 0, 0);
}

template <class T>
std::vector<T> fetched(const T* from, size_t count) {
  std::vector<T> all(count);
  OK(hipMemcpy(all.data(), from, count * sizeof(T), hipMemcpyDeviceToHost));
  return all;
}

template <class T>
void tiles(int me, int n) {
  const auto number = [](int pe, int at) { return (at * 7 + pe * 5) % 11 - 4; };
  std::vector<T> given;
  for (int at = 0; at < ALL; ++at) given.push_back(T(float(number(me, at))));
  T* const numbers = static_cast<T*>(rocshmem_malloc(ALL * sizeof(T)));
  Words room(2 * ALL);
  T* const sums = reinterpret_cast<T*>(room.at);
  OK(hipMemcpy(numbers, given.data(), ALL * sizeof(T), hipMemcpyHostToDevice));
  reduce<<<1, 16>>>(numbers, sums);
  const std::vector<T> kept = fetched(numbers, ALL), summed = fetched(sums, ALL);
  for (int at = 0; at < ALL; ++at) {
    const int row = at / SIDE, column = at % SIDE;
    int sum = 0, most = -99, least = 99;
    for (int pe = 0; pe < n; ++pe) {
      sum += number(pe, at), most = std::max(most, number(pe, at)), least = std::min(least, number(pe, at));
    }
    EXPECT(int(float(summed[column * SIDE + row])) == (row >= 1 && row < 11 && column >= 2 && column < 9 ? sum : 0));
    EXPECT(int(float(kept[at])) == (column < 7 ? most : column < 9 ? least : number(me, at)));
  }
  rocshmem_free(numbers);
}

static const auto& bound_fence = rocshmem_fence;
__global__ void fences() { bound_fence(), rocshmem_fence(0); }

void signals_and_kernels(int me, int n) {
  uint64_t* const words = static_cast<uint64_t*>(rocshmem_calloc(4, sizeof(uint64_t)));
  rocshmem_signal_set_on_stream(words, 10 + me, (me + 1) % n, nullptr);
  rocshmem_signal_add_on_stream(words + 1, me + 1, 0, nullptr);
  rocshmem_quiet_on_stream(nullptr);
  fences<<<1, 1>>>();
  rocshmem_signal_add_kernel<<<1, 8>>>(words + 1, 100, 0);
  rocshmem_barrier_all_kernel<<<1, 1>>>();
  rocshmem_getmem_kernel<<<1, 8>>>(words + 2, words + 1, 8, 0);
  rocshmem_reduce_on_stream_kernel<uint64_t, ROCSHMEM_MAX><<<1, 8>>>(ROCSHMEM_TEAM_WORLD, words + 3, words, 1);
  const std::vector<uint64_t> got = fetched(words, 4);
  EXPECT(int(got[0]) == 10 + (me + n - 1) % n && int(got[2]) == 100 * n + n * (n + 1) / 2 && int(got[3]) == 9 + n);
  rocshmem_free(words);
}

void active_set(int me, int n) {
  long* const sync = static_cast<long*>(rocshmem_calloc(ROCSHMEM_BCAST_SYNC_SIZE, sizeof(long)));
  int* const words = static_cast<int*>(rocshmem_calloc(3, sizeof(int)));
  const int mine = 10 + me;
  OK(hipMemcpy(words, &mine, sizeof mine, hipMemcpyHostToDevice));
  rocshmem_barrier_all();
  rocshmem_ctx_int_broadcast(ROCSHMEM_CTX_DEFAULT, words + 1, words, 1, 1, 0, 0, n, nullptr);
  if (me % 2 == 0) rocshmem_ctx_int_broadcast(ROCSHMEM_CTX_DEFAULT, words + 2, words, 1, 1, 0, 1, 2, sync);
  const std::vector<int> got = fetched(words, 3);
  EXPECT(got[1] == (me == 1 ? 0 : 11) && got[2] == (me == 0 ? 12 : 0));
}

// It needs 3 PEs.
int main() {
  rocshmem_init();
  const int me = rocshmem_my_pe(), n = rocshmem_n_pes();
  tiles<double>(me, n), tiles<short>(me, n), tiles<__half>(me, n);
  signals_and_kernels(me, n);
  active_set(me, n);
  rocshmem_finalize();
  return verdict();
}

// A program whose host and kernels are compiled together, in two units and with no device link.
#include <dlfcn.h>

#include "gpu.hpp"

static void expect_greeting(void (*greet)(int*)) {
  int* word = zeros<int>(1);
  greet(word);
  rocshmem_barrier_all();
  CHECK(peek(word) == previous_pe + 1);
}

CASE(each_unit_knows_the_job) { expect_greeting(greet_next_pe); }

CASE(a_library_that_is_loaded_later_knows_the_job) {
  void* library = dlopen(argument, RTLD_NOW);
  CHECK(library);
  expect_greeting(reinterpret_cast<void (*)(int*)>(dlsym(library, "greet_next_pe")));
}

CASE(a_second_job_reaches_the_same_kernels) {
  expect_greeting(greet_next_pe);
  rocshmem_finalize(), rocshmem_init();
  expect_greeting(greet_next_pe);
}

__global__ void exchange(rocshmem_team_t team, float* data, uint64_t* signal, int count) {
  __shared__ rocshmem_ctx_t ctx;
  rocshmem_wg_team_create_ctx(team, 0, &ctx);
  const int rank = rocshmem_ctx_my_pe(ctx), next = (rank + 1) % rocshmem_ctx_n_pes(ctx);
  for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] = float(rank + i);
  rocshmem_ctx_float_put_signal_nbi_wg(ctx, data + count, data, count, signal, 1, ROCSHMEM_SIGNAL_ADD, next);
  if (threadIdx.x == 0) rocshmem_signal_wait_until(signal, ROCSHMEM_CMP_EQ, 1);
  rocshmem_ctx_float_sum_reduce_wg(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, data + 2 * count, data + count, count);
  rocshmem_ctx_uint64_atomic_inc(rocshmem_ctx_array[threadIdx.x], signal + 1, 0);
  rocshmem_wg_ctx_destroy(&ctx);
}

CASE(kernels_use_the_hosts_teams) {
  constexpr int count = 1001, threads = 100;
  rocshmem_team_t backwards;
  CHECK(rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, n - 1, -1, n, nullptr, 0, &backwards) == 0);
  float* data = zeros<float>(3 * count);
  uint64_t* signal = zeros<uint64_t>(2);
  exchange<<<1, threads>>>(backwards, data, signal, count);
  GPU_CALL(DeviceSynchronize);
  rocshmem_barrier_all();
  for (int i = 0; i < count; ++i) {
    CHECK(peek(data + count + i) == n - 1 - next_pe + i);
    CHECK(peek(data + 2 * count + i) == n * (n - 1) / 2 + n * i);
  }
  CHECK(rocshmem_uint64_g(signal + 1, 0) == uint64_t(threads) * n);
}

CASE(the_host_reaches_the_heap_of_a_gpu) {
  int* data = zeros<int>(2 + n);
  rocshmem_int_p(data, me + 1, next_pe);
  rocshmem_int_wait_until(data, ROCSHMEM_CMP_EQ, previous_pe + 1);
  CHECK(rocshmem_int_atomic_fetch_add(data + 1, 2, 0) % 2 == 0);
  rocshmem_int_collect(ROCSHMEM_TEAM_WORLD, data + 2, data, 1);
  CHECK(peek(data + 2 + next_pe) == me + 1 && rocshmem_int_g(data + 1, 0) == 2 * n);
  rocshmem_ctx_int_sum_reduce(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, data, data, 1);
  CHECK(peek(data) == n * (n + 1) / 2);
  CHECK(peek(static_cast<rocshmem_ctx_t*>(rocshmem_get_device_ctx())) == ROCSHMEM_CTX_DEFAULT);
}

__global__ void get_from_next(int* local, const int* word) {
  rocshmem_int_get(local, word, 1, (rocshmem_my_pe() + 1) % rocshmem_n_pes());
}

CASE(kernels_reach_registered_buffers) {
  std::vector<int> on_host(1024);
  int *on_device, *word = zeros<int>(1);
  GPU_CALL(Malloc, &on_device, sizeof(int));
  CHECK(rocshmem_buffer_register(on_host.data(), 4096) == 0 && rocshmem_buffer_register(on_device, 4) == 0);
  greet_next_pe(word);
  rocshmem_barrier_all();
  get_from_next<<<1, 1>>>(on_host.data(), word);
  get_from_next<<<1, 1>>>(on_device, word);
  GPU_CALL(DeviceSynchronize);
  CHECK(on_host[0] == me + 1 && peek(on_device) == me + 1);
  rocshmem_buffer_unregister_all();
}

CASE(captured_stream_calls_replay) {
  uint64_t* words = zeros<uint64_t>(2);
  GPU(Stream_t) stream;
  GPU(Graph_t) graph;
  GPU(GraphExec_t) ready;
  GPU_CALL(StreamCreate, &stream);
  GPU_CALL(StreamBeginCapture, stream, GPU(StreamCaptureModeGlobal));
  rocshmem_putmem_signal_on_stream(words, words, 0, words, 1, ROCSHMEM_SIGNAL_ADD, next_pe, stream);
  rocshmem_barrier_all_on_stream(stream);
  rocshmem_ctx_uint64_sum_reduce_on_stream(ROCSHMEM_CTX_DEFAULT, ROCSHMEM_TEAM_WORLD, words + 1, words, 1, stream);
  GPU_CALL(StreamEndCapture, stream, &graph);
  GPU_CALL(GraphInstantiateWithFlags, &ready, graph, 0);
  for (int i = 0; i < 100; ++i) GPU_CALL(GraphLaunch, ready, stream);
  GPU_CALL(StreamSynchronize, stream);
  CHECK(peek(words) == 100 && peek(words + 1) == 100u * n);
}

// It must fail, with a line that names rocshmem_init.
BARE_CASE(kernel_before_init) { greet_next_pe(nullptr); }

int main(int argc, char** argv) { return run_case(argc, argv); }

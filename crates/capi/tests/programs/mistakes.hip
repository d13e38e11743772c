// Kernels that use the context pool and status arrays to their limits, and one that makes mistakes.
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

// Each records the line of the first check that fails.
#define CHECK(...) (*failed = *failed || (__VA_ARGS__) ? *failed : __LINE__)

// The pool has three contexts.
extern "C" __global__ void drain_pool(int* failed, uint64_t*) {
  for (int round = 0; round < 3; ++round) {
    rocshmem_ctx_t held[4];
    int status[4];
    for (int i = 0; i < 4; ++i) status[i] = rocshmem_wg_ctx_create(0, held + i);
    if (threadIdx.x == blockDim.x - 1) {
      CHECK(status[0] == 0 && status[1] == 0 && status[2] == 0 && status[3] != 0);
      CHECK(held[0] != held[1] && held[1] != held[2] && held[0] != held[2]);
      CHECK(held[3] == ROCSHMEM_CTX_INVALID && rocshmem_ctx_my_pe(held[0]) == rocshmem_my_pe());
    }
    for (int i = 0; i < 4; ++i) rocshmem_wg_ctx_destroy(held + i);
  }
}

extern "C" __global__ void mask_words(int* failed, uint64_t* words) {
  if (threadIdx.x != 0) return;
  uint64_t values[4] = {1, 2, 0, 4};
  for (int i = 0; i < 4; ++i) words[i] = values[i];
  const int all[4] = {1, 1, -1, 7}, none[4] = {}, some[4] = {1, 0, 1, 0};
  const size_t no_index = ~size_t(0);
  size_t found[4];
  rocshmem_uint64_wait_until_all(words, 4, all, ROCSHMEM_CMP_EQ, 9);
  rocshmem_uint64_wait_until_all(words, 4, some, ROCSHMEM_CMP_GE, 2);
  rocshmem_uint64_wait_until_all_vector(words, 4, none, ROCSHMEM_CMP_EQ, values);
  CHECK(rocshmem_uint64_wait_until_any(words, 4, all, ROCSHMEM_CMP_EQ, 1) == no_index);
  CHECK(rocshmem_uint64_wait_until_some(words, 4, found, all, ROCSHMEM_CMP_EQ, 1) == 0);
  CHECK(rocshmem_uint64_wait_until_any(words, 4, some, ROCSHMEM_CMP_NE, 2) == 3);
  CHECK(rocshmem_uint64_wait_until_some(words, 4, found, nullptr, ROCSHMEM_CMP_LT, 2) == 2);
  CHECK(found[0] == 0 && found[1] == 2);
  CHECK(rocshmem_uint64_test_any(words, 4, some, ROCSHMEM_CMP_EQ, 1) == no_index);
  CHECK(!rocshmem_uint64_test_all(words, 4, none, ROCSHMEM_CMP_NE, 0));
}

extern "C" __global__ void mistake(int which, uint64_t* word) {
  if (which == 0) rocshmem_uint64_p(word, 1, rocshmem_n_pes());
  if (which == 1) rocshmem_putmem_signal(word, word, 0, word, 1, 9, 0);
  if (which == 2) rocshmem_uint64_wait_until(word, 6, 0);
  if (which == 3) rocshmem_putmem(word, word, (size_t(1) << 32) + 8, 0);
  if (which == 4) rocshmem_ctx_uint64_p(ROCSHMEM_CTX_INVALID, word, 1, 0);
  if (which == 5) rocshmem_ctx_quiet(rocshmem_ctx_array[1 << 20]);
  if (which == 6) *word = rocshmem_team_n_pes(reinterpret_cast<rocshmem_team_t>(uintptr_t(0xffff)));
}

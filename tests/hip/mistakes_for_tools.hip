// A right program, unless its argument names a mistake for a debugging tool to find.
#include <rocshmem/rocshmem.hpp>

#include <string>
#include <thread>

using namespace rocshmem;

int counter;

__global__ void greet(int* inbox, const int* own) {
  __shared__ int word;
  if (threadIdx.x == 3) word = *own;
  __syncthreads();
  if (threadIdx.x == 0) rocshmem_int_p(inbox, word, 1 - rocshmem_my_pe());
}

int main(int count, char** words) {
  const std::string mistake = count > 1 ? words[1] : "";
  rocshmem_init();
  int* const inbox = static_cast<int*>(rocshmem_calloc(2, sizeof(int)));
  int* const own = new int[1]{5};
  greet<<<1, 4>>>(inbox, own + (mistake == "overrun"));
  const auto add = [&] {
    rocshmem_int_atomic_add(inbox + 1, 1, 0);
    if (mistake == "race") ++counter;
  };
  std::thread other(add);
  add();
  other.join();
  const bool is_done = hipDeviceSynchronize() == hipSuccess;
  rocshmem_barrier_all();
  puts(is_done && *inbox == *own ? "passed" : "FAILED");
  delete[] own;
  rocshmem_finalize();
}

// A forked child has none of the CPU device's threads, so its calls must not wait for them.
#include <sys/wait.h>
#include <unistd.h>

#include <rocshmem/rocshmem.hpp>

#include "check.hpp"

__global__ void count(int* word) { atomicAdd(word, 1); }

__global__ void await(int* word) {
  while (atomicAdd(word, 0) == 0) {}
}

template <class Work>
void in_child(Work work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    work();
    rocshmem::rocshmem_finalize();
    _exit(failures);
  }
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

int main() {
  rocshmem::rocshmem_init();
  Words words(2);
  hipStream_t stream;
  OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  count<<<4, 64>>>(words.at);
  OK(hipDeviceSynchronize());
  in_child([&] {
    count<<<4, 64>>>(words.at);
    EXPECT(hipGetLastError() == hipErrorNotSupported);
    OK(hipStreamDestroy(stream));
    OK(hipFree(words.at));
  });

  await<<<1, 1, 0, stream>>>(words.at + 1);
  in_child([&] {
    EXPECT(hipStreamQuery(stream) == hipErrorNotSupported);
    EXPECT(hipDeviceSynchronize() == hipErrorNotSupported);
  });
  count<<<1, 1>>>(words.at + 1);
  EXPECT(words[0] == 4 * 64);
  rocshmem::rocshmem_finalize();
  return verdict();
}

// With PLUGIN, a library of kernels. Without, a program that loads and unloads it, and that has
// nothing else to do with oxshmem.
#ifdef PLUGIN
#include "check.hpp"

#include <memory>

__global__ void add(int* out, std::shared_ptr<int> value) { atomicAdd(out, *value); }

extern "C" __attribute__((visibility("default"))) int work() {
  Words sum;
  add<<<256, 256>>>(sum.at, std::make_shared<int>(2));
  return sum[0];
}
#else
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(int, char** words) {
  for (int turn = 0; turn < 50; ++turn) {
    void* const plugin = dlopen(words[1], RTLD_NOW);
    if (!plugin || reinterpret_cast<int (*)()>(dlsym(plugin, "work"))() != 2 << 16) return 1;
    if (dlclose(plugin) != 0 || dlopen(words[1], RTLD_NOW | RTLD_NOLOAD)) return 2;
  }
  usleep(100000);
  puts("passed");
}
#endif

// The C side of put.py.
#define OXSHMEM_HOST_ONLY
#define OXSHMEM_NO_FLOAT16
#include <rocshmem/rocshmem.hpp>

extern "C" void put_many(void* dest, const void* source, size_t bytes, int pe, size_t times) {
  for (size_t i = 0; i < times; i++) rocshmem::rocshmem_putmem(dest, source, bytes, pe);
}

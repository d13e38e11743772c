// A buffer that is made symmetric is one memory with its address in the heap, or is refused.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <rocshmem/rocshmem.hpp>

using namespace rocshmem;

#define CHECK(CONDITION) ((CONDITION) ? void() : (std::fprintf(stderr, "line %d fails\n", __LINE__), std::exit(2)))

static int me, next, before;
static long first[5], second[5];

static long* registered(void* buffer, size_t bytes) {
  return static_cast<long*>(rocshmem_buffer_register_symmetric(buffer, bytes));
}

static void check_that_a_child_writes_apart(long* own) {
  const long value = own[0];
  int status = -1;
  if (fork() == 0) _exit(own[0]++ != value);
  CHECK(wait(&status) > 0 && status == 0 && own[0] == value);
}

static void check_one_memory(long* own, size_t bytes) {
  own[0] = me + 10;
  long* const symmetric = registered(own, bytes);
  CHECK(symmetric && rocshmem_long_g(symmetric, next) == next + 10 && !registered(own, bytes));
  own[1] = me + 20;
  rocshmem_long_put(symmetric + 2, own, 1, next);
  rocshmem_barrier_all();
  CHECK(rocshmem_long_g(symmetric + 1, next) == next + 20 && own[2] == before + 10);
  check_that_a_child_writes_apart(own);
  own[3] = 5;
  CHECK(rocshmem_buffer_unregister_symmetric(symmetric) == 0 && own[2] == before + 10 && own[3] == 5);
  CHECK(rocshmem_buffer_unregister_symmetric(symmetric) != 0);
}

// Of four registered pages, the program protects two, unmaps one and maps another in the last's place.
static void check_changed_mappings(size_t page) {
  const int writable = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
  char* const own = static_cast<char*>(mmap(nullptr, 4 * page, writable, flags, -1, 0));
  for (int index = 0; index < 4; ++index) own[index * page] = 1;
  long* const symmetric = registered(own, 4 * page);
  CHECK(symmetric && mprotect(own, page, PROT_READ) == 0 && mprotect(own + page, page, PROT_NONE) == 0);
  CHECK(mmap(own + 3 * page, page, writable, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == own + 3 * page);
  CHECK(munmap(own + 2 * page, page) == 0);
  // A system call fails where a write would fault.
  const auto is_intact = [&] {
    return getcwd(own, page) == nullptr && mprotect(own + page, page, PROT_READ) == 0 && own[0] == 1 && own[page] == 1;
  };
  int status = -1;
  if (fork() == 0) own[3 * page] = 2, _exit(!is_intact());
  CHECK(wait(&status) > 0 && status == 0 && own[3 * page] == 2);

  CHECK(rocshmem_buffer_unregister_symmetric(symmetric) == 0);
  void* const next_owner = rocshmem_calloc(4, page);
  CHECK(next_owner == symmetric && is_intact() && own[3 * page] == 2);
  rocshmem_free(next_owner);
}

int main() {
  rocshmem_init();
  const int n = rocshmem_n_pes();
  me = rocshmem_my_pe(), next = (me + 1) % n, before = (me + n - 1) % n;
  const size_t page = sysconf(_SC_PAGESIZE);
  const auto map = [&](int access, int flags) { return mmap(nullptr, page, access, flags | MAP_ANONYMOUS, -1, 0); };

  long* const pages = static_cast<long*>(aligned_alloc(page, 2 * page));
  CHECK(rocshmem_buffer_register(pages, 8) == 0);
  check_one_memory(pages, 2 * page);
  // The block goes to its next owner, and the buffer has no more to do with it.
  long* const block = static_cast<long*>(rocshmem_calloc(4, page));
  CHECK(pages[0] == me + 10 && rocshmem_buffer_unregister(pages) == 0);
  check_one_memory(block + 1, 32);
  check_one_memory(first, sizeof first);
  check_one_memory(second + 1, 32);

  check_changed_mappings(page);

  void* const shared = map(PROT_READ | PROT_WRITE, MAP_SHARED);
  CHECK(!registered(pages, 64) && !registered(pages + 1, page) && !registered(pages, me ? page : 2 * page));
  CHECK(!registered(me ? first : second, 8) && !registered(block + me, 8));
  CHECK(!registered(map(PROT_READ, MAP_PRIVATE), page) && !registered(me ? pages : shared, page));

  CHECK(registered(pages, page));
  rocshmem_finalize();
  CHECK(pages[0] == me + 10);
  check_that_a_child_writes_apart(pages);
  if (me == 0) std::printf("%d PEs pass\n", n);
}

// Start-up, allocation, versions, and modules that are loaded at run time.
//
// Compile with: -DOXSHMEM_NO_INLINE -DOXSHMEM_NO_FLOAT16

#include "common.hpp"

namespace verify {

#if defined(OXSHMEM_KERNEL_SIDE)

KERNEL introduce(Args args) {
  rocshmem_wg_init();
  EXPECT(rocshmem_my_pe(), args.numbers[0]);
  EXPECT(rocshmem_n_pes(), args.numbers[1]);
  rocshmem_uint64_atomic_add(args.words, 1 + rocshmem_my_pe(), pe_after(1));
  rocshmem_quiet();
  rocshmem_wg_finalize();
}

#else

// `queue` is given the launch, which it makes on a stream of its choice and waits for.
template <class Queue>
void introduce(const Case& row, Queue queue) {
  const Symmetric<uint64_t> sum(1);
  Args args = row.args();
  args.words = sum;
  args.numbers[0] = row.me;
  args.numbers[1] = row.n_pes;
  queue([&](void* stream) { row.launch("introduce", args, stream); });
  rocshmem_barrier_all();
  EXPECT(read<uint64_t>(sum, 1)[0], (1 + pe_after(-1)) * row.groups());
}

inline void start_up(const Case& row) {
  // Calls nest, so the job outlasts this pair.
  rocshmem_init();
  rocshmem_finalize();
  EXPECT(rocshmem_my_pe(), row.me);
  for (const size_t alignment : {128, 4096}) {
    void* const block = alignment == 128 ? rocshmem_malloc(100) : rocshmem_align(alignment, 100);
    EXPECT(block != nullptr, true);
    EXPECT(uintptr_t(block) % alignment, 0);
    write(block, patterned(0, 100));
    rocshmem_free(block);
    expect_same("calloc's byte", read(Symmetric<char>(100), 100), Bytes(100));
  }
  introduce(row, [&](auto launch) {
    launch(verify_stream());
    row.finish(verify_stream());
  });
}

inline void library_info(const Case&) {
  int major = -1, minor = -1, patch = -1, threading = -1;
  rocshmem_info_get_version(&major, &minor);
  EXPECT(major, ROCSHMEM_MAJOR_VERSION);
  EXPECT(minor, ROCSHMEM_MINOR_VERSION);
  rocshmem_vendor_get_version_info(&major, &minor, &patch);
  EXPECT(to_string(major) + "." + to_string(minor) + "." + to_string(patch) == PACKAGE_VERSION, true);
  char name[ROCSHMEM_MAX_NAME_LEN];
  rocshmem_info_get_name(name);
  EXPECT(std::strcmp(name, "oxshmem " PACKAGE_VERSION), 0);
  rocshmem_query_thread(&threading);
  EXPECT(threading, ROCSHMEM_THREAD_MULTIPLE);
  const rocshmem_ctx_t on_device = read<rocshmem_ctx_t>(rocshmem_get_device_ctx(), 1)[0];
  EXPECT(on_device == ROCSHMEM_CTX_DEFAULT, true);
}

inline void module_init(const Case& row) {
  for (const Way way : WAYS) {
    step = "readying a module" + describe(way);
    void* const module = verify_reload("introduce");
    introduce(row, [&](auto launch) {
      void* const stream = stream_for(way);
      if (way == Way::Graph) verify_begin_capture();
      EXPECT(rocshmem_hipmodule_init(module, stream), ROCSHMEM_SUCCESS);
      launch(stream);
      if (way == Way::Graph) verify_end_capture(), verify_replay();
      row.finish(stream);
    });
  }
}

#endif

}  // namespace verify

// Starting and ending a job, and its symmetric memory.
#pragma once

#include <rocshmem/types.hpp>

#if defined(OXSHMEM_HOST_SIDE)
#include <array>

namespace rocshmem {

using rocshmem_uniqueid_t = std::array<uint8_t, ROCSHMEM_UNIQUE_ID_BYTES>;

struct rocshmem_init_attr_t {
  int32_t rank;
  int32_t nranks;
  rocshmem_uniqueid_t uid;
  void* mpi_comm;
};

// Joins the job of the launcher that started this process; with none, a job of one PE. Calls nest,
// and the finalize that matches the first ends the job. Another job may follow.
inline void rocshmem_init() { oxshmem::oxshmem_init(__func__); }
inline void rocshmem_finalize() { oxshmem::oxshmem_finalize(__func__); }

inline int rocshmem_init_thread(int /*requested*/, int* provided) {
  oxshmem::oxshmem_init(__func__);
  *provided = ROCSHMEM_THREAD_MULTIPLE;
  return ROCSHMEM_SUCCESS;
}

// The job is the ranks of an MPI_Comm, or of MPI_COMM_WORLD for MPI_COMM_NULL. The type is a
// template's parameter so that <mpi.h> may be included later, or never.
template <class Comm>
void rocshmem_init(Comm comm) {
  oxshmem::oxshmem_init_by_mpi_or_end(__func__, &comm, sizeof comm);
}

template <class Comm>
int rocshmem_init_thread(int /*requested*/, int* provided, Comm comm) {
  oxshmem::oxshmem_init_by_mpi_or_end(__func__, &comm, sizeof comm);
  *provided = ROCSHMEM_THREAD_MULTIPLE;
  return ROCSHMEM_SUCCESS;
}

// One process makes an id, lives as long as the job, and hands the id to all PEs by its own means.
inline int rocshmem_get_uniqueid(rocshmem_uniqueid_t* uid) {
  return oxshmem::oxshmem_make_unique_id(__func__, uid ? uid->data() : nullptr);
}

inline int rocshmem_set_attr_uniqueid_args(int rank, int nranks, rocshmem_uniqueid_t* uid,
                                           rocshmem_init_attr_t* attr) {
  if (!uid || !attr) return ROCSHMEM_ERROR;
  *attr = {rank, nranks, *uid, nullptr};
  return ROCSHMEM_SUCCESS;
}

// With ROCSHMEM_INIT_WITH_MPI_COMM, `mpi_comm` is the address of an MPI_Comm, whose ranks all call.
inline int rocshmem_init_attr(unsigned int flags, rocshmem_init_attr_t* attr) {
  if (flags == ROCSHMEM_INIT_WITH_MPI_COMM && attr) {
    return oxshmem::oxshmem_init_by_mpi(__func__, attr->mpi_comm);
  }
  if (flags != ROCSHMEM_INIT_WITH_UNIQUEID || !attr) {
    return oxshmem::oxshmem_init_by_unique_id(__func__, nullptr, 0, 0);
  }
  return oxshmem::oxshmem_init_by_unique_id(__func__, attr->uid.data(), attr->rank, attr->nranks);
}

// Makes every PE exit with `status`.
inline void rocshmem_global_exit(int status) { oxshmem::oxshmem_global_exit(status); }

inline BackendType rocshmem_query_backend_type() {
  return BackendType(oxshmem::oxshmem_backend(__func__));
}

inline void rocshmem_info_get_version(int* major, int* minor) {
  *major = ROCSHMEM_MAJOR_VERSION;
  *minor = ROCSHMEM_MINOR_VERSION;
}

// `name` has room for ROCSHMEM_MAX_NAME_LEN characters.
inline void rocshmem_info_get_name(char* name) {
  __builtin_memcpy(name, ROCSHMEM_VENDOR_STRING, sizeof ROCSHMEM_VENDOR_STRING);
}

inline void rocshmem_vendor_get_version_info(int* major, int* minor, int* patch) {
  *major = ROCSHMEM_VENDOR_MAJOR_VERSION;
  *minor = ROCSHMEM_VENDOR_MINOR_VERSION;
  *patch = ROCSHMEM_VENDOR_PATCH_VERSION;
}

inline void rocshmem_dump_stats() { oxshmem::oxshmem_dump_statistics(__func__); }
inline void rocshmem_reset_stats() { oxshmem::oxshmem_reset_statistics(__func__); }

// All PEs make these four calls alike, and each is a barrier. Blocks are aligned to 128 bytes.
// No bytes, a full heap and an alignment that is no power of two from 8 up give null.
inline void* rocshmem_malloc(size_t size) {
  return oxshmem::oxshmem_allocate(__func__, size, 128, false);
}

inline void* rocshmem_calloc(size_t count, size_t size) {
  return oxshmem::oxshmem_allocate(__func__, oxshmem::times(count, size), 128, true);
}

inline void* rocshmem_align(size_t alignment, size_t size) {
  return oxshmem::oxshmem_allocate(__func__, size, alignment, false);
}

inline void rocshmem_free(void* ptr) { oxshmem::oxshmem_free(__func__, ptr); }

// Makes a buffer fit to be the local side of puts and gets. Other PEs take no part.
inline int rocshmem_buffer_register(void* addr, size_t length) {
  return oxshmem::oxshmem_register_buffer(__func__, addr, length);
}

inline int rocshmem_buffer_unregister(void* addr) {
  return oxshmem::oxshmem_unregister_buffer(__func__, addr);
}

inline void rocshmem_buffer_unregister_all() { oxshmem::oxshmem_unregister_buffers(__func__); }

// All PEs call, with one length. It gives the same memory's address in the symmetric heap, or null.
// The buffer is whole pages of host memory, one of the executable's variables, or in the heap.
inline void* rocshmem_buffer_register_symmetric(void* addr, size_t length) {
  return oxshmem::oxshmem_register_symmetric(__func__, addr, length);
}

inline int rocshmem_buffer_unregister_symmetric(void* addr) {
  return oxshmem::oxshmem_unregister_symmetric(__func__, addr);
}

}  // namespace rocshmem
#endif

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

// On the host, both give -1 outside a job.
OXSHMEM_API int rocshmem_my_pe() { return oxshmem::untyped::job_shape(__func__).rank; }
OXSHMEM_API int rocshmem_n_pes() { return oxshmem::untyped::job_shape(__func__).size; }

OXSHMEM_API void rocshmem_query_thread(int* provided) { *provided = ROCSHMEM_THREAD_MULTIPLE; }

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem

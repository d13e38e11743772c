// Starting and ending a job, and its symmetric memory.
#pragma once

#include <rocshmem/types.hpp>

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

// On the host, both give -1 outside a job.
OXSHMEM_API int rocshmem_my_pe() { return oxshmem::untyped::job_shape(__func__).rank; }
OXSHMEM_API int rocshmem_n_pes() { return oxshmem::untyped::job_shape(__func__).size; }

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem

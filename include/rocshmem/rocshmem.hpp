// The rocSHMEM interface, for hosts, streams and kernels. docs/porting.md lists the differences.
//
// Names follow rocshmem_[ctx_][TYPE_]op[_nbi][_wave|_wg]. With no suffix, one thread of a kernel or
// of the host calls. With _wave or _wg, the whole wave or workgroup calls with equal arguments.
// With ctx_, a context comes first, and PEs are numbered in its team.
//
// Macros that a program may define before it includes this:
//   OXSHMEM_HOST_ONLY     declare no kernel calls, and leave the kernel language undefined
//   OXSHMEM_KERNELS_ONLY  build a module for rocshmem_hipmodule_init, with no host calls
//   OXSHMEM_C_NAMES       define every kernel call with C linkage, for other units to link against
//   OXSHMEM_LINKED_UNIT   share the job's state with the one linked unit that does not define this
//   OXSHMEM_GDA           let kernels post to an mlx5 themselves
//   OXSHMEM_NO_INLINE     keep one copy of each kernel call: slower calls, but a quicker build
//   OXSHMEM_UNCHECKED     do not check the arguments of kernel calls
//   OXSHMEM_STATS         count kernel calls for rocshmem_dump_stats
//   OXSHMEM_TRACE_KERNELS show kernel calls in a trace
//   OXSHMEM_NO_FLOAT16    leave out the half and bfloat16 names, and the vendor's headers for them
#pragma once

#include <oxshmem/platform.hpp>

// As in rocSHMEM, HIP's runtime comes along. Without hipcc it is ours, if that is on the include path.
#if defined(OXSHMEM_HOST_SIDE) && defined(OXSHMEM_KERNEL_SIDE) && !defined(OXSHMEM_HIP_BARE) && \
    __has_include(<hip/../choice.hpp>)
#include <hip/hip_runtime.h>
#endif

#include <rocshmem/atomic.hpp>
#include <rocshmem/collective.hpp>
#include <rocshmem/context.hpp>
#include <rocshmem/job.hpp>
#include <rocshmem/kernels.hpp>
#include <rocshmem/rma.hpp>
#include <rocshmem/stream.hpp>
#include <rocshmem/team.hpp>
#include <rocshmem/tile.hpp>
#include <rocshmem/wait.hpp>

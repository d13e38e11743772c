// The types and constants of the interface, and the macros that spell out its families of calls.
#pragma once

#include <oxshmem/type_names.hpp>
#include <oxshmem/untyped.hpp>
#include <rocshmem/rocshmem_config.h>

#define ROCSHMEM_MAX_NAME_LEN 64
#define ROCSHMEM_UNIQUE_ID_BYTES 128

// OXSHMEM_API marks a call of kernels and hosts, and OXSHMEM_KERNEL_API one of kernels alone.
#if defined(OXSHMEM_C_NAMES)
#define OXSHMEM_API extern "C" __device__
#define OXSHMEM_KERNEL_API OXSHMEM_API
#else
#define OXSHMEM_API OXSHMEM_ANYWHERE
#define OXSHMEM_KERNEL_API OXSHMEM_DEVICE
#endif

// nvcc lets a kernel use a constant that is no number only if it lives on the device.
#if defined(__CUDA_ARCH__) || defined(__HIPCC_RTC__)
#define OXSHMEM_CONSTANT [[maybe_unused]] static __device__ const
#else
#define OXSHMEM_CONSTANT [[maybe_unused]] static const
#endif

// Calls X(the call's marker, its suffix, its scope, ...) for each scope that this unit has.
#if defined(OXSHMEM_KERNEL_SIDE)
#define OXSHMEM_EACH_SCOPE(X, ...)                        \
  X(OXSHMEM_API, , Scope::Thread, __VA_ARGS__)            \
  X(OXSHMEM_KERNEL_API, _wave, Scope::Wave, __VA_ARGS__) \
  X(OXSHMEM_KERNEL_API, _wg, Scope::Workgroup, __VA_ARGS__)
#else
#define OXSHMEM_EACH_SCOPE(X, ...) X(OXSHMEM_API, , Scope::Thread, __VA_ARGS__)
#endif

// Defines rocshmem_ctx_NAME and rocshmem_NAME, with one body in which `ctx` is the context.
#define OXSHMEM_WITH_AND_WITHOUT_CTX(API, RESULT, NAME, PARAMETERS, ...)                          \
  API RESULT rocshmem_ctx_##NAME([[maybe_unused]] rocshmem_ctx_t ctx, OXSHMEM_OPEN PARAMETERS) { \
    __VA_ARGS__;                                                                                  \
  }                                                                                               \
  API RESULT rocshmem_##NAME PARAMETERS {                                                         \
    [[maybe_unused]] constexpr oxshmem::ContextHandle ctx OXSHMEM_DEFAULT_CTX;                    \
    __VA_ARGS__;                                                                                  \
  }
#define OXSHMEM_OPEN(...) __VA_ARGS__
#define OXSHMEM_DEFAULT_CTX {oxshmem::DEFAULT_CONTEXT, 0, 1, ~0u}

namespace rocshmem {

#if !defined(VERSION)  // Autoconf makes a macro of that name.
constexpr char VERSION[] = ROCSHMEM_VERSION;
#endif

// The words of a `p_sync` array, what they hold at first, and the least elements of a work array.
constexpr size_t ROCSHMEM_BARRIER_SYNC_SIZE = 256, ROCSHMEM_BCAST_SYNC_SIZE = 256, ROCSHMEM_REDUCE_SYNC_SIZE = 256;
constexpr size_t ROCSHMEM_ALLTOALL_SYNC_SIZE = 513, ROCSHMEM_FCOLLECT_SYNC_SIZE = 513;
constexpr size_t ROCSHMEM_SYNC_VALUE = 0;
constexpr size_t ROCSHMEM_REDUCE_MIN_WRKDATA_SIZE = 1024;

enum ROCSHMEM_STATUS { ROCSHMEM_SUCCESS, ROCSHMEM_ERROR };

enum rocshmem_cmps {
  ROCSHMEM_CMP_EQ,
  ROCSHMEM_CMP_NE,
  ROCSHMEM_CMP_GT,
  ROCSHMEM_CMP_GE,
  ROCSHMEM_CMP_LT,
  ROCSHMEM_CMP_LE,
};

enum ROCSHMEM_SIGNAL_OPS { ROCSHMEM_SIGNAL_SET, ROCSHMEM_SIGNAL_ADD };

enum ROCSHMEM_OP {
  ROCSHMEM_SUM,
  ROCSHMEM_MAX,
  ROCSHMEM_MIN,
  ROCSHMEM_PROD,
  ROCSHMEM_AND,
  ROCSHMEM_OR,
  ROCSHMEM_XOR,
  ROCSHMEM_REPLACE,
};

enum rocshmem_thread_ops {
  ROCSHMEM_THREAD_SINGLE,
  ROCSHMEM_THREAD_FUNNELED,
  ROCSHMEM_THREAD_WG_FUNNELED,
  ROCSHMEM_THREAD_SERIALIZED,
  ROCSHMEM_THREAD_MULTIPLE,
};

// A context's options are hints, and every context serves every use.
constexpr int ROCSHMEM_CTX_ZERO = 0;
constexpr int ROCSHMEM_CTX_NOSTORE = 1;
constexpr int ROCSHMEM_CTX_SERIALIZED = 2;
constexpr int ROCSHMEM_CTX_WG_PRIVATE = 4;
constexpr int ROCSHMEM_CTX_SHARED = 8;

enum rocshmem_team_configs { ROCSHMEM_TEAM_DEFAULT_CONFIGS, ROCSHMEM_TEAM_NUM_CONTEXTS };

enum rocshmem_init_flags { ROCSHMEM_INIT_WITH_MPI_COMM, ROCSHMEM_INIT_WITH_UNIQUEID };

enum class BackendType { GDA_BACKEND, RO_BACKEND, IPC_BACKEND, SIM_BACKEND };

struct rocshmem_ctx_t : oxshmem::ContextHandle {};

OXSHMEM_ANYWHERE bool operator==(rocshmem_ctx_t a, rocshmem_ctx_t b) { return a.id == b.id; }
OXSHMEM_ANYWHERE bool operator!=(rocshmem_ctx_t a, rocshmem_ctx_t b) { return a.id != b.id; }

OXSHMEM_CONSTANT rocshmem_ctx_t ROCSHMEM_CTX_DEFAULT{OXSHMEM_DEFAULT_CTX};
OXSHMEM_CONSTANT rocshmem_ctx_t ROCSHMEM_CTX_INVALID{{oxshmem::INVALID_CONTEXT, 0, 1, 0}};

// A handle, which points at nothing and means the same in kernels and on the host.
using rocshmem_team_t = struct rocshmem_team*;

struct rocshmem_team_config_t {
  int num_contexts;
};

#if defined(__CUDACC_RTC__)  // The one spelling that NVRTC takes for a constant.
#define OXSHMEM_TEAM_IN(SLOT) ((rocshmem_team_t)((char*)0 + (oxshmem::SLOT + 1)))
#else
#define OXSHMEM_TEAM_IN(SLOT) ((rocshmem_team_t)uintptr_t(oxshmem::SLOT + 1))
#endif
OXSHMEM_CONSTANT rocshmem_team_t ROCSHMEM_TEAM_WORLD = OXSHMEM_TEAM_IN(WORLD_SLOT);
OXSHMEM_CONSTANT rocshmem_team_t ROCSHMEM_TEAM_SHARED = OXSHMEM_TEAM_IN(SHARED_SLOT);
OXSHMEM_CONSTANT rocshmem_team_t ROCSHMEM_TEAM_INVALID = nullptr;

namespace host {
using rocshmem::ROCSHMEM_TEAM_SHARED, rocshmem::ROCSHMEM_TEAM_WORLD;
}
namespace device {
using rocshmem::ROCSHMEM_TEAM_SHARED, rocshmem::ROCSHMEM_TEAM_WORLD;
}

}  // namespace rocshmem

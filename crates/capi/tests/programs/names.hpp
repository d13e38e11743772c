// The fixed part of the generated programs that use every name: types, constants and their values.
#pragma once

using namespace rocshmem;

using Ctx = rocshmem_ctx_t;
using Team = rocshmem_team_t;
using Config = rocshmem_team_config_t;

// Whether the values are `first`, `first + 1` and so on.
template <class... Value>
constexpr bool count_from(int first, Value... value) {
  return ((int(value) == first++) && ...);
}

static_assert(count_from(0, ROCSHMEM_SUCCESS, ROCSHMEM_ERROR));
static_assert(count_from(0, ROCSHMEM_CMP_EQ, ROCSHMEM_CMP_NE, ROCSHMEM_CMP_GT, ROCSHMEM_CMP_GE,
                         ROCSHMEM_CMP_LT, ROCSHMEM_CMP_LE));
static_assert(count_from(0, ROCSHMEM_SIGNAL_SET, ROCSHMEM_SIGNAL_ADD));
static_assert(count_from(0, ROCSHMEM_SUM, ROCSHMEM_MAX, ROCSHMEM_MIN, ROCSHMEM_PROD, ROCSHMEM_AND,
                         ROCSHMEM_OR, ROCSHMEM_XOR, ROCSHMEM_REPLACE));
static_assert(count_from(0, ROCSHMEM_THREAD_SINGLE, ROCSHMEM_THREAD_FUNNELED,
                         ROCSHMEM_THREAD_WG_FUNNELED, ROCSHMEM_THREAD_SERIALIZED,
                         ROCSHMEM_THREAD_MULTIPLE));
static_assert(count_from(0, ROCSHMEM_CTX_ZERO, ROCSHMEM_CTX_NOSTORE, ROCSHMEM_CTX_SERIALIZED) &&
              ROCSHMEM_CTX_WG_PRIVATE == 4 && ROCSHMEM_CTX_SHARED == 8);
static_assert(count_from(0, ROCSHMEM_TEAM_DEFAULT_CONFIGS, ROCSHMEM_TEAM_NUM_CONTEXTS));
static_assert(count_from(0, ROCSHMEM_INIT_WITH_MPI_COMM, ROCSHMEM_INIT_WITH_UNIQUEID));
static_assert(count_from(0, BackendType::GDA_BACKEND, BackendType::RO_BACKEND, BackendType::IPC_BACKEND));
static_assert(count_from(8, ROCSHMEM_TILE_ELEMENT_UINT64, ROCSHMEM_TILE_ELEMENT_FLOAT) && ROCSHMEM_TILE_ELEMENT_ULONGLONG == 18);
static_assert(ROCSHMEM_BCAST_SYNC_SIZE == 256 && ROCSHMEM_SYNC_VALUE == 0 && sizeof VERSION == sizeof ROCSHMEM_VERSION);
static_assert(ROCSHMEM_UNIQUE_ID_BYTES == 128 && sizeof(rocshmem_uniqueid_t) == 128);
static_assert(ROCSHMEM_MAX_NAME_LEN == 64 && sizeof ROCSHMEM_VENDOR_STRING <= 64);
static_assert(ROCSHMEM_MAJOR_VERSION == 1 && ROCSHMEM_MINOR_VERSION == 5 && sizeof ROCSHMEM_VERSION > 5);
static_assert(ROCSHMEM_VENDOR_MAJOR_VERSION + ROCSHMEM_VENDOR_MINOR_VERSION + ROCSHMEM_VENDOR_PATCH_VERSION > 0);

#define USE_SYMBOLS                                                                \
  teams[0] = ROCSHMEM_TEAM_WORLD, teams[1] = ROCSHMEM_TEAM_SHARED;                 \
  teams[3] = host::ROCSHMEM_TEAM_WORLD, teams[4] = device::ROCSHMEM_TEAM_SHARED;   \
  teams[2] = rocshmem::ROCSHMEM_TEAM_INVALID;                                      \
  contexts[0] = ROCSHMEM_CTX_DEFAULT, contexts[1] = rocshmem::ROCSHMEM_CTX_INVALID; \
  contexts[2] = rocshmem_ctx_array[contexts[3] == contexts[4]]

void symbols_on_host(Team* teams, Ctx* contexts, Config config, rocshmem_init_attr_t* attr) {
  USE_SYMBOLS;
  attr->rank = attr->nranks = config.num_contexts, attr->mpi_comm = &attr->uid;
}

#if !defined(OXSHMEM_HOST_ONLY)
__global__ void symbols_in_kernel(Team* teams, Ctx* contexts) { USE_SYMBOLS; }

struct Tensor {
  using element_type = float;
  static constexpr int ndim = 2;
  float* data;
  __device__ float* data_handle() const { return data; }
  __device__ int stride(int dimension) const { return dimension == 0 ? 64 : 1; }
};

struct Tuple {
  int row, column;
  __device__ int get(int dimension) const { return dimension == 0 ? row : column; }
};
#endif

int main() {}

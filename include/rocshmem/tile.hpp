// Tiles: rectangular parts of strided tensors, in kernels. oxshmem/device/tile.hpp says what a
// tensor and a tuple must supply. Each call is blocking, and no flag has a meaning yet.
#pragma once

#include <rocshmem/types.hpp>

namespace rocshmem {

// A tensor's own element type says what a reduction combines, so these need not be given in `flags`.
enum ROCSHMEM_TILE_ELEMENT_TYPE {
  ROCSHMEM_TILE_ELEMENT_UNKNOWN,
  ROCSHMEM_TILE_ELEMENT_INT8,
  ROCSHMEM_TILE_ELEMENT_UINT8,
  ROCSHMEM_TILE_ELEMENT_INT16,
  ROCSHMEM_TILE_ELEMENT_UINT16,
  ROCSHMEM_TILE_ELEMENT_INT32,
  ROCSHMEM_TILE_ELEMENT_UINT32,
  ROCSHMEM_TILE_ELEMENT_INT64,
  ROCSHMEM_TILE_ELEMENT_UINT64,
  ROCSHMEM_TILE_ELEMENT_FLOAT,
  ROCSHMEM_TILE_ELEMENT_DOUBLE,
  ROCSHMEM_TILE_ELEMENT_SHORT,
  ROCSHMEM_TILE_ELEMENT_USHORT,
  ROCSHMEM_TILE_ELEMENT_INT,
  ROCSHMEM_TILE_ELEMENT_UINT,
  ROCSHMEM_TILE_ELEMENT_LONG,
  ROCSHMEM_TILE_ELEMENT_ULONG,
  ROCSHMEM_TILE_ELEMENT_LONGLONG,
  ROCSHMEM_TILE_ELEMENT_ULONGLONG,
};
constexpr uint64_t ROCSHMEM_TILE_ELEMENT_TYPE_SHIFT = 56;
constexpr uint64_t ROCSHMEM_TILE_ELEMENT_TYPE_MASK = uint64_t(0xff) << ROCSHMEM_TILE_ELEMENT_TYPE_SHIFT;

}  // namespace rocshmem

#if defined(OXSHMEM_KERNEL_SIDE)
#include <oxshmem/device/tile_reduction.hpp>

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

#define OXSHMEM_TILE_TEMPLATE template <class Dst, class Src, class Tuple> OXSHMEM_DEVICE
#define OXSHMEM_TILE_PARAMETERS Dst dst, Src src, Tuple start, Tuple boundary
#define OXSHMEM_TILE oxshmem::device::tile_of(dst, src, start, boundary)

#define OXSHMEM_TILE_TEMPLATE_Put OXSHMEM_TILE_TEMPLATE
#define OXSHMEM_TILE_TEMPLATE_Get template <class Src, class Dst, class Tuple> OXSHMEM_DEVICE

#define OXSHMEM_TILE_TRANSFER(NAME, SCOPE, DIRECTION)                                              \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      OXSHMEM_TILE_TEMPLATE_##DIRECTION, int, NAME, (OXSHMEM_TILE_PARAMETERS, int pe, uint64_t /*flags*/), \
      oxshmem::device::tile_transfer(__func__, oxshmem::SCOPE,                                     \
                                     oxshmem::device::Direction::DIRECTION, ctx, OXSHMEM_TILE, pe); \
      return ROCSHMEM_SUCCESS)

// Every member gets the result, and the same bits.
#define OXSHMEM_TILE_REDUCTION(NAME, SCOPE, OP)                                                    \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      OXSHMEM_TILE_TEMPLATE, int, NAME,                                                            \
      (rocshmem_team_t team, OXSHMEM_TILE_PARAMETERS, int pe_root, uint64_t /*flags*/),            \
      oxshmem::device::tile_reduce(__func__, oxshmem::SCOPE, team, OXSHMEM_TILE, pe_root,          \
                                   oxshmem::device::kind_at(dst.data_handle()), oxshmem::ReduceOp::OP); \
      return team == nullptr)

#define OXSHMEM_TILES(API, SUFFIX, SCOPE, PREFIX)                                                  \
  OXSHMEM_TILE_REDUCTION(PREFIX##sum_reduce##SUFFIX, SCOPE, Sum)                                   \
  OXSHMEM_TILE_REDUCTION(PREFIX##max_reduce##SUFFIX, SCOPE, Max)                                   \
  OXSHMEM_TILE_REDUCTION(PREFIX##min_reduce##SUFFIX, SCOPE, Min)                                   \
  OXSHMEM_TILE_TRANSFER(PREFIX##put##SUFFIX, SCOPE, Put)                                           \
  OXSHMEM_TILE_TRANSFER(PREFIX##get##SUFFIX, SCOPE, Get)                                           \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      OXSHMEM_TILE_TEMPLATE, int, PREFIX##allgather##SUFFIX,                                       \
      (rocshmem_team_t team, OXSHMEM_TILE_PARAMETERS, uint64_t /*flags*/),                         \
      oxshmem::device::tile_all_gather(__func__, oxshmem::SCOPE, team, OXSHMEM_TILE);              \
      return team == nullptr)                                                                      \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      OXSHMEM_TILE_TEMPLATE, int, PREFIX##broadcast##SUFFIX,                                       \
      (rocshmem_team_t team, OXSHMEM_TILE_PARAMETERS, int pe_root, uint64_t /*flags*/),            \
      oxshmem::device::tile_broadcast(__func__, oxshmem::SCOPE, team, OXSHMEM_TILE, pe_root);      \
      return team == nullptr)

OXSHMEM_EACH_SCOPE(OXSHMEM_TILES, tile_)

#undef OXSHMEM_TILES
#undef OXSHMEM_TILE_REDUCTION
#undef OXSHMEM_TILE_TRANSFER
#undef OXSHMEM_TILE
#undef OXSHMEM_TILE_PARAMETERS
#undef OXSHMEM_TILE_TEMPLATE_Get
#undef OXSHMEM_TILE_TEMPLATE_Put
#undef OXSHMEM_TILE_TEMPLATE

// A tile collective is complete when it returns, so there is nothing to wait for.
OXSHMEM_WITH_AND_WITHOUT_CTX(OXSHMEM_KERNEL_API, int, tile_collective_wait,
                             (rocshmem_team_t team, uint64_t /*flags*/), return team == nullptr)

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem
#endif

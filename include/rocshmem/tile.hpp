// Tiles: rectangular parts of strided tensors, in kernels. oxshmem/device/tile.hpp says what a
// tensor and a tuple must supply. Each call is blocking, and no flag has a meaning yet.
#pragma once

#include <rocshmem/types.hpp>

#if defined(OXSHMEM_KERNEL_SIDE)
#include <oxshmem/device/tile.hpp>

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

#define OXSHMEM_TILE_TEMPLATE template <class Dst, class Src, class Tuple> OXSHMEM_DEVICE
#define OXSHMEM_TILE_PARAMETERS Dst dst, Src src, Tuple start, Tuple boundary
#define OXSHMEM_TILE oxshmem::device::tile_of(dst, src, start, boundary)

#define OXSHMEM_TILE_TRANSFER(NAME, SCOPE, DIRECTION)                                              \
  OXSHMEM_WITH_AND_WITHOUT_CTX(                                                                    \
      OXSHMEM_TILE_TEMPLATE, int, NAME, (OXSHMEM_TILE_PARAMETERS, int pe, uint64_t /*flags*/),     \
      oxshmem::device::tile_transfer(__func__, oxshmem::SCOPE,                                     \
                                     oxshmem::device::Direction::DIRECTION, ctx, OXSHMEM_TILE, pe); \
      return ROCSHMEM_SUCCESS)

#define OXSHMEM_TILES(API, SUFFIX, SCOPE, PREFIX)                                                  \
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
#undef OXSHMEM_TILE_TRANSFER
#undef OXSHMEM_TILE
#undef OXSHMEM_TILE_PARAMETERS
#undef OXSHMEM_TILE_TEMPLATE

// A tile collective is complete when it returns, so there is nothing to wait for.
OXSHMEM_KERNEL_API int rocshmem_tile_collective_wait(rocshmem_team_t team, uint64_t /*flags*/) {
  return team == nullptr;
}

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem
#endif

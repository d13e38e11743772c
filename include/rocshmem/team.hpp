// Teams. The host makes and destroys them, and kernels use the same handles.
#pragma once

#include <rocshmem/types.hpp>

namespace rocshmem {
inline namespace OXSHMEM_SIDES {

// These three give -1 where there is no such PE or team.
OXSHMEM_API int rocshmem_team_my_pe(rocshmem_team_t team) {
  return oxshmem::untyped::shape_of(__func__, team).rank;
}

OXSHMEM_API int rocshmem_team_n_pes(rocshmem_team_t team) {
  return oxshmem::untyped::shape_of(__func__, team).size;
}

OXSHMEM_API int rocshmem_team_translate_pe(rocshmem_team_t src_team, int src_pe,
                                           rocshmem_team_t dest_team) {
  const oxshmem::TeamShape from = oxshmem::untyped::shape_of(__func__, src_team);
  const oxshmem::TeamShape to = oxshmem::untyped::shape_of(__func__, dest_team);
  if (src_pe < 0 || src_pe >= from.size) return -1;
  return oxshmem::rank_among(from.start + src_pe * from.stride, to.start, to.stride, to.size);
}

#if defined(OXSHMEM_HOST_SIDE)

// All of the parent's PEs call, and each may name a different team. Those outside the team get 0
// and ROCSHMEM_TEAM_INVALID. A failure gives -1 on all of them. No team needs a configuration.
inline int rocshmem_team_split_strided(rocshmem_team_t parent_team, int start, int stride, int size,
                                       const rocshmem_team_config_t* /*config*/,
                                       long /*config_mask*/, rocshmem_team_t* new_team) {
  void* team = nullptr;
  const int status = oxshmem::oxshmem_split_strided(__func__, parent_team, start, stride, size, &team);
  *new_team = static_cast<rocshmem_team_t>(team);
  return status;
}

// Lays the parent out in rows of `xrange` PEs, and gives this PE's row and column.
inline int rocshmem_team_split_2d(rocshmem_team_t parent_team, int xrange,
                                  const rocshmem_team_config_t* /*xaxis_config*/,
                                  long /*xaxis_mask*/, rocshmem_team_t* xaxis_team,
                                  const rocshmem_team_config_t* /*yaxis_config*/,
                                  long /*yaxis_mask*/, rocshmem_team_t* yaxis_team) {
  void *row = nullptr, *column = nullptr;
  const int status = oxshmem::oxshmem_split_2d(__func__, parent_team, xrange, &row, &column);
  *xaxis_team = static_cast<rocshmem_team_t>(row);
  *yaxis_team = static_cast<rocshmem_team_t>(column);
  return status;
}

// It ignores WORLD, SHARED and INVALID.
inline void rocshmem_team_destroy(rocshmem_team_t team) {
  oxshmem::oxshmem_destroy_team(__func__, team);
}

#endif

}  // namespace OXSHMEM_SIDES
}  // namespace rocshmem

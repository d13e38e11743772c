// Teams, their configurations and their contexts.
#pragma once

#include <stdlib.h>

#include "state.hpp"

namespace oxshmem::standard {

inline int create_context(const char* call, shmem_team_t team, shmem_ctx_t* context) {
  *context = SHMEM_CTX_INVALID;
  const auto made = static_cast<shmem_ctx_t>(team ? malloc(sizeof(oxshmem_context)) : nullptr);
  if (!made || oxshmem_create_context(call, team, &made->handle) != 0) {
    free(made);
    return 1;
  }
  made->team = team;
  pthread_mutex_lock(&job.contexts_lock);
  made->next = job.contexts;
  *context = job.contexts = made;
  pthread_mutex_unlock(&job.contexts_lock);
  return 0;
}

template <class Condition>
void destroy_contexts(const char* call, Condition is_meant) {
  pthread_mutex_lock(&job.contexts_lock);
  for (shmem_ctx_t* link = &job.contexts; *link;) {
    if (const shmem_ctx_t context = *link; is_meant(context)) {
      *link = context->next;
      oxshmem_destroy_context(call, context->handle);
      free(context);
    } else {
      link = &context->next;
    }
  }
  pthread_mutex_unlock(&job.contexts_lock);
}

inline void destroy_context(const char* call, shmem_ctx_t context) {
  destroy_contexts(call, [=](shmem_ctx_t live) { return live == context; });
}

inline shmem_team_t team_of(shmem_ctx_t context) {
  return context == SHMEM_CTX_DEFAULT ? SHMEM_TEAM_WORLD : context ? context->team : SHMEM_TEAM_INVALID;
}

// What each slot's team asked for. Contexts come from one pool, so it is only reported back.
inline shmem_team_config_t& config_of(const void* team) {
  static shmem_team_config_t configs[1 << TEAM_SLOT_BITS];
  return configs[uintptr_t(team) % (1 << TEAM_SLOT_BITS)];
}

inline int get_config(const char* call, shmem_team_t team, long mask, shmem_team_config_t* config) {
  if (oxshmem_shape_of(call, team).size < 0 || (mask & ~SHMEM_TEAM_NUM_CONTEXTS) || (mask && !config)) return 1;
  if (mask) *config = config_of(team);
  return 0;
}

// One of the teams that a split makes.
struct NewTeam {
  const shmem_team_config_t* config;
  long mask;
  shmem_team_t* handle;

  void set(void* team) const {
    *handle = static_cast<shmem_team_t>(team);
    if (team) config_of(team) = config && (mask & SHMEM_TEAM_NUM_CONTEXTS) ? *config : shmem_team_config_t{};
  }
};

inline int split_strided(const char* call, shmem_team_t parent, int start, int stride, int size, NewTeam made) {
  void* team = nullptr;
  const int status = parent ? oxshmem_split_strided(call, parent, start, stride, size, &team) : -1;
  made.set(team);
  return status;
}

inline int split_2d(const char* call, shmem_team_t parent, int width, NewTeam x, NewTeam y) {
  void *row = nullptr, *column = nullptr;
  const int status = parent ? oxshmem_split_2d(call, parent, width, &row, &column) : -1;
  x.set(row);
  y.set(column);
  return status;
}

inline void destroy_team(const char* call, shmem_team_t team) {
  if (team == SHMEM_TEAM_INVALID || team == SHMEM_TEAM_WORLD || team == SHMEM_TEAM_SHARED) return;
  destroy_contexts(call, [=](shmem_ctx_t context) { return context->team == team; });
  oxshmem_destroy_team(call, team);
}

inline int translate(const char* call, shmem_team_t source, int rank, shmem_team_t dest) {
  const TeamShape from = oxshmem_shape_of(call, source), to = oxshmem_shape_of(call, dest);
  if (rank < 0 || rank >= from.size) return -1;
  return rank_among(from.start + rank * from.stride, to.start, to.stride, to.size);
}

}  // namespace oxshmem::standard

// What the test programs share. A program runs the case that its first argument names.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rocshmem/rocshmem.hpp>
#include <vector>

using namespace rocshmem;

#define CHECK(...)                                                                         \
  do {                                                                                     \
    if (!(__VA_ARGS__)) {                                                                  \
      fprintf(stderr, "%s:%d on PE %d: %s\n", __FILE__, __LINE__, rocshmem_my_pe(), #__VA_ARGS__); \
      exit(3);                                                                             \
    }                                                                                      \
  } while (0)

struct Case {
  const char* name;
  void (*body)();
  bool in_job;
};

inline std::vector<Case> cases;
inline int me, n, next_pe, previous_pe;
inline const char* argument;

#define DEFINE_CASE(NAME, IN_JOB)                                          \
  static void NAME();                                                      \
  static const bool NAME##_listed = (cases.push_back({#NAME, NAME, IN_JOB}), true); \
  static void NAME()

// A case that runs between init and finalize, and one that makes those calls itself.
#define CASE(NAME) DEFINE_CASE(NAME, true)
#define BARE_CASE(NAME) DEFINE_CASE(NAME, false)

template <class T>
T* zeros(size_t count) {
  T* block = static_cast<T*>(rocshmem_calloc(count, sizeof(T)));
  CHECK(block);
  return block;
}

// The launcher's job only passes the id round.
inline void init_again_by_unique_id() {
  rocshmem_uniqueid_t* id = zeros<rocshmem_uniqueid_t>(1);
  if (rocshmem_my_pe() == 0) CHECK(rocshmem_get_uniqueid(id) == ROCSHMEM_SUCCESS);
  rocshmem_broadcastmem(ROCSHMEM_TEAM_WORLD, id, id, sizeof *id, 0);
  rocshmem_init_attr_t attr;
  CHECK(rocshmem_set_attr_uniqueid_args(rocshmem_my_pe(), rocshmem_n_pes(), id, &attr) == ROCSHMEM_SUCCESS);
  rocshmem_finalize();
  CHECK(rocshmem_init_attr(ROCSHMEM_INIT_WITH_UNIQUEID, &attr) == ROCSHMEM_SUCCESS);
}

inline int run_case(int argc, char** argv) {
  argument = argc > 2 ? argv[2] : "";
  for (const Case& it : cases) {
    if (argc < 2 || strcmp(argv[1], it.name) != 0) continue;
    if (it.in_job) {
      rocshmem_init();
      if (getenv("TEST_BY_UNIQUE_ID")) init_again_by_unique_id();
      me = rocshmem_my_pe(), n = rocshmem_n_pes();
      next_pe = (me + 1) % n, previous_pe = (me + n - 1) % n;
    }
    it.body();
    if (it.in_job) rocshmem_finalize();
    return 0;
  }
  fprintf(stderr, "no such case\n");
  return 2;
}

// Defines every call of <shmem.h>, from its table. It needs no C++ runtime.
//
// Each shmem_ name is weak and has a pshmem_ twin, so a profiling tool can stand in for it.
#define OXSHMEM_HOST_ONLY
#include <pshmem.h>

#include "collectives.hpp"
#include "job.hpp"
#include "rma.hpp"
#include "teams.hpp"
#include "waits.hpp"

using namespace oxshmem;
using namespace oxshmem::standard;

// The symbols are named apart from the functions, since some of those names are overloaded.
#define DEFINE(RESULT, NAME, PARAMETERS, ...)                                        \
  namespace definitions {                                                            \
  RESULT NAME PARAMETERS asm(#NAME) __attribute__((weak, visibility("default")));    \
  RESULT NAME PARAMETERS { __VA_ARGS__; }                                            \
  RESULT p##NAME PARAMETERS asm("p" #NAME) __attribute__((alias(#NAME), visibility("default"))); \
  }
#define OXSHMEM_CALL(RESULT, NAME, ...) DEFINE(RESULT, shmem_##NAME, __VA_ARGS__)
#define OXSHMEM_BARE_CALL DEFINE

OXSHMEM_STANDARD_CALLS
OXSHMEM_BARE_CALLS
OXSHMEM_UNTYPED_WAIT

/* The profiling names. A tool defines shmem_NAME itself, and calls pshmem_NAME to do the work. */
#ifndef OXSHMEM_PSHMEM_H
#define OXSHMEM_PSHMEM_H

#include <shmem.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OXSHMEM_CALL(RESULT, NAME, PARAMETERS, ...) RESULT pshmem_##NAME PARAMETERS;
#define OXSHMEM_BARE_CALL(RESULT, NAME, PARAMETERS, ...) RESULT p##NAME PARAMETERS;
OXSHMEM_STANDARD_CALLS
OXSHMEM_BARE_CALLS
OXSHMEM_UNTYPED_WAIT
#undef OXSHMEM_CALL
#undef OXSHMEM_BARE_CALL

#ifdef __cplusplus
}
#endif

#endif

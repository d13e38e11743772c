/* OpenSHMEM 1.5, with parts of 1.6 and the deprecated names. It is C99, C11 and C++11. */
#ifndef OXSHMEM_SHMEM_H
#define OXSHMEM_SHMEM_H

#include <oxshmem/openshmem/calls.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A jump through the linker's stub is a good part of a small put's time. */
#if defined(__has_attribute) && !defined(__CUDACC__)
#if __has_attribute(__noplt__)
#define OXSHMEM_NO_STUB __attribute__((__noplt__))
#endif
#endif
#ifndef OXSHMEM_NO_STUB
#define OXSHMEM_NO_STUB
#endif

#define OXSHMEM_CALL(RESULT, NAME, PARAMETERS, ...) OXSHMEM_NO_STUB RESULT shmem_##NAME PARAMETERS;
#define OXSHMEM_BARE_CALL(RESULT, NAME, PARAMETERS, ...) RESULT NAME PARAMETERS;
__attribute__((noreturn)) void shmem_global_exit(int status);
OXSHMEM_STANDARD_CALLS
OXSHMEM_BARE_CALLS
#ifndef __cplusplus
OXSHMEM_UNTYPED_WAIT
#endif
#undef OXSHMEM_CALL
#undef OXSHMEM_BARE_CALL
#undef OXSHMEM_NO_STUB

#ifdef __cplusplus
}
#endif

#include <oxshmem/openshmem/generic.h>

#ifdef Py_PYTHON_H
#include <oxshmem/openshmem/shmem4py.h>
#endif

#endif

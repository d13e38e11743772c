/* The header of extensions, which the standard requires. */
#include <oxshmem/marker.h>
#include <shmem.h>

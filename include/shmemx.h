/* The header of extensions, which the standard requires. oxshmem has none. */
#include <shmem.h>

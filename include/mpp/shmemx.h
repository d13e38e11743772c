/* The deprecated place of the header. */
#include <shmemx.h>

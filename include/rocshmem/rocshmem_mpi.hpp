// The interface, with MPI's types where the compiler finds them.
#if __has_include(<mpi.h>)
#include <mpi.h>
#endif

#include <rocshmem/rocshmem.hpp>

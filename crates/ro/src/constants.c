// Constants that one MPI spells as macros and another as enumerators, so that no binding has them.
#include <mpi.h>

const int OXSHMEM_MPI_MAX_ERROR_STRING = MPI_MAX_ERROR_STRING;
const int OXSHMEM_MPI_MODE_NOCHECK = MPI_MODE_NOCHECK;
const int OXSHMEM_MPI_WIN_MODEL = MPI_WIN_MODEL;
const int OXSHMEM_MPI_WIN_UNIFIED = MPI_WIN_UNIFIED;

// Constants that one MPI spells as macros and another as enumerators, so that no binding has them.
#include <mpi.h>

MPI_Comm_copy_attr_function* const OXSHMEM_MPI_COMM_NULL_COPY_FN = MPI_COMM_NULL_COPY_FN;
const int OXSHMEM_MPI_MAX_ERROR_STRING = MPI_MAX_ERROR_STRING;
const int OXSHMEM_MPI_MODE_NOCHECK = MPI_MODE_NOCHECK;
const int OXSHMEM_MPI_WIN_MODEL = MPI_WIN_MODEL;
const int OXSHMEM_MPI_WIN_UNIFIED = MPI_WIN_UNIFIED;

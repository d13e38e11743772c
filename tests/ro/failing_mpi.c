// Stands before an MPI, by its profiling interface, and fails in the way that FAULT names.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static int is(const char *fault) { return strcmp(getenv("FAULT"), fault) == 0; }

int MPI_Isend(const void *buffer, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request) {
  static int sends;
  // MPI itself refuses a rank that it does not have.
  if (is("send") && to == 1 && ++sends > 50) to = 1000;
  return PMPI_Isend(buffer, count, type, to, tag, comm, request);
}

int MPI_Win_flush(int rank, MPI_Win window) {
  return is("flush") ? MPI_ERR_OTHER : PMPI_Win_flush(rank, window);
}

int MPI_Win_create(void *base, MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm,
                   MPI_Win *window) {
  return is("window") ? MPI_ERR_WIN : PMPI_Win_create(base, bytes, unit, info, comm, window);
}

int MPI_Query_thread(int *level) {
  if (!is("threads")) return PMPI_Query_thread(level);
  *level = MPI_THREAD_FUNNELED;
  return MPI_SUCCESS;
}

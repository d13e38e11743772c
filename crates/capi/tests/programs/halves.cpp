// The even and the odd ranks of an MPI job each become a job, whose PEs swap their ranks.
#include <mpi.h>

#include <cstdio>
#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

int main(int argc, char** argv) {
  int provided, rank;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  rocshmem_init_attr_t attr{};
  attr.mpi_comm = &half;
  if (rocshmem_init_attr(ROCSHMEM_INIT_WITH_MPI_COMM, &attr) != ROCSHMEM_ERROR) return 1;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  if (rocshmem_init_attr(ROCSHMEM_INIT_WITH_MPI_COMM, &attr) != ROCSHMEM_SUCCESS) return 1;

  const int me = rocshmem_my_pe();
  int* const inbox = static_cast<int*>(rocshmem_malloc(sizeof(int)));
  rocshmem_int_p(inbox, rank, 1 - me);
  rocshmem_barrier_all();
  std::printf("rank %d is PE %d of %d, and hears from %d\n", rank, me, rocshmem_n_pes(), *inbox);
  rocshmem_finalize();

  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Comm_free(&half);
  return MPI_Finalize();
}

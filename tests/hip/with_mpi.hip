// The ways in which programs start beside MPI. PE 1 puts a word, which PE 0 reads too early if RACY.
#include <rocshmem/rocshmem.hpp>

#include <mpi.h>

using namespace rocshmem;

int main() {
  int me, all;
#if defined(MPI_LATER)
  rocshmem_init();
#elif defined(COMMUNICATOR)
  int provided;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  rocshmem_init(COMMUNICATOR);
#else
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &me), MPI_Comm_size(MPI_COMM_WORLD, &all);
  rocshmem_uniqueid_t id;
  rocshmem_init_attr_t how;
  if (me == 0) rocshmem_get_uniqueid(&id);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  rocshmem_set_attr_uniqueid_args(me, all, &id, &how);
  rocshmem_init_attr(ROCSHMEM_INIT_WITH_UNIQUEID, &how);
#endif
  MPI_Comm_rank(MPI_COMM_WORLD, &me), MPI_Comm_size(MPI_COMM_WORLD, &all);
  int* const word = static_cast<int*>(rocshmem_calloc(1, sizeof(int)));
  if (rocshmem_my_pe() == 1) rocshmem_int_p(word, 7, 0);
#if !defined(RACY)
  rocshmem_barrier_all();
#endif
  if (me == 0) printf("%d ranks, %d PEs, word %d\n", all, rocshmem_n_pes(), *word);
  rocshmem_finalize();
#if !defined(MPI_LATER)
  MPI_Finalize();
#endif
}

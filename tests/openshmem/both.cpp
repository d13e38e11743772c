// Both dialects in one file, and calls from an exit handler.
#include <shmem.h>

#include <rocshmem/rocshmem.hpp>

#include <pshmem.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

static long work[SHMEM_SYNC_SIZE];

static int checked(int status) {
  if (status == 0) return status;
  shmem_global_exit(status);
}

static void meet_and_fork() {
  if (shmem_my_pe() < 2) shmem_barrier(0, 0, 2, work);
  int status = 1;
  if (fork() == 0) _exit(0);
  wait(&status);
  checked(status);
}

int main() {
  shmem_init();
  rocshmem::rocshmem_init();
  checked(rocshmem::rocshmem_my_pe() != pshmem_my_pe());
  meet_and_fork();
  std::atexit([] {
    meet_and_fork();
    if (shmem_my_pe() == 0) std::puts("both");
    rocshmem::rocshmem_finalize();
    shmem_finalize();
  });
}

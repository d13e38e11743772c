/* Prints the last byte of a block of 2 GiB, as a child sees it, and after that child has changed it. */
#include <shmem.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
  const size_t bytes = (size_t)2 << 30;
  int status = 0;
  shmem_init();
  char* last = (char*)shmem_malloc(bytes) + bytes - 1;
  shmem_char_p(last, 7, (shmem_my_pe() + 1) % shmem_n_pes());
  shmem_barrier_all();
  if (fork() == 0) _exit((*last)++);
  wait(&status);
  printf("%d %d\n", WEXITSTATUS(status), *last);
  shmem_finalize();
}

/* A PE does what ordinary processes do. The argument names the case, and PE 0 says that it passed. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

int me, n, next, before;

static long variable = 1;
static char untouched[256 << 20];

static void start(void) {
  shmem_init();
  me = shmem_my_pe(), n = shmem_n_pes(), next = (me + 1) % n, before = (me + n - 1) % n;
}

/* A number from a file like /proc/self/status. */
static unsigned long long field(const char* path, const char* name, int base) {
  char text[8192] = "";
  const int file = open(path, O_RDONLY);
  CHECK(read(file, text, sizeof text - 1) > 0 && strstr(text, name));
  close(file);
  return strtoull(strstr(text, name) + strlen(name), NULL, base);
}

static unsigned long long shared_mib(void) { return field("/proc/self/status", "RssShmem:", 10) >> 10; }

static int status_of(pid_t child) {
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

static void signals(void) {
  start();
  int others = 0, got = 0;
  DIR* const tasks = opendir("/proc/self/task");
  for (const struct dirent* task; (task = readdir(tasks));) {
    if (task->d_name[0] == '.' || atoi(task->d_name) == getpid()) continue;
    char path[300];
    sprintf(path, "/proc/self/task/%s/status", task->d_name);
    CHECK(field(path, "SigBlk:", 16) >> (SIGALRM - 1) & 1);
    ++others;
  }
  CHECK(others > 0 && field("/proc/thread-self/status", "SigBlk:", 16) == 0);
  sigset_t set;
  sigemptyset(&set), sigaddset(&set, SIGTERM), sigprocmask(SIG_BLOCK, &set, NULL);
  kill(getpid(), SIGTERM);
  shmem_barrier_all();
  CHECK(sigwait(&set, &got) == 0 && got == SIGTERM);
}

/* The counters lie before 32 MiB of data, so they are copied long before the pages are replaced. */
static struct {
  long counted[3], stop;
  char received, data[32 << 20];
} busy;
static int channel[2];

static void* count(void* index) {
  sigset_t all;
  sigfillset(&all);
  if (index) pthread_sigmask(SIG_BLOCK, &all, NULL);
  long made = 0;
  for (; !__atomic_load_n(&busy.stop, __ATOMIC_SEQ_CST); ++made) {
    __atomic_fetch_add(&busy.counted[(long)index], 1, __ATOMIC_SEQ_CST);
    sched_yield();
  }
  return (void*)(long)(made == busy.counted[(long)index]);
}

static void* count_once(void* unused) {
  __atomic_fetch_add(&busy.counted[2], 1, __ATOMIC_SEQ_CST);
  return unused;
}

static void* start_threads(void* unused) {
  long made = 0;
  for (pthread_t thread; !__atomic_load_n(&busy.stop, __ATOMIC_SEQ_CST); ++made) {
    CHECK(pthread_create(&thread, NULL, count_once, unused) == 0 && pthread_join(thread, NULL) == 0);
  }
  return (void*)(long)(made == busy.counted[2]);
}

static void* sleep_in_poll(void* unused) {
  struct pollfd wanted = {channel[0], POLLIN, 0};
  return poll(&wanted, 1, -1) == 1 && read(channel[0], &busy.received, 1) == 1 ? &busy : unused;
}

static void threads(void) {
  pthread_t thread[4];
  memset(busy.data, 1, sizeof busy.data);
  CHECK(pipe(channel) == 0);
  pthread_create(&thread[0], NULL, sleep_in_poll, NULL);
  usleep(100000);
  pthread_create(&thread[1], NULL, count, (void*)0);
  pthread_create(&thread[2], NULL, count, (void*)1);
  pthread_create(&thread[3], NULL, start_threads, NULL);
  start();
  shmem_finalize();
  start();
  __atomic_store_n(&busy.stop, 1, __ATOMIC_SEQ_CST);
  CHECK(write(channel[1], "x", 1) == 1);
  for (int index = 0; index < 4; ++index) {
    void* is_right;
    CHECK(pthread_join(thread[index], &is_right) == 0 && is_right);
  }
  shmem_barrier_all();
  CHECK(shmem_char_g(&busy.received, next) == 'x');
  /* The C library's own use of the signal that paused them still works. */
  CHECK(setuid(getuid()) == 0);
}

static volatile sig_atomic_t is_signalled;

static void note_signal(int signal) { is_signalled = signal; }

static struct {
  pthread_t thread;
  volatile pid_t id;
} sleepers[2];

/* A handler ends the first call whatever its flags, and the second unless it has SA_RESTART. */
static void* sleep_until_signalled(void* index) {
  char byte;
  sleepers[(long)index].id = gettid();
  return (void*)(long)((index ? read(channel[0], &byte, 1) : poll(NULL, 0, 10000)) < 0 && errno == EINTR);
}

/* It holds the pause up, by blocking its signal, until it has signalled the paused threads. */
static void* signal_the_paused(void* unused) {
  const unsigned long long pauses = 1ull << 32;
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, &pauses, NULL, sizeof pauses);
  for (int index = 0; index < 2; ++index) {
    char path[64];
    sprintf(path, "/proc/self/task/%d/status", sleepers[index].id);
    while (field(path, "SigBlk:", 16) == 0) usleep(200);
    pthread_kill(sleepers[index].thread, SIGUSR1);
  }
  return unused;
}

static void signal_in_pause(void) {
  pthread_t sender;
  CHECK(pipe(channel) == 0 && sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_signal}, NULL) == 0);
  for (long index = 0; index < 2; ++index) {
    pthread_create(&sleepers[index].thread, NULL, sleep_until_signalled, (void*)index);
  }
  while (!sleepers[0].id || !sleepers[1].id) usleep(1000);
  usleep(100000);
  pthread_create(&sender, NULL, signal_the_paused, NULL);
  usleep(100000);
  start();
  CHECK(pthread_join(sender, NULL) == 0 && write(channel[1], "x", 1) == 1);
  for (int index = 0; index < 2; ++index) {
    void* was_interrupted;
    CHECK(pthread_join(sleepers[index].thread, &was_interrupted) == 0 && was_interrupted);
  }
}

enum { MARKS = 511, STEP = 4 << 20 };

/* No signal interrupts this read of zeros, which clears a byte of a variable now and then. The rest
   goes to many mappings of one small file, whose page faults make it last. */
static void* read_at_length(void* unused) {
  const int zeros = memfd_create("zeros", 0), small = memfd_create("small", 0);
  struct iovec parts[2 * MARKS];
  CHECK(ftruncate(zeros, 1l << 31) == 0 && ftruncate(small, STEP) == 0);
  for (int mark = 0; mark < MARKS; ++mark) {
    parts[2 * mark] = (struct iovec){busy.data + mark, 1};
    parts[2 * mark + 1] = (struct iovec){mmap(NULL, STEP, PROT_WRITE, MAP_SHARED, small, 0), STEP};
  }
  CHECK(readv(zeros, parts, 2 * MARKS) == MARKS * (STEP + 1l));
  return unused;
}

static void long_read(void) {
  pthread_t reader;
  memset(busy.data, 1, sizeof busy.data);
  pthread_create(&reader, NULL, read_at_length, NULL);
  while (*(volatile char*)busy.data) usleep(1000);
  start();
  CHECK(pthread_join(reader, NULL) == 0 && !memchr(busy.data, 1, MARKS));
}

static void finalize_and_exit(int signal) { is_signalled = signal, shmem_finalize(), exit(7); }

static void signalled_child(void) {
  signal(SIGUSR1, finalize_and_exit);
  start();
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) sleep(10), _exit(0);
    CHECK(kill(child, SIGUSR1) == 0 && status_of(child) == 7 << 8 && !is_signalled);
  }
  CHECK(field("/proc/thread-self/status", "SigBlk:", 16) == 0);
  shmem_barrier_all();
}

/* The variable is never behind the count on the heap of malloc. */
static void* count_twice(void* on_heap) {
  while (!__atomic_load_n(&busy.stop, __ATOMIC_SEQ_CST)) {
    __atomic_store_n((long*)on_heap, __atomic_add_fetch(&busy.counted[0], 1, __ATOMIC_SEQ_CST), __ATOMIC_SEQ_CST);
  }
  return NULL;
}

static void forks_among_threads(void) {
  pthread_t thread[2];
  long* const on_heap = calloc(1, sizeof(long));
  memset(busy.data, 1, 4 << 20);
  start();
  pthread_create(&thread[0], NULL, count_twice, on_heap);
  pthread_create(&thread[1], NULL, start_threads, NULL);
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    if (child == 0) _exit(busy.counted[0] < *on_heap);
    CHECK(child > 0 && status_of(child) == 0);
  }
  __atomic_store_n(&busy.stop, 1, __ATOMIC_SEQ_CST);
  CHECK(pthread_join(thread[0], NULL) == 0 && pthread_join(thread[1], NULL) == 0);
}

static void count_fork(void) { ++variable; }

static void* use_malloc(void* unused) {
  void* volatile block = malloc(5000);
  free(block);
  return unused;
}

static void forks(void) {
  pthread_atfork(NULL, NULL, count_fork);
  start();
  long* const block = shmem_calloc(64 << 20, 1);
  long* const theirs = shmem_ptr(block, next);
  shmem_ctx_t context;
  CHECK(shmem_ctx_create(0, &context) == 0 && pipe(channel) == 0);
  block[0] = untouched[1 << 20] = 7;
  const unsigned long long resident = shared_mib();

  pid_t child = fork();
  if (child == 0) {
    char go;
    CHECK(read(channel[0], &go, 1) == 1);
    CHECK(variable == 2 && block[0] == 7 && untouched[1 << 20] == 7 && shmem_my_pe() == me);
    block[1] = untouched[0] = 9;
    if ((child = fork()) == 0) _exit(block[1]++ != 9);
    CHECK(status_of(child) == 0 && block[1] == 9);
    shmem_finalize();
    exit(0);
  }
  block[0] = untouched[1 << 20] = 8;
  CHECK(write(channel[1], "x", 1) == 1 && status_of(child) == 0);
  CHECK(variable == 1 && block[1] == 0 && untouched[0] == 0);

  if ((child = fork()) == 0) shmem_long_p(block + 1, 9, next), _exit(0);
  CHECK(WEXITSTATUS(status_of(child)) == 1);
  if (theirs && next != me) {
    if ((child = fork()) == 0) setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), theirs[1] = 9, _exit(0);
    CHECK(WTERMSIG(status_of(child)) == SIGSEGV);
  }
  CHECK(system("exit 3") == 3 << 8 && pclose(popen("exit 4", "r")) == 4 << 8);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, use_malloc, NULL) == 0 && pthread_join(thread, NULL) == 0);
  shmem_barrier_all();
  CHECK(shmem_long_g(block, next) == 8 && shmem_long_g(block + 1, next) == 0);
  CHECK(shmem_long_g(&variable, next) == 1 && shared_mib() < resident + 16);

  shmem_finalize();
  if ((child = fork()) == 0) _exit(variable != 2);
  CHECK(status_of(child) == 0 && variable == 1);
  start();
  CHECK(untouched[1 << 20] == 8 && shared_mib() < resident + 16);
}

/* It runs where a PE's share of the machine is 400 MiB. */
static void large_heap(void) {
  start();
  char* const block = shmem_malloc(101 << 20);
  for (int at = 0; at < 101 << 20; at += 4096) block[at] = 1;
  pid_t child = fork();
  if (child == 0) _exit(variable++ != 1);
  CHECK(status_of(child) == 0);
  if ((child = fork()) == 0) setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), block[0] = 2, _exit(0);
  CHECK(WTERMSIG(status_of(child)) == SIGSEGV && block[0] == 1);
}

static void no_standard_descriptors(void) {
  const int out = dup(1), errors = dup(2);
  close(0), close(1), close(2);
  start();
  char text[64] = "not for the job's sockets or files";
  int refusals = 0;
  for (int descriptor = 0; descriptor < 3; ++descriptor) {
    refusals += write(descriptor, text, sizeof text) < 0 && errno == EBADF;
  }
  dup2(out, 1), dup2(errors, 2);
  CHECK(refusals == 3 && read(0, text, 1) < 0);
  shmem_barrier_all();
}

/* Their numbers then go to a file of the program's, which must stay empty, and open. */
static void closed_descriptors(void) {
  start();
  untouched[1 << 20] = 7;
  shmem_barrier_all();
  for (int descriptor = 3; descriptor < 64; ++descriptor) close(descriptor);
  for (int descriptor = 3; descriptor < 64; ++descriptor) open("own", O_CREAT | O_RDWR, 0600);
  const pid_t child = fork();
  if (child > 0) CHECK(status_of(child) == 0 && shared_mib() < 64);
  shmem_finalize();
  for (int descriptor = 3; descriptor < 64; ++descriptor) CHECK(fcntl(descriptor, F_GETFD) == 0);
  if (child == 0) _exit(untouched[1 << 20] != 7);
}

static void closed_after_finalize(void) {
  start();
  shmem_finalize();
  for (int descriptor = 3; descriptor < 64; ++descriptor) close(descriptor);
}

static void core(void) {
  start();
  char* const block = shmem_malloc(64);
  sprintf(block, "heap of PE %d", me), sprintf(untouched + (100 << 20), "variable of PE %d", me);
  shmem_barrier_all();
  if (me == 1) *(volatile int*)(long)before = 1;
  shmem_barrier_all();
}

static void chained_handler(void) {
  struct sigaction ours;
  signal(SIGQUIT, SIG_DFL);
  start();
  CHECK(sigaction(SIGQUIT, NULL, &ours) == 0 && ours.sa_handler != SIG_DFL);
  const pid_t child = fork();
  if (child == 0) setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), ours.sa_sigaction(SIGQUIT, NULL, NULL), _exit(0);
  CHECK(WTERMSIG(status_of(child)) == SIGQUIT);
}

int main(int count, char** arguments) {
  CHECK(count == 2);
#define CASE(NAME) if (strcmp(arguments[1], #NAME) == 0) NAME()
  CASE(signals);
  CASE(threads);
  CASE(signal_in_pause);
  CASE(long_read);
  CASE(signalled_child);
  CASE(forks_among_threads);
  CASE(forks);
  CASE(large_heap);
  CASE(no_standard_descriptors);
  CASE(closed_descriptors);
  CASE(closed_after_finalize);
  CASE(core);
  CASE(chained_handler);
  shmem_finalize();
  if (me == 0) printf("%d PEs pass\n", n);
}

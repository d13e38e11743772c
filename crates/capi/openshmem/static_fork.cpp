// Lets a static executable fork once its variables, and with them the C library's, are shared.
//
// The C library writes to those in the child before any handler of pthread_atfork runs. So the link
// has --wrap=_Fork, which puts this between `fork` and its system call.
#include <sys/types.h>

extern "C" {
// glibc has had _Fork since 2.34.
__attribute__((weak)) pid_t __real__Fork();
const void* oxshmem_wrap_fork();
}

using Fork = pid_t();
static pid_t (*around)(Fork*);

__attribute__((constructor(101))) static void announce() {
  if (__real__Fork) around = reinterpret_cast<decltype(around)>(const_cast<void*>(oxshmem_wrap_fork()));
}

extern "C" pid_t __wrap__Fork() { return around ? around(__real__Fork) : __real__Fork(); }

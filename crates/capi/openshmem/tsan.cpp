// ThreadSanitizer cannot see the library's own ordering, so it is to leave the library's calls of
// malloc and memcpy out. It reads this only from an executable, which may have its own.
extern "C" __attribute__((weak, visibility("default"))) const char* __tsan_default_suppressions() {
  return "called_from_lib:liboxshmem.so\n";
}

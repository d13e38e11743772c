/* Names stretches of a host thread: in the trace of OXSHMEM_TRACE, and to roctx and NVTX. */
#ifndef OXSHMEM_MARKER_H
#define OXSHMEM_MARKER_H

#ifdef __cplusplus
extern "C" {
#endif

/* Markers nest. The name is copied, up to 1024 bytes. It gives 0, or 1 if the name is null. */
int oxshmem_marker_push(const char* name);

/* Ends this thread's innermost marker. It gives 0, or 1 if there is none. */
int oxshmem_marker_pop(void);

#ifdef __cplusplus
}

namespace oxshmem {

/* A marker that lasts to the end of its block. */
class Marker {
 public:
  explicit Marker(const char* name) : pushed_(oxshmem_marker_push(name) == 0) {}
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;
  ~Marker() {
    if (pushed_) oxshmem_marker_pop();
  }

 private:
  bool pushed_;
};

} /* namespace oxshmem */
#endif

#endif

// Two-sided sends and receives on a stream, for buffers that are not symmetric.
// docs/messages.md has the rules. A call that gives 1 has said why on standard error.
#pragma once

#include <rocshmem/rocshmem.hpp>

#if defined(OXSHMEM_HOST_SIDE)
#include <memory>
#include <vector>

namespace oxshmem {

inline Message sending(const void* source, size_t bytes, int pe) {
  return {const_cast<void*>(source), bytes, pe, true};
}

inline Message receiving(void* dest, size_t bytes, int pe) { return {dest, bytes, pe, false}; }

// The nth send to a PE matches that PE's nth receive from this one, and holds its stream until then.
// All PEs construct one together, which is a barrier. It must outlast its queued work and graphs.
class Messenger {
 public:
  Messenger() : handle(oxshmem_create_messenger("Messenger")) {}
  Messenger(const Messenger&) = delete;
  Messenger& operator=(const Messenger&) = delete;
  ~Messenger() { oxshmem_drop_messenger("~Messenger", handle); }

  // These three give 0, or 1 and queue nothing.
  [[nodiscard]] int send(const void* source, size_t bytes, int pe, oxshmem_stream_t stream) {
    const Message message = sending(source, bytes, pe);
    return oxshmem_queue_messages("Messenger::send", handle, stream, &message, 1);
  }

  [[nodiscard]] int receive(void* dest, size_t bytes, int pe, oxshmem_stream_t stream) {
    const Message message = receiving(dest, bytes, pe);
    return oxshmem_queue_messages("Messenger::receive", handle, stream, &message, 1);
  }

  // The messages make progress together, so two PEs may both send first.
  [[nodiscard]] int group(const std::vector<Message>& messages, oxshmem_stream_t stream) {
    return oxshmem_queue_messages("Messenger::group", handle, stream, messages.data(), messages.size());
  }

  // Waits for the stream. It gives 1, on both PEs, if the ends of a message have differed in size.
  [[nodiscard]] int synchronize(oxshmem_stream_t stream) {
    return oxshmem_await_messages("Messenger::synchronize", handle, stream);
  }

 private:
  void* const handle;
};

// While it, a copy of it, a queued message or a graph holds a local buffer, that stays registered.
class Registration {
 public:
  Registration() = default;
  Registration(void* buffer, size_t bytes)
      : handle(oxshmem_create_registration("Registration", buffer, bytes), [](void* made) {
          if (made) oxshmem_drop_registration("~Registration", made);
        }) {}

  // Whether the buffer was accepted.
  explicit operator bool() const { return handle != nullptr; }

 private:
  std::shared_ptr<void> handle;
};

// How many bytes outside the heap are registered.
inline size_t registered_bytes() { return oxshmem_registered_bytes(__func__); }

}  // namespace oxshmem
#endif

// Puts, gets, atomics and their order.
#pragma once

#include "state.hpp"

namespace oxshmem::standard {

IN_CALLER void put(const char* call, shmem_ctx_t context, void* dest, const void* source,
                   size_t bytes, int pe, Completion until) {
  if (context == SHMEM_CTX_DEFAULT) return oxshmem_put_by_default(in_heap(dest), source, bytes, pe, until, call);
  oxshmem_put(call, handle_of(context), in_heap(dest), source, bytes, pe, until);
}

IN_CALLER void get(const char* call, shmem_ctx_t context, void* dest, const void* source,
                   size_t bytes, int pe, Completion until) {
  if (context == SHMEM_CTX_DEFAULT) return oxshmem_get_by_default(dest, in_heap(source), bytes, pe, until, call);
  oxshmem_get(call, handle_of(context), dest, in_heap(source), bytes, pe, until);
}

inline void put_signal(const char* call, shmem_ctx_t context, void* dest, const void* source,
                       size_t bytes, uint64_t* signal, uint64_t value, int op, int pe, Completion until) {
  oxshmem_put_signal(call, handle_of(context), in_heap(dest), source, bytes, in_heap(signal), value,
                     op, pe, until);
}

template <class T>
IN_CALLER void put_value(const char* call, shmem_ctx_t context, T* dest, T value, int pe) {
  put(call, context, dest, &value, sizeof value, pe, Completion::Blocking);
}

template <class T>
IN_CALLER T get_value(const char* call, shmem_ctx_t context, const T* source, int pe) {
  T value;
  get(call, context, &value, source, sizeof value, pe, Completion::Blocking);
  return value;
}

// Moves `blocks` runs of `count` elements. Strides are in elements, from one run's start to the next.
template <auto move>
__attribute__((noinline)) void in_blocks(const char* call, shmem_ctx_t context, void* dest,
                                         const void* source, ptrdiff_t dest_stride,
                                         ptrdiff_t source_stride, size_t count, size_t blocks,
                                         size_t element, int pe) {
  if (dest_stride == ptrdiff_t(count) && source_stride == ptrdiff_t(count)) {
    return move(call, context, dest, source, times(times(count, blocks), element), pe, Completion::Blocking);
  }
  const auto place = [=](const void* first, ptrdiff_t stride, size_t block) {
    return reinterpret_cast<void*>(uintptr_t(first) + block * size_t(stride) * element);
  };
  // Gets share one wait, which completes earlier puts too. The simulator must not count on that.
  constexpr int32_t simulator = 3;
  const bool overlaps = move == get && blocks > 1 && oxshmem_backend(call) != simulator;
  for (size_t block = 0; block < blocks; ++block) {
    move(call, context, place(dest, dest_stride, block), place(source, source_stride, block),
         times(count, element), pe, overlaps ? Completion::NonBlocking : Completion::Blocking);
  }
  if (overlaps) oxshmem_quiet(call, handle_of(context), &pe);
}

template <class T>
IN_CALLER void post(const char* call, shmem_ctx_t context, T* word, int pe, AtomicOp op, T operand) {
  oxshmem_post_atomic(call, handle_of(context), in_heap(word), sizeof(T), op, to_word(operand), pe);
}

template <class T>
IN_CALLER T fetch(const char* call, shmem_ctx_t context, const T* word, int pe, AtomicOp op,
                  T operand, T expected = {}) {
  if (context == SHMEM_CTX_DEFAULT && op != AtomicOp::CompareSwap) {
    return from_word<T>(oxshmem_fetch_atomic_by_default(in_heap(word), to_word(operand), pe, sizeof(T), op, call));
  }
  return from_word<T>(oxshmem_fetch_atomic(call, handle_of(context), in_heap(word), sizeof(T), op,
                                           to_word(operand), to_word(expected), pe));
}

template <class T>
void fetch_later(const char* call, shmem_ctx_t context, T* old, const T* word, int pe, AtomicOp op,
                 T operand, T expected = {}) {
  oxshmem_fetch_atomic_later(call, handle_of(context), old, in_heap(word), sizeof(T), op,
                             to_word(operand), to_word(expected), pe);
}

inline void fence(const char* call, shmem_ctx_t context) {
  if (context) oxshmem_fence(call, handle_of(context), nullptr);
}

inline void quiet(const char* call, shmem_ctx_t context, const int* pe = nullptr) {
  if (context) oxshmem_quiet(call, handle_of(context), pe);
}

}  // namespace oxshmem::standard

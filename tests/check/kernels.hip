// Mistakes in kernels and on streams.
#include <hip/hip_runtime.h>

#include <rocshmem/rocshmem.hpp>

#include "cases.h"

using namespace rocshmem;

static struct Heap {
  int data[256], out[256], flag;
  uint64_t signal;
} *heap;

template <class Body>
__global__ void kernel(Body body) {
  body();
}

// A case's kernel stands among its own lines.
#define KERNEL(WORKGROUPS, THREADS, STREAM) Launch{WORKGROUPS, THREADS, STREAM} * [=] __device__()

struct Launch {
  int workgroups, threads;
  hipStream_t stream;

  template <class Body>
  void operator*(Body body) const {
    kernel<<<workgroups, threads, 0, stream>>>(body);
  }
};

static hipStream_t stream() {
  hipStream_t made;
  if (hipStreamCreateWithFlags(&made, hipStreamNonBlocking) != hipSuccess) abort();
  return made;
}

static void finish() {
  if (hipDeviceSynchronize() != hipSuccess) abort();
}

CASE(a_flag_passes_its_data, 2) {
  KERNEL(1, 1, 0) {
    rocshmem_int_put(heap->data, heap->out, 64, 1 - me);  // race
    FIX(rocshmem_fence());
    rocshmem_int_p(&heap->flag, 1, 1 - me);
    rocshmem_int_wait_until(&heap->flag, ROCSHMEM_CMP_EQ, 1);
    USE(heap->data[9]);  // race
  };
}

CASE(only_one_thread_waits, 2) {
  KERNEL(1, 128, 0) {
    rocshmem_int_put_signal_wg(heap->data, heap->out, 128, &heap->signal, 1, ROCSHMEM_SIGNAL_SET, 1 - me);  // race
    if (threadIdx.x == 0) rocshmem_uint64_wait_until(&heap->signal, ROCSHMEM_CMP_EQ, 1);
    FIX(__syncthreads());
    USE(heap->data[threadIdx.x]);  // race
  };
}

CASE(a_fence_misses_other_threads_puts, 2) {
  KERNEL(1, 128, 0) {
    rocshmem_int_p(&heap->data[threadIdx.x], 1, 1 - me);  // race
    FIX(__syncthreads());
    if (threadIdx.x != 0) return;
    rocshmem_fence();
    rocshmem_int_atomic_set(&heap->flag, 1, 1 - me);
    rocshmem_int_wait_until(&heap->flag, ROCSHMEM_CMP_EQ, 1);
    USE(heap->data[100]);  // race
  };
}

CASE(a_wave_sends_what_another_writes, 2) {
  KERNEL(1, 128, 0) {
    heap->out[threadIdx.x] = 1;  // race
    const int count = fixed ? warpSize : 128;
    if (int(threadIdx.x) < warpSize) rocshmem_int_put_wave(heap->data, heap->out, count, 1 - me);  // race
  };
}

CASE(workgroups_put_to_one_place, 2) {
  KERNEL(4, 32, 0) {
    rocshmem_int_put_wg(heap->data + blockIdx.x * (31 + fixed), heap->out, 32, 1 - me);  // race
  };
}

CASE(shared_memory_is_refilled_early, 2) {
  KERNEL(2, 32, 0) {
    __shared__ int tile[32];
    for (int round = 0; round < 2; ++round) {
      tile[threadIdx.x] = round;  // race
      rocshmem_int_put_nbi_wg(heap->data + 64 * blockIdx.x + 32 * round, tile, 32, 1 - me);  // race
      FIX(if (threadIdx.x == 0) rocshmem_quiet());
      __syncthreads();
    }
    if (threadIdx.x == 0) rocshmem_quiet();
  };
}

CASE(an_nbi_get_is_read_early, 2) {
  KERNEL(1, 4, 0) {
    int value = 0;
    rocshmem_int_get_nbi(&value, heap->data, 1, 1 - me);  // race
    FIX(rocshmem_quiet());
    USE(value);  // race
    rocshmem_quiet();
  };
}

CASE(a_kernels_atomic_meets_a_load, 2) {
  KERNEL(1, 8, 0) {
    rocshmem_int_atomic_add(&heap->flag, 1, 1 - me);  // race
    FIX(rocshmem_barrier_all_wg());
    USE(heap->flag);  // race
  };
}

CASE(a_kernels_sync_is_no_barrier, 2) {
  KERNEL(1, 8, 0) {
    rocshmem_int_p(&heap->data[threadIdx.x], 1, 1 - me);  // race
    fixed ? rocshmem_barrier_all_wg() : rocshmem_sync_all_wg();
    USE(heap->data[threadIdx.x]);  // race
  };
}

CASE(a_workgroups_context_is_not_completed, 2) {
  KERNEL(1, 8, 0) {
    __shared__ rocshmem_ctx_t context;
    rocshmem_wg_ctx_create(0, &context);
    rocshmem_ctx_int_p(context, &heap->data[threadIdx.x], 1, 1 - me);  // race
    FIX(rocshmem_ctx_quiet(context));
    rocshmem_barrier_all_wg();
    USE(heap->data[threadIdx.x]);  // race
    rocshmem_wg_ctx_destroy(&context);
  };
}

CASE(the_last_workgroup_signals_for_all, 2) {
  KERNEL(3, 1, 0) {
    rocshmem_int_p(&heap->data[blockIdx.x], 1, 1 - me);  // race
    if (fixed ? atomicAdd(&heap->out[0], 1) != 2 : blockIdx.x != 2) return;
    rocshmem_fence();
    rocshmem_int_p(&heap->flag, 1, 1 - me);
    rocshmem_int_wait_until(&heap->flag, ROCSHMEM_CMP_EQ, 1);
    USE(heap->data[0]);  // race
  };
}

CASE(a_kernels_end_is_no_quiet, 2) {
  KERNEL(1, 1, 0) { rocshmem_int_p(heap->data, 1, 1 - me); };  // race
  finish();
  fixed ? rocshmem_barrier_all() : rocshmem_sync_all();
  KERNEL(1, 1, 0) { USE(heap->data[0]); };  // race
}

CASE(the_host_does_not_await_its_kernel, 2) {
  int copy;
  KERNEL(1, 1, stream()) { rocshmem_int_p(heap->data, 1, 1 - me); };  // race
  FIX(finish());
  rocshmem_barrier_all();
  (void)hipMemcpy(&copy, heap->data, sizeof copy, hipMemcpyDeviceToHost);  // race
}

CASE(two_streams_lack_an_event, 2) {
  const hipStream_t first = stream(), second = stream();
  hipEvent_t filled;
  (void)hipEventCreate(&filled);
  KERNEL(1, 8, first) { heap->out[threadIdx.x] = 1; };  // race
  (void)hipEventRecord(filled, first);
  FIX((void)hipStreamWaitEvent(second, filled, 0));
  rocshmem_putmem_on_stream(heap->data, heap->out, 32, 1 - me, second);  // race
}

CASE(a_stream_does_not_await_its_signal, 2) {
  const hipStream_t own = stream();
  rocshmem_putmem_signal_on_stream(heap->data, heap->out, 32, &heap->signal, 1, ROCSHMEM_SIGNAL_SET, 1 - me, own);  // race
  FIX(rocshmem_signal_wait_until_on_stream(&heap->signal, ROCSHMEM_CMP_EQ, 1, own));
  KERNEL(1, 8, own) { USE(heap->data[threadIdx.x]); };  // race
}

CASE(a_count_is_never_reached, 2) {
  KERNEL(2, 4, 0) {
    if (threadIdx.x == 0) rocshmem_int_atomic_inc(&heap->flag, 1 - me);
    rocshmem_int_wait_until(&heap->flag, ROCSHMEM_CMP_GE, 3 - fixed);  // hang
  };
}

CASE(a_kernels_put_passes_its_allocation, 2) {
  KERNEL(1, 1, 0) { rocshmem_putmem(&heap->signal, heap->out, 9 - fixed, 1 - me); };  // overrun
}

int main(int count, char** words) {
  fixed = count > 1 && strcmp(words[1], "fixed") == 0;
  rocshmem_init();
  me = rocshmem_my_pe();
  heap = static_cast<Heap*>(rocshmem_malloc(sizeof *heap));
  (void)hipMemset(heap, 0, sizeof *heap);
  finish();
  rocshmem_barrier_all();
  chosen();
  finish();
  rocshmem_finalize();
}

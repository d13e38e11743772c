"""Times a put with signal from Triton and from C++: oxshmem run -n 2 python triton_signal.py

One workgroup on each PE makes the same calls, with the same arguments at run time. In a "hop", the
two answer each other. In a "stream", PE 0 sends without waiting. PEs that share a GPU need MPS.
"""

import itertools
import statistics
import sys
from ctypes import c_int, c_void_p

import torch
import triton
import triton.language as tl

import rocshmem4py
from rocshmem4py.interop import torch as symmetric
from rocshmem4py.interop import triton as shmem

SIZES = (8, 256, 4 << 10, 14 << 10, 64 << 10, 1 << 20)
WARPS, SAMPLES, TARGET = (4, 16), 15, 1.1

CPP = """
#include <rocshmem/rocshmem.hpp>
using namespace rocshmem;

__device__ void await(uint64_t* signal, int count) {
  if (threadIdx.x == 0) rocshmem_signal_wait_until(signal, ROCSHMEM_CMP_GE, count);
  __syncthreads();
}

template <bool hops, int threads>
__global__ void __launch_bounds__(threads)
    send(char* inbox, const char* message, uint64_t* signal, int bytes, int rounds) {
  const int me = rocshmem_my_pe();
  for (int round = 1; round <= rounds; ++round) {
    if (hops && me == 1) await(signal, round);
    if (hops || me == 0) {
      rocshmem_putmem_signal_wg(inbox, message, bytes, signal, round, ROCSHMEM_SIGNAL_SET, 1 - me);
    }
    if (hops && me == 0) await(signal, round);
  }
  if (me == 1) await(signal, rounds);
}
"""


@shmem.requires_shmem
@triton.jit(do_not_specialize=["size", "rounds"])  # type: ignore[untyped-decorator]
def send(
    inbox: tl.tensor,
    message: tl.tensor,
    signal: tl.tensor,
    size: tl.tensor,
    rounds: tl.tensor,
    hops: tl.constexpr,
) -> None:
    me = shmem.my_pe()
    for turn in range(1, rounds + 1):
        if hops and me == 1:
            shmem.signal_wait_until(signal, shmem.CMP_GE, turn)
        if hops or me == 0:
            shmem.putmem_signal_block(inbox, message, size, signal, turn, shmem.SIGNAL_SET, 1 - me)
        if hops and me == 0:
            shmem.signal_wait_until(signal, shmem.CMP_GE, turn)
    if me == 1:
        shmem.signal_wait_until(signal, shmem.CMP_GE, rounds)


def cpp_name(hops: bool, warps: int) -> str:
    return f"send<{int(hops)}, {warps * torch.cuda.get_device_properties().warp_size}>"


def microseconds(language: str, hops: bool, warps: int, size: int) -> float:
    """The time of one call. The message is new each time, and is checked."""
    rounds, base = max(50, min(2000, (64 << 20) // size)), next(serials)
    numbers = torch.arange(size, device=inbox.device)
    message, expected = (((numbers + base + pe) % 251).to(torch.uint8) for pe in (me, 1 - me))
    signal.zero_()
    before, after = torch.Event(enable_timing=True), torch.Event(enable_timing=True)
    # It holds the stream until the host has queued the rest, so that no launch is timed.
    torch.cuda._sleep(1_000_000)  # type: ignore[no-untyped-call]
    symmetric.barrier_all()
    before.record()
    if language == "Triton":
        send[(1,)](inbox, message, signal, size, rounds, hops, num_warps=warps)
    else:
        pointers = [c_void_p(it.data_ptr()) for it in (inbox, message, signal)]
        threads = warps * torch.cuda.get_device_properties().warp_size
        module.launch(cpp_name(hops, warps), 1, threads, [*pointers, c_int(size), c_int(rounds)])
    after.record()
    after.synchronize()
    if hops or me == 1:
        assert torch.equal(inbox[:size], expected), f"{language} moved {size} bytes wrongly"
    return before.elapsed_time(after) * 1e3 / rounds / (2 if hops else 1)


rocshmem4py.rocshmem_init()
me, serials = rocshmem4py.rocshmem_my_pe(), itertools.count(step=2)
inbox = symmetric.create_tensor((max(SIZES),), torch.uint8)
signal = symmetric.create_tensor((1,), torch.int64)
if rocshmem4py.rocshmem_n_pes() != 2 or not inbox.is_cuda:
    rocshmem4py.rocshmem_finalize()
    sys.exit("triton_signal.py needs a GPU and 2 PEs")
shapes = list(itertools.product((True, False), WARPS))
module = rocshmem4py.Module(CPP, [cpp_name(*it) for it in shapes])

rows = [f"{torch.cuda.get_device_name()}\npattern  warps    bytes   C++ µs  Triton µs  ratio"]
for (hops, warps), size in itertools.product(shapes, SIZES):
    pairs = [
        [microseconds(it, hops, warps, size) for it in ("C++", "Triton")] for _ in range(SAMPLES)
    ]
    cpp, ours = (statistics.median(it) for it in zip(*pairs))
    verdict = "" if ours <= TARGET * cpp else f"  misses {TARGET}"
    pattern = "hop" if hops else "stream"
    rows.append(f"{pattern:8}{warps:6}{size:9}{cpp:9.3f}{ours:11.3f}{ours / cpp:7.2f}{verdict}")
if me == 0:
    print("\n".join(rows))
rocshmem4py.rocshmem_finalize()

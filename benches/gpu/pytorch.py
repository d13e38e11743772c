"""PyTorch's symmetric-memory reductions, behind the requests that main.cu describes.

Usage: pytorch.py RANKS STORE_FILE. The ranks are forked at the first request, after one import.
"""

import ctypes
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from itertools import pairwise
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Barrier

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric

SAMPLES, MOST_VALUES = 7, 32 << 20
KERNEL_NODE = 0
WORKS = ("one_shot", "two_shot", "two_shot_in_place", "reduce_scatter")
# The nanoseconds of a call, whether its result was right, and a note.
Reply = tuple[float, bool, str]


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("pointers", ctypes.c_void_p * 4),
    )


def fit_to_gpu(graph: torch.cuda.CUDAGraph, ranks_on_gpu: int) -> str:
    """Cuts each reduction's grid to this rank's share of the GPU, and says so if it had to.

    Block i of each rank waits for block i of the others, so all must be resident at once. PyTorch
    has no setting for this, but its kernels loop over the data with any grid.
    """
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            raise RuntimeError(f"{name} gave error {status}")

    units = torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count
    handle, count = ctypes.c_void_p(graph.raw_cuda_graph()), ctypes.c_size_t()
    call("cuGraphGetNodes", handle, None, ctypes.byref(count))
    nodes = (ctypes.c_void_p * count.value)()
    call("cuGraphGetNodes", handle, nodes, ctypes.byref(count))
    note = ""
    for node in map(ctypes.c_void_p, nodes):
        kernel, resident, kind, name = (
            KernelNode(),
            ctypes.c_int(),
            ctypes.c_int(),
            ctypes.c_char_p(),
        )
        call("cuGraphNodeGetType", node, ctypes.byref(kind))
        if kind.value != KERNEL_NODE:
            continue
        call("cuGraphKernelNodeGetParams_v2", node, ctypes.byref(kernel))
        call("cuFuncGetName", ctypes.byref(name), ctypes.c_void_p(kernel.function))
        if b"reduce" not in (name.value or b""):
            continue
        call(
            "cuOccupancyMaxActiveBlocksPerMultiprocessor",
            ctypes.byref(resident),
            ctypes.c_void_p(kernel.function),
            kernel.block[0],
            ctypes.c_size_t(kernel.shared_bytes),
        )
        share = resident.value * units // ranks_on_gpu
        if kernel.grid[0] <= share:
            break  # The graph's reductions are all alike.
        note = f"(capped from {kernel.grid[0]} to {share} blocks)"
        kernel.grid[0] = share
        call("cuGraphKernelNodeSetParams_v2", node, ctypes.byref(kernel))
    return note


class Rank:
    def __init__(self, me: int, ranks: int, store: str, barrier: Barrier):
        self.me, self.ranks, self.barrier = me, ranks, barrier
        gpus = torch.cuda.device_count()
        self.ranks_on_gpu = -(-ranks // gpus)
        device = torch.device("cuda", me % gpus)
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
        dist.init_process_group("gloo", f"file://{store}", rank=me, world_size=ranks)
        assert dist.group.WORLD
        self.group = dist.group.WORLD.group_name
        self.source = symmetric.empty(MOST_VALUES, dtype=torch.bfloat16, device=device)
        symmetric.rendezvous(self.source, self.group)
        self.dest = torch.empty(MOST_VALUES, dtype=torch.bfloat16, device=device)
        # Small integers, whose sums are exact. Each rank can work out the others' terms.
        self.sums = torch.zeros_like(self.dest)
        for rank in range(ranks):
            torch.cuda.manual_seed(rank)
            terms = torch.randint_like(self.dest, 1, 17)
            self.sums += terms
            if rank == me:
                self.terms = terms

    def drain(self) -> None:
        torch.cuda.synchronize()
        self.barrier.wait()

    def capture(self, call: Callable[[], object], calls: int) -> tuple[torch.cuda.CUDAGraph, str]:
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        graph.capture_begin(capture_error_mode="relaxed")
        for _ in range(calls):
            call()
        graph.capture_end()
        note = fit_to_gpu(graph, self.ranks_on_gpu)
        graph.instantiate()
        return graph, note

    def measure(self, work: str, size: int) -> Reply:
        count, ops, group = size // 2, torch.ops.symm_mem, self.group
        each = count // self.ranks if work == "reduce_scatter" else count
        first = self.me * each if work == "reduce_scatter" else 0
        source = self.source[:count]
        dest = source if work == "two_shot_in_place" else self.dest[:each]
        call = {
            "one_shot": lambda: ops.one_shot_all_reduce_out(source, "sum", group, dest),
            "two_shot": lambda: ops.two_shot_all_reduce_out(source, "sum", group, dest),
            "two_shot_in_place": lambda: ops.two_shot_all_reduce_(source, "sum", group),
            "reduce_scatter": lambda: ops.reduce_scatter_out(source, group, False, dest),
        }[work]

        def reset() -> None:
            dest.zero_()
            source.copy_(self.terms[:count])
            self.drain()

        # As many calls and samples as in collectives.cuh, timed as in job.cu.
        calls = 48 if size < 256 << 10 else 16
        graph, note = self.capture(call, calls)
        events = [torch.Event("cuda", enable_timing=True) for _ in range(SAMPLES + 1)]
        reset()
        for event in events:
            graph.replay()
            event.record()
        self.drain()
        times = [start.elapsed_time(end) for start, end in pairwise(events)]
        # Both two-shot forms write to their source, so it is one more call that is checked.
        if work.startswith("two_shot"):
            graph, _ = self.capture(call, 1)
            reset()
            graph.replay()
        right = torch.equal(dest, self.sums[first : first + each])
        return statistics.median(times) * 1e6 / calls, right, note


def serve(me: int, ranks: int, store: str, barrier: Barrier, pipe: Connection) -> None:
    rank = Rank(me, ranks, store, barrier)
    while True:
        work, size = pipe.recv()
        pipe.send(rank.measure(work, size) if work in WORKS else (0.0, True, ""))


def main() -> None:
    ranks, store = int(sys.argv[1]), sys.argv[2]
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(ranks)
    pipes: list[Connection] = []
    for line in sys.stdin:
        for me in range(len(pipes), ranks):
            pipe, theirs = context.Pipe()
            arguments = (me, ranks, store, barrier, theirs)
            context.Process(target=serve, args=arguments, daemon=True).start()
            theirs.close()
            pipes.append(pipe)
        work, size, *_ = line.split()
        for pipe in pipes:
            pipe.send((work, int(size)))
        times, right, notes = zip(*(pipe.recv() for pipe in pipes), strict=True)
        time = f"{max(times):.6g}" if work in (*WORKS, "start") else "unknown"
        print("result", time if all(right) else "wrong", notes[0], sep="\t", flush=True)


if __name__ == "__main__":
    main()

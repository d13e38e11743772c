"""`dist.all_reduce` of an ordinary GPU tensor beside torch's symmetric memory, as rows for compare.py.

The peer copies the tensor into torch's own symmetric memory and runs one of its kernels, and need
not copy the result back. `run` starts it.
"""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise, product

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric
from pytorch import fit_to_gpu

import rocshmem4py.interop.torch  # noqa: F401

# In rows of 7168 bf16 values.
ROWS = [1, 2, 4, 7, 16, 23, 37, 64, 128, 256, 500, 1024]
ROUNDS, SAMPLES, CALLS, EAGER_CALLS = 3, 5, 16, 200
Call = Callable[[], object]


def report(row: str, who: str, how: str, nanoseconds: float) -> None:
    dist.all_reduce(slowest := torch.tensor(nanoseconds), dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        print("row", row, who, f"{slowest.item():.6g}", how, sep="\t", flush=True)


def in_turn(first: Call, second: Call) -> Call:
    return lambda: (first(), second())


def captured(call: Call, calls: int, is_peers: bool) -> tuple[torch.cuda.CUDAGraph, str]:
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    graph.capture_begin(capture_error_mode="relaxed")
    for _ in range(calls):
        call()
    graph.capture_end()
    sharers = -(-dist.get_world_size() // torch.cuda.device_count())
    note = fit_to_gpu(graph, sharers) if is_peers else ""
    graph.instantiate()
    return graph, note


def in_a_graph(graph: torch.cuda.CUDAGraph) -> float:
    events = [torch.Event("cuda", enable_timing=True) for _ in range(SAMPLES + 1)]
    dist.barrier()
    for event in events:
        graph.replay()
        event.record()
    dist.barrier()
    return statistics.median(a.elapsed_time(b) for a, b in pairwise(events)) * 1e6 / CALLS


def on_the_host(call: Call) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(EAGER_CALLS):
        call()
    return (time.perf_counter() - start) * 1e9 / EAGER_CALLS


def measure(count: int, heap: torch.Tensor, group: str) -> None:
    me, n, ops = dist.get_rank(), dist.get_world_size(), torch.ops.symm_mem
    tensor, staged = heap.new_empty(count), heap[:count]
    out, case = torch.empty_like(tensor), f"{n} ranks/{2 * count >> 10} KiB"
    kernels: dict[str, tuple[Call, torch.Tensor]] = {
        "one-shot": (lambda: ops.one_shot_all_reduce_out(staged, "sum", group, out), out),
        "two-shot": (lambda: ops.two_shot_all_reduce_(staged, "sum", group), staged),
    }
    ways: dict[str, tuple[Call, torch.Tensor]] = {
        "": (lambda: dist.all_reduce(tensor), tensor),
        "one-shot that copies": (
            lambda: ops.one_shot_all_reduce_copy_out(staged, tensor, "sum", group, out),
            out,
        ),
    }
    copies: dict[str, Call] = {
        "memcpy": lambda: staged.copy_(tensor),
        "copy kernel": lambda: torch.mul(tensor, 1, out=staged),
    }
    for (first, copy), (second, (kernel, result)) in product(copies.items(), kernels.items()):
        ways[f"{first}, {second}"] = in_turn(copy, kernel), result

    pattern = (torch.arange(count, device=heap.device) % 13).to(heap.dtype)
    graphs = {}
    for how, (call, result) in ways.items():
        once, _ = captured(call, 1, bool(how))
        tensor.copy_(pattern + me)
        once.replay()
        if not torch.equal(result, n * pattern + sum(range(n))):
            print("row", f"gpu_all_reduce/{case}", "failed", sep="\t")
        graphs[how] = captured(call, CALLS, bool(how))
    tensor.zero_()
    for _ in range(ROUNDS):
        for how, (graph, note) in graphs.items():
            report(
                f"gpu_all_reduce/{case}", "peer" if how else "ours", how + note, in_a_graph(graph)
            )
        # Outside a graph, torch's grids cannot be cut to fit more ranks on one GPU.
        if n <= 2 * torch.cuda.device_count():
            report(f"gpu_call/{case}", "ours", "", on_the_host(lambda: dist.all_reduce(tensor)))
            report(
                f"gpu_call/{case}",
                "peer",
                "",
                on_the_host(lambda: ops.one_shot_all_reduce(staged, "sum", group)),
            )


def main() -> None:
    dist.init_process_group("oxshmem")
    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
    group = dist.new_group(backend="gloo").group_name
    heap = symmetric.empty(7168 * max(ROWS), dtype=torch.bfloat16, device=torch.device("cuda"))
    symmetric.rendezvous(heap, group)
    for rows in ROWS:
        measure(7168 * rows, heap, group)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Dispatch and combine beside DeepEP's and a bare copy, as rows for compare.py. `run` starts it."""

import importlib.util
import os
import statistics
import sys
from collections.abc import Callable
from ctypes import c_size_t, c_void_p
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.distributed as dist

import deep_ep
import rocshmem4py

HIDDEN, TOP_K, EXPERTS, MAX_TOKENS, NORMAL_SMS = 7168, 8, 128, 128, 16
LOW_LATENCY_TOKENS, NORMAL_TOKENS = [1, 5, 16, 50, 128], [4096, 1000]
ROUNDS, SAMPLES, CALLS = 3, 5, 8
# The peer gets the best of these, for the tokens that it sends at once and those that its queues hold.
CHUNKS = [(4, 256), (8, 256), (12, 256), (24, 256), (6, 32), (12, 64)]
Call = Callable[[], object]

COPY = """
__global__ __launch_bounds__(1024) void copy(uint4* to, const uint4* from, size_t count) {
  const size_t step = size_t(gridDim.x) * 1024;
  for (size_t at = blockIdx.x * 1024 + threadIdx.x; at < count; at += 8 * step) {
    uint4 held[8];
    for (int i = 0; i < 8; ++i) if (at + i * step < count) held[i] = from[at + i * step];
    for (int i = 0; i < 8; ++i) if (at + i * step < count) to[at + i * step] = held[i];
  }
}
"""


def load_peer() -> Any:
    """DeepEP's package has the same name as ours."""
    if not (folder := os.environ.get("DEEPEP")):
        return None
    sys.path.append(folder)
    spec = importlib.util.spec_from_file_location("peer", f"{folder}/deep_ep/__init__.py")
    assert spec and spec.loader
    sys.modules["peer"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def bare_copy(module: rocshmem4py.Module, nbytes: int, sms: int) -> Call:
    to, source = (torch.randint(99, (nbytes,), dtype=torch.uint8, device="cuda") for _ in range(2))

    def copy() -> None:
        args = c_void_p(to.data_ptr()), c_void_p(source.data_ptr()), c_size_t(nbytes // 16)
        module.launch("copy", sms, 1024, args, torch.cuda.current_stream().cuda_stream)

    return copy


def in_a_graph(*calls: Call) -> Call:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="relaxed"):
        for call in calls * CALLS:
            call()
    # The calls hold the tensors that the graph uses.
    return partial(lambda _: graph.replay(), calls)


def measure(row: str, ways: dict[tuple[str, str], Call], calls: int = 1) -> None:
    """Each way is named by whose it is and how it works. A time is that of the slowest rank."""
    for (who, how), call in [*ways.items()] * ROUNDS:
        events = [torch.Event("cuda", enable_timing=True) for _ in range(SAMPLES + 1)]
        dist.barrier()
        for event in events:
            call()
            event.record()
        torch.cuda.synchronize()
        time = statistics.median(a.elapsed_time(b) for a, b in pairwise(events)) * 1e6 / calls
        dist.all_reduce(slowest := torch.tensor(time), dist.ReduceOp.MAX)
        if dist.get_rank() == 0:
            print("row", row, who, f"{slowest.item():.6g}", how, sep="\t", flush=True)


def require(row: str, is_right: bool) -> None:
    if not is_right:
        print("row", row, "failed", sep="\t", flush=True)


def is_close(actual: torch.Tensor, expected: torch.Tensor, share: float = 0.01) -> bool:
    return bool((actual.float() - expected).norm() <= share * expected.norm())


def batch(tokens: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    weights, choices = torch.rand(tokens, EXPERTS, device="cuda").topk(TOP_K)
    return torch.randn(tokens, HIDDEN, device="cuda").bfloat16(), choices, weights


def sorted_rows(received: Any) -> list[torch.Tensor]:
    """The bytes of a low-latency dispatch's rows, in the order of expert, rank and token."""
    recv_x, _, (tokens, ranges, *_), *_ = received
    order = []
    for expert, by_rank in enumerate(ranges.tolist()):
        for start, count in (divmod(it, 1 << 32) for it in by_rank):
            rows = tokens[expert, start : start + count].argsort()
            order.append(expert * tokens.shape[1] + start + rows)
    parts = recv_x if isinstance(recv_x, tuple) else (recv_x,)
    return [it.contiguous().view(torch.uint8).flatten(0, 1)[torch.cat(order)] for it in parts]


def low_latency(buffers: dict[str, Any], module: Any, sms: int, tokens: int, fp8: bool) -> None:
    row = f"round/{dist.get_world_size()} ranks/{tokens} {'FP8' if fp8 else 'bf16'}"
    x, choices, weights = batch(tokens)
    arguments = x, choices, MAX_TOKENS, EXPERTS

    for scales in [{}, {"round_scale": True}, {"round_scale": True, "use_ue8m0": True}][
        : 3 * fp8 or 1
    ]:
        rows = [
            sorted_rows(it.low_latency_dispatch(*arguments, use_fp8=fp8, **scales))
            for it in buffers.values()
        ]
        require(row, all(map(torch.equal, rows[0], rows[-1])))

    def round_of(buffer: Any, has_hooks: bool) -> Call:
        answers, _, handle, *_ = buffer.low_latency_dispatch(*arguments, use_fp8=False)
        out = buffer.low_latency_combine(answers, choices, weights, handle)[0]
        require(row, is_close(out, x * weights.sum(1, keepdim=True)))

        def both() -> None:
            _, _, handle, _, hook = buffer.low_latency_dispatch(
                *arguments, use_fp8=fp8, return_recv_hook=has_hooks
            )
            has_hooks and hook()
            *_, hook = buffer.low_latency_combine(
                answers, choices, weights, handle, return_recv_hook=has_hooks, out=out
            )
            has_hooks and hook()

        return in_a_graph(both)

    ways = {
        (who, "with hooks" * has_hooks): round_of(buffer, has_hooks)
        for who, buffer in buffers.items()
        for has_hooks in (False, True)
    }
    copies = (bare_copy(module, tokens * TOP_K * HIDDEN * it, sms) for it in (2 - fp8, 2))
    measure(row, ways | {("limit", ""): in_a_graph(*copies)}, CALLS)


def normal(
    buffers: dict[str, Any], configs: dict[tuple[str, str], Any], module: Any, tokens: int
) -> None:
    x, choices, weights = batch(tokens)
    case = f"{dist.get_world_size()} ranks/{tokens}"
    pair = x.to(torch.float8_e4m3fn), torch.rand(tokens, HIDDEN // 128, device="cuda")
    rows: dict[str, dict[tuple[str, str], Call]] = {}
    results = []

    def add(way: tuple[str, str], buffer: Any, config: Any) -> None:
        per_rank, _, per_expert, is_in_rank, _ = buffer.get_dispatch_layout(choices, EXPERTS)

        def dispatch(tokens: Any) -> Any:
            layout = per_rank, None, is_in_rank, per_expert
            return buffer.dispatch(tokens, None, *layout, choices, weights, config=config)

        recv_x, recv_idx, recv_weights, counts, handle, _ = dispatch(x)
        results.append((recv_x, recv_idx, recv_weights, torch.tensor(counts)))
        require(f"dispatch/{case} bf16", all(map(torch.equal, results[0], results[-1])))
        out = buffer.combine(recv_x, handle, config=config)[0]
        require(f"combine/{case}", is_close(out, x.float() * is_in_rank.sum(1, keepdim=True)))
        del results[1:]
        answers = results[0][0]
        calls: dict[str, Call] = {
            f"dispatch/{case} bf16": lambda: dispatch(x),
            f"dispatch/{case} FP8": lambda: dispatch(pair),
            f"dispatch/{case} bf16 by a handle": lambda: buffer.dispatch(x, handle, config=config),
            f"combine/{case}": lambda: buffer.combine(answers, handle, config=config),
        }
        for row, call in calls.items():
            rows.setdefault(row, {})[way] = call

    for way, config in configs.items():
        add(way, buffers[way[0]], config)
    for row, ways in rows.items():
        copy = bare_copy(module, results[0][0].nbytes // (1 + ("FP8" in row)), NORMAL_SMS)
        measure(row, ways | {("limit", ""): copy})


def main() -> None:
    rocshmem4py.init_with_torch(backend="gloo")
    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
    torch.manual_seed(dist.get_rank())
    ranks, peer = dist.get_world_size(), load_peer()
    sms = 128 // -(-ranks // torch.cuda.device_count())
    configs = {("ours", ""): deep_ep.Config(NORMAL_SMS)}
    buffers = {}
    for who, library in {"ours": deep_ep, "peer": peer}.items():
        if library is None:
            continue
        if who == "peer":
            configs |= {
                (who, f"chunks of {a} in {b}"): library.Config(NORMAL_SMS, a, b, 6, 128)
                for a, b in CHUNKS
            }
        nvl = library.Config(NORMAL_SMS, 6, 256, 6, 128).get_nvl_buffer_size_hint(2 * HIDDEN, ranks)
        rdma = library.Buffer.get_low_latency_rdma_size_hint(MAX_TOKENS, HIDDEN, ranks, EXPERTS)
        buffers[who] = library.Buffer(
            dist.group.WORLD, nvl, rdma, True, EXPERTS // ranks, explicitly_destroy=True
        )
    buffers["ours"].num_low_latency_sms = sms
    module = rocshmem4py.Module(COPY, ["copy"])
    for tokens in LOW_LATENCY_TOKENS:
        for fp8 in False, True:
            low_latency(buffers, module, sms, tokens, fp8)
    for tokens in NORMAL_TOKENS:
        normal(buffers, configs, module, tokens)
    for buffer in buffers.values():
        buffer.destroy()
    rocshmem4py.finalize_with_torch()


if __name__ == "__main__":
    main()

"""A tensor-parallel transformer block: oxshmem run -n 2 python tensor_parallel.py

Each PE has some of the attention heads and some of the MLP's columns, so attention and the MLP each
end in an all-reduce. One Triton kernel makes it, adds the residual, and applies the next RMSNorm.
The result is checked against the whole block on one rank. With a GPU it is also timed.
"""

import argparse
import dataclasses
import statistics
from collections.abc import Callable

import torch
import torch.distributed as dist
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from rocshmem4py.interop import torch as symmetric
from rocshmem4py.interop import triton as shmem

EPSILON = 1e-5
# Programs wait for their peers', so all must fit on the GPU at once, even if PEs share it.
PROGRAMS = 32

# Takes this PE's part of a sum, the residual and the norm's weight. Gives the normalised sum of
# all parts and the residual, and that sum itself, which is the next residual.
AddAndNorm = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


@shmem.requires_shmem
@triton.jit  # type: ignore[untyped-decorator]
def all_reduce_add_norm(
    normed: tl.tensor,
    summed: tl.tensor,
    part: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    inbox: tl.tensor,
    arrived: tl.tensor,
    calls: tl.tensor,
    tokens: tl.tensor,
    capacity: tl.constexpr,
    hidden: tl.constexpr,
    n_pes: tl.constexpr,
    programs: tl.constexpr,
    block: tl.constexpr,
    epsilon: tl.constexpr,
) -> None:
    """Program p sends rows p, p + programs, ... to every peer, and finishes those rows."""
    program, me = tl.program_id(0), shmem.my_pe()
    # The count of calls is on the device, so that a graph's replay advances it. Calls alternate
    # between two banks. A peer that is two calls ahead has had this program's signal of the call
    # between, so this program has finished with the bank that the peer fills.
    call = tl.load(calls + program)
    bank = inbox + call % 2 * n_pes * capacity * hidden
    signal = arrived + call % 2 * programs + program

    for step in range(1, n_pes):
        for row in range(program, tokens, programs):
            there = bank + (me * capacity + row) * hidden
            shmem.put(there, part + row * hidden, hidden, (me + step) % n_pes)
    shmem.fence()
    for step in range(1, n_pes):
        shmem.signal_op(signal, 1, shmem.SIGNAL_ADD, (me + step) % n_pes)

    column = tl.arange(0, block)
    inside = column < hidden
    gain = tl.load(weight + column, mask=inside).to(tl.float32)
    shmem.signal_wait_until(signal, shmem.CMP_GE, (call // 2 + 1) * (n_pes - 1))
    for row in range(program, tokens, programs):
        at = row * hidden + column
        total = tl.load(residual + at, mask=inside, other=0).to(tl.float32)
        # Every PE adds in the same order, and so gets the same bits.
        for pe in tl.static_range(n_pes):
            its = part if pe == me else bank + pe * capacity * hidden
            total += tl.load(its + at, mask=inside, other=0).to(tl.float32)
        tl.store(summed + at, total, mask=inside)
        scale = tl.rsqrt(tl.sum(total * total) / hidden + epsilon)
        tl.store(normed + at, total * scale * gain, mask=inside)
    tl.store(calls + program, call + 1)


class Fused:
    """All PEs make it together, and then call it in the same order, with equal shapes."""

    def __init__(self, capacity: int, hidden: int, dtype: torch.dtype) -> None:
        n_pes = dist.get_world_size()
        self.inbox = symmetric.create_tensor((2, n_pes, capacity, hidden), dtype)
        self.arrived = symmetric.create_tensor((2, PROGRAMS), torch.int64).zero_()
        self.calls = torch.zeros(PROGRAMS, dtype=torch.int64, device=self.inbox.device)
        symmetric.barrier_all()

    def __call__(self, part: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        _, n_pes, capacity, hidden = self.inbox.shape
        tokens, block = len(part), triton.next_power_of_2(hidden)
        if tokens > capacity or part.shape[1:] != (hidden,):
            raise ValueError(f"part is {tuple(part.shape)}: give at most {capacity} × {hidden}")
        part, residual = part.contiguous(), residual.contiguous()
        normed, summed = torch.empty_like(part), torch.empty_like(part)
        all_reduce_add_norm[(min(tokens, PROGRAMS),)](
            *(normed, summed, part, residual, weight, self.inbox, self.arrived, self.calls),
            *(tokens, capacity, hidden, n_pes, PROGRAMS, block, EPSILON),
            num_warps=max(1, min(16, block // 256)),
        )
        return normed, summed


def add_and_norm(whole: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    summed = whole + residual
    return functional.rms_norm(summed, weight.shape, weight, EPSILON), summed


def unfused(part: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    dist.all_reduce(part)
    return add_and_norm(part, residual, weight)


@dataclasses.dataclass
class Block:
    """Causal attention and a gated MLP. Its input is normalised, and so is its output."""

    qkv: Tensor  # heads × 3 × head size × hidden
    out: Tensor  # heads × head size × hidden
    gate_up: Tensor  # columns × 2 × hidden
    down: Tensor  # columns × hidden
    gains: Tensor  # 2 × hidden

    @staticmethod
    def random(hidden: int, heads: int, columns: int, like: Tensor) -> "Block":
        def weights(*shape: int, inputs: int = hidden) -> Tensor:
            return like.new_empty(*shape, hidden).normal_(std=inputs**-0.5)

        attention = weights(heads, 3, hidden // heads), weights(heads, hidden // heads)
        mlp = weights(columns, 2), weights(columns, inputs=columns)
        return Block(*attention, *mlp, gains=1 + weights(2, inputs=100))

    def shard(self, me: int, n_pes: int) -> "Block":
        """The first product of each pair is split by its outputs, and the second by its inputs."""
        split = self.qkv, self.out, self.gate_up, self.down
        qkv, out, gate_up, down = (it.tensor_split(n_pes)[me] for it in split)
        return Block(qkv, out, gate_up, down, self.gains)

    def to(self, dtype: torch.dtype) -> "Block":
        return Block(**{name: it.to(dtype) for name, it in vars(self).items()})

    def __call__(self, x: Tensor, residual: Tensor, finish: AddAndNorm) -> tuple[Tensor, Tensor]:
        projected = (x @ self.qkv.flatten(0, 2).T).view(len(x), *self.qkv.shape[:3])
        q, k, v = projected.permute(2, 1, 0, 3).unsqueeze(1)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)[0]
        part = attended.transpose(0, 1).flatten(1) @ self.out.flatten(0, 1)
        x, residual = finish(part, residual, self.gains[0])

        gate, up = (x @ self.gate_up.flatten(0, 1).T).view(len(x), -1, 2).unbind(2)
        return finish((functional.silu(gate) * up) @ self.down, residual, self.gains[1])


def error(found: tuple[Tensor, Tensor], exact: tuple[Tensor, Tensor]) -> float:
    """The largest error in either result, as a share of that result's largest value."""
    return float(
        torch.stack([(a - b).abs().max() / b.abs().max() for a, b in zip(found, exact)]).max()
    )


def compare_times(
    title: str,
    work: Callable[[AddAndNorm], tuple[Tensor, Tensor]],
    ways: dict[str, AddAndNorm],
) -> None:
    """Replays a graph of each way in turn, and prints the medians."""
    repeats, graphs = 20, {}
    for name, finish in ways.items():
        expected, graph = work(finish), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = [work(finish) for _ in range(repeats)]
        graphs[name] = graph, results, expected
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(21):
        for name, (graph, results, expected) in graphs.items():
            results[-1][0].zero_()
            before, after = torch.Event(enable_timing=True), torch.Event(enable_timing=True)
            symmetric.barrier_all()
            before.record()
            graph.replay()
            after.record()
            after.synchronize()
            times[name].append(before.elapsed_time(after) * 1e3 / repeats)
            assert all(error(it, expected) < 0.01 for it in results), f"{name} is wrong in a graph"
    if dist.get_rank() == 0:
        medians = (f"{name} {statistics.median(it):.1f} µs" for name, it in times.items())
        print(f"{title}: {', '.join(medians)}")


def main() -> None:
    dist.init_process_group("oxshmem")
    me, n_pes = dist.get_rank(), dist.get_world_size()
    device = symmetric.create_tensor((), torch.int8).device
    on_gpu = device.type != "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=16 if on_gpu else 3)
    parser.add_argument("--hidden", type=int, default=4096 if on_gpu else 96)
    parser.add_argument("--heads", type=int, default=32 if on_gpu else 8)
    parser.add_argument("--no-timing", action="store_true")
    options = parser.parse_args()
    tokens, hidden, heads = options.tokens, options.hidden, options.heads
    if tokens < 1 or heads < n_pes or hidden % heads:
        parser.error(
            f"give a token, a head for each of {n_pes} PEs, and heads that divide --hidden"
        )

    # Triton's interpreter does not round to bfloat16 as a GPU does.
    dtype, tolerance = (torch.bfloat16, 0.02) if on_gpu else (torch.float32, 1e-5)
    torch.manual_seed(0)  # All PEs draw the same weights and inputs.
    like = torch.empty(0, dtype=dtype, device=device)
    whole = Block.random(hidden, heads, hidden * 7 // 2, like)
    mine, exact = whole.shard(me, n_pes), whole.to(torch.float32)
    ways: dict[str, AddAndNorm] = {"fused": Fused(tokens, hidden, dtype), "unfused": unfused}

    worst = 0.0
    for count in (tokens, 1, tokens):
        residual = like.new_empty(count, hidden).normal_()
        x = functional.rms_norm(residual, (hidden,))
        one_rank = exact(x.float(), residual.float(), add_and_norm)
        for name, finish in ways.items():
            found = error(mine(x, residual, finish), one_rank)
            assert found < tolerance, f"{name} differs from one rank by {found:.1e} on PE {me}"
            worst = max(worst, found)
    print(f"PE {me} agrees with one rank to {worst:.0e}")

    if on_gpu and not options.no_timing:
        # The unfused form sums in place, which leaves zeros as they are.
        zeros, gain = torch.zeros_like(x), mine.gains[0]
        compare_times("all-reduce, add and norm", lambda it: it(zeros, residual, gain), ways)
        compare_times("block", lambda it: mine(x, residual, it), ways)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Seeded batches, which every rank can work out, and what plain PyTorch makes of them."""

import os
import random
from dataclasses import dataclass

import torch
import torch.distributed as dist

import _rocshmem4py

ON_GPU = _rocshmem4py._device_kind() != "cpu"
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
SEEDS = range(int(os.environ.get("TEST_SEEDS", "8")))
FP8 = torch.float8_e4m3fn


def here(tensor):
    return tensor.to(DEVICE)


def same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    actual, expected = (
        it.cpu().flatten().clone(memory_format=torch.contiguous_format) for it in (actual, expected)
    )
    assert torch.equal(actual.view(torch.uint8), expected.view(torch.uint8)), (actual, expected)


def close(actual, expected):
    """Sums are rounded to bf16 on their way, so they may differ in the last bits."""
    assert actual.dtype == torch.bfloat16
    torch.testing.assert_close(actual.cpu().float(), expected.float(), rtol=2e-2, atol=6e-2)


@dataclass
class Batch:
    """All ranks' tokens, choices and weights."""

    x: list
    topk_idx: list
    weights: list
    experts: int
    max_tokens: int

    def __post_init__(self):
        self.ranks, self.me = len(self.x), dist.get_rank() if dist.is_initialized() else 0
        self.local = -(-self.experts // self.ranks)
        self.hidden, self.top_k = self.x[0].shape[1], self.topk_idx[0].shape[1]

    def mine(self):
        return tuple(here(it[self.me]) for it in (self.x, self.topk_idx, self.weights))

    def own_experts(self):
        return range(self.me * self.local, (self.me + 1) * self.local)

    def tokens_of(self, experts):
        """For each rank, its tokens that choose any of `experts`."""
        wanted = torch.tensor(list(experts))
        return [torch.isin(it, wanted).any(1).nonzero()[:, 0] for it in self.topk_idx]

    def gather(self, tensors, experts):
        return torch.cat([it[tokens] for it, tokens in zip(tensors, self.tokens_of(experts))])

    def layer(self, without=()):
        """This rank's tokens after the layer, in which expert e scales them by `factor(e)`."""
        choices, weights = self.topk_idx[self.me], self.weights[self.me]
        is_used = (choices >= 0) & ~torch.isin(choices // self.local, torch.tensor(list(without)))
        return self.x[self.me].float() * (factor(choices) * weights * is_used).sum(1, keepdim=True)


def factor(expert):
    return 2.0 ** (expert % 3 - 1)


def batch(tokens, hidden=64, top_k=3, experts=None, seed=0, route="distinct", ranks=None):
    """`tokens` is a count for all ranks, or a list."""
    ranks = ranks or dist.get_world_size()
    counts = [tokens] * ranks if isinstance(tokens, int) else tokens
    experts, generator = experts or 4 * ranks, torch.Generator().manual_seed(seed)

    def choose(count):
        if route == "one expert":
            return torch.full((count, top_k), experts - 1)
        if route == "repeats":
            return torch.randint(-1, experts, (count, top_k), generator=generator)
        chosen = torch.rand(count, experts, generator=generator).topk(top_k).indices
        share = {"distinct": 0, "sparse": 0.6, "nowhere": 1}[route]
        return chosen.masked_fill(torch.rand(count, top_k, generator=generator) < share, -1)

    return Batch(
        [torch.randn(it, hidden, generator=generator).bfloat16() for it in counts],
        [choose(it) for it in counts],
        [torch.rand(it, top_k, generator=generator) / top_k for it in counts],
        experts,
        max(1, *counts),
    )


def random_batch(seed, most_tokens=70):
    draw, ranks = random.Random(seed), dist.get_world_size()
    experts = draw.choice([draw.randint(1, 9), ranks * draw.randint(1, 5), draw.randint(60, 80)])
    sizes = [0, 1, draw.randint(2, most_tokens), most_tokens]
    routes = ["distinct", "sparse", "repeats", "distinct", "one expert", "sparse", "nowhere"]
    return batch(
        [draw.choice(sizes[2 * (rank == seed % ranks) :]) for rank in range(ranks)],
        draw.choice([draw.randint(1, 300), 8 * draw.randint(1, 40), 128 * draw.randint(1, 6)]),
        min(experts, draw.choice([1, 2, 6, 8, 11, 35])),
        experts,
        seed,
        routes[seed % len(routes)],
    )


def to_fp8(x, round_scale=False):
    """The values, and a scale for each 128."""
    hidden = x.shape[1]
    groups = torch.nn.functional.pad(x.float(), (0, -hidden % 128)).unflatten(1, (-1, 128))
    widest = groups.abs().amax(2, keepdim=True).clamp(min=1e-4)
    scales, factors = widest * (1 / 448), torch.tensor(448.0) / widest
    if round_scale:
        scales = torch.exp2(scales.double().log2().ceil()).float()
        factors = 1 / scales
    values = (groups * factors).clamp(-448, 448).to(FP8).flatten(1)[:, :hidden]
    return values.contiguous(), scales[:, :, 0]


def from_fp8(values, scales):
    wide = scales.repeat_interleave(128, -1)[..., : values.shape[-1]]
    return (values.float() * wide).bfloat16()


def to_ue8m0(scales):
    exponents = (scales.contiguous().view(torch.int32) >> 23).to(torch.uint8)
    padded = torch.nn.functional.pad(exponents, (0, -scales.shape[1] % 4))
    return padded.flatten().view(torch.int32).view(len(scales), padded.shape[1] // 4)


def run_batched_experts(it, recv_x, recv_count):
    """The experts' answers for the low-latency mode. The unused rows are NaN."""
    answers = torch.full(recv_x.shape, torch.nan, dtype=torch.bfloat16, device=DEVICE)
    for local, (expert, count) in enumerate(zip(it.own_experts(), recv_count.tolist())):
        answers[local, :count] = recv_x[local, :count] * factor(expert)
    return answers


def run_experts(it, recv_x, recv_idx, recv_weights):
    """The sum of the local experts' weighted answers, for the normal mode."""
    factors = factor(recv_idx + it.me * it.local) * recv_weights * (recv_idx >= 0)
    return (recv_x.float() * factors.sum(1, keepdim=True)).bfloat16()


def low_latency_layer(buffer, it):
    x, topk_idx, weights = it.mine()
    recv_x, count, handle, *_ = buffer.low_latency_dispatch(
        x, topk_idx, it.max_tokens, it.experts, use_fp8=False
    )
    return buffer.low_latency_combine(
        run_batched_experts(it, recv_x, count), topk_idx, weights, handle
    )[0]


def dispatch(buffer, it, x=None, **options):
    own, topk_idx, weights = it.mine()
    layout = buffer.get_dispatch_layout(topk_idx, it.experts)
    return buffer.dispatch(
        own if x is None else x,
        None,
        layout[0],
        layout[1],
        layout[3],
        layout[2],
        topk_idx,
        weights,
        **options,
    )


def normal_layer(buffer, it):
    *received, _, handle, _ = dispatch(buffer, it)
    return buffer.combine(run_experts(it, *received), handle)[0]

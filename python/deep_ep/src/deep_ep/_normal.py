"""The normal mode's steps on tensors, which `Buffer` and `ElasticBuffer` share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

import _rocshmem4py as native

from ._arguments import address, number, topk_idx_t
from ._channel import Call, Channel

Tokens = torch.Tensor | tuple[torch.Tensor, torch.Tensor]
Bias = torch.Tensor | tuple[torch.Tensor | None, ...] | None

# A column of scales starts at a multiple of 16 bytes, as TMA needs.
_SCALE_ALIGNMENT = 4


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def unpack(call: Call, x: Any, tokens: int | None = None) -> tuple[torch.Tensor, Any]:
    """The values of `x`, and its scales or None."""
    if not isinstance(x, tuple):
        kinds = torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e4m3fnuz
        return call.input("x", x, (*kinds, torch.int8, torch.uint8), (tokens, None)), None
    if len(x) != 2:
        raise ValueError(f"x is a tuple of {len(x)}: give a tensor, or a pair of values and scales")
    values, _ = unpack(call, x[0], tokens)
    sizes = (len(values),) if getattr(x[1], "ndim", 2) == 1 else (len(values), None)
    return values, call.input("x's scales", x[1], (torch.float32, torch.int32), sizes, dense=False)


@dataclass(eq=False)
class Routing:
    """Where one batch's tokens go. It lasts for any number of dispatches and combines."""

    channel: Channel
    tokens: int
    max_tokens: int
    top_k: int
    experts: int
    alignment: int
    expands: bool
    plan: torch.Tensor
    # The ranks' running total, the experts' counts, and the experts' running total.
    counts: torch.Tensor
    # How many tokens the outputs have room for, and how many rows.
    received: int = 0
    rows: int = 0
    # The experts' counts, if the host has waited for them.
    waited_counts: list[int] = field(default_factory=list)
    sources: torch.Tensor | None = None
    # What the native calls take of the above.
    _fixed: dict[str, object] = field(init=False)

    def __post_init__(self) -> None:
        first, local = self.counts.data_ptr(), self.channel.local_experts(self.experts)
        self._fixed = {
            "alignment": self.alignment,
            "expands": self.expands,
            "plan": self.plan.data_ptr(),
            "rank_ends": first,
            "expert_counts": first + 4 * self.channel.size,
            "expert_ends": first + 4 * (self.channel.size + local),
        }

    def arguments(self, call: Call, hidden: int, sms: int) -> dict[str, object]:
        if call.channel is not self.channel:
            raise ValueError("handle is another buffer's: pass one of this buffer's dispatches")
        call.uses(self.plan, self.counts, self.sources)
        shape = self.tokens, self.max_tokens, hidden, self.top_k, self.experts
        return {"shape": shape, "workgroups": self.channel.workgroups(sms), **self._fixed}

    def aligned_counts(self) -> list[int]:
        return [round_up(it, self.alignment) for it in self.waited_counts]


def route(
    call: Call,
    x: torch.Tensor,
    topk_idx: torch.Tensor | None,
    experts: int,
    alignment: int,
    sms: int,
    waits: bool,
    max_tokens: int = 0,
    expands: bool = False,
    **tensors: torch.Tensor | None,
) -> Routing:
    """If it `waits`, the outputs get the size of what will come. `tensors` are the optional ones."""
    channel, (tokens, hidden) = call.channel, x.shape
    call.optional("topk_idx", topk_idx, topk_idx_t, (tokens, None))
    top_k = 0 if topk_idx is None else topk_idx.shape[1]
    sizes = tokens, max_tokens, top_k, experts, number("expert_alignment", alignment, 1)
    nbytes = native._moe_plan_bytes(
        (tokens, max_tokens, hidden, top_k, experts), channel.size, expands
    )
    counts = call.output(torch.int32, channel.size + 2 * channel.local_experts(experts))
    routing = Routing(channel, *sizes, expands, call.output(torch.uint8, nbytes), counts)
    addresses = {name: address(it) for name, it in (tensors | {"topk_idx": topk_idx}).items()}
    arguments = routing.arguments(call, hidden, sms) | addresses
    if waits:
        routing.received, routing.waited_counts = call.native.route_and_wait(call.stream, arguments)
        routing.rows = sum(routing.aligned_counts()) if expands else routing.received
    else:
        call.native.route(call.stream, arguments)
    return routing


def dispatch(
    call: Call,
    routing: Routing,
    x: tuple[torch.Tensor, torch.Tensor | None],
    topk_idx: torch.Tensor | None,
    topk_weights: torch.Tensor | None,
    sms: int,
    zeroes_padding: bool = False,
    has_scale_columns: bool = False,
) -> tuple[Tokens, torch.Tensor | None, torch.Tensor | None]:
    """Returns the tokens, their choices and their weights."""
    (values, scales), rows, top_k = x, routing.rows, routing.top_k
    hidden, recv_idx, recv_weights = values.shape[1], None, None
    recv_x = call.output(values.dtype, rows, hidden)
    received: Tokens = recv_x
    arguments = {
        "routing": routing.arguments(call, hidden, sms) | {"topk_idx": address(topk_idx)},
        "value_bytes": values.itemsize,
        "max_received": routing.received,
        "max_rows": rows,
        "zeroes_padding": zeroes_padding,
        "x": values.data_ptr(),
        "recv_x": recv_x.data_ptr(),
    }
    if scales is not None:
        matrix = scales if scales.ndim == 2 else scales[:, None]
        words = matrix.shape[1]
        if has_scale_columns:
            recv_scales = call.output(scales.dtype, words, round_up(rows, _SCALE_ALIGNMENT)).T[
                :rows
            ]
        else:
            recv_scales = call.output(scales.dtype, rows, words)
        received = recv_x, recv_scales if scales.ndim == 2 else recv_scales[:, 0]
        arguments |= {
            "scale_words": words,
            "scales": scales.data_ptr(),
            "scale_strides": matrix.stride(),
            "recv_scales": recv_scales.data_ptr(),
            "recv_scale_strides": recv_scales.stride(),
        }
    if topk_idx is not None and not routing.expands:
        recv_idx = call.output(topk_idx_t, rows, top_k)
    if topk_weights is not None:
        recv_weights = call.output(torch.float32, rows, *(() if routing.expands else (top_k,)))
    sources = None
    if routing.sources is None:
        sources = routing.sources = call.output(torch.int32, routing.received, 2 + top_k)
    arguments |= {
        "has_choices": topk_idx is not None,
        "has_weights": topk_weights is not None,
        "topk_weights": address(topk_weights),
        "recv_topk_idx": address(recv_idx),
        "recv_topk_weights": address(recv_weights),
        "sources": address(sources),
    }
    call.native.dispatch(call.stream, arguments)
    return received, recv_idx, recv_weights


def combine(
    call: Call,
    routing: Routing,
    x: torch.Tensor,
    topk_weights: torch.Tensor | None,
    bias: Bias,
    sms: int,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Returns the sums of the rows, and those of their weights."""
    rows, hidden = call.input("x", x, torch.bfloat16, (None, None)).shape
    sizes = (rows,) if routing.expands else (rows, routing.top_k)
    call.optional("topk_weights", topk_weights, torch.float32, sizes)
    biases = list(bias) if isinstance(bias, tuple | list) else [bias]
    if len(biases) > 2:
        raise ValueError(f"bias has {len(biases)} tensors: give up to 2")
    for it in biases:
        call.optional("bias", it, torch.bfloat16, (routing.tokens, hidden))
    out, out_weights = call.output(torch.bfloat16, routing.tokens, hidden), None
    if topk_weights is not None:
        out_weights = call.output(torch.float32, routing.tokens, routing.top_k)
    arguments = {
        "routing": routing.arguments(call, hidden, sms),
        "rows": rows,
        "has_weights": topk_weights is not None,
        "x": x.data_ptr(),
        "topk_weights": address(topk_weights),
        "sources": address(routing.sources),
        "biases": [*map(address, biases), 0, 0][:2],
        "out": out.data_ptr(),
        "out_weights": address(out_weights),
    }
    call.native.combine(call.stream, arguments)
    return out, out_weights

"""The low-latency mode of a `Buffer`, in which the host never waits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

import _rocshmem4py as native

from ._arguments import Error, address, number, topk_idx_t
from ._channel import Call, Channel
from ._events import EventOverlap

# Each row's token, each rank's rows of each expert, the most tokens, the hidden size and the experts.
Handle = tuple[torch.Tensor, torch.Tensor, int, int, int]
Hook = Callable[[], None] | None

_MAX_TOKENS = "num_max_dispatch_tokens_per_rank"
_SCALE_GROUP = 128


class LowLatency:
    low_latency_mode: bool
    # The most compute units that a low-latency call uses, or 0 for all.
    num_low_latency_sms: int = 0
    _channel: Channel

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int,
        hidden: int,
        num_ranks: int,
        num_experts: int,
        num_topk: int = 64,
    ) -> int:
        """The `num_rdma_bytes` for such calls, with up to `num_topk` choices for each token."""
        experts = number("num_experts", num_experts)
        sizes = number(_MAX_TOKENS, num_max_dispatch_tokens_per_rank), number("hidden", hidden)
        shape = 0, *sizes, min(number("num_topk", num_topk), max(experts, 16)), experts
        try:
            return native._moe_low_latency_bytes(shape, number("num_ranks", num_ranks))
        except native._MoeError as error:
            raise Error(f"get_low_latency_rdma_size_hint: {error}") from None

    def low_latency_dispatch(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: torch.Tensor | None = None,
        dispatch_wait_recv_cost_stats: torch.Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
    ) -> tuple[Any, torch.Tensor, Handle, EventOverlap, Hook]:
        """Send each token to its experts. Returns recv_x, recv_count, a handle, an event and a hook."""
        channel, ranks = self._channel, self._channel.size
        with Call(channel, "low_latency_dispatch", (), async_finish, is_brief=True) as call:
            self._require_mode(async_finish, return_recv_hook)
            if use_fp8 and use_ue8m0 and not round_scale:
                raise ValueError("use_ue8m0 needs round_scale: give both")
            tokens, hidden = call.input("x", x, torch.bfloat16, (None, None)).shape
            top_k = call.input("topk_idx", topk_idx, topk_idx_t, (tokens, None)).shape[1]
            most = number(_MAX_TOKENS, num_max_dispatch_tokens_per_rank)
            experts = number("num_experts", num_experts)
            shape = tokens, most, hidden, top_k, experts
            words = -(-native._moe_handle_bytes(shape, ranks) // 8)
            local, rows = channel.local_experts(experts), ranks * most
            name = "cumulative_local_expert_recv_stats"
            counts = call.optional(name, cumulative_local_expert_recv_stats, torch.int32, (local,))
            costs = _costs(call, "dispatch_wait_recv_cost_stats", dispatch_wait_recv_cost_stats)

            dtype = torch.float8_e4m3fn if use_fp8 else torch.bfloat16
            recv_x, scales = call.output(dtype, local, rows, hidden), None
            if use_fp8:
                dtype, group = (torch.int32, 4) if use_ue8m0 else (torch.float32, 1)
                scales = call.output(dtype, local, -(-hidden // (group * _SCALE_GROUP)), rows)
            recv_count, memory = call.output(torch.int32, local), call.output(torch.int64, words)
            arguments = {
                "shape": shape,
                "format": 1 + bool(round_scale) + bool(use_ue8m0) if use_fp8 else 0,
                "workgroups": channel.workgroups(self.num_low_latency_sms),
                "x": x.data_ptr(),
                "topk_idx": topk_idx.data_ptr(),
                "recv_x": recv_x.data_ptr(),
                "recv_scales": address(scales),
                "recv_count": recv_count.data_ptr(),
                "handle": memory.data_ptr(),
                "cumulative_counts": address(counts),
                "wait_costs": costs,
            }
            defers = bool(return_recv_hook)
            ticket = call.native.low_latency_dispatch(call.stream, arguments, defers)
        sources = memory.view(torch.int32).as_strided((local, rows), (rows, 1), 2 * local * ranks)
        handle = sources, memory.as_strided((local, ranks), (ranks, 1)), most, hidden, experts
        received = recv_x if scales is None else (recv_x, scales.mT)
        return received, recv_count, handle, call.event, _hook(call, ticket) if defers else None

    def low_latency_combine(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor,
        handle: Handle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: torch.Tensor | None = None,
        combine_wait_recv_cost_stats: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, EventOverlap, Hook]:
        """Sum the experts' answers for each token, by weight. Returns the sums, an event and a hook.

        Rows travel as bf16 with `use_logfmt` too, so they lose nothing.
        """
        channel, ranks = self._channel, self._channel.size
        with Call(channel, "low_latency_combine", (), async_finish, is_brief=True) as call:
            self._require_mode(async_finish, return_recv_hook)
            ranges, most, hidden, experts = _unpack(call, handle)
            tokens, top_k = call.input("topk_idx", topk_idx, topk_idx_t, (None, None)).shape
            call.input("topk_weights", topk_weights, torch.float32, (tokens, top_k))
            shape = tokens, most, hidden, top_k, experts
            if ranges.untyped_storage().nbytes() < native._moe_handle_bytes(shape, ranks):
                raise ValueError("handle is not of this topk_idx: pass what its dispatch gave")
            if zero_copy:
                answers = _next_buffer(call, shape)
            else:
                sizes = len(ranges), ranks * most, hidden
                answers = call.input("x", x, torch.bfloat16, sizes).data_ptr()
            costs = _costs(call, "combine_wait_recv_cost_stats", combine_wait_recv_cost_stats)
            out = call.optional("out", out, torch.bfloat16, (tokens, hidden))
            if out is None:
                out = call.output(torch.bfloat16, tokens, hidden)
            arguments = {
                "shape": shape,
                "workgroups": self._channel.workgroups(self.num_low_latency_sms),
                "x": answers,
                "topk_idx": topk_idx.data_ptr(),
                "topk_weights": topk_weights.data_ptr(),
                "handle": ranges.data_ptr(),
                "out": out.data_ptr(),
                "wait_costs": costs,
            }
            defers = bool(return_recv_hook)
            ticket = call.native.low_latency_combine(call.stream, arguments, defers)
        return out, call.event, _hook(call, ticket) if defers else None

    def get_next_low_latency_combine_buffer(self, handle: Handle) -> torch.Tensor:
        """The tensor that the next combine takes in place of `x`, with `zero_copy`."""
        channel = self._channel
        with Call(channel, "get_next_low_latency_combine_buffer", is_shared=False) as call:
            ranges, most, hidden, experts = _unpack(call, handle)
            start = _next_buffer(call, (0, most, hidden, 0, experts))
        memory, sizes = channel.memory(True), torch.Size((len(ranges), channel.size * most, hidden))
        memory = memory[start - memory.data_ptr() :][: 2 * sizes.numel()]
        return memory.view(torch.bfloat16).view(sizes)

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """A barrier of the unmasked ranks, which brings them back in step. The modes need none."""
        with Call(self._channel, "clean_low_latency_buffer") as call:
            call.native.barrier(call.stream)

    def low_latency_update_mask_buffer(self, rank_to_mask: int, mask: bool = False) -> None:
        """Have later low-latency calls leave a rank out, or take it in again."""
        with Call(self._channel, "low_latency_update_mask_buffer", is_shared=False) as call:
            call.native.set_mask(call.stream, number("rank_to_mask", rank_to_mask), bool(mask))

    def low_latency_query_mask_buffer(self, mask_status: torch.Tensor) -> None:
        """Write 1 for each masked rank, and 0 for each other."""
        with Call(self._channel, "low_latency_query_mask_buffer", is_shared=False) as call:
            call.input("mask_status", mask_status, torch.int32, (self._channel.size,))
            call.native.read_mask(call.stream, mask_status.data_ptr())

    def low_latency_clean_mask_buffer(self) -> None:
        with Call(self._channel, "low_latency_clean_mask_buffer", is_shared=False) as call:
            call.native.clear_mask(call.stream)

    def _require_mode(self, async_finish: bool, return_recv_hook: bool) -> None:
        if not self.low_latency_mode:
            raise ValueError("the buffer was made without low_latency_mode: make one with it")
        if async_finish and return_recv_hook:
            raise ValueError("async_finish and return_recv_hook exclude each other: give one")


def _unpack(call: Call, handle: Any) -> tuple[torch.Tensor, int, int, int]:
    if not isinstance(handle, tuple | list) or len(handle) != 5:
        raise ValueError("handle is not a low-latency one: pass what low_latency_dispatch gave")
    most, hidden, experts = (number("a size in handle", it) for it in handle[2:])
    sizes = call.channel.local_experts(experts), call.channel.size
    ranges = call.input("handle", handle[1], torch.int64, sizes)
    # The rest of the handle lies behind it, in the same storage.
    if ranges.storage_offset() != 0:
        raise ValueError("handle is a copy: pass the one that low_latency_dispatch gave")
    return ranges, most, hidden, experts


def _next_buffer(call: Call, shape: tuple[int, int, int, int, int]) -> int:
    try:
        return call.native.next_combine_buffer(shape)
    except native._MoeError as error:
        # It is no call of its own, so the other ranks have not heard of it.
        raise ValueError(error) from None


def _costs(call: Call, name: str, costs: torch.Tensor | None) -> int:
    """The address of this rank's costs, which are a vector or its row of a matrix."""
    if costs is None:
        return 0
    ranks, is_matrix = call.channel.size, getattr(costs, "ndim", 1) == 2
    call.input(name, costs, torch.int64, (ranks,) * (1 + is_matrix))
    return address(costs[call.channel.rank] if is_matrix else costs)


def _hook(sent: Call, ticket: int) -> Callable[[], None]:
    """Until it is called, the hook holds the tensors that the receive will write."""
    channel, tensors = sent.channel, sent.tensors()

    def hook() -> None:
        with Call(channel, "a receive hook", is_shared=False) as call:
            call.uses(*tensors)
            call.native.receive(call.stream, ticket)
        tensors.clear()

    return hook

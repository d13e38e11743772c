"""`ElasticBuffer`, the interface of DeepEP's version 2, on the normal mode's kernels."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.distributed as dist

import _rocshmem4py as native

from . import _normal
from ._arguments import MOST_BYTES, number, seconds, topk_idx_t
from ._channel import Call, Channel
from ._events import EventHandle, EventOverlap
from ._founding import Ranks, Settings, found
from ._normal import Bias, Routing, Tokens, round_up

# A buffer is sized for this many compute units, which is also the most that a call takes by default.
_MOST_SMS = 64
# The rate of one H100's NVLink in each direction, and of a NIC of 400 Gb/s.
_NVLINK_GBS, _RDMA_GBS = 450, 50
_MAX_TOKENS = "num_max_tokens_per_rank"


class EPHandle:
    """The routing of a dispatch, which `combine` reverses and `dispatch` can follow again."""

    def __init__(self, routing: Routing, topk_idx: torch.Tensor, sms: int) -> None:
        self._routing = routing
        self.topk_idx, self.num_sms, self.do_expand = topk_idx, sms, routing.expands
        self.num_experts, self.expert_alignment = routing.experts, routing.alignment
        self.num_max_tokens_per_rank = routing.max_tokens
        # Without the host's wait, these are the most that could come, and an empty list.
        self.num_recv_tokens, self.num_expanded_tokens = routing.received, routing.rows
        self.num_recv_tokens_per_expert_list = routing.aligned_counts()
        local = routing.channel.local_experts(routing.experts)
        (
            self.psum_num_recv_tokens_per_scaleup_rank,
            self.num_unaligned_recv_tokens_per_expert,
            self.psum_num_recv_tokens_per_expert,
        ) = routing.counts.split_with_sizes([routing.channel.size, local, local])
        self.recv_src_metadata = routing.sources


class ElasticBuffer:
    """The memory through which the ranks of `group` dispatch and combine. They all make it together.

    Results are always deterministic. A rank that is `num_gpu_timeout_secs` late ends the job. The
    arguments that choose DeepEP's routes and queues have no effect.
    """

    def __init__(
        self,
        group: dist.ProcessGroup,
        num_bytes: int | None = None,
        num_cpu_bytes: int = 0,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int = 3,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: int = 300,
        num_gpu_timeout_secs: int = 100,
        explicitly_destroy: bool = False,
    ) -> None:
        def settle() -> Settings:
            if num_cpu_bytes:
                raise ValueError("num_cpu_bytes is for Engram, which is not provided: give 0")
            size = num_bytes
            if size is None:
                size = self.get_buffer_size_hint(group, num_max_tokens_per_rank, hidden)
            self.num_bytes = number("num_bytes", size, most=MOST_BYTES)
            return (self.num_bytes, 0, 0.0), seconds("num_gpu_timeout_secs", num_gpu_timeout_secs)

        ranks = Ranks.of(group)
        named = {"num_bytes": num_bytes, _MAX_TOKENS: num_max_tokens_per_rank, "hidden": hidden}
        self._channel = Channel(ranks, found(ranks, named, settle))
        self.device = self._channel.device
        self.group, self.rank_idx, self.num_ranks = group, ranks.rank, ranks.size
        self.num_max_tokens_per_rank, self.deterministic = num_max_tokens_per_rank, deterministic
        self.allow_hybrid_mode = allow_hybrid_mode
        self.allow_multiple_reduction = allow_multiple_reduction
        self.prefer_overlap_with_compute = prefer_overlap_with_compute
        self.num_allocated_qps, self.explicitly_destroy = num_allocated_qps, explicitly_destroy
        self.num_scaleout_ranks, self.num_scaleup_ranks = self.get_logical_domain_size()
        self.scaleout_rank_idx, self.scaleup_rank_idx = 0, ranks.rank
        self.num_rdma_ranks, self.num_nvlink_ranks = self.get_physical_domain_size()

    def destroy(self) -> None:
        """Give the memory back. All ranks call it. A buffer that is just dropped waits for none."""
        self._channel.destroy()

    def check(self) -> None:
        """Wait for this rank's calls, and raise the error of any that has failed on the GPU."""
        self._channel.check()

    @staticmethod
    def get_buffer_size_hint(
        group: dist.ProcessGroup,
        num_max_tokens_per_rank: int,
        hidden: int,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
    ) -> int:
        """The `num_bytes` for full speed, in whole pages of 2 MiB."""
        sizes = 2 * number("hidden", hidden, 1), number(_MAX_TOKENS, num_max_tokens_per_rank, 1)
        # Few tokens are spread over many compute units, and many need no more memory on those.
        few = native._moe_normal_bytes(sizes[0], 1, group.size(), _MOST_SMS)
        many = native._moe_normal_bytes(*sizes, group.size(), _MOST_SMS // 2)
        return round_up(max(few, many), 2 << 20)

    @staticmethod
    def capture() -> EventHandle:
        """An event at this point of the current stream."""
        return EventHandle()

    def get_comm_stream(self) -> Any:
        """The stream of the calls that are asynchronous or follow an event."""
        return self._channel.stream()

    def get_physical_domain_size(self) -> tuple[int, int]:
        """How many nodes the ranks are on, and how many ranks a node has on average."""
        return self._channel.nodes, self.num_ranks // self._channel.nodes

    def get_logical_domain_size(self) -> tuple[int, int]:
        """A handle counts tokens by rank, as if all were on one node."""
        return 1, self.num_ranks

    def barrier(
        self, use_comm_stream: bool = True, with_cpu_sync: bool = False, sequential: bool = True
    ) -> None:
        """Hold the current stream, and with `with_cpu_sync` the host, until all ranks have come."""
        with Call(self._channel, "barrier") as call:
            call.native.barrier(call.stream)
            if with_cpu_sync:
                call.wait()

    def get_theoretical_num_sms(
        self,
        num_experts: int,
        num_topk: int,
        num_scaleout_topk: int = 0,
        rdma_gbs: float = 0,
        nvlink_gbs: float = 0,
        sm_read_gbs: float = 200,
        sm_write_gbs: float = 50,
    ) -> int:
        """The compute units that keep the links full, if each reads and writes at these rates."""
        rate, nodes = nvlink_gbs or _NVLINK_GBS, self._channel.nodes
        if nodes > 1:
            # Each row that crosses the network becomes up to this many within its node.
            rate = min(rate, (rdma_gbs or _RDMA_GBS) * min(num_topk, self.num_ranks // nodes))
        # A combine passes each row through a compute unit twice.
        needed = round_up(math.ceil(2 * rate * (1 / sm_read_gbs + 1 / sm_write_gbs)), 2)
        return max(4, min(needed, _MOST_SMS)) if self.prefer_overlap_with_compute else _MOST_SMS

    def get_theoretical_num_qps(self, num_sms: int) -> int:
        """Calls use one context of oxshmem's, whose queues are the backend's to choose."""
        return 1

    def dispatch(
        self,
        x: Tokens,
        topk_idx: torch.Tensor | None = None,
        topk_weights: torch.Tensor | None = None,
        cumulative_local_expert_recv_stats: torch.Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = True,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
    ) -> tuple[Any, torch.Tensor | None, torch.Tensor | None, EPHandle, EventOverlap]:
        """Send each token to the ranks of its experts, or as a `handle` did.

        Returns the tokens, their choices, their weights, a handle and an event. With `do_expand` there
        is a row for each token and expert, grouped by expert, and the choices are None.
        """
        channel, events = self._channel, [previous_event, previous_event_before_epilogue]
        streams = events, async_with_compute_stream, allocate_on_comm_stream
        stats = cumulative_local_expert_recv_stats
        with Call(channel, "dispatch", *streams) as call:
            given = {
                "num_experts": num_experts,
                _MAX_TOKENS: num_max_tokens_per_rank,
                "expert_alignment": expert_alignment,
            }
            if handle is not None:
                _require_alike(handle, given | {"do_expand": do_expand or None})
                if topk_idx is not None or do_cpu_sync:
                    raise ValueError("a handle takes no topk_idx or do_cpu_sync: leave them out")
                topk_idx, num_experts = handle.topk_idx, handle.num_experts
            choices = call.input("topk_idx", topk_idx, topk_idx_t, (None, None))
            experts, top_k = number("num_experts", num_experts, 1), choices.shape[1]
            tokens = _normal.unpack(call, x, len(choices))
            call.optional("topk_weights", topk_weights, torch.float32, choices.shape)
            local = channel.local_experts(experts)
            call.optional("cumulative_local_expert_recv_stats", stats, torch.int32, (local,))
            sms = number("num_sms", num_sms) or self.get_theoretical_num_sms(experts, top_k)
            if do_zero_padding and not (do_expand if handle is None else handle.do_expand):
                raise ValueError("do_zero_padding needs do_expand: give it too")

            if handle is None:
                most = number(
                    _MAX_TOKENS, _or(num_max_tokens_per_rank, self.num_max_tokens_per_rank), 1
                )
                waits = _or(do_cpu_sync, True)
                sizes = experts, _or(expert_alignment, 1), sms, waits, most, bool(do_expand)
                routing = _normal.route(call, tokens[0], choices, *sizes, cumulative_counts=stats)
                if not waits:
                    _size_for_the_worst(routing, local)
            else:
                routing = handle._routing
            options = sms, bool(do_zero_padding), bool(use_tma_aligned_col_major_sf)
            received = _normal.dispatch(call, routing, tokens, choices, topk_weights, *options)
            with call.on_own_stream():
                if handle is None:
                    kept = (
                        call.output(topk_idx_t, *choices.shape).copy_(choices)
                        if do_handle_copy
                        else choices
                    )
                    handle = EPHandle(routing, kept, sms)
                elif stats is not None:
                    stats += handle.num_unaligned_recv_tokens_per_expert
        return *received, handle, call.event

    def combine(
        self,
        x: torch.Tensor,
        handle: EPHandle,
        topk_weights: torch.Tensor | None = None,
        bias: Bias = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None, EventOverlap]:
        """Sum each token's rows without weights. Returns the sums, the weights' sums and an event."""
        events = [previous_event, previous_event_before_epilogue]
        streams = events, async_with_compute_stream, allocate_on_comm_stream
        with Call(self._channel, "combine", *streams) as call:
            _require_alike(handle, {})
            sms = number("num_sms", num_sms) or handle.num_sms
            sums = _normal.combine(call, handle._routing, x, topk_weights, bias, sms)
        return *sums, call.event


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _require_alike(handle: Any, given: dict[str, Any]) -> None:
    if not isinstance(handle, EPHandle):
        raise ValueError("handle is no EPHandle: pass what dispatch gave")  # noqa: TRY004
    for name, value in given.items():
        if value not in (None, getattr(handle, name)):
            raise ValueError(
                f"{name} is {value}, and the handle's is {getattr(handle, name)}: leave it out"
            )


def _size_for_the_worst(routing: Routing, local_experts: int) -> None:
    routing.received = routing.rows = routing.channel.size * routing.max_tokens
    if routing.expands:
        padding = (routing.alignment - 1) * local_experts
        rows = routing.received * min(routing.top_k, local_experts) + padding
        routing.rows = round_up(rows, routing.alignment)

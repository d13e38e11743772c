"""`Buffer`, the interface of DeepEP's version 1."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from . import _normal
from ._arguments import MOST_BYTES, address, number, seconds, topk_idx_t
from ._channel import Call, Channel
from ._config import Config
from ._events import EventHandle, EventOverlap
from ._founding import Ranks, Settings, found
from ._low_latency import LowLatency
from ._normal import Bias, Routing, Tokens


class Handle(NamedTuple):
    routing: Routing


class Buffer(LowLatency):
    """The memory through which the ranks of `group` dispatch and combine. They all make it together.

    A rank that is `timeout` seconds late ends the job, or with `enable_shrink` is masked. The arguments
    that choose DeepEP's routes and queues have no effect.
    """

    num_sms: int = 20

    def __init__(
        self,
        group: dist.ProcessGroup | None,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        use_fabric: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: Any = None,
        *,
        timeout: float = 100,
    ) -> None:
        def settle() -> Settings:
            nvl = number("num_nvl_bytes", num_nvl_bytes, most=MOST_BYTES)
            rdma = number("num_rdma_bytes", num_rdma_bytes, most=MOST_BYTES)
            sizes, limit = (
                (nvl, rdma) if low_latency_mode else (nvl + rdma, 0),
                seconds("timeout", timeout),
            )
            return (*sizes, limit if enable_shrink else 0.0), limit

        ranks = Ranks.of(group, comm)
        self.group, self.rank, self.group_size = (
            comm if group is None else group,
            ranks.rank,
            ranks.size,
        )
        self.num_nvl_bytes, self.num_rdma_bytes = num_nvl_bytes, num_rdma_bytes
        self.low_latency_mode, self.enable_shrink = bool(low_latency_mode), bool(enable_shrink)
        self.explicitly_destroy = explicitly_destroy
        names = "num_nvl_bytes", "num_rdma_bytes", "low_latency_mode", "enable_shrink"
        self._channel = Channel(
            ranks, found(ranks, {it: getattr(self, it) for it in names}, settle)
        )
        self.device = self._channel.device

    def destroy(self) -> None:
        """Give the memory back. All ranks call it. A buffer that is just dropped waits for none."""
        self._channel.destroy()

    def check(self) -> None:
        """Wait for this rank's calls, and raise the error of any that has failed on the GPU."""
        self._channel.check()

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Whether FP8 and the low-latency mode can be used, which is so on every device."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        """Set the most compute units for the normal mode's calls that have no `config`."""
        Buffer.num_sms = number("new_num_sms", new_num_sms, 1)

    @staticmethod
    def capture() -> EventOverlap:
        """An event at this point of the current stream."""
        return EventOverlap(EventHandle())

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    get_combine_config = get_dispatch_config

    def get_comm_stream(self) -> Any:
        """The stream of the calls that are asynchronous or follow an event."""
        return self._channel.stream()

    def get_local_buffer_tensor(
        self,
        dtype: torch.dtype,
        size: Sequence[int] | None = None,
        offset: int = 0,
        use_rdma_buffer: bool = False,
    ) -> torch.Tensor:
        """This rank's `num_nvl_bytes` or `num_rdma_bytes`, from element `offset` on."""
        with Call(self._channel, "get_local_buffer_tensor", is_shared=False):
            memory = self._channel.memory(use_rdma_buffer and self.low_latency_mode)
            nbytes = self.num_rdma_bytes if use_rdma_buffer else self.num_nvl_bytes
            # Without the low-latency mode, the one part follows the other.
            start = (len(memory) - nbytes) // 16 * 16 if use_rdma_buffer else 0
            elements = memory[start:][: nbytes // dtype.itemsize * dtype.itemsize].view(dtype)
            elements = elements[number("offset", offset, most=len(elements)) :]
            if size is None:
                return elements
            count = number("the product of size", torch.Size(size).numel(), most=len(elements))
            return elements[:count].view(*size)

    def get_dispatch_layout(
        self,
        topk_idx: torch.Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor, torch.Tensor, EventOverlap]:
        """Count this rank's tokens for each rank, node and expert, and mark each token's ranks."""
        channel, streams = self._channel, ([previous_event], async_finish, allocate_on_comm_stream)
        with Call(channel, "get_dispatch_layout", *streams) as call:
            tokens, top_k = call.input("topk_idx", topk_idx, topk_idx_t, (None, None)).shape
            experts = number("num_experts", num_experts, 1, 1 << 20)
            per_rank, per_expert = (call.output(torch.int32, it) for it in (channel.size, experts))
            per_node = call.output(torch.int32, channel.nodes) if channel.nodes > 1 else None
            is_token_in_rank = call.output(torch.bool, tokens, channel.size)
            arguments = {
                "shape": (tokens, 0, 0, top_k, experts),
                "workgroups": channel.workgroups(self.num_sms),
                "topk_idx": topk_idx.data_ptr(),
                "tokens_per_rank": per_rank.data_ptr(),
                "tokens_per_node": address(per_node),
                "tokens_per_expert": per_expert.data_ptr(),
                "is_token_in_rank": is_token_in_rank.data_ptr(),
            }
            call.native.layout(call.stream, arguments)
        return per_rank, per_node, per_expert, is_token_in_rank, call.event

    def dispatch(
        self,
        x: Tokens,
        handle: Handle | None = None,
        num_tokens_per_rank: torch.Tensor | None = None,
        num_tokens_per_rdma_rank: torch.Tensor | None = None,
        is_token_in_rank: torch.Tensor | None = None,
        num_tokens_per_expert: torch.Tensor | None = None,
        topk_idx: torch.Tensor | None = None,
        topk_weights: torch.Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Any, Any, Any, Any, Any, EventOverlap]:
        """Send each token once to each rank that has any of its experts, or as a `handle` did.

        Returns the tokens, their choices, their weights, the local experts' counts, a handle and an
        event. With a `handle`, all but the first and the last are None.
        """
        channel, streams = self._channel, ([previous_event], async_finish, allocate_on_comm_stream)
        with Call(channel, "dispatch", *streams) as call:
            sms = self._sms(config)
            if handle is not None:
                if topk_idx is not None or topk_weights is not None:
                    raise ValueError("a handle takes no topk_idx or topk_weights: leave them out")
                routing = _routing(handle)
                tokens = _normal.unpack(call, x, routing.tokens)
            else:
                tokens = _normal.unpack(call, x)
                sizes = len(tokens[0]), channel.size
                call.input("is_token_in_rank", is_token_in_rank, torch.bool, sizes)
                name = "num_tokens_per_expert"
                experts = len(call.input(name, num_tokens_per_expert, torch.int32, (None,)))
                if topk_weights is not None:
                    choices = call.input("topk_idx", topk_idx, topk_idx_t, (sizes[0], None))
                    call.input("topk_weights", topk_weights, torch.float32, choices.shape)
                worst = number("num_worst_tokens", num_worst_tokens)
                routing = _normal.route(
                    call,
                    tokens[0],
                    topk_idx,
                    experts,
                    expert_alignment,
                    sms,
                    waits=not worst,
                    is_token_in_rank=is_token_in_rank,
                    tokens_per_expert=num_tokens_per_expert,
                )
                if worst:
                    routing.received = routing.rows = worst
            received = _normal.dispatch(call, routing, tokens, topk_idx, topk_weights, sms)
        if handle is not None:
            return *received, None, None, call.event
        return *received, routing.aligned_counts(), Handle(routing), call.event

    def combine(
        self,
        x: torch.Tensor,
        handle: Handle,
        topk_weights: torch.Tensor | None = None,
        bias: Bias = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None, EventOverlap]:
        """Sum each token's rows without weights. Returns the sums, the weights' sums and an event."""
        streams = [previous_event], async_finish, allocate_on_comm_stream
        with Call(self._channel, "combine", *streams) as call:
            sums = _normal.combine(call, _routing(handle), x, topk_weights, bias, self._sms(config))
        return *sums, call.event

    def _sms(self, config: Config | None) -> int:
        if config is not None and not isinstance(config, Config):
            raise ValueError(f"config is {config!r}: give a Config")
        return self.num_sms if config is None else config.num_sms


def _routing(handle: Any) -> Routing:
    if not isinstance(handle, Handle):
        raise ValueError("handle is not a normal-mode one: pass what dispatch gave")  # noqa: TRY004
    return handle.routing

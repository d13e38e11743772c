"""The settings of a normal-mode call."""

from __future__ import annotations

from dataclasses import dataclass

import _rocshmem4py as native

from ._arguments import number


@dataclass(frozen=True)
class Config:
    """`num_sms` is the most compute units that a call uses. Chunks follow from the buffer's size."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def __post_init__(self) -> None:
        number("num_sms", self.num_sms, 1)

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """The `num_nvl_bytes` for full speed, on one node or several. `hidden_bytes` is of bf16."""
        sizes = number("hidden_bytes", hidden_bytes), 0, number("num_ranks", num_ranks)
        return native._moe_normal_bytes(*sizes, self.num_sms)

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """Nothing, since the other hint covers the traffic between nodes too."""
        return 0

"""oxshmem for PyTorch: symmetric tensors, and transfers between them."""

from ._tensors import (
    all_reduce,
    alltoall,
    barrier_all,
    broadcast,
    create_tensor,
    exchange,
    free_tensor,
    get,
    get_heap_bases,
    get_peer_tensor,
    put,
)

__all__ = [
    "all_reduce",
    "alltoall",
    "barrier_all",
    "broadcast",
    "create_tensor",
    "exchange",
    "free_tensor",
    "get",
    "get_heap_bases",
    "get_peer_tensor",
    "put",
]

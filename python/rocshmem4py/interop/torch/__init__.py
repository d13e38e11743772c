"""oxshmem for PyTorch: symmetric tensors, and transfers between them.

With torch 2.10 or later, importing it also registers the backend "oxshmem" of torch.distributed, and
the operators `torch.ops.oxshmem`.
"""

import torch as _torch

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

if _torch.distributed.is_available() and _torch.__version__ >= "2.10":
    from . import _operators as _operators
    from . import distributed as distributed

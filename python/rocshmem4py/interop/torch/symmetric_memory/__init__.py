"""The backend "OXSHMEM" of torch.distributed._symmetric_memory, whose tensors are on the heap."""

import torch.distributed

if not torch.distributed.is_available():
    raise ImportError("this torch has no torch.distributed: install one that has")

from ._backend import enable

__all__ = ["enable"]

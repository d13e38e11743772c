"""The backend "oxshmem" of torch.distributed. Importing this module registers it."""

import torch.distributed as dist

from ._founding import NAME, rendezvous_under_any_launcher
from ._process_group import ProcessGroupOxshmem

__all__ = ["ProcessGroupOxshmem"]

dist.Backend.register_backend(NAME, ProcessGroupOxshmem, devices=["cpu", "cuda"])
rendezvous_under_any_launcher()

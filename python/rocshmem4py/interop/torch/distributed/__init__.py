"""The backend "oxshmem" of torch.distributed. Importing this module registers it."""

import torch.distributed as dist

from ._founding import NAME, rendezvous_under_any_launcher
from ._gaps import allow_monitored_barrier, hide_from_compiler, keep_work_for_ddp
from ._process_group import ProcessGroupOxshmem
from ._work import Work

__all__ = ["ProcessGroupOxshmem"]

dist.Backend.register_backend(NAME, ProcessGroupOxshmem, devices=["cpu", "cuda"])
rendezvous_under_any_launcher()
allow_monitored_barrier()
keep_work_for_ddp()
hide_from_compiler(ProcessGroupOxshmem, Work, *Work.__subclasses__())

"""oxshmem's calls in Triton kernels, under the names that PyTorch gives NVSHMEM's and rocSHMEM's.

Put `@requires_shmem` above a kernel's `@triton.jit`. A whole program makes each call, once. If the
heap is in host memory, Triton's interpreter runs the kernel.
"""

from ._autotune import do_bench
from ._calls import (
    alltoall,
    barrier_all,
    broadcast,
    fence,
    get,
    get_nbi,
    my_pe,
    n_pes,
    put,
    putmem_signal_block,
    quiet,
    reduce,
    signal_op,
    signal_wait_until,
    sync_all,
    wait_until,
)
from ._constants import (
    CMP_EQ,
    CMP_GE,
    CMP_GT,
    CMP_LE,
    CMP_LT,
    CMP_NE,
    SIGNAL_ADD,
    SIGNAL_SET,
    TEAM_WORLD,
)
from ._kernel import requires_shmem

__all__ = [
    "CMP_EQ",
    "CMP_GE",
    "CMP_GT",
    "CMP_LE",
    "CMP_LT",
    "CMP_NE",
    "SIGNAL_ADD",
    "SIGNAL_SET",
    "TEAM_WORLD",
    "alltoall",
    "barrier_all",
    "broadcast",
    "do_bench",
    "fence",
    "get",
    "get_nbi",
    "my_pe",
    "n_pes",
    "put",
    "putmem_signal_block",
    "quiet",
    "reduce",
    "requires_shmem",
    "signal_op",
    "signal_wait_until",
    "sync_all",
    "wait_until",
]

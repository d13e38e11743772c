"""oxshmem's calls in Triton kernels, under the names that PyTorch gives NVSHMEM's and rocSHMEM's.

Put `@requires_shmem` above a kernel's `@triton.jit`. A whole program makes each call, once. If the
heap is in host memory, Triton's interpreter runs the kernel.
"""

from ._autotune import do_bench as do_bench
from ._calls import alltoall as alltoall
from ._calls import barrier_all as barrier_all
from ._calls import broadcast as broadcast
from ._calls import fence as fence
from ._calls import get as get
from ._calls import get_nbi as get_nbi
from ._calls import my_pe as my_pe
from ._calls import n_pes as n_pes
from ._calls import put as put
from ._calls import putmem_signal_block as putmem_signal_block
from ._calls import quiet as quiet
from ._calls import reduce as reduce
from ._calls import signal_op as signal_op
from ._calls import signal_wait_until as signal_wait_until
from ._calls import sync_all as sync_all
from ._calls import wait_until as wait_until
from ._constants import CMP_EQ as CMP_EQ
from ._constants import CMP_GE as CMP_GE
from ._constants import CMP_GT as CMP_GT
from ._constants import CMP_LE as CMP_LE
from ._constants import CMP_LT as CMP_LT
from ._constants import CMP_NE as CMP_NE
from ._constants import SIGNAL_ADD as SIGNAL_ADD
from ._constants import SIGNAL_SET as SIGNAL_SET
from ._constants import TEAM_WORLD as TEAM_WORLD
from ._kernel import requires_shmem as requires_shmem

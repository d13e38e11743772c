"""A Triton kernel puts and signals: oxshmem run -n 2 python triton_put.py

With no GPU, Triton's interpreter runs it, and `oxshmem check` can take the place of `oxshmem run`.
"""

import torch
import triton
import triton.language as tl

import rocshmem4py
from rocshmem4py.interop import torch as symmetric
from rocshmem4py.interop import triton as shmem

BLOCKS, BLOCK = 8, 4096


@shmem.requires_shmem
@triton.jit  # type: ignore[untyped-decorator]
def pass_on_and_double(
    result: tl.tensor, message: tl.tensor, inbox: tl.tensor, arrived: tl.tensor, block: tl.constexpr
) -> None:
    """Each program sends a block to the next PE, and doubles the one that it receives."""
    program = tl.program_id(0)
    start, signal = program * block, arrived + program
    after = (shmem.my_pe() + 1) % shmem.n_pes()
    size = block * message.dtype.element_ty.itemsize
    shmem.putmem_signal_block(
        inbox + start, message + start, size, signal, 1, shmem.SIGNAL_SET, after
    )

    shmem.signal_wait_until(signal, shmem.CMP_EQ, 1)
    at = start + tl.arange(0, block)
    tl.store(result + at, 2 * tl.load(inbox + at))


rocshmem4py.rocshmem_init()
me, n_pes = rocshmem4py.rocshmem_my_pe(), rocshmem4py.rocshmem_n_pes()
before = (me - 1) % n_pes

inbox = symmetric.create_tensor((BLOCKS * BLOCK,), torch.float32)
arrived = symmetric.create_tensor((BLOCKS,), torch.int64).zero_()
symmetric.barrier_all()

numbers = torch.arange(BLOCKS * BLOCK, dtype=torch.float32, device=inbox.device)
result = torch.empty_like(numbers)
pass_on_and_double[(BLOCKS,)](result, numbers + me, inbox, arrived, BLOCK)
assert torch.equal(result, 2 * (numbers + before))
print(f"PE {me} heard from PE {before}")
rocshmem4py.rocshmem_finalize()

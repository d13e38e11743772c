"""A Triton kernel puts and signals through a peer's tensors: oxshmem run -n 2 python triton_put.py

It needs a GPU, and a backend that maps the peers' heaps, as `ipc` does.
"""

import torch
import triton
import triton.language as tl

import rocshmem4py as shmem
from rocshmem4py.interop import torch as symmetric

COUNT, BLOCK = 100_000, 4096


@triton.jit  # type: ignore[untyped-decorator]
def put_and_signal(
    dest: tl.tensor, source: tl.tensor, count: tl.tensor, signal: tl.tensor, block: tl.constexpr
) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(dest + at, tl.load(source + at, mask=at < count), mask=at < count)
    # One thread signals for the whole block, so it first waits for the others' stores.
    tl.debug_barrier()
    tl.atomic_add(signal, 1, sem="release", scope="sys")


def message(pe: int) -> torch.Tensor:
    return torch.arange(COUNT, dtype=torch.float32, device="cuda") + pe


shmem.rocshmem_init()
me, n_pes = shmem.rocshmem_my_pe(), shmem.rocshmem_n_pes()
before, after = (me - 1) % n_pes, (me + 1) % n_pes

inbox = symmetric.create_tensor((COUNT,), torch.float32)
arrived = symmetric.create_tensor((1,), torch.int64).zero_()
symmetric.barrier_all()

blocks = triton.cdiv(COUNT, BLOCK)
their_inbox, their_signal = (symmetric.get_peer_tensor(it, after) for it in (inbox, arrived))
put_and_signal[(blocks,)](their_inbox, message(me), COUNT, their_signal, BLOCK)

stream = torch.cuda.current_stream().cuda_stream
shmem.rocshmem_signal_wait_until_on_stream(
    arrived.data_ptr(), shmem.ROCSHMEM_CMP_EQ, blocks, stream
)
assert torch.equal(inbox, message(before))
print(f"PE {me} heard from PE {before}")
shmem.rocshmem_finalize()

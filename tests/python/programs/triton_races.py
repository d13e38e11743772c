"""Kernels with one race each or, with the argument "right", with none. A race's lines share a mark."""

import sys

import torch
import triton
import triton.language as tl

import rocshmem4py
from rocshmem4py.interop import torch as symmetric
from rocshmem4py.interop import triton as shmem


@shmem.requires_shmem
@triton.jit
def loads_before_the_wait(out, inbox, message, flag, peer, right: tl.constexpr):
    shmem.putmem_signal_block(inbox, message, 64, flag, 1, shmem.SIGNAL_SET, peer)  # race: early
    if right:
        shmem.signal_wait_until(flag, shmem.CMP_EQ, 1)
    tl.store(out, tl.sum(tl.load(inbox + tl.arange(0, 8))))  # race: early
    shmem.signal_wait_until(flag, shmem.CMP_EQ, 1)


@shmem.requires_shmem
@triton.jit
def signals_with_no_fence(out, inbox, message, flag, peer, right: tl.constexpr):
    shmem.put(inbox, message, 8, peer)  # race: fence
    if right:
        shmem.fence()
    shmem.signal_op(flag, 1, shmem.SIGNAL_SET, peer)
    shmem.signal_wait_until(flag, shmem.CMP_EQ, 1)
    tl.store(out, tl.load(inbox + 7))  # race: fence


@shmem.requires_shmem
@triton.jit
def stores_with_no_fence(out, inbox, message, flag, peer, right: tl.constexpr):
    tl.store(inbox + tl.arange(0, 8) * 2, 5, mask=tl.arange(0, 8) < 4)  # race: store
    if right:
        shmem.fence()
    shmem.signal_op(flag, 1, shmem.SIGNAL_SET, peer)
    shmem.signal_wait_until(flag, shmem.CMP_EQ, 1)
    shmem.get(out, inbox + 5, 1, peer)
    shmem.get(out, inbox + 6, 1, peer)  # race: store


@shmem.requires_shmem
@triton.jit
def relies_on_another_programs_wait(out, inbox, message, flag, peer, right: tl.constexpr):
    if tl.program_id(0) == 0:
        shmem.putmem_signal_block(inbox, message, 64, flag, 1, shmem.SIGNAL_SET, peer)  # race: peer
        shmem.signal_wait_until(flag, shmem.CMP_EQ, 1)
        tl.atomic_xchg(flag + 1, 1)
    else:
        if right:
            while tl.atomic_add(flag + 1, 0) == 0:
                pass
        tl.store(out, tl.load(inbox))  # race: peer


@shmem.requires_shmem
@triton.jit
def updates_what_a_put_writes(out, inbox, message, flag, peer, right: tl.constexpr):
    shmem.put(inbox, message, 8, peer)  # race: atomic
    if right:
        shmem.barrier_all()
    tl.atomic_add(inbox + 3, 1)  # race: atomic


@shmem.requires_shmem
@triton.jit
def waits_for_too_much(flag):
    shmem.signal_op(flag, 1, shmem.SIGNAL_ADD, shmem.my_pe())
    shmem.signal_wait_until(flag, shmem.CMP_GE, 3)  # hang


rocshmem4py.rocshmem_init()
peer = 1 - rocshmem4py.rocshmem_my_pe()
kernels = {
    loads_before_the_wait: 1,
    signals_with_no_fence: 1,
    stores_with_no_fence: 1,
    relies_on_another_programs_wait: 2,
    updates_what_a_put_writes: 1,
}
for kernel, programs in kernels.items():
    inbox, flag = (symmetric.create_tensor((8,), torch.int64).zero_() for _ in range(2))
    symmetric.barrier_all()
    message, out = torch.arange(8), torch.zeros(1, dtype=torch.int64)
    kernel[(programs,)](out, inbox, message, flag, peer, sys.argv[1] == "right")
    symmetric.barrier_all()
if sys.argv[1] != "right":
    waits_for_too_much[(2,)](flag[2:])
rocshmem4py.rocshmem_finalize()

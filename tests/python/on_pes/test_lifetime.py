"""Space comes back however PEs let go of it, and nothing old reaches the block that has it next."""

import collections
import gc
import mmap
from ctypes import addressof, c_char

import numpy
import pytest
import torch
from peek import MAPPED, ON_GPU, read, write

import rocshmem4py as shmem
from rocshmem4py.interop import torch as symmetric

# The heap of 64 MiB has room for one of the first, and three of the second.
MOST, PART = 36 << 20, 16 << 20


def as_numpy(viewed):
    return torch.from_dlpack(viewed) if ON_GPU else torch.from_numpy(numpy.asarray(viewed))


def as_array_interface(buffer):
    return torch.as_tensor(buffer, device="cuda") if ON_GPU else as_numpy(buffer)


def as_borrowed(buffer):
    return torch.from_dlpack(shmem.SymmetricBuffer(8, ptr=buffer.ptr, own_data=False))


def as_peers(buffer):
    peer = (shmem.rocshmem_my_pe() + MAPPED) % shmem.rocshmem_n_pes()
    return torch.from_dlpack(shmem.rocshmem_get_peer_buffer(buffer, peer))


def meet():
    shmem.hip_device_synchronize()
    shmem.rocshmem_barrier_all()


def assert_misses_the_next_block(view):
    new = shmem.rocshmem_calloc(PART, 1)
    view.fill_(7)
    meet()
    assert read(new) == 0
    shmem.rocshmem_free(new)


def test_buffers_that_pes_drop_at_different_moments_come_back(me):
    recent = collections.deque(maxlen=me % 3)
    for step in range(12):
        recent.append((step, shmem.SymmetricBuffer(PART)))
        if recent:
            write(recent[-1][1], step)
        assert [read(buffer) for _, buffer in recent] == [step for step, _ in recent]


def test_a_buffer_in_a_cycle_is_collected_when_its_space_is_needed(me):
    gc.disable()
    try:
        for _ in range(3):
            cycle = [shmem.SymmetricBuffer(MOST)]
            cycle.extend([cycle] * (me % 2))
            del cycle
        shmem.rocshmem_free(shmem.rocshmem_malloc(MOST))
    finally:
        gc.enable()


@pytest.mark.parametrize("free", [shmem.SymmetricBuffer.free, shmem.rocshmem_free])
@pytest.mark.parametrize(
    "view_of", [torch.from_dlpack, as_numpy, as_array_interface, as_borrowed, as_peers]
)
def test_a_view_of_a_freed_buffer_misses_the_next_block(view_of, free):
    buffer = shmem.SymmetricBuffer(PART)
    view = view_of(buffer)[:8]
    free(buffer)
    assert_misses_the_next_block(view)


@pytest.mark.parametrize(
    "view_of",
    [
        lambda tensor: tensor[:8],
        lambda tensor: tensor.detach()[:8],
        lambda tensor: torch.from_dlpack(tensor)[:8],
        lambda tensor: as_numpy(tensor)[:8],
        lambda tensor: symmetric.get_peer_tensor(
            tensor[:8], 0 if MAPPED else shmem.rocshmem_my_pe()
        ),
    ],
)
def test_a_view_of_a_freed_tensor_misses_the_next_block(view_of):
    tensor = symmetric.create_tensor(PART, torch.int8)
    view = view_of(tensor)
    symmetric.free_tensor(tensor)
    assert_misses_the_next_block(view)


def test_what_is_freed_gives_its_space_back_while_it_has_a_name():
    buffer = shmem.SymmetricBuffer(MOST)
    as_numpy(buffer)[0] = 1
    buffer.free()
    tensor = symmetric.create_tensor(MOST, torch.int8)
    symmetric.free_tensor(tensor)
    new = symmetric.create_tensor(MOST, torch.int8)
    for use in lambda: tensor.fill_(7), lambda: tensor[0], lambda: new.add_(tensor):
        with pytest.raises(RuntimeError, match="has been freed"):
            use()
    with pytest.raises(ValueError, match="not a symmetric tensor"):
        symmetric.put(tensor, new, 0)
    symmetric.free_tensor(tensor)
    assert repr(tensor) == f"FreedTensor(({MOST},), torch.int8)"


def test_one_pes_view_holds_freed_space_until_it_dies(me):
    tensor = symmetric.create_tensor(MOST, torch.int8)
    views = [tensor[:1]] * (me == 1)
    symmetric.free_tensor(tensor)
    with pytest.raises(RuntimeError, match=f"still holds {MOST} bytes, or a view"):
        shmem.rocshmem_malloc(MOST)
    views.clear()
    shmem.rocshmem_free(shmem.rocshmem_malloc(MOST))


def test_a_put_that_a_stream_still_holds_misses_the_next_tensor(words, me, after):
    old = symmetric.create_tensor(2, torch.int64).fill_(7)
    meet()
    with shmem.Stream() as stream:
        shmem.rocshmem_signal_wait_until_on_stream(words[0], shmem.ROCSHMEM_CMP_EQ, 1, stream)
        symmetric.put(old[:1], old[1:], after, stream)
        place = old.data_ptr()
        del old
        new = shmem.SymmetricBuffer(16)
        shmem.rocshmem_long_atomic_set(words[0], 1, me)
    assert new.ptr != place


def test_torchs_queued_work_is_done_before_the_space_is_used_again():
    old = symmetric.create_tensor(MOST, torch.int8)
    if ON_GPU:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            old.fill_(7)
    else:
        old[:8] = 7
    del old
    new = shmem.rocshmem_calloc(MOST, 1)
    meet()
    assert read(new) == 0
    shmem.rocshmem_free(new)


def test_an_ordinary_tensor_lasts_until_another_stream_has_sent_it(me, after, before):
    inbox = symmetric.create_tensor(1000, torch.int64)
    source = torch.full_like(inbox, me)
    meet()
    stream = torch.cuda.Stream() if ON_GPU else shmem.Stream()
    if ON_GPU:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)
    symmetric.put(inbox, source, after, stream)
    del source
    torch.full_like(inbox, -1)
    meet()
    assert read(inbox.data_ptr()) == before


def test_a_local_address_that_cannot_be_used_is_refused(words, me):
    # New mappings fill a gap from its top, so its first page stays free.
    pages = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
    at = addressof(c_char.from_buffer(pages))
    pages.resize(mmap.PAGESIZE)
    for address in 12345, at + mmap.PAGESIZE - 4, 2**64 - 4:
        for call, args in [
            (shmem.rocshmem_putmem, (words[0], address, 8, me)),
            (shmem.rocshmem_getmem_nbi, (address, words[0], 8, me)),
            (shmem.rocshmem_getmem_on_stream, (address, words[0], 8, me, 0)),
        ]:
            with pytest.raises(RuntimeError, match="local address"):
                call(*args)
    if not ON_GPU:
        constant = numpy.frombuffer(mmap.mmap(-1, 8, access=mmap.ACCESS_READ))
        shmem.rocshmem_putmem(words[0], constant.ctypes.data, 8, me)
        with pytest.raises(RuntimeError, match="cannot write 8 bytes"):
            shmem.rocshmem_getmem(constant.ctypes.data, words[0], 8, me)

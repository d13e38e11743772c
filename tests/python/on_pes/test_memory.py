import copy
import ctypes
import gc

import numpy
import pytest
import torch
from peek import MAPPED, ON_GPU, read, write

import rocshmem4py as shmem

# On a GPU, smaller blocks come back only once they add up.
LARGE = 8 << 20


@pytest.fixture
def tidy():
    """The next allocation takes back all that earlier tests have dropped."""
    gc.collect()
    shmem.rocshmem_free(shmem.rocshmem_malloc(LARGE))


def test_blocks_are_aligned_and_calloc_clears_a_used_one(tidy):
    used, aligned = shmem.rocshmem_malloc(LARGE), shmem.rocshmem_align(4096, 1)
    assert used % 128 == aligned % 4096 == 0
    write(used, -1)
    shmem.rocshmem_free(used)
    assert shmem.rocshmem_calloc(1, LARGE) == used and read(used) == 0
    shmem.rocshmem_free(used)


@pytest.mark.parametrize("size", [1, 8, 4097, 300_000])
@pytest.mark.parametrize("suffix", ["", "_nbi"])
def test_bytes_go_to_a_peer_and_come_back(size, suffix, me, after, before):
    def message(pe):
        return numpy.random.default_rng(pe).integers(0, 256, size, numpy.uint8)

    block, sent, got = shmem.rocshmem_malloc(size), message(me), numpy.zeros(size, numpy.uint8)
    getattr(shmem, "rocshmem_putmem" + suffix)(block, sent.ctypes.data, size, after)
    shmem.rocshmem_barrier_all()
    for pe, sender in (me, before), (after, me):
        getattr(shmem, "rocshmem_getmem" + suffix)(got.ctypes.data, block, size, pe)
        shmem.rocshmem_quiet()
        assert (got == message(sender)).all()
    shmem.rocshmem_free(block)


def test_a_fence_keeps_data_before_its_flag(words, me, after, before):
    for data, flag in zip(words[:8], words[8:]):
        shmem.rocshmem_long_atomic_set(data, 1 + me, after)
        shmem.rocshmem_fence()
        shmem.rocshmem_long_atomic_set(flag, 1, after)
        while not shmem.rocshmem_long_atomic_fetch(flag, me):
            pass
        assert read(data) == 1 + before
    shmem.rocshmem_sync_all()


def test_mistakes_raise_and_the_job_goes_on(words, me, n):
    word, private = words[0], numpy.zeros(1)
    for call, args, why in [
        ("malloc", (0,), "0 bytes"),
        ("malloc", (1 << 50,), "ROCSHMEM_HEAP_SIZE"),
        ("malloc", (8 + me,), "same call"),
        ("calloc", (1 << 40, 1 << 40), "no room"),
        ("align", (24, 8), "power of two"),
        ("align", (4, 8), "8 or more"),
        ("free", (word + 8,), "into a block"),
        ("putmem", (word, word, 8, n), f"no PE {n}"),
        ("putmem", (word, 0, 8, 0), "local address"),
        ("putmem", (private.ctypes.data, word, 8, 0), "not in the symmetric heap"),
        ("getmem", (word, word, 1 << 40, 0), "pass the end"),
        ("getmem_nbi", (word, word, 8, -1), "no PE -1"),
        ("barrier", (12345,), "no live team"),
        ("init_attr", (0, 1, b"short"), "5 bytes"),
    ]:
        with pytest.raises(RuntimeError, match=f"^rocshmem_{call} on PE {me}: .*{why}"):
            getattr(shmem, f"rocshmem_{call}")(*args)
    shmem.rocshmem_barrier_all()


def test_ptr_is_usable_or_zero(words, me, n):
    bases = shmem.rocshmem_get_heap_bases(words[0])
    assert bases[me] == words[0]
    assert [base != 0 for base in bases] == [MAPPED or pe == me for pe in range(n)]
    assert shmem.rocshmem_ptr(words[0], n) == shmem.rocshmem_ptr(id(bases), me) == 0


def test_registration_gives_statuses(capfd):
    memory = numpy.zeros(1 << 16, numpy.uint8)
    at = memory.ctypes.data
    assert shmem.rocshmem_buffer_register(at, 4096) == 0
    for args in (at + 8, 8), (0, 8), (at + 8192, 0):
        assert shmem.rocshmem_buffer_register(*args) != 0
    assert "overlaps" in capfd.readouterr().err
    assert shmem.rocshmem_buffer_unregister(at) == 0
    assert shmem.rocshmem_buffer_register(at, 4096) == 0
    shmem.rocshmem_buffer_unregister_all()
    assert shmem.rocshmem_buffer_unregister(at) != 0


def test_a_buffer_describes_itself():
    buffer = shmem.rocshmem_create_buffer(24)
    assert (buffer.size, buffer.nbytes, buffer.own_data, buffer.dtype) == (24, 24, True, None)
    assert int(buffer) == buffer.ptr == buffer.get_remote_ptr(shmem.rocshmem_my_pe())
    expected = {"version": 3, "typestr": "<i1", "shape": (24,), "data": (buffer.ptr, False)}
    assert expected.items() <= buffer.__cuda_array_interface__.items()
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(buffer)
    assert not buffer._freed
    buffer.free()
    buffer.free()
    assert buffer._freed
    with pytest.raises(RuntimeError, match="is freed"):
        buffer.put(buffer.ptr, 8, 0)


def test_a_buffer_puts_and_gets(me, after, before):
    inbox, fetched, number = shmem.SymmetricBuffer(8), shmem.SymmetricBuffer(8), ctypes.c_int64(me)
    inbox.put(ctypes.addressof(number), 8, after)
    shmem.rocshmem_barrier_all()
    fetched.get(inbox.ptr, 8, after)
    assert (read(inbox), read(fetched)) == (before, me)
    with pytest.raises(ValueError, match="nbytes"):
        fetched.get(inbox.ptr, 9, after)
    inbox.free()
    fetched.free()


def test_a_borrowed_buffer_frees_nothing(words):
    shmem.SymmetricBuffer(8, ptr=words[0], own_data=False).free()
    shmem.rocshmem_free(words[0])


def test_a_block_returns_when_its_last_view_dies(tidy):
    def next_address():
        block = shmem.rocshmem_malloc(LARGE)
        shmem.rocshmem_free(block)
        return block

    first = next_address()
    for view_of in torch.from_dlpack, shmem.SymmetricBuffer.__dlpack__:
        view = view_of(shmem.SymmetricBuffer(LARGE))
        assert next_address() != first
        del view
        assert next_address() == first


def test_a_stale_buffer_leaves_the_next_block_at_its_address_alone(tidy):
    buffer = shmem.SymmetricBuffer(LARGE)
    shmem.rocshmem_free(buffer.ptr)
    block = shmem.rocshmem_malloc(LARGE)
    assert block == buffer.ptr
    buffer.free()
    del buffer
    shmem.rocshmem_free(block)


def test_a_peers_buffer_takes_stores_where_it_is_mapped(me, after, before):
    buffer = shmem.SymmetricBuffer(8)
    if MAPPED:
        theirs = shmem.rocshmem_get_peer_buffer(buffer, after)
        assert (theirs.ptr, theirs.own_data) == (buffer.get_remote_ptr(after), False)
        torch.from_dlpack(theirs).view(torch.int64).fill_(me)
        shmem.hip_device_synchronize()
        shmem.rocshmem_barrier_all()
        assert read(buffer) == before
    else:
        with pytest.raises(RuntimeError, match="not mapped"):
            shmem.rocshmem_get_peer_buffer(buffer, after)
    buffer.free()


def test_numpy_views_host_memory_and_refuses_a_gpus():
    buffer = shmem.SymmetricBuffer(32, dtype=numpy.int64)
    if ON_GPU:
        with pytest.raises(RuntimeError, match="from_dlpack"):
            buffer.numpy()
    else:
        buffer.numpy(shape=(2, 2))[:] = [[1, 2], [3, 4]]
        numpy.from_dlpack(buffer)[24] = 9
        assert [read(buffer.ptr + 8 * at) for at in range(4)] == [1, 2, 3, 9]
        assert buffer.numpy("int32").ctypes.data == numpy.asarray(buffer).ctypes.data == buffer.ptr
    with pytest.raises(BufferError):
        buffer.__dlpack__(copy=True)
    buffer.free()

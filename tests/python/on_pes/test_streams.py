import numpy
import pytest
from peek import INVALID, ON_GPU, WORLD, read, write

import rocshmem4py as shmem


@pytest.mark.parametrize("op", [shmem.ROCSHMEM_SIGNAL_SET, shmem.ROCSHMEM_SIGNAL_ADD])
def test_a_stream_that_sees_a_signal_sees_its_payload(op, words, me, after, before):
    source, inbox, signal, seen = words[:4]
    write(source, 10 + me)
    write(signal, 2)
    shmem.rocshmem_barrier_all()
    with shmem.Stream() as stream:
        shmem.rocshmem_putmem_signal_on_stream(inbox, source, 8, signal, 5, op, after, stream)
        shmem.rocshmem_signal_wait_until_on_stream(signal, shmem.ROCSHMEM_CMP_GT, 2, stream)
        shmem.rocshmem_getmem_on_stream(seen, inbox, 8, me, stream)
    assert (read(seen), read(signal)) == (10 + before, 7 if op == shmem.ROCSHMEM_SIGNAL_ADD else 5)


def test_stream_zero_is_a_stream(words, me, after, before):
    write(words[0], 20 + me)
    shmem.rocshmem_putmem_on_stream(words[1], words[0], 8, after, 0)
    shmem.rocshmem_quiet_on_stream(0)
    shmem.rocshmem_sync_all_on_stream(0)
    shmem.hip_device_synchronize()
    assert read(words[1]) == 20 + before


def test_collectives_move_and_combine_words(words, stream, me, n):
    source, exchanged, (sent, total, largest) = words[:n], words[n : 2 * n], words[-3:]
    for pe, word in enumerate(source):
        write(word, 100 * me + pe)
    shmem.rocshmem_barrier_all_on_stream(stream)
    shmem.rocshmem_alltoallmem_on_stream(WORLD, exchanged[0], source[0], 8, stream)
    shmem.rocshmem_broadcastmem_on_stream(WORLD, sent, source[1], 8, n - 1, stream)
    shmem.rocshmem_broadcastmem_on_stream(INVALID, sent, source[0], 8, 0, stream)
    shmem.rocshmem_reduce_on_stream(WORLD, total, source[0], 1, "int64", shmem.ROCSHMEM_SUM, stream)
    shmem.rocshmem_reduce_on_stream(
        WORLD, largest, source[0], 1, numpy.int64, shmem.ROCSHMEM_MAX, stream
    )
    stream.synchronize()
    assert [read(word) for word in exchanged] == [100 * pe + me for pe in range(n)]
    assert read(sent) == 100 * (n - 1) + 1
    assert (read(total), read(largest)) == (100 * sum(range(n)), 100 * (n - 1))


def test_mistakes_raise_and_queue_nothing(words, stream, me, n):
    a, b = words[:2]
    for call, args, why in [
        ("putmem_signal", (a, a, 8, b, 1, 9, me), "no signal operator 9"),
        ("signal_wait_until", (a, 6, 1), "no comparison 6"),
        ("putmem", (a, b, 8, n), f"no PE {n}"),
        ("broadcastmem", (WORLD, a, b, 8, n), f"no PE {n}"),
        ("reduce", (WORLD, a, b, 1, "complex64", 0), "cannot be reduced"),
        ("reduce", (WORLD, a, b, 1, "float64", shmem.ROCSHMEM_XOR), "bitwise"),
        ("reduce", (WORLD, a, b, 1, "int64", 7), "no operator 7"),
    ]:
        with pytest.raises(RuntimeError, match=f"^rocshmem_{call}_on_stream on PE {me}: .*{why}"):
            getattr(shmem, f"rocshmem_{call}_on_stream")(*args, stream)
    shmem.rocshmem_barrier_all_on_stream(stream)
    stream.synchronize()


def test_a_closed_stream_is_refused():
    with shmem.Stream() as stream:
        handle = stream.handle
    with pytest.raises(RuntimeError, match="closed"):
        stream.synchronize()
    # Only its driver can judge a GPU's handle.
    if not ON_GPU:
        with pytest.raises(RuntimeError, match="no stream of the cpu device"):
            shmem.rocshmem_quiet_on_stream(handle)

import pytest
import torch
from peek import ON_GPU

import rocshmem4py as shmem
from rocshmem4py.interop import torch as symmetric

DEVICE = "cuda" if ON_GPU else "cpu"
# It outlives the job, as a program's global would.
KEPT = []


@pytest.fixture
def messenger():
    KEPT[:] = [shmem.Messenger()]
    yield KEPT[0]
    assert shmem.registered_bytes() == 0


def numbers(pe, count):
    return torch.arange(count, dtype=torch.int32, device=DEVICE) * 7 + pe


@pytest.mark.parametrize("count", [0, 1, 100_001])
def test_every_pe_may_send_first(count, messenger, me, after, before):
    inbox = numbers(-1, count)
    symmetric.exchange(messenger, [(numbers(me, count), after)], [(inbox, before)])
    assert torch.equal(inbox, numbers(before, count))


def test_registered_addresses_pass_along_a_chain(messenger, stream, me, n):
    buffer = numbers(me, 20_000)
    address, nbytes = buffer.data_ptr(), buffer.nbytes
    with shmem.Registration(address, nbytes), shmem.Registration(address, 8):
        assert shmem.registered_bytes() == nbytes
        if me > 0:
            messenger.receive(address, nbytes, me - 1, stream)
        if me < n - 1:
            messenger.send(address, nbytes, me + 1, stream)
        messenger.synchronize(stream)
    assert torch.equal(buffer, numbers(0, 20_000))


def test_sizes_that_differ_raise_and_write_nothing(messenger, stream, me, after, before):
    outbox, inbox = numbers(me, 9), numbers(-1, 8)
    symmetric.exchange(messenger, [(outbox, after)], [(inbox, before)], stream)
    with pytest.raises(RuntimeError, match="Messenger.synchronize on PE .* 36 bytes .* 32"):
        messenger.synchronize(stream)
    assert torch.equal(inbox, numbers(-1, 8))


def test_mistakes_are_named(messenger, n):
    tensor = numbers(0, 8)
    with pytest.raises(RuntimeError, match="Messenger.send on PE"):
        messenger.send(tensor.data_ptr(), 8, n, 0)
    with pytest.raises(RuntimeError, match="local address"):
        shmem.Registration(0, 8)
    with pytest.raises(ValueError, match="contiguous"):
        symmetric.exchange(messenger, [(tensor[::2], 0)])

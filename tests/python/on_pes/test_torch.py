import pytest
import torch
from peek import INVALID, MAPPED, ON_GPU, WORLD, read

import rocshmem4py as shmem
from rocshmem4py.interop import torch as symmetric

DEVICE = "cuda" if ON_GPU else "cpu"
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="the heap is not on a GPU")


@pytest.fixture(autouse=True)
def reads_wait_for_the_stream(monkeypatch):
    """With a proxy, a copy to pageable memory must not wait in CUDA: see docs/across-machines.md."""

    def after_the_stream(read):
        return lambda tensor: torch.cuda.current_stream().synchronize() or read(tensor)

    for name in ["tolist", "cpu", "item", "__bool__"] if ON_GPU and not MAPPED else []:
        monkeypatch.setattr(torch.Tensor, name, after_the_stream(getattr(torch.Tensor, name)))


def holding(values, dtype=torch.int64):
    values = torch.as_tensor(values, dtype=dtype)
    return symmetric.create_tensor(values.shape, dtype).copy_(values)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.complex128])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_a_tensor_has_the_shape_and_type_asked_for(shape, dtype):
    tensor = symmetric.create_tensor(shape, dtype)
    assert (tensor.shape, tensor.dtype, tensor.device.type) == (shape, dtype, DEVICE)
    assert tensor.__symm_tensor__ and tensor.is_contiguous()
    symmetric.free_tensor(tensor)
    symmetric.free_tensor(tensor)


def test_a_tensor_is_the_heaps_own_memory(me, n):
    tensor = holding([7, 8])
    shmem.hip_device_synchronize()
    assert read(tensor.data_ptr() + 8) == 8
    bases = symmetric.get_heap_bases(tensor)
    assert (bases.dtype, bases.device) == (torch.int64, tensor.device)
    assert bases.tolist() == [shmem.rocshmem_ptr(tensor.data_ptr(), pe) for pe in range(n)]


def test_puts_and_gets_take_slices_and_ordinary_local_tensors(me, after, before):
    inbox, fetched = holding([[0, 0], [0, 0]]), torch.zeros(2, dtype=torch.int64, device=DEVICE)
    symmetric.barrier_all()
    symmetric.put(inbox[1], torch.full((2,), me + 1, device=DEVICE), after)
    symmetric.barrier_all()
    symmetric.get(fetched, inbox[1], after)
    assert inbox.tolist() == [[0, 0], [before + 1] * 2] and fetched.tolist() == [me + 1] * 2
    symmetric.free_tensor(inbox)


def test_a_call_waits_its_turn_on_the_stream_that_it_names(words, me, after, before):
    inbox, source = holding([-1] * 50_000), holding([me] * 50_000)
    shmem.hip_device_synchronize()
    shmem.rocshmem_barrier_all()
    with shmem.Stream() as stream:
        shmem.rocshmem_signal_wait_until_on_stream(words[0], shmem.ROCSHMEM_CMP_EQ, 1, stream)
        symmetric.put(inbox, source if ON_GPU else source.clone(), after, stream)
        symmetric.barrier_all(stream.handle)
        shmem.rocshmem_barrier_all()
        assert read(inbox.data_ptr()) == -1
        shmem.rocshmem_barrier_all()
        shmem.rocshmem_long_atomic_set(words[0], 1, me)
    assert (inbox == before).all()


def test_a_peers_tensor_has_the_same_strides(me, after, before):
    tensor = holding([[0, 0], [0, 0]])
    symmetric.barrier_all()
    peer, writer = (after, before) if MAPPED else (me, me)
    symmetric.get_peer_tensor(tensor[:, 1], peer).fill_(me + 1)
    symmetric.barrier_all()
    assert tensor.tolist() == [[0, writer + 1]] * 2


def test_collectives_number_pes_in_their_team(evens, me, n):
    pes = list(range(0, n, 2))
    source = holding([10 * me + rank for rank in range(len(pes))])
    exchanged, sent = holding([-1] * len(pes)), holding([-1] * len(pes))
    symmetric.alltoall(evens, exchanged, source)
    symmetric.broadcast(evens, sent, source, 1)
    if evens == INVALID:
        assert exchanged.tolist() == sent.tolist() == [-1] * len(pes)
    else:
        assert exchanged.tolist() == [10 * pe + me // 2 for pe in pes]
        assert sent.tolist() == [20 + rank for rank in range(len(pes))]
    symmetric.barrier_all()
    shmem.hip_device_synchronize()


@pytest.mark.parametrize(
    "dtype, op, combine",
    [
        (torch.float32, "sum", torch.add),
        (torch.bfloat16, "max", torch.maximum),
        (torch.float16, "min", torch.minimum),
        (torch.float64, "prod", torch.mul),
        (torch.int8, "and", torch.bitwise_and),
        (torch.uint8, "or", torch.bitwise_or),
        (torch.int32, "XOR", torch.bitwise_xor),
    ],
)
def test_a_reduction_agrees_with_torch(dtype, op, combine, me, n):
    parts = [(torch.arange(-20, 20) * (pe + 1) % 23 - 9).to(dtype) for pe in range(n)]
    tensor = holding(parts[me], dtype)
    symmetric.all_reduce(WORLD, tensor, tensor, op)
    expected = parts.pop()
    for part in parts:
        expected = combine(expected, part)
    assert torch.equal(tensor.cpu(), expected)


def test_mistakes_raise_value_errors(n):
    tensor, freed = holding([0] * (2 * n + 2)), holding([0] * (2 * n + 2))
    ordinary, part = torch.zeros_like(tensor), freed[:1]
    symmetric.free_tensor(freed)
    for call, args, why in [
        (symmetric.put, (tensor, tensor[1:], 0), "nbytes"),
        (symmetric.get, (tensor[1:], tensor, 0), "nbytes"),
        (symmetric.broadcast, (WORLD, tensor, tensor[1:], 0), "nbytes"),
        (
            symmetric.alltoall,
            (WORLD, tensor.view(torch.int8)[:1], tensor.view(torch.int8)[1:2]),
            "nbytes",
        ),
        (symmetric.put, (ordinary, tensor, 0), "not a symmetric tensor"),
        (symmetric.put, (freed, tensor, 0), "not a symmetric tensor"),
        (symmetric.put, (part, tensor[:1], 0), "not a symmetric tensor"),
        (symmetric.get, (tensor, ordinary, 0), "not a symmetric tensor"),
        (symmetric.alltoall, (WORLD, tensor, ordinary), "not a symmetric tensor"),
        (symmetric.get_peer_tensor, (ordinary, 0), "not a symmetric tensor"),
        (symmetric.get_heap_bases, (ordinary,), "not a symmetric tensor"),
        (symmetric.free_tensor, (ordinary,), "not a symmetric tensor"),
        (symmetric.put, (tensor[::2], ordinary[::2], 0), "not contiguous"),
        (symmetric.all_reduce, (WORLD, tensor, tensor.view(torch.float64)), "one dtype"),
        (symmetric.all_reduce, (WORLD, tensor, tensor, "mean"), "no operator 'mean'"),
    ]:
        with pytest.raises(ValueError, match=why):
            call(*args)


@needs_gpu
def test_calls_follow_the_work_of_torchs_current_stream(me, after, before):
    inbox, source = holding([-1]), holding([-1])
    shmem.hip_device_synchronize()
    shmem.rocshmem_barrier_all()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        source.fill_(me)
        symmetric.put(inbox, source, after)
        symmetric.barrier_all()
        assert inbox.item() == before


@needs_gpu
def test_a_cuda_graph_replays_calls(me, n, after, before):
    inbox, source, total = holding([0] * n), holding([0] * n), holding([0] * n)
    exchanged, sent, fetched = holding([0] * n), holding([0] * n), holding([0] * n)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        source.add_(me + 1)
        symmetric.put(inbox, source, after)
        symmetric.barrier_all()
        symmetric.get(fetched, inbox, after)
        symmetric.alltoall(WORLD, exchanged, source)
        symmetric.broadcast(WORLD, sent, source, 1)
        symmetric.all_reduce(WORLD, total, source)
    for turn in 1, 2, 3:
        graph.replay()
        assert inbox.tolist() == [turn * (before + 1)] * n and torch.equal(fetched, source)
        assert exchanged.tolist() == [turn * (pe + 1) for pe in range(n)]
        assert (sent[0].item(), total[0].item()) == (turn * 2, turn * sum(range(n + 1)))
        symmetric.barrier_all()

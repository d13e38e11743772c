"""Every Triton call, on the heap's device, in two jobs of one process."""

import pytest
import torch
import triton
import triton.language as tl

import rocshmem4py
from rocshmem4py.interop import torch as symmetric
from rocshmem4py.interop import triton as shmem

COUNT = 1000


def zeros(count, dtype=torch.int64):
    tensor = symmetric.create_tensor((count,), dtype).zero_()
    symmetric.barrier_all()
    return tensor


def numbers(pe, count=COUNT):
    return torch.arange(count, device=device) * 8 + pe


@shmem.requires_shmem
@triton.jit
def transfer(results, own, inbox, fetched, flag, count, block: tl.constexpr):
    """Each call moves what the program has just stored, or is followed by loads of what it moved."""
    me = shmem.my_pe()
    after = (me + 1) % shmem.n_pes()
    at = tl.arange(0, block)
    inside, mirrored = at < count, count - 1 - at
    tl.store(own + at, at * 8 + me, mask=inside)
    shmem.put(inbox, own, count, after)
    shmem.fence()
    shmem.signal_op(flag, 2**40, shmem.SIGNAL_ADD, after)
    shmem.signal_wait_until(flag, shmem.CMP_EQ, 2**40)
    tl.store(results + mirrored, tl.load(inbox + mirrored, mask=inside), mask=inside)

    shmem.sync_all()
    shmem.get(fetched, own, count, after)
    tl.store(results + count + mirrored, tl.load(fetched + mirrored, mask=inside), mask=inside)
    shmem.barrier_all()
    shmem.get_nbi(fetched, inbox, count, after)
    shmem.quiet()
    tl.store(results + 2 * count + mirrored, tl.load(fetched + mirrored, mask=inside), mask=inside)


def transfers_see_the_programs_stores_and_precede_its_loads():
    results, fetched = (torch.zeros_like(numbers(0, size * COUNT)) for size in (3, 1))
    transfer[(1,)](results, zeros(COUNT), zeros(COUNT), fetched, zeros(1), COUNT, 1024)
    assert torch.equal(results, torch.cat([numbers(before), numbers(after), numbers(me)]))


@shmem.requires_shmem
@triton.jit(do_not_specialize=["compare", "wanted", "pe"])
def send_and_compare(seen, word, value, compare, wanted, pe):
    shmem.put(word, value, 1, pe)
    shmem.wait_until(word, compare, wanted)
    tl.store(seen, tl.load(word))
    shmem.barrier_all()


def each_comparison_waits_for_its_value():
    seen, word = torch.zeros(1, dtype=torch.int32, device=device), zeros(1, torch.int32)
    # None holds of the 0 that the word has at first.
    cases = ("EQ", -7, -7), ("NE", 0, 4), ("GT", 0, 1), ("GE", 3, 3), ("LT", 0, -1), ("LE", -2, -2)
    for name, wanted, value in cases:
        compare, sent = getattr(shmem, f"CMP_{name}").value, torch.full_like(seen, value)
        send_and_compare[(1,)](seen, word, sent, compare, wanted, after)
        assert seen.item() == value, name
        word.zero_()
        symmetric.barrier_all()


@shmem.requires_shmem
@triton.jit
def move(team, exchanged, spread, source, count):
    shmem.alltoall(team, exchanged, source, count)
    shmem.broadcast(team, spread, source, count, 0)


def collectives_move_blocks_among_a_teams_members():
    source, exchanged, spread = (zeros(n_pes * 5) for _ in range(3))
    source.copy_(numbers(me, n_pes * 5))
    reversed_team = rocshmem4py.rocshmem_team_split_strided(0, n_pes - 1, -1, n_pes)[1]
    for team, members in (0, range(n_pes)), (reversed_team, range(n_pes)[::-1]):
        move[(1,)](team, exchanged, spread, source, 5)
        blocks = [numbers(pe, n_pes * 5).view(-1, 5)[members.index(me)] for pe in members]
        assert torch.equal(exchanged, torch.cat(blocks))
        assert torch.equal(spread[:5], numbers(members[0], 5))
    symmetric.barrier_all()


@shmem.requires_shmem
@triton.jit
def combine(dest, source, count, operation: tl.constexpr):
    shmem.reduce(shmem.TEAM_WORLD, dest, source, count, operation)


def reduce_takes_16_bit_floats_and_integers():
    cases = [
        (torch.bfloat16, "sum", torch.sum),
        (torch.float16, "max", torch.amax),
        (torch.int32, "prod", torch.prod),
        (torch.float64, "min", torch.amin),
    ]
    everyones = torch.stack([numbers(3 * pe, 37) % 7 - 3 for pe in range(n_pes)])
    for dtype, name, function in cases:
        dest, source = zeros(37, dtype), zeros(37, dtype).copy_(everyones[me])
        combine[(1,)](dest, source, 37, name)
        assert torch.equal(dest, function(everyones, 0).to(dtype)), name


@shmem.requires_shmem
@triton.jit
def asks_in_vain(out):
    shmem.my_pe()
    tl.store(out, 7)


def a_kernel_need_not_use_the_library():
    out = numbers(0, 1)
    asks_in_vain[(1,)](out)
    assert out == 7


@shmem.requires_shmem
@triton.jit
def relay(order, signals, counter):
    """Each program waits for the next, and then all spin until all have counted themselves."""
    program, programs = tl.program_id(0), tl.num_programs(0)
    if program + 1 < programs:
        shmem.signal_wait_until(signals + program, shmem.CMP_EQ, 1)
    tl.store(order + program, tl.atomic_add(counter, 1))
    if program > 0:
        shmem.fence()
        shmem.signal_op(signals + program - 1, 1, shmem.SIGNAL_SET, shmem.my_pe())
    while tl.atomic_add(counter, 0) < programs:
        pass


def programs_may_wait_for_later_programs():
    order = torch.zeros_like(numbers(0, 5))
    relay[(5,)](order, zeros(5), zeros(1))
    assert order.tolist() == [4, 3, 2, 1, 0]


@shmem.requires_shmem
@triton.jit
def multiply(product, inbox, tiles, arrived, steps, side: tl.constexpr):
    """Program 1 sends tiles, and program 0 multiplies them in a loop that Triton would pipeline."""
    size: tl.constexpr = side * side
    at = tl.arange(0, side)[:, None] * side + tl.arange(0, side)[None, :]
    if tl.program_id(0) == 1:
        after = (shmem.my_pe() + 1) % shmem.n_pes()
        for step in range(steps):
            there, here = inbox + step * size, tiles + step * size
            shmem.putmem_signal_block(there, here, 2 * size, arrived + step, 1, 0, after)
    else:
        total = tl.zeros((side, side), tl.float32)
        for step in range(steps):
            shmem.signal_wait_until(arrived + step, shmem.CMP_NE, 0)
            total += tl.dot(tl.load(inbox + step * size + at), tl.load(tiles + step * size + at))
        tl.store(product + at, total)


def a_matrix_product_takes_each_tile_after_its_wait():
    ours, theirs = ((numbers(pe, 6 * 64 * 64) % 7).view(6, 64, 64).float() for pe in (me, before))
    product, inbox = torch.empty_like(ours[0]), zeros(ours.numel(), torch.float16)
    multiply[(2,)](product, inbox, ours.half(), zeros(6), 6, 64)
    assert torch.equal(product.cpu(), (theirs.cpu() @ ours.cpu()).sum(0))


@triton.jit
def hand_on(inbox, message, size, arrived, turn):
    """A function that is not decorated, with addresses as integers."""
    after = (shmem.my_pe() + 1) % shmem.n_pes()
    shmem.putmem_signal_block(
        inbox.to(tl.int64), message, size, arrived, 1, shmem.SIGNAL_ADD, after
    )
    shmem.signal_wait_until(arrived.to(tl.int64), shmem.CMP_GE, turn)


def count_turns(total, inbox, message, arrived, turns, block: tl.constexpr):
    turn = tl.load(turns) + 1
    hand_on(inbox, message, block * 8, arrived, turn)
    tl.store(total, tl.load(inbox + tl.arange(0, block)).sum() + turn)
    tl.store(turns, turn)
    shmem.barrier_all()


configs = [triton.Config({}, num_warps=it) for it in (1, 8)]
autotune = triton.autotune(configs, key=[], do_bench=shmem.do_bench)
heuristics = triton.heuristics({"block": lambda it: it["message"].numel()})
tuned = [
    autotune(heuristics(shmem.requires_shmem(triton.jit(count_turns)))),
    shmem.requires_shmem(autotune(heuristics(triton.jit(count_turns)))),
]


def turn_arguments():
    total, turns = (torch.zeros_like(numbers(0, 1)) for _ in range(2))
    return total, zeros(64), numbers(me, 64), zeros(1), turns


def the_decorator_goes_on_either_side_of_autotune_and_heuristics():
    for kernel in tuned:
        total, *_, turns = arguments = turn_arguments()
        kernel[(1,)](*arguments)
        assert total == numbers(before, 64).sum() + turns
        warps = zeros(1).fill_(kernel.best_config.num_warps)
        symmetric.all_reduce(0, warps, warps)
        assert warps == n_pes * kernel.best_config.num_warps


def a_graph_captures_even_the_first_launch():
    kernel, graph = shmem.requires_shmem(triton.jit(count_turns)), torch.cuda.CUDAGraph()
    total, *_ = arguments = turn_arguments()
    with torch.cuda.graph(graph):
        kernel[(1,)](*arguments, 64)
    for turn in 1, 2, 3:
        graph.replay()
        assert total == numbers(before, 64).sum() + turn


def a_refusal_names_the_call_and_the_job_goes_on():
    seen, word = torch.zeros(1, dtype=torch.int32), zeros(1, torch.int32)
    with pytest.raises(RuntimeError, match=f"put on PE {me}: .*PE 99"):
        send_and_compare[(2,)](seen, word, seen, 0, 0, 99)
    with pytest.raises(ValueError, match=f"wait_until on PE {me}: .* comparison 5: give CMP_EQ"):
        send_and_compare[(1,)](seen, word, seen, 5, 0, me)
    with pytest.raises(ValueError, match=f"alltoall on PE {me}: there is no team 1"):
        move[(1,)](1, word, word, word, 1)


held = []
for _ in range(2):
    with pytest.raises(RuntimeError, match="relay: there is no job"):
        relay[(1,)](None, None, None)
    rocshmem4py.rocshmem_init()
    me, n_pes = rocshmem4py.rocshmem_my_pe(), rocshmem4py.rocshmem_n_pes()
    before, after = (me - 1) % n_pes, (me + 1) % n_pes
    # It keeps the first job's heap mapped, so that the second's lies elsewhere.
    held.append(zeros(1))
    device = held[-1].device
    parts = [
        transfers_see_the_programs_stores_and_precede_its_loads,
        each_comparison_waits_for_its_value,
        collectives_move_blocks_among_a_teams_members,
        reduce_takes_16_bit_floats_and_integers,
        a_kernel_need_not_use_the_library,
        programs_may_wait_for_later_programs,
        a_matrix_product_takes_each_tile_after_its_wait,
        the_decorator_goes_on_either_side_of_autotune_and_heuristics,
        a_graph_captures_even_the_first_launch
        if device.type != "cpu"
        else a_refusal_names_the_call_and_the_job_goes_on,
    ]
    for part in parts:
        part()
    rocshmem4py.rocshmem_finalize()
print(f"PE {me} is right")

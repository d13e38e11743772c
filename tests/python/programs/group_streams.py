"""A group's collectives on a stream of the CPU device, which runs the kernels that a GPU does.

The calls are random, and each rank picks for itself where its buffers lie.
"""

import json
import random

import numpy as np

import _rocshmem4py as native
import rocshmem4py as shmem

CALLS, LONGEST = 90, 400_000
NAMES = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "exchange"]

shmem.rocshmem_init()
native._prepare_groups()
pe, n_pes = shmem.rocshmem_my_pe(), shmem.rocshmem_n_pes()
heap = shmem.SymmetricBuffer(2 * 8 * n_pes * LONGEST).numpy("uint8").reshape(2, -1)
streams = [shmem.Stream(), shmem.Stream()]


def group_of(pes):
    offers = [
        json.loads(it) for it in native._gather_locally(json.dumps(native._group_offer()).encode())
    ]
    group = native._Group([offers[it] for it in pes]) if pe in pes else None
    shmem.rocshmem_sync_all()
    return group


def one_call(group, me, n, seed):
    shared, own = random.Random(seed), random.Random(f"{seed} {me}")
    name, dtype = NAMES[seed % len(NAMES)], np.dtype(shared.choice(["int8", "float16", "int64"]))
    count = shared.choice([0, 1, 4096, LONGEST // n, shared.randrange(LONGEST // n)])
    count, root = count // (4 if dtype.itemsize == 8 else 1), shared.randrange(n)
    data = np.random.default_rng(seed).integers(0, 9, (n, n, count)).astype(dtype)
    given, expected = {
        "all_reduce": (data[me], data.sum(0, dtype)),
        "reduce_scatter": (data[me], data[:, me].sum(0, dtype)),
        "all_gather": (data[me, 0], data[:, 0]),
        "broadcast": (data[me], data[root]),
    }.get(name, (data[me], data[:, me]))

    def room(side, like):
        memory = heap[side] if own.random() < 0.5 else np.zeros(like.nbytes + 64, "uint8")
        start = own.choice([0, 0, 16, dtype.itemsize])
        return memory[start : start + like.nbytes].view(dtype).reshape(like.shape)

    source, dest = room(0, given), room(1, expected)
    if name in ("all_reduce", "broadcast") or name == "all_to_all" and own.random() < 0.3:
        dest = source
    elif name == "reduce_scatter" and own.random() < 0.3:
        dest = source[me]
    elif name == "all_gather" and own.random() < 0.3:
        source = dest[me]
    source[...], stream = given, own.choice(streams)
    if name == "exchange":
        lengths = np.random.default_rng(seed).integers(0, count + 1, (n, n))
        expected = np.where(np.arange(count) < lengths[:, me, None], expected, 0)
        dest[...] = 0
        sides = (source, lengths[me]), (dest, lengths[:, me])
        rows = (
            [(row.ctypes.data, int(it) * dtype.itemsize) for row, it in zip(*side)]
            for side in sides
        )
        group.exchange("all_to_all", *rows, stream.handle)
    else:
        nbytes = count * dtype.itemsize * (n if name in ("all_reduce", "broadcast") else 1)
        how = native._reduction(dtype.name, shmem.ROCSHMEM_SUM)
        group.run(name, dest.ctypes.data, source.ctypes.data, nbytes, stream.handle, how, root)
    stream.synchronize()
    assert np.array_equal(dest, expected), f"{name} of {count} x {dtype}, with seed {seed}"


for pes in list(range(n_pes)), [n_pes - 1, 0, 1], [1]:
    if group := group_of(pes):
        for seed in range(CALLS):
            one_call(group, pes.index(pe), len(pes), seed)
        group.close()
# Each group's messages, and each group's collectives, have channels of their own.
groups, sent = (
    [group_of(list(range(n_pes))) for _ in range(2)],
    np.array([[pe], [pe + 10], [pe + 20]]),
)
ends = [((row.ctypes.data, row.nbytes), 1 - pe, pe == 0) for row in sent]
turns = [lambda on, at=at: groups[at].queue_messages([ends[at]], on) for at in range(2)]
peers = [
    [ends[2][0] if rank == 1 - pe and pe == side else None for rank in range(n_pes)]
    for side in range(2)
]
turns.append(lambda on: groups[0].exchange("scatter", *peers, on))
if pe < 2:
    with shmem.Stream() as first, shmem.Stream() as second, shmem.Stream() as third:
        for turn, stream in zip(turns[:: 1 - 2 * pe], (first, second, third)):
            turn(stream.handle)
    assert sent.ravel().tolist() == [0, 10, 20]
else:
    turns[2](0)
print(f"PE {pe} is right")
shmem.rocshmem_finalize()

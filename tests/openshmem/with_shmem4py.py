"""Puts, atomics and collectives through shmem4py, which is built against oshcc."""

import numpy as np
from shmem4py import shmem

me, n = shmem.my_pe(), shmem.n_pes()
inbox, counter = shmem.zeros(3, dtype="d"), shmem.zeros(1, dtype="i")
shmem.put(inbox, np.full(3, me + 0.5), (me + 1) % n)
shmem.atomic_add(counter, me + 1, 0)
shmem.barrier_all()
assert (inbox == (me - 1) % n + 0.5).all()
assert shmem.atomic_fetch(counter, 0) == n * (n + 1) // 2

mine, everyone = shmem.full(1, me, dtype="l"), shmem.zeros(n, dtype="l")
shmem.barrier_all()
shmem.fcollect(everyone, mine)
assert everyone.tolist() == list(range(n))
shmem.sum_reduce(inbox, inbox)
assert (inbox == n * n / 2).all()
shmem.broadcast(mine, mine, n - 1)
assert mine[0] == n - 1
if me == 0:
    print(n, "PEs pass")

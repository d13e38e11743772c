"""Collectives of CPU tensors on 2 ranks beside Gloo's, as rows for compare.py. `run` starts it.

A size is that of one rank's input. The limit is the same work as bare copies through shared memory.
"""

import functools
import tempfile
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor

import rocshmem4py.interop.torch  # noqa: F401

SIZES = [8, 128, 2 << 10, 20_008, 256 << 10, 1 << 20, 4 << 20, 16 << 20]
ROUNDS, SECONDS = 5, 0.03
# In numbers. The limit is the best of these.
PIECES = [32 << 10, 128 << 10, 4 << 20]


class Bare:
    """Two banks for each rank, and a word that counts the pieces which it has sent."""

    def __init__(self) -> None:
        self.me, self.sent = dist.get_rank(), 0
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
            dist.broadcast_object_list(name := [file.name])
            memory = torch.from_file(name[0], shared=True, size=64 + 4 * max(PIECES))
            dist.barrier()
        self.words = memoryview(memory[:64].view(torch.int32).numpy())
        self.banks: list[list[Tensor]] = [list(it) for it in memory[64:].view(2, 2, -1)]

    def swap(self, piece: Tensor) -> Tensor:
        self.sent += 1
        self.banks[1 - self.me][self.sent % 2][: len(piece)].copy_(piece)
        self.words[32 * self.me] = self.sent
        while self.words[32 * (1 - self.me)] < self.sent:
            pass
        return self.banks[self.me][self.sent % 2][: len(piece)]

    def plan(self, name: str, result: Tensor, source: Tensor, piece: int) -> Callable[[], None]:
        def halves(tensor: Tensor) -> Iterator[tuple[Tensor, ...]]:
            rows = [tensor] * 2 if tensor is source and name == "all_gather" else tensor.view(2, -1)
            return (rows[it].split(piece) for it in (self.me, 1 - self.me))  # type: ignore[no-untyped-call]

        pieces = list(zip(*halves(result), *halves(source)))

        def run() -> None:
            for own, other, kept, sent in pieces:
                if name == "all_reduce":
                    other.copy_(self.swap(own.add_(self.swap(other))))
                else:
                    other.copy_(self.swap(sent))
                    own.copy_(kept)

        return run


def nanoseconds(call: Callable[[], object]) -> float:
    """The slowest rank's time for a call, over as many as fill a sample."""
    taken, calls = torch.zeros(1, dtype=torch.float64), 2
    for _ in range(2):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        dist.all_reduce(taken.fill_((time.perf_counter() - start) / calls), dist.ReduceOp.MAX)
        calls = max(3, int(SECONDS / taken.item()))
    return float(taken.item()) * 1e9


def measure(size: int, groups: dict[str, dist.ProcessGroup], bare: Bare) -> None:
    count, ranks = size // 4, torch.tensor([[1.0], [2.0]])
    source, part, whole = (
        torch.full((count,), bare.me + 1.0),
        torch.zeros(count),
        torch.zeros(2 * count),
    )
    # Later versions of torch warn of the older name.
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    works: dict[str, tuple[Callable[..., object], Tensor, Tensor]] = {
        "all_reduce": (functools.partial(dist.all_reduce, part), part, ranks.sum()),
        "all_gather": (functools.partial(gather, whole, source), whole, ranks),
        "all_to_all": (functools.partial(dist.all_to_all_single, part, source), part, ranks),
    }
    for name, (call, result, expected) in works.items():
        row, ways = (
            f"row\thost_{name}/2 ranks/{size} B",
            dict[tuple[str, int], Callable[[], object]](),
        )
        ways |= {(who, 0): functools.partial(call, group=group) for who, group in groups.items()}
        ways |= {("limit", piece): bare.plan(name, result, source, piece) for piece in PIECES}
        for way in ways.values():
            result.fill_(bare.me + 1)
            way()
            if not result.view(2, -1).eq(expected).all():
                print(row, "failed", sep="\t")
        result.zero_()
        for (who, piece), way in [*ways.items()] * ROUNDS:
            taken = nanoseconds(way)
            if bare.me == 0:
                print(row, who, f"{taken:.6g}", piece or "", sep="\t")


def main() -> None:
    dist.init_process_group("oxshmem")
    assert dist.group.WORLD
    groups, bare = {"ours": dist.group.WORLD, "peer": dist.new_group(backend="gloo")}, Bare()
    for size in SIZES:
        measure(size, groups, bare)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

import time

import pytest
import torch
from peek import INVALID, WORLD, read, write

import rocshmem4py as shmem


def split(parent, start, stride, size, *rest):
    status, team = shmem.rocshmem_team_split_strided(parent, start, stride, size, *rest)
    assert status == shmem.ROCSHMEM_SUCCESS
    return team


def check(team, pes):
    """`team` is `pes` in that order, by every question that can be asked, and can meet."""
    assert shmem.rocshmem_team_n_pes(team) == len(pes)
    assert shmem.rocshmem_team_my_pe(team) == pes.index(shmem.rocshmem_my_pe())
    ranks = range(-1, len(pes) + 1)
    assert [shmem.rocshmem_team_translate_pe(team, it, WORLD) for it in ranks] == [-1, *pes, -1]
    for pe in range(shmem.rocshmem_n_pes()):
        rank = pes.index(pe) if pe in pes else -1
        assert shmem.rocshmem_team_translate_pe(WORLD, pe, team) == rank
    shmem.rocshmem_barrier(team)


def halve(team, pes):
    """Makes both halves in one call, and gives this PE's."""
    middle = len(pes) // 2
    low = shmem.rocshmem_team_my_pe(team) < middle
    start, half = (0, pes[:middle]) if low else (middle, pes[middle:])
    return split(team, start, 1, len(half)), half


def destroy(*teams):
    for team in teams:
        shmem.rocshmem_team_destroy(team)


def test_a_config_reads_and_writes():
    config = shmem.TeamConfig()
    assert config.num_contexts == 0
    config.num_contexts = 3
    assert config.num_contexts == 3


def test_destroying_world_or_invalid_does_nothing(n):
    assert (WORLD, INVALID) == (0, -1)
    destroy(WORLD, INVALID)
    check(WORLD, list(range(n)))
    assert shmem.rocshmem_team_my_pe(INVALID) == shmem.rocshmem_team_n_pes(INVALID) == -1
    assert shmem.rocshmem_team_translate_pe(WORLD, 0, INVALID) == -1


def test_the_whole_world_splits_and_is_recorded_until_destroyed(n):
    live = set(shmem._live_teams)
    team = split(WORLD, 0, 1, n, shmem.TeamConfig(num_contexts=2), 1)
    assert team not in (WORLD, INVALID)
    assert shmem._live_teams == live | {team}
    check(team, list(range(n)))
    destroy(team)
    assert shmem._live_teams == live
    with pytest.raises(RuntimeError, match="no live team"):
        shmem.rocshmem_team_sync(team)


def test_odd_pes_are_left_out_of_the_even_team(evens, me, n):
    if me % 2:
        assert evens == INVALID and INVALID not in shmem._live_teams
    else:
        check(evens, list(range(0, n, 2)))


def test_one_call_makes_both_parity_teams_and_one_more_halves_each(me, n):
    pes = list(range(me % 2, n, 2))
    parity = split(WORLD, me % 2, 2, len(pes))
    check(parity, pes)
    half, its_pes = halve(parity, pes)
    check(half, its_pes)
    rank = shmem.rocshmem_team_translate_pe(half, its_pes.index(me), parity)
    assert rank == pes.index(me)
    assert shmem.rocshmem_team_translate_pe(parity, rank, half) == its_pes.index(me)
    destroy(half, parity)


def test_each_half_has_a_team_of_its_leader(me, n):
    half, pes = halve(WORLD, list(range(n)))
    check(half, pes)
    leader = split(half, 0, 1, 1)
    if me == pes[0]:
        check(leader, [me])
    else:
        assert leader == INVALID
    destroy(leader, half)


def test_a_grid_gives_each_pe_its_row_and_column(me, n):
    status, row, column = shmem.rocshmem_team_split_2d(WORLD, 2)
    assert status == shmem.ROCSHMEM_SUCCESS and {row, column} <= shmem._live_teams
    check(row, [pe for pe in range(n) if pe // 2 == me // 2])
    check(column, [pe for pe in range(n) if pe % 2 == me % 2])
    destroy(row, column)


def test_a_bad_split_gives_a_status_and_says_why(n, capfd):
    for args in (WORLD, 0, 0, 2), (WORLD, 0, -1, 2), (WORLD, 0, 2, n), (INVALID, 0, 1, 1):
        assert shmem.rocshmem_team_split_strided(*args) == (-1, INVALID)
        assert "rocshmem_team_split_strided on PE" in capfd.readouterr().err
    assert shmem.rocshmem_team_split_2d(WORLD, 0) == (-1, INVALID, INVALID)


@pytest.mark.parametrize(
    "form", ["team_sync", "barrier", "team_sync_on_stream", "barrier_on_stream"]
)
def test_members_wait_for_a_late_one_and_others_do_not(form, evens, words, stream, me, n):
    ready, came = words[:2]
    call = getattr(shmem, f"rocshmem_{form}")

    def meet():
        call(evens, stream.handle) if form.endswith("on_stream") else call(evens)
        stream.synchronize()

    if me == 0:
        # Members count themselves in before they meet, and the others only after.
        while shmem.rocshmem_long_atomic_fetch(ready, 0) < n - 1:
            pass
        # Unlike a sleep, calls let the simulator run the other PEs.
        late = time.monotonic() + 0.05
        while time.monotonic() < late:
            read(ready)
        write(came, 1)
        meet()
    elif me % 2:
        meet()
        shmem.rocshmem_long_atomic_inc(ready, 0)
    else:
        shmem.rocshmem_long_atomic_inc(ready, 0)
        meet()
        assert read(came, 0) == 1
    shmem.rocshmem_barrier_all()


@pytest.fixture
def ring(me, n):
    """The even PEs before and after this one."""
    pes = list(range(0, n, 2))
    return pes[me // 2 - 1], pes[(me // 2 + 1) % len(pes)]


def test_a_local_store_is_seen_after_a_team_sync(evens, ring, words, me):
    if evens != INVALID:
        own = shmem.SymmetricBuffer(8, ptr=words[0], own_data=False)
        torch.from_dlpack(own).view(torch.int64).fill_(100 + me)
        shmem.hip_device_synchronize()
        shmem.rocshmem_team_sync(evens)
        assert read(words[0], ring[1]) == 100 + ring[1]


def test_a_put_on_a_stream_arrives_by_a_device_sync_and_a_barrier(evens, ring, words, stream, me):
    if evens != INVALID:
        write(words[0], 200 + me)
        shmem.rocshmem_putmem_on_stream(words[1], words[0], 8, ring[1], stream.handle)
        shmem.hip_device_synchronize()
        shmem.rocshmem_barrier(evens)
        assert read(words[1]) == 200 + ring[0]


def test_a_put_arrives_before_the_same_streams_barrier_ends(evens, ring, words, stream, me):
    if evens != INVALID:
        source, inboxes, seen = words[0], words[1:11], words[11:21]
        write(source, 300 + me)
        for inbox, copy in zip(inboxes, seen):
            shmem.rocshmem_putmem_on_stream(inbox, source, 8, ring[1], stream.handle)
            shmem.rocshmem_barrier_on_stream(evens, stream.handle)
            shmem.rocshmem_getmem_on_stream(copy, inbox, 8, me, stream.handle)
        stream.synchronize()
        assert [read(copy) for copy in seen] == [300 + ring[0]] * 10

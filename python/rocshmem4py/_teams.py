"""The calls that make and end teams, and the record of those that are live."""

import _rocshmem4py as native

_live_teams: set[int] = set()


def _record(*teams: int) -> None:
    _live_teams.update(team for team in teams if team != native.ROCSHMEM_TEAM_INVALID)


def rocshmem_team_split_strided(
    parent: int,
    start: int,
    stride: int,
    size: int,
    config: native.TeamConfig | None = None,
    mask: int = 0,
) -> tuple[int, int]:
    """Make a team of the parent's ranks `start`, `start + stride`, ...; give (status, team).

    All of the parent's members call. Those outside the team get ROCSHMEM_TEAM_INVALID. PEs may give
    different triplets, if each team's members all give that team's.
    """
    status, team = native.rocshmem_team_split_strided(parent, start, stride, size, config, mask)
    _record(team)
    return status, team


def rocshmem_team_split_2d(parent: int, xrange: int) -> tuple[int, int, int]:
    """Lay the parent out in rows of `xrange`; give (status, this PE's row, its column)."""
    status, row, column = native.rocshmem_team_split_2d(parent, xrange)
    _record(row, column)
    return status, row, column


def rocshmem_team_destroy(team: int) -> None:
    """Free a team. It ignores ROCSHMEM_TEAM_WORLD and ROCSHMEM_TEAM_INVALID."""
    native.rocshmem_team_destroy(team)
    _live_teams.discard(team)


def rocshmem_finalize() -> None:
    """Match an init. The last one waits for all work and all PEs, and ends the job's teams."""
    native.rocshmem_finalize()
    if native.rocshmem_n_pes() < 0:
        _live_teams.clear()

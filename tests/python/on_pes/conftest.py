"""Every PE of a job runs these tests in step: oxshmem run -n 4 python -m pytest -x on_pes"""

import pytest

import rocshmem4py as shmem


@pytest.fixture(scope="session", autouse=True)
def job(request):
    shmem.rocshmem_init()
    yield
    # A PE that has failed is out of step, and its exit ends the others.
    if not request.session.testsfailed:
        shmem.rocshmem_finalize()


@pytest.fixture
def after(me, n):
    return (me + 1) % n


@pytest.fixture
def before(me, n):
    return (me - 1) % n


@pytest.fixture
def words():
    """The addresses of 64 symmetric words that hold zero."""
    block = shmem.rocshmem_calloc(64, 8)
    return range(block, block + 64 * 8, 8)


@pytest.fixture
def stream():
    return shmem.Stream()


@pytest.fixture
def evens(n):
    status, team = shmem.rocshmem_team_split_strided(shmem.ROCSHMEM_TEAM_WORLD, 0, 2, (n + 1) // 2)
    assert status == shmem.ROCSHMEM_SUCCESS
    yield team
    shmem.rocshmem_team_destroy(team)

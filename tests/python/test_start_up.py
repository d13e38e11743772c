import sys

import pytest
from jobs import HERE, launcher, run, run_script

import rocshmem4py as shmem


@pytest.mark.parametrize("name", ["oxshmem", "torchrun", "mpirun"])
def test_every_way_to_start_works_under_every_launcher(name):
    output = run([*launcher(name, 4), HERE / "programs/start_up.py", name])
    ways = {"rocshmem_init": 4, "init_with_mpi": 4, "init_with_torch": 4, "a group": 3}
    ways["a communicator"] = 4 if name == "mpirun" else 0
    assert {way: output.count(f"{way} works") for way in ways} == ways, output


def test_importing_and_a_job_of_one_need_no_other_package():
    source = """
import sys
sys.modules.update(torch=None, numpy=None, mpi4py=None)
from rocshmem4py import *
uid = rocshmem_get_uniqueid()
assert type(uid) is bytes and len(uid) == 128
rocshmem_init_attr(0, 1, uid)
assert (rocshmem_my_pe(), rocshmem_n_pes(), rocshmem_query_thread()) == (0, 1, 4)
assert rocshmem_get_device_ctx() != 0 and rocshmem_hipmodule_init(0) != 0
finalize_with_mpi()
"""
    assert "the module is null" in run([sys.executable, "-c", source])


def test_calls_outside_a_job_answer_or_raise():
    assert (shmem.rocshmem_my_pe(), shmem.rocshmem_n_pes(), shmem.rocshmem_ptr(4096, 0)) == (
        -1,
        -1,
        0,
    )
    shmem.rocshmem_finalize()
    with shmem.Stream():
        shmem.hip_device_synchronize()
    with pytest.raises(RuntimeError, match="^rocshmem_malloc: this process is in no job"):
        shmem.rocshmem_malloc(8)
    with pytest.raises(RuntimeError, match="127 bytes"):
        shmem.rocshmem_init_attr(0, 1, bytes(127))


def test_a_bad_setting_raises(monkeypatch):
    monkeypatch.setenv("ROCSHMEM_HEAP_SIZE", "plenty")
    with pytest.raises(RuntimeError, match="^rocshmem_init: .*ROCSHMEM_HEAP_SIZE"):
        shmem.rocshmem_init()


def test_only_the_last_finalize_drains_the_teams():
    run_script("""
import rocshmem4py as shmem
shmem.rocshmem_init()
shmem.rocshmem_init()
_, team = shmem.rocshmem_team_split_strided(0, 0, 1, 2)
shmem.rocshmem_finalize()
shmem.rocshmem_barrier(team)
assert shmem._live_teams == {team}
shmem.rocshmem_finalize()
assert shmem._live_teams == set()
""")


def test_statistics_count_since_the_last_reset():
    source = """
from rocshmem4py import *
rocshmem_init()
word = rocshmem_calloc(2, 8)
rocshmem_putmem(word, word + 8, 8, 0)
rocshmem_reset_stats()
rocshmem_putmem(word, word + 8, 3, 0)
rocshmem_dump_stats()
rocshmem_finalize()
"""
    assert run_script(source, 1, OXSHMEM_STATS="1") == "PE 0 host put: 1 calls, 3 bytes\n"

"""`oxshmem check` on Python programs."""

import json
import sys

import pytest
from jobs import OXSHMEM, ROOT, run

PROGRAM = """\
import ctypes, sys
import rocshmem4py as shmem
shmem.rocshmem_init()
me, word, number = shmem.rocshmem_my_pe(), shmem.SymmetricBuffer(8), ctypes.c_int64(1)
word.put(ctypes.addressof(number), 8, 1 - me)
getattr(shmem, sys.argv[1])()
shmem.rocshmem_getmem(ctypes.addressof(number), word.ptr, 8, me)
shmem.rocshmem_finalize()
"""


def findings(status, *program):
    command = [OXSHMEM, "check", "-n", 2, "--json", "--schedules", 2, sys.executable, *program]
    return json.loads(run(command, status))["findings"]


@pytest.mark.parametrize(
    ("call", "lines"), [("rocshmem_sync_all", [[5, 7]]), ("rocshmem_barrier_all", [])]
)
def test_a_race_is_named_by_the_scripts_lines(tmp_path, call, lines):
    (tmp_path / "program.py").write_text(PROGRAM)
    found = findings(len(lines), tmp_path / "program.py", call)
    assert [sorted(party["line"] for party in it["parties"]) for it in found] == lines


def test_the_example_raises_no_alarm():
    assert findings(0, ROOT / "examples/python/ring.py") == []

"""Triton kernels as jobs: on a GPU if there is one, and else under the interpreter."""

import json
import re
import sys

import pytest
from jobs import HERE, ON_GPU, OXSHMEM, ROOT, assert_ring, launcher, require, run, run_script

CALLS, RACES = HERE / "programs/triton_calls.py", HERE / "programs/triton_races.py"
PUT, BLOCK = ROOT / "examples/python/triton_put.py", ROOT / "examples/python/tensor_parallel.py"
BACKENDS = pytest.mark.parametrize(("backend", "n"), [("ipc", 2), ("sim", 3), ("ro", 2)])


def run_on(backend, n, *program, **settings):
    require(backend)
    # With ro, PEs on one machine would otherwise map each other.
    settings |= {"ROCSHMEM_DISABLE_MIXED_IPC": str(int(backend == "ro"))}
    return run([*launcher("oxshmem", n), *program], ROCSHMEM_BACKEND=backend, **settings)


@BACKENDS
def test_every_call_is_right_in_two_jobs(backend, n):
    assert run_on(backend, n, CALLS).count("is right") == n


@BACKENDS
def test_a_tensor_parallel_block_agrees_with_one_rank(backend, n):
    # Some programs have two rows, and a row does not fill its block.
    shape = ["--tokens=35", "--hidden=96", "--heads=4"]
    assert run_on(backend, n, BLOCK, *shape).count("agrees with one rank") == n


def test_the_example_runs_and_then_runs_from_tritons_cache(tmp_path):
    assert_ring(run_on("ipc", 2, PUT, TRITON_CACHE_DIR=str(tmp_path)), 2)
    if ON_GPU:
        written = {it: it.stat().st_mtime_ns for it in tmp_path.rglob("*.cubin")}
        assert_ring(run_on("ipc", 2, PUT, TRITON_CACHE_DIR=str(tmp_path)), 2)
        assert written and written == {
            it: it.stat().st_mtime_ns for it in tmp_path.rglob("*.cubin")
        }


def test_the_interpreter_may_be_asked_for():
    assert run_on("ipc", 1, CALLS, TRITON_INTERPRET="1", OXSHMEM_DEVICE="cpu").count("right") == 1


def test_a_seed_decides_a_run_on_the_simulator(tmp_path):
    logs = tmp_path / "first", tmp_path / "second"
    for log in logs:
        assert_ring(run_on("sim", 2, PUT, OXSHMEM_SIM_LOG=str(log), OXSHMEM_SIM_PATIENCE="60s"), 2)
    assert logs[0].read_text() == logs[1].read_text() != ""


def findings(status, *program, n=2):
    options = ["-n", n, "--json", "--schedules", 1, "--patience", 1 if status else 60]
    return json.loads(run([OXSHMEM, "check", *options, sys.executable, *program], status))[
        "findings"
    ]


def test_a_check_names_both_lines_of_each_race_and_the_line_that_hangs():
    marked = {}
    for number, line in enumerate(RACES.read_text().splitlines(), 1):
        if mark := re.search(r"# (race: \w+|hang)$", line):
            marked.setdefault(mark[1], set()).add(number)
    found = findings(1, RACES, "racy")
    assert all(party["file"].endswith(RACES.name) for it in found for party in it["parties"])
    lines = [(it["kind"], {party["line"] for party in it["parties"]}) for it in found]
    assert lines == [(mark.partition(":")[0], numbers) for mark, numbers in marked.items()]


@pytest.mark.parametrize(
    ("n", "program"), [(2, [RACES, "right"]), (2, [PUT]), (2, [CALLS]), (3, [BLOCK])]
)
def test_right_kernels_raise_no_alarm(n, program):
    assert findings(0, *program, n=n) == []


def test_a_check_finds_that_the_block_needs_two_banks(tmp_path):
    source, one_bank = BLOCK.read_text(), tmp_path / "one_bank.py"
    one_bank.write_text(source.replace("inbox + call % 2 *", "inbox + 0 *"))
    lines = source.splitlines()
    races = [
        {lines[it["line"] - 1].strip()[:9] for it in race["parties"]}
        for race in findings(1, one_bank)
    ]
    assert {"shmem.put", "total += "} in races


def test_a_gpu_refuses_an_ambiguous_comparison_that_it_gets_at_run_time(tmp_path):
    if not ON_GPU:
        pytest.skip("it needs a GPU; triton_calls.py has the interpreter's refusal")
    (tmp_path / "bare.py").write_text(CALLS.read_text().replace("sent, compare,", "sent, 5,"))
    output = run([*launcher("oxshmem", 1), tmp_path / "bare.py"], status=(1, 134))
    assert "wait_until on PE 0: there is no comparison 5: give CMP_EQ" in output


def test_the_package_needs_neither_triton_nor_torch():
    script = "import sys, rocshmem4py; print({'triton', 'torch'} & set(sys.modules))"
    assert run_script(script, n=1) == "set()\n"

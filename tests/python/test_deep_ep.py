"""`deep_ep`: runs the tests of on_experts as jobs, and starts, shrinks and fails others."""

import re
import sys
from types import SimpleNamespace

import pytest
from jobs import HERE, ON_GPU, OXSHMEM, ROOT, finish, launcher, require, run, start

LIFE = HERE / "programs/deep_ep_life.py"
ORDERS = r"rocshmem_(fence|quiet|uint64_wait_until)\("
NIC_MODEL = {"ROCSHMEM_GDA_PROVIDER": "mlx5-model", "OXSHMEM_GDA_QUEUES": "3"}


@pytest.fixture
def store(tmp_path):
    return {"TEST_STORE": str(tmp_path / "store")}


def start_ranks(case, n, store):
    """With no launcher, which would end the others when one fails."""
    command = [sys.executable, LIFE, case]
    return [start(command, RANK=str(it), WORLD_SIZE=str(n), **store) for it in range(n)]


@pytest.mark.parametrize(
    ("backend", "n", "settings"),
    [
        ("ipc", 1, {}),
        ("ipc", 3, {}),
        ("ipc", 2, {"OXSHMEM_CPU_WAVE_WIDTH": "32"}),
        ("sim", 3, {}),
        ("sim", 5, {"OXSHMEM_SIM_NODES": "0,1,0,2,0"}),
        ("ro", 4, {"TEST_HOSTS": "a,a,b,b"}),
        ("gda", 4, {"TEST_HOSTS": "a,b,a,b", **NIC_MODEL}),
        pytest.param("ipc", 8, {"TEST_SEEDS": "100"}, marks=pytest.mark.long),
        pytest.param(
            "sim",
            6,
            {"TEST_SEEDS": "50", "OXSHMEM_SIM_NODES": "0,0,1,1,2,2"},
            marks=pytest.mark.long,
        ),
    ],
    ids=lambda it: "-".join(it.values()) if isinstance(it, dict) else str(it),
)
def test_every_rank_passes(store, backend, n, settings):
    require(backend, **settings)
    command = [
        *launcher("oxshmem", n),
        "-m",
        "pytest",
        "-xq",
        "--rootdir",
        ROOT,
        HERE / "on_experts",
    ]
    output = run(command, ROCSHMEM_BACKEND=backend, TEST_RANKS=str(n), **store, **settings)
    assert len(re.findall(r"\d+ passed", output)) == n, output
    print(output)


@pytest.mark.parametrize("backend", ["ipc", "sim", "ro"])
def test_groups_may_be_parts_of_a_job_and_overlap(backend):
    require(backend)
    settings = {
        "ROCSHMEM_BACKEND": backend,
        "ROCSHMEM_DISABLE_MIXED_IPC": str(int(backend == "ro")),
    }
    assert run([*launcher("oxshmem", 4), LIFE, "parts_of_a_job"], **settings).count("is right") == 4


@pytest.mark.parametrize(
    ("case", "n"), [("no_destroy", 2), ("after_destroy", 2), ("masks", 4), ("late_writes", 2)]
)
def test_a_buffer_starts_and_ends_a_job_of_its_own(store, case, n):
    assert [finish(it) for it in start_ranks(case, n, store)] == ["is right\n"] * n


def test_ranks_may_meet_through_mpi():
    pytest.importorskip("mpi4py")
    assert run([*launcher("mpirun", 2), LIFE, "by_mpi"]).count("is right") == 2


@pytest.mark.skipif(
    ON_GPU, reason="a process that dies takes its GPU's memory, and under MPS its peers"
)
def test_the_others_go_on_without_a_rank_that_has_died(store):
    for process, status in zip(start_ranks("death", 3, store), [0, 3, 0]):
        assert ("is right" in finish(process, status)) == (status == 0)


def test_a_rank_that_never_calls_ends_the_job(store):
    waiting, late = start_ranks("late", 2, store)
    output = finish(waiting, 1)
    late.kill()
    late.communicate()
    assert "has waited over 1s" in output, output


CHECK = [OXSHMEM, "check", "-n", "3", "--workgroups", "--schedules", "2", sys.executable]


def test_the_check_raises_no_alarm():
    assert "0 findings" in run([*CHECK, LIFE, "every_call"])


def test_parts_of_a_job_can_be_checked_and_traced(tmp_path):
    command = [sys.executable, LIFE, "parts_of_a_job"]
    assert "0 findings" in run([OXSHMEM, "check", "-n", "4", "--schedules", "1", *command])
    run([OXSHMEM, "run", "-n", "4", "--trace", tmp_path / "trace", *command])
    assert "low_latency_dispatch" in run([OXSHMEM, "report", tmp_path / "trace"])


def ordering_lines():
    for path in sorted((ROOT / "crates/moe/kernels").glob("*.hpp")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            # The check lets one workgroup's fence cover another's puts, and so cannot miss that one.
            if re.search(ORDERS, line) and "fence_within_gpu" not in line:
                yield path.name, number


@pytest.mark.long
@pytest.mark.parametrize(("file", "line"), list(ordering_lines()))
def test_the_check_misses_each_wait_fence_and_quiet(tmp_path, file, line):
    """A compiler that first takes the call out of its line stands in for the real one."""
    compiler = tmp_path / "c++"
    edit = f"sed -E -i '{line}s/{ORDERS}/[](auto...) {{}}(/' {file}"
    compiler.write_text(f'#!/bin/sh\n[ ! -e {file} ] || {edit}\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    settings = {"OXSHMEM_CXX": str(compiler), "OXSHMEM_CACHE_DIR": str(tmp_path)}
    output = run([*CHECK, LIFE, "every_call"], 1, **settings)
    assert "does not compile" not in output
    print(output)


@pytest.mark.parametrize(
    ("machines", "each", "tokens"),
    [(2, 2, 32), *(pytest.param(*it, marks=pytest.mark.long) for it in [(2, 8, 64), (8, 2, 64)])],
)
def test_network_bytes_are_one_row_for_each_token_and_machine(tmp_path, machines, each, tokens):
    nodes = ",".join(str(rank // each) for rank in range(machines * each))
    settings = {"OXSHMEM_SIM_NODES": nodes, "OXSHMEM_SIM_LOG": str(tmp_path / "log")}
    command = [*launcher("oxshmem", machines * each), LIFE, "network_bytes", tokens]
    output = run(command, ROCSHMEM_BACKEND="sim", **settings)
    print(output)
    figures = re.findall(r"(\d+) bytes cross, of at least (\d+)", output)
    assert len(figures) == 2, output
    for sent, least in figures:
        assert int(least) <= int(sent) <= 1.02 * int(least)


@pytest.mark.parametrize("backend", ["ipc", "sim"])
def test_the_example_is_right(backend):
    shape = ["--tokens=9", "--hidden=64", "--top-k=3", "--experts=7"]
    command = [*launcher("oxshmem", 2), ROOT / "examples/moe/moe.py", *shape]
    assert run(command, ROCSHMEM_BACKEND=backend).count(": right") == 2


@pytest.mark.parametrize(
    ("gpus", "world_size", "has_network", "sms"),
    [
        ("abcd", 16, True, 132),
        ("aaaa", 4, False, 33),
        ("aaaa", 4, True, 28),
        ("aa", 4, False, 33),
        ("aab", 3, False, 66),
    ],
)
def test_ranks_keep_to_their_share_of_a_gpu(monkeypatch, gpus, world_size, has_network, sms):
    from deep_ep._channel import _share_of_gpu
    from deep_ep._founding import Ranks

    gpu = SimpleNamespace(uuid=gpus[0], multi_processor_count=132)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: gpu)
    ranks = Ranks(0, len(gpus), lambda mine: [mine, *((it, 132) for it in gpus[1:])], world_size)
    assert _share_of_gpu(ranks, 0, has_network) == sms

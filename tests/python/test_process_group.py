"""`init_process_group("oxshmem")`: runs the tests of on_ranks as jobs, and starts and fails others."""

import json
import re
import sys

import pytest
from jobs import HERE, ON_GPU, OXSHMEM, finish, launcher, require, run, start

LIFE = HERE / "programs/group_life.py"
# Compiling takes long, and does not depend on the backend.
NO_COMPILER = ["--deselect", "tests/python/on_ranks/test_operators.py"]


def run_ranks(n, *options, **settings):
    command = [
        *launcher("oxshmem", n),
        "-m",
        "pytest",
        "-xq",
        "--rootdir",
        HERE.parent.parent,
        *options,
    ]
    output = run(command, **settings)
    assert len(re.findall(r"\d+ passed", output)) == n, output
    print(output)


@pytest.mark.parametrize("backend", ["ipc", "sim", "ro"])
def test_every_rank_passes(backend):
    require(backend)
    # With ro, PEs on one machine would otherwise map each other.
    settings = {
        "ROCSHMEM_BACKEND": backend,
        "ROCSHMEM_DISABLE_MIXED_IPC": str(int(backend == "ro")),
    }
    run_ranks(4, HERE / "on_ranks", *NO_COMPILER, **settings)


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)]
)
def test_the_operators_compile_with_no_break(compiler):
    run_ranks(2, HERE / "on_ranks/test_operators.py", TEST_COMPILER=compiler)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"OXSHMEM_COLLECTIVE_ALGORITHM": "direct", "OXSHMEM_COLLECTIVE_WORKGROUPS": "3"},
        {"ROCSHMEM_BACKEND": "sim", "OXSHMEM_SIM_NODES": "0,0,0,0"},
        {"ROCSHMEM_BACKEND": "sim", "OXSHMEM_SIM_NODES": "0,1,1,0"},
    ],
    ids=["between barriers", "one kernel", "one simulated node", "two simulated nodes"],
)
def test_a_streams_collectives_take_any_buffers(settings):
    command = [*launcher("oxshmem", 4), HERE / "programs/group_streams.py"]
    assert run(command, OXSHMEM_DEVICE="cpu", **settings).count("is right") == 4


@pytest.mark.parametrize("name", ["torchrun", "oxshmem", "mpirun"])
def test_it_starts_again_and_again_under_any_launcher(name):
    output = run([*launcher(name, 2), LIFE, "twice"])
    assert sorted(re.findall(r"rank (\d) counts 2", output)) == ["0", "0", "1", "1"], output


@pytest.mark.parametrize("how", ["at once", "finally"])
def test_a_rank_that_fails_does_not_wait_for_a_busy_one(how):
    finish(start([*launcher("oxshmem", 2), LIFE, "exits", how]), status=(1, 3), limit=60)


def test_some_ranks_of_a_gloo_job_can_make_a_group():
    output = run([*launcher("torchrun", 3), LIFE, "beside_gloo"])
    assert output.count("counts 2") == 2 and output.count("group of all the ranks") == 3, output


def test_a_rank_that_leaves_is_late_or_dies_is_named_and_the_others_go_on(tmp_path):
    output = run([sys.executable, LIFE, "with_a_store", tmp_path], OXSHMEM_DEVICE="cpu")
    for line in [
        "leaves: all_reduce on PE 0: (rank [12] has left the group|PE 2 .* gave up)",
        "leaves: recv on PE 2: (rank 1 has left the group|PE 0 .* gave up)",
        "leaves: .* rank 1 has left the group",
        "late: barrier on PE 0: timed out after 300ms waiting for rank 1, rank 2",
        "late again: .* can no longer be used, since timed out",
        r"dies: all_reduce on PE 0: PE 1 \(process \d+ on host .*\) died",
        "dies: all_reduce on PE 2: PE 1 .* died",
        r"(?s)the rest count 2.*the rest count 2.*statuses \[0, -9, 0\]",
    ]:
        assert re.search(line, output), output


@pytest.mark.skipif(not ON_GPU, reason="it needs a GPU")
@pytest.mark.parametrize(
    ("how", "line"),
    [
        ("differs", "calls reduce_on_stream for the Sum of [48] bytes"),
        ("dies", "PE 1 .* (died|was killed)"),
        ("late", "PE 1 has not arrived"),
    ],
)
def test_a_gpus_collective_that_cannot_end_ends_the_job(how, line):
    assert re.search(line, run([*launcher("oxshmem", 2), LIFE, "on_a_gpu", how], status=(1, 137)))


CHECKED = """\
import sys, torch, torch.distributed as dist
from rocshmem4py.interop import torch as symmetric
dist.init_process_group("oxshmem")
me, inbox, some = dist.get_rank(), symmetric.create_tensor(4, torch.int32), dist.new_group([0, 1, 3])
token, other = torch.zeros(300_000), torch.zeros(300_000)
if me == 0:
    symmetric.put(inbox, torch.ones_like(inbox), 3)
if me != 2:
    exec(sys.argv[1])
if me == 3:
    symmetric.get(torch.empty_like(inbox), inbox, 3)
dist.destroy_process_group()
"""
ORDERS = """\
dist.all_gather_object([None] * 3, me, some)
symmetric.put(inbox, torch.ones_like(inbox), 3) if me == 1 else None
dist.send(token, 0) if me == 1 else dist.recv(token, 1) if me == 0 else None
symmetric.put(inbox, torch.ones_like(inbox), 3) if me == 0 else None
dist.all_reduce(token, group=some, async_op=True).wait()
"""


@pytest.mark.parametrize(
    ("between", "kinds"),
    [
        (ORDERS, []),
        ("pass", ["race"]),
        ("dist.all_reduce(token[: 1 + me], group=some)", ["mismatch"]),
        ("me and dist.barrier(some)", ["hang"]),
    ],
    ids=["right", "race", "mismatch", "hang"],
)
def test_a_check_follows_the_group(tmp_path, between, kinds):
    (program := tmp_path / "program.py").write_text(CHECKED)
    command = [
        OXSHMEM,
        "check",
        "-n",
        4,
        "--json",
        "--schedules",
        1,
        sys.executable,
        program,
        between,
    ]
    findings = json.loads(run(command, len(kinds)))["findings"]
    assert [it["kind"] for it in findings] == kinds, findings
    files = {party["file"] for it in findings for party in it["parties"]}
    assert all(it.endswith(("program.py", "<string>")) for it in files if it), findings

"""Traces of whole jobs, as Perfetto's classes, `oxshmem report` and SQLite show them."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
from collections import Counter

import pytest
from jobs import OXSHMEM, ROOT, finish, launcher, require, run, start
from timeline import Timeline

PRELUDE = """
import ctypes, os, signal, threading, time
from rocshmem4py import *
rocshmem_init()
me, data, flag, stream = rocshmem_my_pe(), rocshmem_calloc(1, 1 << 16), rocshmem_calloc(1, 8), Stream()

def signal_pe_0(value):
    if me == 1:
        time.sleep(0.05)
        rocshmem_putmem_signal_on_stream(data, data, 1 << 16, flag, value, ROCSHMEM_SIGNAL_SET, 0, stream)
    else:
        rocshmem_signal_wait_until_on_stream(flag, ROCSHMEM_CMP_EQ, value, stream)
    stream.synchronize()
"""
NETWORK = {"ROCSHMEM_DISABLE_MIXED_IPC": "1", "ROCSHMEM_GDA_PROVIDER": "mlx5-model"}
BACKENDS = {"ipc": {}, "sim": {}, "ro": NETWORK, "gda": NETWORK}


@pytest.fixture(scope="module")
def examples():
    build = ["cargo", "build", "--locked", "--workspace", "--features", "ro,gda,hip"]
    build += ["--example", "jacobi", "--example", "overlap", "--message-format", "json"]
    output = subprocess.run(build, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    built = [it for it in map(json.loads, output.splitlines()) if it.get("executable")]
    return {it["target"]["name"]: it["executable"] for it in built}


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "the job.pftrace"


def run_traced(trace, source, status=0, **settings):
    command = [OXSHMEM, "run", "-n", 2, "--trace", trace, sys.executable, "-c", PRELUDE + source]
    run(command, status, **settings)
    return Timeline(trace)


def on(backend, trace):
    return {"ROCSHMEM_BACKEND": backend, "OXSHMEM_TRACE": str(trace), **BACKENDS[backend]}


def table(report, title):
    """The rows under a title of the report, as lists of words."""
    return [row.split() for row in report.split(f"\n{title}")[1].split("\n\n")[0].splitlines()[2:]]


def assert_moved(trace, matrix):
    """The library's own messages add a little."""
    rows = table(run([OXSHMEM, "report", trace]), "Bytes moved")
    assert [int(it) for row in rows for it in row[2:]] == pytest.approx(matrix, abs=1000)


def assert_one_arrow_from_pe_1(timeline):
    ((sent, wait),) = [it for it in timeline.flows if it[1].args["value"] == 77]
    assert (sent.pe, wait.pe, sent.args["value"]) == (1, 0, 77)
    assert sent.begin <= wait.end


@pytest.mark.parametrize("backend", BACKENDS)
def test_jacobi_shows_every_step_its_markers_and_its_last_call(backend, examples, trace):
    run([examples["jacobi"], "--size", 8, "--iterations", 1000], **on(backend, trace))
    timeline = Timeline(trace)
    steps = timeline.find(category="kernel", name="jacobi_step")
    assert Counter(it.pe for it in steps) == {0: 1000, 1: 1000}
    for pe in 0, 1:
        init, whole = timeline.find(pe=pe, category="marker")
        assert (init.name, whole.name, init.depth) == ("init", "run", whole.depth)
        assert all(whole.begin <= it.begin <= it.end <= whole.end for it in steps if it.pe == pe)
        calls = [it.name for it in timeline.find(pe=pe, category="api")]
        assert calls[-4:] == ["free", "free", "free", "finalize"]
    assert (
        not timeline.dropped
        and not timeline.find(end=None)
        and not timeline.find(category="device")
    )
    proxied = {it.pe for it in timeline.find(category="proxy")}
    assert backend == "gda" or proxied == (set() if backend == "ipc" else {0, 1})


@pytest.mark.parametrize("backend", BACKENDS)
def test_overlap_has_four_streams_with_one_cube_each(backend, examples, trace):
    run([examples["overlap"], "--count", 40_000], **on(backend, trace))
    timeline = Timeline(trace)
    for pe in 0, 1:
        cubes = timeline.find(pe=pe, category="kernel", name="cube")
        assert sorted(timeline.tracks[it.track] for it in cubes) == [f"stream {n}" for n in "1234"]
    # In each of three runs, each PE gets and puts the other's array.
    assert_moved(trace, [0, 3 * 2 * 40_000 * 8, 3 * 2 * 40_000 * 8, 0])


def test_kernels_show_their_own_calls_and_each_halo_has_an_arrow(examples, trace):
    command = [examples["jacobi"], "--size", 8, "--iterations", 50]
    run(command, OXSHMEM_TRACE_KERNELS="1", **on("ipc", trace))
    timeline = Timeline(trace)
    puts = timeline.find(category="device", name="rocshmem_double_put_signal_wg")
    assert Counter((it.pe, it.args["peer"], it.args["bytes"]) for it in puts) == {
        (0, 1, 64): 50,
        (1, 0, 64): 50,
    }
    arrows = [it for it in timeline.flows if it[1].category == "device"]
    assert len(arrows) == 2 * 49
    assert all(a.pe != b.pe and a.args["value"] == b.args["value"] for a, b in arrows)


@pytest.mark.parametrize("name", ["oxshmem", "mpirun", "torchrun"])
def test_any_launcher_gives_one_trace_of_threads_calls_and_arrows(name, trace, tmp_path):
    source = """
@marker("outer")
def work():
    with marker("inner"):
        rocshmem_putmem(data, data, 24, 1 - me)
thread = threading.Thread(target=work)
thread.start()
thread.join()
rocshmem_barrier_all()
signal_pe_0(77)
rocshmem_finalize()
"""
    (script := tmp_path / "job.py").write_text(PRELUDE + source)
    run([*launcher(name, 2), script], OXSHMEM_TRACE=str(trace))
    timeline = Timeline(trace)
    for pe in 0, 1:
        (put,) = timeline.find(pe=pe, name="rocshmem_putmem")
        assert (put.category, put.args["peer"], put.args["bytes"]) == ("api", 1 - pe, 24)
        nest = [(it.depth, it.name) for it in timeline.find(track=put.track)]
        assert nest == [(0, "outer"), (1, "inner"), (2, "rocshmem_putmem")]
    (copy,) = timeline.find(category="copy")
    assert (copy.pe, copy.args["peer"], copy.args["bytes"]) == (1, 0, 1 << 16)
    assert_one_arrow_from_pe_1(timeline)
    assert set(tmp_path.iterdir()) == {trace, script}


def test_machines_with_clocks_and_disks_of_their_own_give_one_aligned_trace(trace):
    require("ro")
    apart = ["unshare", "--map-root-user", "--mount", "--time", "--monotonic", "3600"]
    if subprocess.run([*apart, "true"], check=False).returncode != 0:
        pytest.skip("this user may make no namespace of time")
    script = f"""[ $OMPI_COMM_WORLD_RANK = 0 ] && exec "$@"
        export ROCSHMEM_BOOTSTRAP_HOSTID=second
        exec {" ".join(apart)} sh -c 'mount -t tmpfs none "$0" && exec "$@"' "$0" "$@" """
    source = PRELUDE + "rocshmem_barrier_all(); signal_pe_0(77); rocshmem_finalize()"
    command = [*launcher("mpirun", 2)[:-1], "sh", "-c", script, trace.parent, sys.executable]
    run(
        [*command, "-c", source],
        OMPI_MCA_btl="self,tcp",
        OMPI_MCA_btl_tcp_if_include="lo",
        OMPI_MCA_osc="pt2pt",
        **on("ro", trace),
    )
    timeline = Timeline(trace)
    first, second = timeline.find(name="rocshmem_barrier_all")
    assert abs(first.end - second.end) < 5e9
    assert [it.pe for it in timeline.find(name="finalize")] == [0, 1]


def test_sends_and_receives_show_their_peers_and_bytes(trace):
    source = """
messenger = Messenger()
(messenger.send if me == 0 else messenger.receive)(data, 50_000, 1 - me, stream)
messenger.synchronize(stream)
rocshmem_finalize()
"""
    (send,) = run_traced(trace, source).find(name="Messenger.send")
    assert (send.pe, send.args["peer"], send.args["bytes"]) == (0, 1, 50_000)
    assert_moved(trace, [0, 50_000, 0, 0])


def test_the_report_and_the_database_agree_with_the_trace_and_names_stay_text(trace, tmp_path):
    names = ["'); DROP TABLE events; --", "two\nlines\tand \x1b[31mred", "nul\0", "火 <b>%s", ""]
    source = f"""
for name in {names!r}:
    with marker(name):
        pass
for _ in range(200):
    with marker("many"):
        pass
signal_pe_0(77)
rocshmem_finalize()
"""
    timeline = run_traced(trace, source)
    assert [it.name for it in timeline.find(pe=0, category="marker")][:5] == names
    report = run([OXSHMEM, "report", trace, "--sqlite", tmp_path / "job.db"])
    assert not re.search(r"[\0\t\x1b]", report)
    rows = table(report, "Time by name")
    assert sum(row[4] == "marker" for row in rows) == len(names) + 1

    count, *shown, _, _ = next(row for row in rows if row[-1] == "many")
    times = sorted(it.end - it.begin for it in timeline.find(name="many"))
    assert int(count) == len(times) == 400
    for text, truth in zip(shown, [sum(times), sum(times) / 400, times[395]], strict=True):
        number, unit = re.fullmatch(r"([\d.]+)(.?)s", text).groups()
        assert float(number) * 1000 ** ["n", "µ", "m", ""].index(unit) == pytest.approx(truth, 0.02)
    waits = Counter((str(wait.pe), str(sent.pe)) for sent, wait in timeline.flows)
    assert {(a, b): int(n) for a, b, n, *_ in table(report, "Who waited on whom")} == waits

    database = sqlite3.connect(tmp_path / "job.db")
    stored = database.execute("SELECT pe, category, name, depth, ts, ts + dur, peer FROM slices")
    assert Counter(stored) == Counter(
        (it.pe, it.category, it.name, it.depth, it.begin, it.end, it.args.get("peer"))
        for it in timeline.slices
    )
    assert database.execute("SELECT count(*) FROM flows").fetchone() == (len(timeline.flows),)
    database.close()


@pytest.mark.parametrize("limit", ["OXSHMEM_TRACE_BUFFER", "OXSHMEM_TRACE_SIZE"])
def test_what_finds_no_room_is_counted(limit, trace):
    source = """
for _ in range(20_000):
    with marker("x" * 1000):
        pass
rocshmem_finalize()
"""
    timeline = run_traced(trace, source, **{limit: "128KiB"})
    kept = len(timeline.find(category="marker"))
    # The rest are the few calls at the job's end.
    assert kept < 40_000 <= kept + timeline.dropped < 40_500
    assert f"dropped {timeline.dropped}\n" in run([OXSHMEM, "report", trace])
    assert not timeline.find(end=None)
    assert limit != "OXSHMEM_TRACE_SIZE" or trace.stat().st_size < 132 << 10


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("ctypes.string_at(0)", 139),
        ("rocshmem_global_exit(5)", 5),
        ("with marker('just before'): pass\n        signal.raise_signal(signal.SIGALRM)", 142),
        ("time.sleep(2); os.kill(os.getpid(), signal.SIGKILL)", 137),
    ],
)
def test_a_job_that_crashes_leaves_a_trace_that_says_where(ending, status, trace):
    source = f"""
signal_pe_0(77)
rocshmem_barrier_all()
with marker("last"):
    if me == 1:
        time.sleep(0.5)
        {ending}
    rocshmem_barrier_all()
"""
    timeline = run_traced(trace, source, status)
    assert [it.name for it in timeline.find(pe=1, end=None)] == ["last"]
    assert len(timeline.find(name="just before")) == ending.count("just before")
    assert_one_arrow_from_pe_1(timeline)
    report = run([OXSHMEM, "report", trace])
    assert "did not finalize" in report and table(report, "Begun and never ended")[-1][-1] == "last"


@pytest.mark.parametrize("backend", ["ipc", "sim"])
def test_a_trace_keeps_each_job_of_its_processes_and_no_earlier_run(backend, trace):
    source = """
signal_pe_0(76)
rocshmem_finalize()
with marker("around the second"):
    rocshmem_init()
    data, flag, stream = rocshmem_calloc(1, 1 << 16), rocshmem_calloc(1, 8), Stream()
    signal_pe_0(77)
    rocshmem_finalize()
"""
    for _ in range(2):
        run([OXSHMEM, "run", "-n", 2, sys.executable, "-c", PRELUDE + source], **on(backend, trace))
    timeline = Timeline(trace)
    waits = timeline.find(pe=0, category="stream", name="wait")
    assert backend == "sim" or [it.args["value"] for it in waits] == [76, 77]
    assert len(timeline.find(name="finalize")) == 4
    assert len(timeline.find(name="around the second")) == 2
    if backend == "ipc":
        assert_one_arrow_from_pe_1(timeline)
    report = run([OXSHMEM, "report", trace])
    assert "of 2 jobs" in report and "dropped 0" in report and "did not finalize" not in report


def test_an_interrupted_job_leaves_a_trace(trace):
    command = [OXSHMEM, "run", "-n", 2, "--trace", trace, sys.executable, "-c"]
    job = start(
        [
            *command,
            PRELUDE + "signal_pe_0(77); print('ready', flush=True); time.sleep(200)",
        ]
    )
    assert [job.stdout.readline(), job.stdout.readline()] == ["ready\n"] * 2
    os.kill(job.pid, signal.SIGINT)
    finish(job, (130, -signal.SIGINT))
    assert_one_arrow_from_pe_1(Timeline(trace))
    assert "did not finalize" in run([OXSHMEM, "report", trace])


def test_a_file_that_is_no_trace_is_neither_replaced_nor_read(trace):
    trace.write_text("precious")
    assert "is no trace" in run([OXSHMEM, "run", "-n", 1, "--trace", trace, "true"], 2)
    assert "is no trace" in run([sys.executable, "-c", PRELUDE], 1, OXSHMEM_TRACE=str(trace))
    assert "did not write it" in run([OXSHMEM, "report", trace], 2)
    assert trace.read_text() == "precious"

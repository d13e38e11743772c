"""Interrupts, threads, and the ways in which a process ends."""

import signal
import sys
import time

import pytest
from jobs import ON_GPU, finish, launcher, require, run, run_script, start

PRELUDE = """
import os, signal, sys, threading, time
import rocshmem4py as shmem
from rocshmem4py import *
rocshmem_init()
me, word = rocshmem_my_pe(), rocshmem_calloc(1, 8)

def wait_for_word():
    while not rocshmem_long_atomic_fetch(word, me):
        time.sleep(0.001)

def later(action, *args):
    threading.Timer(0.2, action, args).start()
"""


@pytest.fixture(params=["ipc", "sim", "ro"])
def backend(request):
    require(request.param)
    return {"ROCSHMEM_BACKEND": request.param, "ROCSHMEM_DISABLE_MIXED_IPC": "1"}


def test_ctrl_c_ends_a_wait_for_a_stream_and_the_job_goes_on(backend):
    source = """
stream = Stream()
rocshmem_signal_wait_until_on_stream(word, ROCSHMEM_CMP_EQ, 1, stream)
for wait in stream.synchronize, hip_device_synchronize, rocshmem_finalize:
    try:
        later(os.kill, os.getpid(), signal.SIGINT)
        wait()
    except KeyboardInterrupt:
        print("interrupted")
rocshmem_long_atomic_set(word, 1, me)
stream.synchronize()
rocshmem_finalize()
"""
    assert run_script(PRELUDE + source, **backend).count("interrupted") == 6


@pytest.mark.parametrize(
    "wait", ["barrier_all()", "malloc(8)", "team_split_strided(0, 0, 1, 2)", "finalize()"]
)
def test_ctrl_c_ends_a_wait_for_peers_and_then_the_job(wait, backend):
    source = f"""
if me == 1:
    wait_for_word()
try:
    later(os.kill, os.getpid(), signal.SIGINT)
    rocshmem_{wait}
except KeyboardInterrupt:
    try:
        rocshmem_barrier_all()
    except RuntimeError as error:
        print(error)
    rocshmem_finalize()
    sys.exit(7)
"""
    # mpirun gives the status of whichever PE it reaps first, which may be the one that was ended.
    status = (7, 1) if backend["ROCSHMEM_BACKEND"] == "ro" else 7
    assert "out of step" in run_script(PRELUDE + source, status=status, **backend)


def test_ctrl_c_ends_a_wait_to_start():
    source = """
from rocshmem4py import *
uid = rocshmem_get_uniqueid()
print("joining", flush=True)
rocshmem_init_attr(0, 2, uid)
"""
    process = start([sys.executable, "-c", source])
    assert process.stdout.readline() == "joining\n"
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in finish(process, -signal.SIGINT, limit=10)


def test_ctrl_c_ends_the_command():
    source = "import time; print('running', flush=True); time.sleep(60)"
    process = start([*launcher("oxshmem", 1), "-c", source])
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    finish(process, -signal.SIGINT, limit=10)


def test_other_threads_and_handlers_run_during_a_wait_and_cannot_end_the_job(backend):
    source = """
def attempt(call):
    try:
        call()
    except RuntimeError as error:
        print(error)

def on_signal(*_):
    attempt(rocshmem_barrier_all)
    handled.set()

def release_peer():
    attempt(rocshmem_finalize)
    os.kill(os.getpid(), signal.SIGUSR1)
    handled.wait()
    rocshmem_long_atomic_set(word, 1, 1)

handled = threading.Event()
signal.signal(signal.SIGUSR1, on_signal)
helper = threading.Timer(0.2, release_peer)
helper.start() if me == 0 else wait_for_word()
rocshmem_barrier_all()
if me == 0:
    helper.join()
rocshmem_finalize()
"""
    output = run_script(PRELUDE + source, **backend)
    assert "another thread is in a call" in output and "handler cannot call" in output


def test_global_exit_ends_all_with_its_status_and_keeps_what_was_printed():
    source = """
if me == 0:
    print("goodbye")
    rocshmem_global_exit(9)
rocshmem_barrier_all()
"""
    assert "goodbye" in run_script(PRELUDE + source, status=9)


def test_an_exception_on_one_pe_ends_all():
    output = run_script(PRELUDE + "1 / me\nrocshmem_barrier_all()", status=1)
    assert "ZeroDivisionError" in output


@pytest.mark.skipif(ON_GPU, reason="NumPy cannot view a GPU's memory")
def test_numpy_views_outlive_free_and_finalize(backend):
    source = """
import numpy
freed, kept = SymmetricBuffer(64), SymmetricBuffer(64)
views = [freed.numpy(), numpy.from_dlpack(kept)]
if kept.get_remote_ptr(1 - me):
    views.append(rocshmem_get_peer_buffer(kept, 1 - me).numpy())
freed.free()
rocshmem_finalize()
kept.free()
del freed, kept
rocshmem_init()
for view in views:
    view[:] = 3
    assert view.sum() == 3 * 64
views.pop(0)
rocshmem_finalize()
"""
    run_script(PRELUDE + source, **backend)


def test_a_view_of_a_peers_tensor_outlives_the_job():
    source = """
import torch
from rocshmem4py.interop.torch import create_tensor, get_peer_tensor
theirs = get_peer_tensor(create_tensor(9, torch.int32).fill_(me), 1 - me)
rocshmem_finalize()
rocshmem_init()
new = create_tensor(9, torch.int32).zero_()
assert theirs.add_(5).tolist() == [6 - me] * 9
rocshmem_barrier_all()
assert not new.any()
rocshmem_finalize()
"""
    run_script(PRELUDE + source)


@pytest.mark.parametrize("ending", ["rocshmem_finalize()", "pass"])
def test_tensors_outlive_the_job_and_die_in_any_order_at_exit(ending):
    source = f"""
import torch
from rocshmem4py.interop.torch import create_tensor, free_tensor, get_peer_tensor
freed, kept = create_tensor(9, torch.int32), create_tensor(9, torch.int32)
cycle = [get_peer_tensor(kept, 0), SymmetricBuffer(8).__dlpack__(), Stream(), SymmetricBuffer(8)]
cycle.append(cycle)
free_tensor(freed)
{ending}
assert freed.fill_(1).sum() == kept.fill_(1).sum() == 9
free_tensor(kept)
threading.Thread(target=lambda held: time.sleep(60), args=[kept[1:]], daemon=True).start()
"""
    assert run([sys.executable, "-c", PRELUDE + source]) == ""


def test_a_process_can_exit_while_a_daemon_thread_and_a_stream_wait():
    source = """
stream = Stream()
rocshmem_signal_wait_until_on_stream(word, ROCSHMEM_CMP_EQ, 1, stream)
threading.Thread(target=stream.synchronize, daemon=True).start()
time.sleep(0.2)
"""
    assert run([sys.executable, "-c", PRELUDE + source]) == ""

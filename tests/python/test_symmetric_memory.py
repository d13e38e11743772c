"""The backend of torch's symmetric memory: its build, and jobs that run its tests in step."""

import os
import re
import shlex
import signal
import sys

import pytest
from jobs import HERE, ON_GPU, launcher, require, run, run_script

START = """
import pytest, torch, torch.distributed as dist, torch.distributed._symmetric_memory as symm_mem
import rocshmem4py as shmem
from rocshmem4py.interop.torch.symmetric_memory import enable
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("symmetric_memory")


@pytest.fixture(scope="module")
def built(folder):
    """The settings of a cache in which one build was killed, and then two PEs built at once."""
    compiler = folder / "c++"
    compiler.write_text(f"""#!/bin/sh
echo >> {shlex.quote(str(folder / "runs"))}
if [ "$DIES" ]; then for output; do :; done; echo half > "$output"; kill -KILL $PPID; exit; fi
exec {os.environ.get("CXX", "c++")} -Werror "$@"
""")
    compiler.chmod(0o755)
    settings = {"CXX": str(compiler), "OXSHMEM_CACHE_DIR": str(folder / "cache")}
    script = START + "shmem.rocshmem_init(); enable(1 << 20); shmem.rocshmem_finalize()"
    run([sys.executable, "-c", script], -signal.SIGKILL, DIES="1", **settings)
    run_script(script, **settings)
    return settings


def test_one_process_compiles_even_after_a_killed_build(built, folder):
    assert (folder / "runs").read_text() == "\n" * 2
    assert len(list(folder.glob("cache/torch-*.so"))) == 1


@pytest.mark.parametrize("backend", ["ipc", "sim", "ro"])
def test_every_pe_passes(built, backend):
    require(backend)
    n, on_gpu = 2 if ON_GPU else 3, ON_GPU and backend != "sim"
    program = HERE / "programs/symmetric_memory.py"
    output = run(
        [*launcher("oxshmem", n), "-m", "pytest", "-xq", program],
        ROCSHMEM_BACKEND=backend,
        # With ro, PEs on one machine would otherwise map each other.
        ROCSHMEM_DISABLE_MIXED_IPC=str(int(backend == "ro")),
        **built,
    )
    # One test needs peers to be mapped or not, and six need a GPU, five of them with mapped peers.
    skipped = 7 if not on_gpu else 1 if backend == "ipc" else 6
    assert re.findall(r"\d+ passed, (\d+) skipped", output) == [str(skipped)] * n, output
    print(output)


def test_a_build_that_cannot_be_done_gives_the_cure(tmp_path):
    script = f"""{START}
import os
def refused(why):
    with pytest.raises(RuntimeError, match=why):
        enable(1 << 20)
refused("there is no job: call init_with_torch")
shmem.rocshmem_init()
os.environ["CXX"] = "no-such-compiler"
refused("enable on PE 0: .* no compiler 'no-such-compiler': install g")
os.environ["CXX"] = "c++ -fno-such-option"
refused("(?s)does not compile against torch .* set CXX .*error: .*no-such-option")
os.environ["OXSHMEM_CACHE_DIR"] = os.devnull
refused("set OXSHMEM_CACHE_DIR")
torch.__file__ = {str(tmp_path / "torch/__init__.py")!r}
refused("has no .*SymmetricMemory.hpp .* install torch")
shmem.rocshmem_finalize()
"""
    run_script(script, n=1, OXSHMEM_CACHE_DIR=str(tmp_path))


def test_a_wait_that_times_out_names_the_rank(built):
    script = f"""{START}
shmem.init_with_torch(backend="gloo")
enable(1 << 20)
tensor = symm_mem.empty(4, device={"cuda" if ON_GPU else "cpu"!r})
symm_mem.rendezvous(tensor, dist.group.WORLD).wait_signal(0, timeout_ms=50)
shmem.hip_device_synchronize()
"""
    # On a GPU it ends the context, as torch's own does.
    output = run_script(script, n=1, status=1, **built)
    assert "wait_signal on PE 0: timeout_ms has passed, and rank 0 sent no signal" in output

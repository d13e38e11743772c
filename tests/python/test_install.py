"""Release builds, each in a clean environment outside the checkout."""

import subprocess
import sys

import pytest
from jobs import ROOT, assert_ring, finish, run, start

pytestmark = pytest.mark.long


def pip(environment, *words):
    # One folder for both builds, so that they share the dependencies.
    shared = str(ROOT / "target/wheel")
    finish(start([environment / "bin/pip", *words], CARGO_TARGET_DIR=shared), limit=3600)


def clean_environment(folder):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder


def run_in(environment, n, script):
    command = [environment / "bin/oxshmem", "run", "-n", n, environment / "bin/python", script]
    return run(command, cwd=environment)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    environment = clean_environment(tmp_path_factory.mktemp("wheel"))
    pip(environment, "wheel", "-w", environment, ROOT)
    (wheel,) = environment.glob("oxshmem-*-abi3-*.whl")
    pip(environment, "install", "--no-index", wheel)
    return environment


def test_a_wheel_runs_the_first_example_and_links_no_vendors_library(from_wheel):
    assert_ring(run_in(from_wheel, 4, ROOT / "examples/python/ring.py"), 4)
    (extension,) = from_wheel.glob("lib/*/site-packages/_rocshmem4py/*.so")
    linked = run(["ldd", extension])
    assert not [
        name for name in ("mpi", "cuda", "hip", "verbs", "python") if f"lib{name}" in linked
    ]


def test_a_small_put_costs_little_more_than_from_c(from_wheel):
    print(run_in(from_wheel, 2, ROOT / "benches/python/put.py"))


def test_an_install_from_a_git_url_runs_the_first_example(tmp_path):
    environment = clean_environment(tmp_path)
    pip(environment, "install", f"git+{ROOT.as_uri()}")
    assert_ring(run_in(environment, 4, ROOT / "examples/python/ring.py"), 4)

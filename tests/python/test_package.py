"""What the installed package holds, and the examples."""

import ast
import inspect
from pathlib import Path

import pytest
from jobs import ON_GPU, OXSHMEM, ROOT, assert_ring, launcher, run, run_script

import _rocshmem4py
import rocshmem4py as shmem


def test_the_stubs_have_the_extensions_names_and_parameters():
    stubs = ast.parse(Path(_rocshmem4py.__file__).with_suffix(".pyi").read_text()).body
    classes = {it.name: it for it in stubs if isinstance(it, ast.ClassDef)}
    functions = {it.name: it.args.args for it in stubs if isinstance(it, ast.FunctionDef)}
    values = {it.target.id: it.annotation for it in stubs if isinstance(it, ast.AnnAssign)}
    for name in shmem._AMO_NAMES:
        functions[name] = classes[values[name].value.id].body[0].args.args[1:]
    only_for_typing = {"_Address", "_Stream", "_NoValue", "_OneValue", "_TwoValues"}
    only_for_typing |= {"_MoeOptions", "_MoeShape"}
    assert {*classes, *functions, *values} - only_for_typing == set(_rocshmem4py.__all__)
    for name, parameters in functions.items():
        real = inspect.signature(getattr(_rocshmem4py, name)).parameters
        assert [it.arg for it in parameters] == list(real), name


def test_the_package_exports_all_that_the_extension_does():
    assert {name for name in _rocshmem4py.__all__ if name[0] != "_"} < set(shmem.__all__)
    assert run([OXSHMEM, "--version"]) == f"oxshmem {shmem.__version__}\n"


def test_it_brings_every_header():
    def files(folder):
        return {it.relative_to(folder) for it in folder.rglob("*") if it.is_file()}

    assert files(Path(shmem.get_include())) == files(ROOT / "include")


def test_the_command_can_run_itself_as_pes():
    assert " 0 failed" in run([OXSHMEM, "verify", "--tier", "quick", "put"]).splitlines()[-1]


@pytest.mark.parametrize("name", ["ring", "cupy_put"])
def test_an_example_runs(name):
    if name != "ring" and not ON_GPU:
        pytest.skip("its kernel needs a GPU")
    assert_ring(run([*launcher("oxshmem", 4), ROOT / f"examples/python/{name}.py"]), 4)


def test_a_module_names_mistakes():
    script = """
import ctypes, pytest, rocshmem4py as shmem
shmem.rocshmem_init()
with pytest.raises(RuntimeError, match="oops"):
    shmem.Module("oops", [])
module = shmem.Module("__global__ void k(int) {}", ["k"])
with pytest.raises(RuntimeError, match="Module.launch on PE 0: .* no kernel"):
    module.launch("other", 1, 1, [])
with pytest.raises(RuntimeError, match="takes 1 arguments"):
    module.launch("k", 1, 1, [ctypes.c_long(1)])
with pytest.raises(TypeError, match="argument 0 .* ctypes"):
    module.launch("k", 1, 1, [4])
shmem.rocshmem_finalize()
"""
    run_script(script, n=1)

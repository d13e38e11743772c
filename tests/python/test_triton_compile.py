"""Triton's compiler with our calls, for GPUs that need not be there."""

import os
import re
import shutil

import pytest
import triton
import triton.language as tl
from jobs import ROOT, run
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError

import _rocshmem4py
from rocshmem4py.interop import triton as shmem
from rocshmem4py.interop.triton import _kernel

HOPPER, MI300 = GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx942", 64)
TYPES = {"dest": "*bf16", "source": "*bf16", "signal": "*i64", "number": "i32"}


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    if "CUDA_HOME" not in os.environ and (ROOT / "build/cuda").exists():
        monkeypatch.setenv("CUDA_HOME", str(ROOT / "build/cuda"))


def build(kernel, target=HOPPER, options=None, compile=None, **constants):
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(3)}
    source = ASTSource(kernel, TYPES | dict.fromkeys(constants, "constexpr"), constants, aligned)
    try:
        return (compile or kernel.compile)(source, target=target, options=options)
    except RuntimeError as error:
        if not re.search("none loads|is not found|too old|need the feature", str(error)):
            raise
        pytest.skip(str(error))


@shmem.requires_shmem
@triton.jit
def every_call(dest, source, signal, number):
    shmem.put(dest, source, number, shmem.n_pes() - 1)
    shmem.get(dest, source, 8, number)
    shmem.get_nbi(dest, source, number, 0)
    shmem.putmem_signal_block(dest, source, number, signal, 2**63, number, 0)
    shmem.signal_op(signal, number, shmem.SIGNAL_ADD, shmem.my_pe())
    shmem.wait_until(signal, number, -1)
    shmem.signal_wait_until(signal, shmem.CMP_LE, number)
    shmem.fence()
    shmem.quiet()
    shmem.barrier_all()
    shmem.sync_all()
    shmem.alltoall(number, dest, source, number)
    shmem.broadcast(shmem.TEAM_WORLD, dest, source, number, 0)
    shmem.reduce(0, dest, source, number, "sum")
    tl.device_print("it shares printf with the library", number)
    tl.device_assert(number > 0, "and assertions")


def test_every_call_compiles_for_nvidia_and_takes_no_shared_memory():
    binary = build(every_call, options={"num_warps": 32, "debug": True})
    assert b"oxshmem_state" in binary.asm["cubin"]
    assert not re.search(r"^\s*\.shared", binary.asm["ptx"], re.MULTILINE)


def test_every_call_compiles_for_amd_and_takes_no_shared_memory():
    binary = build(every_call, MI300)
    assert b"oxshmem_state" in binary.asm["hsaco"]
    assert ".amdhsa_group_segment_fixed_size 0\n" in binary.asm["amdgcn"]
    assert not re.search(r"^declare .*@(?!llvm\.)", binary.asm["llir"], re.MULTILINE)


@shmem.requires_shmem
@triton.jit
def product(dest, source, signal, number):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(number):
        shmem.signal_wait_until(signal + step, shmem.CMP_NE, 0)
        total += tl.dot(tl.load(source + step * 4096 + at), tl.load(dest + step * 4096 + at))
    tl.store(dest + at, total)
    shmem.put(dest, dest, 4096, 0)


def test_a_matrix_product_loads_nothing_ahead_of_its_wait_and_is_not_serialized(
    monkeypatch, capsys
):
    monkeypatch.setenv("TRITON_DUMP_PTXAS_LOG", "1")
    ptx, log = build(product).asm["ptx"], capsys.readouterr().out
    assert "wgmma." in ptx and "cp.async" not in ptx
    assert "registers" in log and "serialized" not in log
    assert ".extern .func __assertfail" in build(product, options={"debug": True}).asm["ptx"]


@pytest.mark.parametrize("macro", ["OXSHMEM_GDA", "OXSHMEM_TRACE_KERNELS"])
def test_a_job_that_posts_to_a_nic_or_traces_gets_its_own_code(monkeypatch, macro):
    plain = build(product).asm["ptx"]
    monkeypatch.setattr(_rocshmem4py, "_kernel_macros", lambda: [macro])
    ptx = build(product).asm["ptx"]
    assert len(ptx) > len(plain)
    assert not re.search(r"^\s*\.shared", ptx, re.MULTILINE)


@shmem.requires_shmem
@triton.jit
def one_call(dest, source, signal, number, case: tl.constexpr):
    if case == "right":
        shmem.signal_op(signal, 1, shmem.SIGNAL_SET, number)
    if case == "ambiguous comparison":
        shmem.signal_wait_until(signal, 3, 1)
    if case == "NVSHMEM's operator":
        shmem.signal_op(signal, 1, 9, 0)
    if case == "NVSHMEM's team":
        shmem.broadcast(1, dest, source, 1, 0)
    if case == "two types":
        shmem.put(dest, signal, 1, 0)
    if case == "block":
        shmem.get(dest + tl.arange(0, 4), source, 1, 0)
    if case == "narrow signal":
        shmem.signal_wait_until(dest, shmem.CMP_EQ, 1)
    if case == "float":
        shmem.put(dest, source, 1.5, 0)
    if case == "bitwise":
        shmem.reduce(0, dest, source, 1, "xor")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("ambiguous comparison", "signal_wait_until: there is no comparison 3: give CMP_EQ"),
        ("NVSHMEM's operator", "signal_op: there is no signal operator 9: give SIGNAL_SET"),
        ("NVSHMEM's team", "broadcast: there is no team 1: give TEAM_WORLD"),
        ("two types", "put: dest points to bf16 and source to int64"),
        ("block", "get: dest is a block"),
        ("narrow signal", "signal_wait_until: signal points to bf16"),
        ("float", "put: the count is 1.5"),
        ("bitwise", "reduce: bf16 has no operation 'xor'"),
    ],
)
def test_a_mistake_is_refused_at_its_line(case, message):
    with pytest.raises(CompilationError, match=re.escape(message)):
        build(one_call, case=case)


def test_the_decorator_is_needed_and_needs_a_kernel():
    with pytest.raises(CompilationError, match="signal_op: .* has @requires_shmem"):
        build(triton.jit(one_call.fn), compile=triton.compile, case="right")
    with pytest.raises(TypeError, match="above @triton.jit"):
        shmem.requires_shmem(one_call.fn)


def test_a_program_of_several_ctas_is_refused():
    with pytest.raises(CompilationError, match="use num_ctas=1"):
        build(one_call, options={"num_ctas": 2}, case="right")


def test_another_hook_still_runs_and_the_cache_follows_the_library(monkeypatch):
    compilations = []
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.add_stages_inspection_hook = lambda *it: compilations.append(it)
        fresh, cached = (build(one_call, case="right") for _ in range(2))
        assert len(compilations) == 1
        assert type(fresh) is type(cached) is _kernel._Binary
        monkeypatch.setattr(_kernel, "fingerprint", lambda: "another version")
        assert build(one_call, case="right").hash != cached.hash


@tl.core.extern
def c_call(name, arguments, _semantic=None):
    words = [_semantic.to_tensor(it) for it in arguments]
    signature = {tuple(it.dtype for it in words): (name.value, tl.int32)}
    return tl.core.extern_elementwise("", "", words, signature, False, _semantic=_semantic)


@triton.jit
def c_names(dest, source, signal, number):
    to, of, word = dest.to(tl.int64), source.to(tl.int64), signal.to(tl.int64)
    size = number.to(tl.int64)
    c_call("rocshmem_putmem_signal_wg", [to, of, size, word, size, 0, number])
    c_call("rocshmem_getmem_wg", [to, of, size, number])
    c_call("rocshmem_int_wait_until", [word, 0, number])
    c_call("rocshmem_quiet", [])
    c_call("rocshmem_barrier_all_wg", [])


def test_triton_links_the_bitcode_by_itself(tmp_path):
    if not (clang := shutil.which("clang-19")):
        pytest.skip("`make bitcode` needs clang-19")
    few_types = "'-DOXSHMEM_INTEGER_TYPES(X)=X(int_,int)' '-DOXSHMEM_FLOAT_TYPES(X)='"
    settings = ["GPUS=sm_90", f"BITCODE_DIR={tmp_path}", f"CLANG={clang} {few_types}"]
    run(["make", "bitcode", *settings], cwd=ROOT)
    options = {"extern_libs": {"rocshmem": str(tmp_path / "liboxshmem_sm_90.bc")}}
    binary = build(c_names, options=options, compile=triton.compile)
    assert b"oxshmem_state" in binary.asm["cubin"]
    assert "byval" not in binary.asm["llir"]

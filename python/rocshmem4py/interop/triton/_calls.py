"""The 16 calls. Triton's compiler passes `_semantic`, and its interpreter does not.

Each call's words are the parameters of its function in calls.hpp.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import triton.language as tl

import _rocshmem4py as native

from ._arguments import Call, Value, Word, unwrap
from ._constants import BITWISE, NUMBERS, REDUCTIONS

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _builtin(function: _Function) -> _Function:
    setattr(function, tl.core.TRITON_BUILTIN, True)
    return function


def _elements(call: Call, dest: Value, source: Value, count: Value) -> tuple[Word, ...]:
    """Two addresses, a count, and the size of an element."""
    buffers = call.buffers(dest, source, count)
    return *buffers, max(call.element("dest", dest).primitive_bitwidth // 8, 1)


@_builtin
def put(dest: Value, source: Value, nelems: Value, pe: Value, _semantic: Any = None) -> None:
    """Write `nelems` elements to `pe`'s copy of `dest`. They arrive by the next quiet."""
    call = Call("put", _semantic)
    call.send(*_elements(call, dest, source, nelems), call.integer("pe", pe))


@_builtin
def get(dest: Value, source: Value, nelems: Value, pe: Value, _semantic: Any = None) -> None:
    """Read `nelems` elements from `pe`'s copy of `source` into `dest`."""
    call = Call("get", _semantic)
    call.receive(*_elements(call, dest, source, nelems), call.integer("pe", pe))


@_builtin
def get_nbi(dest: Value, source: Value, nelems: Value, pe: Value, _semantic: Any = None) -> None:
    """As `get`, but `dest` is filled by the next quiet."""
    call = Call("get_nbi", _semantic)
    call.send(*_elements(call, dest, source, nelems), call.integer("pe", pe))


@_builtin
def putmem_signal_block(
    dst: Value,
    src: Value,
    size_bytes: Value,
    signal: Value,
    sig_val: Value,
    sig_op: Value,
    pe: Value,
    _semantic: Any = None,
) -> None:
    """Put bytes, and then set or add to `pe`'s copy of the 64-bit `signal`."""
    call = Call("putmem_signal_block", _semantic)
    call.send(
        call.address("dst", dst),
        call.address("src", src),
        call.integer("size_bytes", size_bytes),
        call.signal("signal", signal),
        call.integer("sig_val", sig_val),
        call.signal_operator(sig_op),
        call.integer("pe", pe),
    )


@_builtin
def signal_op(
    sig_addr: Value, signal: Value, sig_op: Value, pe: Value, _semantic: Any = None
) -> None:
    """Set or add to `pe`'s copy of the 64-bit `sig_addr`. Without a fence it may pass a put."""
    call = Call("signal_op", _semantic)
    word, value = call.signal("sig_addr", sig_addr), call.integer("signal", signal)
    call.send(word, value, call.signal_operator(sig_op), call.integer("pe", pe))


@_builtin
def wait_until(ivar: Value, cmp_op: Value, cmp_val: Value, _semantic: Any = None) -> None:
    """Wait until this PE's integer at `ivar`, of 32 or 64 bits, compares as asked."""
    call = Call("wait_until", _semantic)
    kind = call.number_kind("ivar", ivar, (tl.int32, tl.uint32, tl.int64, tl.uint64))
    word, value = call.address("ivar", ivar), call.integer("cmp_val", cmp_val)
    call.wait(word, kind, call.comparison(cmp_op), value)


@_builtin
def signal_wait_until(signal: Value, cmp: Value, cmp_val: Value, _semantic: Any = None) -> None:
    """Wait until this PE's 64-bit `signal`, taken as unsigned, compares as asked."""
    call = Call("signal_wait_until", _semantic)
    word, value = call.signal("signal", signal), call.integer("cmp_val", cmp_val)
    call.wait(word, NUMBERS.index(tl.uint64), call.comparison(cmp), value)


@_builtin
def fence(_semantic: Any = None) -> None:
    """Have the program's earlier stores and updates of each PE arrive before its later ones."""
    Call("fence", _semantic).send()


@_builtin
def quiet(_semantic: Any = None) -> None:
    """Complete the program's earlier operations."""
    Call("quiet", _semantic).receive()


@_builtin
def my_pe(_semantic: Any = None) -> tl.tensor:
    """This PE's number."""
    return Call("my_pe", _semantic).query(native.rocshmem_my_pe())


@_builtin
def n_pes(_semantic: Any = None) -> tl.tensor:
    """How many PEs the job has."""
    return Call("n_pes", _semantic).query(native.rocshmem_n_pes())


@_builtin
def barrier_all(_semantic: Any = None) -> None:
    """Complete the program's operations, and wait for one program of every PE."""
    Call("barrier_all", _semantic).collective()


@_builtin
def sync_all(_semantic: Any = None) -> None:
    """Wait for one program of every PE, and show them this one's stores. It completes no put."""
    Call("sync_all", _semantic).collective()


@_builtin
def alltoall(
    team: Value, dest: Value, source: Value, nelems_per_pe: Value, _semantic: Any = None
) -> None:
    """Send block j of member i's `source` to block i of member j's `dest`."""
    call = Call("alltoall", _semantic)
    call.collective(call.team(team), *_elements(call, dest, source, nelems_per_pe))


@_builtin
def broadcast(
    team: Value, dest: Value, source: Value, nelems: Value, pe_root: Value, _semantic: Any = None
) -> None:
    """Copy the `source` of the team's rank `pe_root` to every member's `dest`."""
    call = Call("broadcast", _semantic)
    elements = _elements(call, dest, source, nelems)
    call.collective(call.team(team), *elements, call.integer("pe_root", pe_root))


@_builtin
def reduce(
    team: Value, dest: Value, source: Value, nreduce: Value, operation: Value, _semantic: Any = None
) -> None:
    """Combine the members' `source` into every member's `dest`, which may be `source` itself.

    `operation` is "sum", "max", "min" or "prod"; for integers also "and", "or" or "xor".
    """
    call, operation = Call("reduce", _semantic), unwrap(operation)
    buffers, kind = call.buffers(dest, source, nreduce), call.number_kind("dest", dest, NUMBERS)
    allowed = [it for it in REDUCTIONS if NUMBERS[kind].is_int() or it not in BITWISE]
    if not isinstance(operation, str) or operation not in allowed:
        cure = f"give one of {', '.join(allowed)}, as a constexpr"
        raise ValueError(call.error(f"{NUMBERS[kind]} has no operation {operation!r}: {cure}"))
    call.collective(call.team(team), *buffers, kind, REDUCTIONS[operation])

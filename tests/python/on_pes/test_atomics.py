import ctypes
import operator

import pytest
from peek import read, write

import rocshmem4py as shmem

TYPES = {
    "int": ctypes.c_int32,
    "long": ctypes.c_int64,
    "longlong": ctypes.c_int64,
    "uint32": ctypes.c_uint32,
    "uint64": ctypes.c_uint64,
    "size": ctypes.c_size_t,
    "ptrdiff": ctypes.c_ssize_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
UPDATES = {
    "fetch": lambda old: old,
    "set": lambda old, new: new,
    "swap": lambda old, new: new,
    "compare_swap": lambda old, cond, new: new if old == cond else old,
    "inc": lambda old: old + 1,
    "add": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def test_there_are_69():
    assert len(set(shmem._AMO_NAMES)) == 69


def test_each_updates_its_own_word_and_no_more(words, after):
    guard = bytes(range(1, 9))
    for name in shmem._AMO_NAMES:
        kind, op = name.removeprefix("rocshmem_").split("_atomic_")
        number, update = TYPES[kind], UPDATES[op.removeprefix("fetch_")]
        # Integers have their top bit set, which makes the signed ones negative.
        old, value = (-1.5, 2.25) if kind in ("float", "double") else (-0x1235, -0x0F0F)
        old, value = number(old).value, number(value).value
        tries = {1: [()], 2: [(value,)], 3: [(old, value), (value, 7)]}
        for args in tries[
            {"fetch": 1, "inc": 1, "compare_swap": 3}.get(op.removeprefix("fetch_"), 2)
        ]:
            memory = ctypes.create_string_buffer(bytes(number(old)) + guard)
            size = len(memory)
            shmem.rocshmem_putmem(words[0], ctypes.addressof(memory), size, after)
            shmem.rocshmem_quiet()
            given = getattr(shmem, name)(words[0], *args, after)
            shmem.rocshmem_quiet()
            shmem.rocshmem_getmem(ctypes.addressof(memory), words[0], size, after)
            assert given == (old if "fetch" in op or "swap" in op else None), name
            assert memory.raw[:-1] == bytes(number(update(old, *args))) + guard, name


def test_each_fetched_count_is_seen_once(words, me, n):
    tickets = [shmem.rocshmem_long_atomic_fetch_inc(words[0], 0) for _ in range(8)]
    for ticket in tickets:
        shmem.rocshmem_uint64_atomic_xor(words[1], 1 << ticket, 0)
    shmem.rocshmem_barrier_all()
    assert (read(words[0], 0), read(words[1], 0)) == (8 * n, (1 << 8 * n) - 1)


def test_a_bad_word_or_value_changes_nothing(words, me):
    write(words[0], 5)
    with pytest.raises(RuntimeError, match=f"rocshmem_long_atomic_add on PE {me}: .* aligned"):
        shmem.rocshmem_long_atomic_add(words[0] + 4, 1, me)
    with pytest.raises(OverflowError):
        shmem.rocshmem_int_atomic_set(dest=words[0], value=1 << 31, pe=me)
    assert read(words[0]) == 5

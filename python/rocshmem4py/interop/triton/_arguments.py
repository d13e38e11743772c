"""Checks a call's arguments, turns them into words, and hands those to the compiler or the host."""

from __future__ import annotations

from typing import Any, TypeAlias

import triton.language as tl

import _rocshmem4py as native

from . import _linking, _programs
from ._constants import COMPARISONS, CURES, NUMBERS, SIGNAL_ADD, SIGNAL_SET

# What a kernel passes: a tl.tensor, a tl.constexpr or a Python value.
Value: TypeAlias = Any
# An int if it is known, as all are under the interpreter, and else an int32 or int64 scalar.
Word: TypeAlias = Any


def unwrap(value: Value) -> Value:
    return value.value if isinstance(value, tl.constexpr) else value


class Call:
    """One call in a kernel. `semantic` is Triton's compiler, or None under the interpreter."""

    def __init__(self, name: str, semantic: Any) -> None:
        self.name, self.semantic = name, semantic
        if not (_linking.is_compiling() if semantic else _programs.is_running()):
            raise RuntimeError(self.error("call it in a kernel that has @requires_shmem"))
        if semantic and semantic.builder.options.num_ctas != 1:
            raise ValueError(self.error("each CTA of a program would make it: use num_ctas=1"))

    def error(self, text: str) -> str:
        pe = native.rocshmem_my_pe()
        return f"{self.name} on PE {pe}: {text}" if pe >= 0 else f"{self.name}: {text}"

    def _word(self, name: str, value: Value) -> Word:
        if isinstance(value, tl.tensor):
            if value.type.is_block():
                cure = "a whole program makes one call, so give a scalar"
                raise TypeError(self.error(f"{name} is a block, {value.type}: {cure}"))
            if self.semantic:
                return value if value.dtype == tl.int32 else self.semantic.cast(value, tl.int64)
            value = value.handle.data.item()
        return (value + 2**63) % 2**64 - 2**63

    def integer(self, name: str, value: Value) -> Word:
        value = unwrap(value)
        is_tensor = isinstance(value, tl.tensor)
        if not (value.dtype.is_int() if is_tensor else isinstance(value, int)):
            found = value.type if is_tensor else repr(value)
            raise TypeError(self.error(f"{name} is {found}: give an integer"))
        return self._word(name, value)

    def element(self, name: str, pointer: Value) -> tl.dtype:
        if not _is_pointer(pointer):
            raise TypeError(self.error(f"{name} is not a pointer: pass a tensor"))
        return pointer.dtype.element_ty

    def address(self, name: str, value: Value) -> Word:
        """A pointer, or an address as an integer."""
        return self._word(name, value) if _is_pointer(value) else self.integer(name, value)

    def signal(self, name: str, value: Value) -> Word:
        if _is_pointer(value) and (its := value.dtype.element_ty) not in (tl.int64, tl.uint64):
            raise TypeError(self.error(f"{name} points to {its}: a signal is an int64 or a uint64"))
        return self.address(name, value)

    def buffers(self, dest: Value, source: Value, count: Value) -> tuple[Word, Word, Word]:
        if (to := self.element("dest", dest)) != (of := self.element("source", source)):
            raise TypeError(self.error(f"dest points to {to} and source to {of}: give one type"))
        addresses = self.address("dest", dest), self.address("source", source)
        return *addresses, self.integer("the count", count)

    def number_kind(self, name: str, pointer: Value, allowed: tuple[tl.dtype, ...]) -> int:
        if (its := self.element(name, pointer)) not in allowed:
            cure = f"give one of {', '.join(map(str, allowed))}"
            raise TypeError(self.error(f"{name} points to {its}: {cure}"))
        return NUMBERS.index(its)

    def _refuse(self, what: str, number: int) -> ValueError:
        return ValueError(self.error(f"there is no {what.replace('_', ' ')} {number}{CURES[what]}"))

    def comparison(self, value: Value) -> Word:
        word = self.integer("the comparison", value)
        if not isinstance(word, int):
            return self._emit("comparison", word)
        if word not in COMPARISONS:
            raise self._refuse("comparison", word)
        return COMPARISONS[word]

    def signal_operator(self, value: Value) -> Word:
        word = self.integer("sig_op", value)
        if isinstance(word, int) and word not in (SIGNAL_SET.value, SIGNAL_ADD.value):
            raise self._refuse("signal_operator", word)
        return word

    def team(self, value: Value) -> Word:
        word = self.integer("team", value)
        # It is NVSHMEM's team of the PEs that share memory, but the library's handle of all PEs.
        if isinstance(word, int) and word == 1:
            raise self._refuse("team", word)
        return word

    def _emit(self, function: str, *words: Word, is_pure: bool = False) -> tl.tensor:
        return _linking.emit(self.semantic, self.name, function, words, is_pure)

    def query(self, on_host: int) -> tl.tensor:
        return self._emit(self.name, is_pure=True) if self.semantic else _programs.scalar(on_host)

    def send(self, *words: Word) -> None:
        """Makes a call that changes nothing that the program may load."""
        if self.semantic:
            self._emit(self.name, *words)
        else:
            _programs.current().call(self.name, words)

    def receive(self, *words: Word) -> None:
        """Makes a call after which the program may load what has arrived."""
        self.send(*words)
        self._keep_loads_below()

    def collective(self, *words: Word) -> None:
        if not self.semantic:
            # The host's call holds up every program, so the others first get as far as they can.
            _programs.current().give_way()
        self.receive(*words)

    def wait(self, *words: Word) -> None:
        if self.semantic:
            self._emit("wait_until", *words)
        else:
            _programs.current().wait(self.name, words)
        self._keep_loads_below()

    def _keep_loads_below(self) -> None:
        """Triton's pipeliner moves a loop's loads up past any call, but past no barrier."""
        if self.semantic:
            self.semantic.debug_barrier()


def _is_pointer(value: Value) -> bool:
    return isinstance(value, tl.tensor) and value.dtype.is_ptr()

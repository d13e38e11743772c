"""Markers: ranges of a thread's time that the program names in the trace."""

import contextlib

from _rocshmem4py import _pop_marker, _push_marker


class marker(contextlib.ContextDecorator):
    """Names a `with` block, or each call of a function: in the trace that OXSHMEM_TRACE asks for,
    and to roctx and NVTX. Markers nest within a thread, and need no job."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        _push_marker(self._name)

    def __exit__(self, *exception: object) -> None:
        _pop_marker()

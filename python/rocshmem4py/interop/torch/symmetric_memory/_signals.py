"""Launches the kernels of signals.hip."""

from __future__ import annotations

import ctypes
import struct
from pathlib import Path

import torch

import _rocshmem4py as native

from .._tensors import _queue
from ._meeting import Meeting

_SIGNAL_BYTES = 4
_MOST_THREADS = 256


class Signals:
    def __init__(self, device: torch.device) -> None:
        source = Path(__file__).with_name("signals.hip").read_text()
        self._module = native.Module(source, ["barrier", "put_signal", "wait_signal"])
        self._device = device

    def launch(self, call: str, meeting: Meeting, rank: int, channel: int, timeout_ms: int) -> None:
        size = meeting.size
        channels = meeting.mine.pad_bytes // (_SIGNAL_BYTES * size)
        if not 0 <= rank < size:
            raise RuntimeError(f"there is no rank {rank}: give one from 0 to {size - 1}")
        if not 0 <= channel < channels:
            raise RuntimeError(
                f"there is no channel {channel}: the signal pad has {channels}, counted from 0, "
                "and set_signal_pad_size gives later tensors more"
            )
        fields = timeout_ms, meeting.rank, size, channel, meeting.is_mapped
        packed = struct.pack("2PQ4i", *meeting.tables_for_calls, *fields)
        args = packed, ctypes.c_int(rank)
        threads = min(size, _MOST_THREADS) if call == "barrier" else 1
        _queue(self._device, None, lambda on: self._module.launch(call, 1, threads, args, on))

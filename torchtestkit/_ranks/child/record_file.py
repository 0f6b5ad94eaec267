"""Appends to a rank's record through a memory map, which outlasts the rank as a write would.

A system call would let go of the GIL in the middle of each collective. The file grows
a segment at a time, and what is not yet written is zeros.
"""

from __future__ import annotations

import os
from _thread import RLock
from mmap import mmap
from os import getpid, write  # Bound now, because the test may mock them.
from pathlib import Path

_SEGMENT = 1 << 16  # Every platform can map a file at a multiple of this.


class RecordFile:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._pid, self._lock = getpid(), RLock()
        self._segment: mmap | None = None
        self._segments = self._room = 0

    @property
    def is_ours(self) -> bool:
        """Whether this process opened the file. That is false in a process that the test forked."""
        return getpid() == self._pid

    def append(self, line: str) -> None:
        data = line.encode()
        if getpid() == self._pid:
            with self._lock:
                while data:
                    segment = self._segment if self._room and self._segment else self._grow()
                    count = segment.write(data[: self._room])
                    data, self._room = data[count:], self._room - count

    def _grow(self) -> mmap:
        """Takes the disk space first: a full disk is an error here, but a crash in a map."""
        zeros = bytes(_SEGMENT)
        while zeros:
            zeros = zeros[write(self._descriptor, zeros) :]
        self._segment = mmap(self._descriptor, _SEGMENT, offset=self._segments * _SEGMENT)
        self._segments, self._room = self._segments + 1, _SEGMENT
        return self._segment

"""Makes a process on Linux cheaper to fork, by moving its memory into huge pages.

A fork copies the page tables, and an exit frees them. With torch loaded that takes about 8 ms for
each child, and a third as long with huge pages. The move itself costs as much as twenty children.
"""

from __future__ import annotations

import ctypes
from pathlib import Path

WORTHWHILE_AFTER = 20
"""A process that has forked this many children is likely to fork as many again."""

_MADV_COLLAPSE = 25  # From Linux 6.1. An older kernel refuses the advice, which does no harm.
_HUGE_PAGE = 2 << 20


def collapse() -> None:
    advise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        span, access, _, _, _, *name = line.split()
        start, end = (int(address, 16) for address in span.split("-"))
        if access == "rw-p" and name in ([], ["[heap]"]) and end - start >= _HUGE_PAGE:
            advise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)

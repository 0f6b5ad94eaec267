"""Describes the CPU as a device type."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from .interface import Device

# These files hold a container's memory limit, under cgroups v2 and v1.
_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Cpu(Device):
    type = "cpu"
    backend = "gloo"
    ships_with_torch = True

    def count(self) -> int:
        return 1

    def free_memory(self) -> int | None:
        bounds = []
        with contextlib.suppress(AttributeError, OSError, ValueError):
            bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        with contextlib.suppress(OSError):
            found = re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())
            bounds += [int(kilobytes) * 1024 for kilobytes in found]
        for limit in _LIMITS:
            with contextlib.suppress(OSError, ValueError):
                bounds.append(int(Path(limit).read_text()))
        return min(bounds, default=None)

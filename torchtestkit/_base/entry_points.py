"""Finds the entry points through which installed packages extend the kit."""

from __future__ import annotations

import functools
from importlib import metadata


def in_group(group: str) -> list[metadata.EntryPoint]:
    return list(_installed().select(group=group))


@functools.cache
def _installed() -> metadata.EntryPoints:
    """Reads every package's entry points once for all groups, because the reading is slow."""
    return metadata.entry_points()  # type: ignore[return-value, unused-ignore]


def describe(entry: metadata.EntryPoint) -> str:
    """Returns text such as `"npu = acme.kit:register" of the package acme`, for an error."""
    package = f" of the package {entry.dist.name}" if entry.dist else ""
    return f'"{entry.name} = {entry.value}"{package}'

"""Gives each test to one shard. Every shard works the same answer out by itself."""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Iterable, Mapping

from .. import _settings
from .._base.errors import UsageError
from .._outcomes.events import Kind
from .journal import reader

_LEAST_SECONDS = 0.001  # So that tests which take no time are shared out too.


def select(ids: Iterable[str]) -> tuple[set[str], str | None]:
    """This process's tests, and a digest of the whole split if there is one."""
    settings = _settings.current()
    if settings.shard is None:
        return set(ids), None
    if settings.timings is not None and settings.timings == settings.report:
        raise UsageError(
            "TORCHTESTKIT_TIMINGS and TORCHTESTKIT_REPORT name one folder, so each shard would "
            "change the split for the next. Give the timings a copy."
        )
    own, count = settings.shard
    homes = assign(ids, count, {} if settings.timings is None else _timings(settings.timings))
    digest = hashlib.sha256(ascii(sorted(homes.items())).encode()).hexdigest()[:16]
    return {test for test, home in homes.items() if home == own - 1}, digest


def assign(ids: Iterable[str], count: int, seconds: Mapping[str, float]) -> dict[str, int]:
    """The longest first, each to the lightest shard. A test with no time goes by its id's hash."""
    homes = {test: _hash(test) % count for test in ids}
    loads = [(0.0, shard) for shard in range(count)]
    for test in sorted(homes.keys() & seconds.keys(), key=lambda test: (-seconds[test], test)):
        load, homes[test] = loads[0]
        heapq.heapreplace(loads, (load + max(seconds[test], _LEAST_SECONDS), homes[test]))
    return homes


def _hash(test: str) -> int:
    return int.from_bytes(hashlib.sha256(ascii(test).encode()).digest()[:8], "big")


def _timings(folder: str) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for run in reader.read([folder]):
        for test, result in run.results.items():
            if result.verdict is not Kind.SKIP:
                seconds[test] = max(result.seconds, seconds.get(test, 0.0))
    return seconds

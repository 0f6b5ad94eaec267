"""Gives each test to one shard. Every shard works the same answer out by itself."""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Iterable, Mapping

from .. import _settings
from .._base.errors import UsageError
from .._outcomes.events import Kind
from .journal import reader

_LEAST_SECONDS = 0.001  # This floor spreads out the tests that take no time.


def select(ids: Iterable[str]) -> tuple[set[str], str | None]:
    """Returns this shard's tests, and a digest of the whole split (`None` without shards)."""
    settings = _settings.current()
    if settings.shard is None:
        return set(ids), None
    if settings.timings is not None and settings.timings == settings.report:
        raise UsageError(
            "TORCHTESTKIT_TIMINGS and TORCHTESTKIT_REPORT name one folder, so each shard would "
            "change the split for the next. Give the timings a copy."
        )
    own, count = settings.shard
    shard_of = assign(ids, count, {} if settings.timings is None else timings(settings.timings))
    digest = hashlib.sha256(ascii(sorted(shard_of.items())).encode()).hexdigest()[:16]
    return {test for test, shard in shard_of.items() if shard == own - 1}, digest


def assign(ids: Iterable[str], count: int, seconds: Mapping[str, float]) -> dict[str, int]:
    """Maps each test to a shard.

    Timed tests go longest first, each to the lightest shard. A test with no recorded time is placed
    by the hash of its id.
    """
    shard_of = {test: _hash(test) % count for test in ids}
    loads = [(0.0, shard) for shard in range(count)]
    for test in sorted(shard_of.keys() & seconds.keys(), key=lambda test: (-seconds[test], test)):
        load, shard_of[test] = loads[0]
        heapq.heapreplace(loads, (load + max(seconds[test], _LEAST_SECONDS), shard_of[test]))
    return shard_of


def _hash(test: str) -> int:
    return int.from_bytes(hashlib.sha256(ascii(test).encode()).digest()[:8], "big")


def timings(folder: str) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for run in reader.read([folder]):
        for test, result in run.results.items():
            if result.verdict is not Kind.SKIP:
                seconds[test] = max(result.seconds, seconds.get(test, 0.0))
    return seconds

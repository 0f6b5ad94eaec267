"""Builds the sections that the `compare` command prints."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..._outcomes.events import Kind
from ..journal.reader import Result
from .document import Section, listed
from .merge import Merged
from .overview import failures_by_cause

_NOISE_SHARE = 0.1
_MOST = 30


@dataclass(frozen=True)
class Limits:
    noise: float
    """A change of up to this many seconds is noise."""
    max_slowdown: float | None
    """A time is too slow if it is more than this many times the earlier time."""

    def is_change(self, before: float, after: float) -> bool:
        return abs(after - before) > max(self.noise, _NOISE_SHARE * before)

    def is_too_slow(self, before: float, after: float) -> bool:
        limit = self.max_slowdown
        return limit is not None and after - before > self.noise and after > before * limit


def compare(base: Merged, head: Merged, limits: Limits) -> tuple[list[Section], bool]:
    """Returns the sections that compare `head` with `base`, and whether `head` is acceptable."""
    base, head = _told_apart(base), _told_apart(head)
    before, after = _by_test(base), _by_test(head)
    failed = {test for test, result in before.items() if result.is_problem}
    new = {test for test, result in after.items() if result.is_problem} - failed
    ran = {test for test, result in after.items() if result.verdict is not Kind.SKIP}
    passed = {test for test, result in after.items() if result.verdict is Kind.PASS}
    times = {
        test: (before[test].seconds, after[test].seconds)
        for test in passed
        if test in before and before[test].verdict is Kind.PASS
    }
    total = sum(old for old, _ in times.values()), sum(now for _, now in times.values())
    too_slow = [
        name for name, pair in {"the total": total, **times}.items() if limits.is_too_slow(*pair)
    ]
    faults = (
        ["new failures"] * bool(new)
        + ["too slow"] * bool(too_slow)
        + ["incomplete"] * bool(head.gaps)
    )
    still = {test for test in failed & ran if after[test].is_problem}
    skipped = {t for t in after.keys() - ran if t in before and before[t].verdict is not Kind.SKIP}
    sections = [
        Section(f"FAILED: {', '.join(faults)}" if faults else "OK: no new failures"),
        *listed("Gaps in HEAD", head.gaps, _MOST),
        *listed("Gaps in BASE", base.gaps, _MOST),
        *failures_by_cause("New failures", head.results, only=new),
        *listed("Fixed", sorted(failed & passed), _MOST),
        *listed("Failures that are now expected", sorted((failed & ran) - passed - still), _MOST),
        *listed("Vanished failures, skipped or gone", sorted(failed - ran), _MOST),
        *listed("Still failing", sorted(still), _MOST),
        *listed("New tests", sorted(after.keys() - before.keys()), _MOST),
        *listed("Vanished tests", sorted(before.keys() - after.keys()), _MOST),
        *listed("Newly skipped", sorted(skipped), _MOST),
        *listed("Past the limit on slowing down", sorted(too_slow), _MOST),
        *_time(total, times, limits),
        *listed("Environment", _differences(base, head), _MOST),
    ]
    return sections, not faults


def _told_apart(merged: Merged) -> Merged:
    """Renames the results of a simulated cuda, so that none can pass for a fix on a real GPU."""
    results = [
        replace(result, test=f"{result.test} (simulated)") if result.poses_as_cuda else result
        for result in merged.results
    ]
    return replace(merged, results=results)


def _by_test(merged: Merged) -> dict[str, Result]:
    """Picks one result for each test: among several jobs, the worst and then the quickest."""

    def badness(result: Result) -> tuple[bool, bool, float]:
        return result.is_problem, result.verdict is not Kind.SKIP, -result.seconds

    return {result.test: result for result in sorted(merged.results, key=badness)}


def _time(
    total: tuple[float, float], times: dict[str, tuple[float, float]], limits: Limits
) -> Iterator[Section]:
    def line(name: str, before: float, after: float) -> str:
        ratio = f"{after / before:.2f}x" if before else ""
        return f"{before:9.2f} s -> {after:9.2f} s {ratio:>8}  {name}"

    changes = [(name, *pair) for name, pair in times.items() if limits.is_change(*pair)]
    changes.sort(key=lambda change: (-abs(change[2] - change[1]), change[0]))
    name = f"in all, for the {len(times):,} that passed in both"
    yield Section(
        f"Time (a change under {limits.noise:g} s or {_NOISE_SHARE:.0%} is noise)",
        [line(name + ("" if limits.is_change(*total) else ": noise"), *total)],
    )
    yield from listed("Slower or faster", (line(*change) for change in changes), _MOST)


def _differences(base: Merged, head: Merged) -> Iterator[str]:
    for key in sorted(
        {key for side in (base, head) for facts in side.jobs.values() for key in facts}
    ):
        before, after = (
            " and ".join(sorted({facts.get(key, "not set") for facts in side.jobs.values()}))
            for side in (base, head)
        )
        if before != after:
            yield f"{key}: {before} -> {after}"

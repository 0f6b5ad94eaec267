"""Builds the sections that the `report` command prints."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..._base.words import counted
from ..._outcomes.events import Kind
from ..journal.reader import Result
from .causes import Group, first_failure, grouped, headline
from .document import Section, listed
from .merge import Merged

_WORDS = {
    Kind.PASS: "passed",
    Kind.FAILURE: "failed",
    Kind.ERROR: "in error",
    Kind.UNEXPECTED_SUCCESS: "passed unexpectedly",
    Kind.EXPECTED_FAILURE: "failed as expected",
    Kind.SKIP: "skipped",
}
_MOST_CAUSES, _MOST_LINES, _MOST_MEMBERS, _SLOWEST = 100, 20, 3, 10


def sections(merged: Merged) -> Iterator[Section]:
    yield from opening(merged, merged.jobs)
    yield from failures_by_cause("Failures", merged.results)
    yield from closing(merged)


def opening(merged: Merged, jobs: Iterable[str]) -> Iterator[Section]:
    """Yields what comes before the failures: the totals, a line for each of `jobs`, and gaps."""
    results = merged.results
    verdicts = Counter(result.verdict for result in results)
    counts = ", ".join(
        f"{verdicts[kind]:,} {word}" for kind, word in _WORDS.items() if verdicts[kind]
    )
    state = "INCOMPLETE" if merged.gaps else "OK" if merged.is_green else "FAILED"
    lines = "\n".join(jobs)
    if simulated := sum(result.is_simulated for result in results):
        lines += f"\n{simulated:,} of them on a simulated device"
    yield Section(
        f"{state}: {counted(len(results), 'test')}" + (f" ({counts})" if counts else ""), [lines]
    )
    yield from listed("Gaps", merged.gaps, _MOST_LINES)


def closing(merged: Merged) -> Iterator[Section]:
    """Yields what comes after the failures."""
    results = merged.results
    yield from listed("Flaky", (_flaky(r) for r in results if r.flaky is not None), _MOST_LINES)
    yield from listed("Failed, but not when run again", merged.recovered, _MOST_LINES)
    yield from listed("Known failures that match no test", merged.unmatched, _MOST_LINES)
    reasons = Counter(result.reason for result in results if result.verdict is Kind.SKIP)
    lines = (f"{count:>6,}  {reason}" for reason, count in reasons.most_common())
    yield from listed("Reasons for skips", lines, _MOST_LINES)
    ran = {result.test for result in results if result.verdict is not Kind.SKIP}
    never = sorted({result.test for result in results if result.test not in ran})
    yield from listed("Ran in none of the jobs", never, _MOST_LINES)
    for_real = {r.test for r in results if r.verdict is not Kind.SKIP and not r.poses_as_cuda}
    yield from listed("Never ran on CUDA, which was simulated", sorted(ran - for_real), _MOST_LINES)
    if slowest := heapq.nlargest(_SLOWEST, results, key=lambda result: result.seconds):
        yield Section("Slowest", ["\n".join(f"{r.seconds:9.3f} s  {r.test}" for r in slowest)])


def _flaky(result: Result) -> str:
    first = [f"{failure['type']}: {headline(failure)}" for failure in result.flaky or ()][:1]
    return ": ".join([result.test, *first])


def failures_by_cause(
    title: str, results: Sequence[Result], only: set[str] | None = None
) -> Iterator[Section]:
    """Yields a section that groups the failures by cause.

    If `only` is given, just those tests' failures are listed. The results without a problem are
    still used, to show what sets the failing variants apart.
    """
    if only is not None:
        results = [r for r in results if r.test in only or not r.is_problem]
    if groups := grouped(results):
        total = sum(len(group.members) for group in groups)
        blocks = [_describe(group) for group in groups[:_MOST_CAUSES]]
        if groups[_MOST_CAUSES:]:
            blocks.append(f"and {len(groups) - _MOST_CAUSES:,} more causes")
        yield Section(f"{title} ({total:,}, from {counted(len(groups), 'cause')})", blocks)


def example_of(group: Group) -> Result:
    """Returns the test that stands for a group, which has a rerun command if any has."""
    return next((member for member in group.members if member.rerun), group.members[0])


def facts_of(group: Group) -> list[str]:
    """Returns lines that say where a group fails, in which variants, and with what numbers."""
    failure = first_failure(example_of(group))
    facts = [f"at {failure['origin']}"] if failure["origin"] else []
    facts += [f"only {', '.join(group.shared)}"] if group.shared else []
    facts += [f"such as: {headline(failure)}"] if headline(failure) != group.cause.message else []
    return facts


def _describe(group: Group) -> str:
    members, rerun = group.members, example_of(group).rerun
    details = facts_of(group) + [member.test for member in members[:_MOST_MEMBERS]]
    details += [f"and {len(members) - _MOST_MEMBERS:,} more"] if members[_MOST_MEMBERS:] else []
    details += [f"Rerun: {rerun}"] if rerun else []
    return "\n    ".join([f"{counted(len(members), 'test')}: {group.cause}", *details])

"""Joins runs into jobs, lets a rerun replace the results it repeats, and finds what is missing."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..._base.paths import short_path
from ..._base.words import counted, numbered
from ..._outcomes.events import Kind
from ..journal.reader import Result, Run

# These switches may differ between a run and its rerun, or between shards.
_SAME_JOB = tuple(
    f"TORCHTESTKIT_{name}"
    for name in (
        "SHARD",
        "TIMINGS",
        "REPORT",
        "SEED",
        "KNOWN_FAILURES",
        "TIMEOUT",
        "COMPILE_TRIAGE",
    )
)
# The words "simulated cuda" already tell a job from those that differ from it in these facts.
_SET_BY_SIMULATING = ("TORCHTESTKIT_SIMULATE", "cuda", "nccl", "devices")
_NAMED = 5


@dataclass
class Merged:
    results: list[Result] = field(default_factory=list)
    jobs: dict[str, dict[str, str]] = field(default_factory=dict)
    """This maps each job's label, which is unique, to the job's environment and switches."""
    gaps: list[str] = field(default_factory=list)
    """Each gap is a reason why the results may be incomplete."""
    recovered: list[str] = field(default_factory=list)
    """These tests failed, but did not fail when they were run again."""
    unmatched: list[str] = field(default_factory=list)
    """These patterns of known failures are sure to match no test."""

    @property
    def is_green(self) -> bool:
        return not self.gaps and not any(result.is_problem for result in self.results)


def merge(runs: Sequence[Run]) -> Merged:
    by_job: dict[tuple[tuple[str, str], ...], list[Run]] = {}
    for run in runs:
        if run.environment or not any(_repeats(later, run) for later in runs):
            facts = run.environment | {k: v for k, v in run.switches.items() if k not in _SAME_JOB}
            by_job.setdefault(tuple(sorted(facts.items())), []).append(run)
    merged, everyones = Merged(), [dict(facts) for facts in by_job]
    for facts, own in zip(everyones, by_job.values(), strict=True):
        label = _label(facts, everyones)
        merged.jobs[label] = facts
        for folder in dict.fromkeys(run.path.resolve().parent for run in own):
            _add_folder(merged, label, [run for run in own if run.path.resolve().parent == folder])
        merged.gaps += (f"{label}: {gap}" for gap in _shard_gaps(own))
    if not merged.results and not merged.gaps:
        merged.gaps.append("No test ran.")
    if not merged.gaps:
        merged.unmatched = _unmatched(runs)
    return merged


def _unmatched(runs: Sequence[Run]) -> list[str]:
    matched = set().union(*(run.matched for run in runs))
    due = {p: module for run in runs for p, module in run.due.items() if p not in matched}
    results = [result for run in runs for result in run.results.values()] if due else []

    @functools.cache
    def was_loaded(module: str) -> bool:
        """Whether `module` gave its tests.

        Discovery may miss it, or its import may fail or skip.
        """
        own = [r for r in results if not module or f"{r.test}.".startswith(f"{module}.")]
        return bool(own) and not any(result.scope in (result.test, "") for result in own)

    return [pattern for pattern, module in due.items() if was_loaded(module)]


def _label(facts: dict[str, str], everyones: list[dict[str, str]]) -> str:
    if not facts:
        return "a run that never loaded its tests"
    others = [other for other in everyones if other and other is not facts]
    poses = facts.get("simulated") == "cuda"
    alike = [other for other in others if (other.get("simulated") == "cuda") == poses]
    parts = [f"torch {facts.get('torch')}"]
    for key, value in facts.items():
        peers = alike if key in _SET_BY_SIMULATING else others
        is_telling = any(other.get(key) != value for other in peers)
        if (key, value) == ("simulated", "cuda") or (
            is_telling and key not in ("torch", "channel")
        ):
            parts.append(f"{key}={value}" if key.isupper() else f"{key} {value}")
    return ", ".join(parts)


def _repeats(later: Run, run: Run) -> bool:
    """Whether `later` is a finished rerun of `run`.

    If `run` died before it loaded its tests, only its command line is known, so the arguments must
    match too.
    """
    is_beside = later.path.resolve().parent == run.path.resolve().parent
    is_alike = (later.shard, later.folder) == (run.shard, run.folder) and (
        bool(run.environment) or later.arguments == run.arguments
    )
    return later.has_ended and later.began > run.began and is_beside and is_alike


def _add_folder(merged: Merged, job: str, runs: list[Run]) -> None:
    """Adds one folder's runs to `merged`, letting a test's later result replace its earlier one.

    Only within a folder is a second result a rerun. Across folders, both results count.
    """
    latest: dict[str, Result] = {}
    of_no_test: dict[str, Run] = {}
    failed: set[str] = set()
    pending: dict[str, tuple[Run, bool]] = {}
    for run in runs:
        for test, earlier in list(of_no_test.items()):
            if _tried_again(latest[test].scope or "", earlier, run):
                del latest[test], of_no_test[test]
        for test, result in run.results.items():
            if not (result.verdict is Kind.SKIP and test in latest and latest[test].is_problem):
                latest[test] = result
            if result.scope is not None:
                of_no_test[test] = run
        failed |= {test for test, result in run.results.items() if result.is_problem}
        pending = {test: entry for test, entry in pending.items() if test not in run.results}
        pending |= {test: (run, has_started) for test, has_started in run.pending.items()}
    for result in latest.values():
        result.job = job
    merged.results += latest.values()
    merged.recovered += sorted(t for t in failed if t not in latest or not latest[t].is_problem)
    for run in runs:
        own = {test: started for test, (owner, started) in pending.items() if owner is run}
        if own or not (run.has_ended or any(_repeats(later, run) for later in runs)):
            running = [test for test, started in own.items() if started]
            merged.gaps.append(_describe_gap(run, running, len(own) - len(running)))


def _tried_again(scope: str, earlier: Run, later: Run) -> bool:
    """Whether `later` has retried the import or the teardown that failed in `earlier`.

    An import is retried once a test of its module runs. A teardown is retried once all the tests
    that led to it have run.
    """

    def tests_of(run: Run) -> set[str]:
        return {
            test
            for test, result in run.results.items()
            if result.scope is None and (not scope or test.startswith(f"{scope}."))
        }

    before, now = tests_of(earlier), tests_of(later)
    if not (before or scope):
        return _repeats(later, earlier)
    return later.has_ended and bool(now) and before <= now


def _describe_gap(run: Run, running: list[str], not_started: int) -> str:
    text = f"{short_path(run.path)} {'stopped early' if run.has_ended else 'has no end'}"
    if running:
        text += f"; it was running {', '.join(running[:_NAMED])}"
    return text + (f"; {counted(not_started, 'test')} did not start." if not_started else ".")


def _shard_gaps(runs: list[Run]) -> Iterator[str]:
    """Yields a message for each set of shards that is incomplete or split inconsistently.

    Each selection of tests has a split of its own: one for each suite, and one for each rerun.
    """
    splits: dict[tuple[int, str | None], list[Run]] = {}
    for run in runs:
        if run.shard:
            splits.setdefault((run.shard[1], run.split), []).append(run)
    whole = [key for key, own in splits.items() if len({run.shard for run in own}) == key[0]]
    covered = {test for key in whole for run in splits[key] for test in run.results}
    present: dict[tuple[int, str], set[int]] = {}
    for key, own in splits.items():
        tests = {test for run in own for test in (*run.results, *run.pending)}
        if key not in whole and not (tests and tests <= covered):
            for run in own:
                present.setdefault((key[0], run.folder), set()).update((run.shard or ())[:1])
    for (count, folder), numbers in sorted(present.items()):
        place = "" if folder in ("", ".") else f" in {folder}"
        missing = [n for n in range(1, count + 1) if n not in numbers]
        if len(missing) == 1:
            yield f"shard {missing[0]}/{count} is missing{place}."
        elif missing:
            yield f"{numbered('shard', missing)} of {count} are missing{place}."
        else:
            yield (
                f"the {count} shards{place} split the tests differently, so some may have run in "
                "none. Give them the same tests and the same TORCHTESTKIT_TIMINGS."
            )

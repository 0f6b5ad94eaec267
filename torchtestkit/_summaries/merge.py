"""Joins runs into jobs, lets a rerun replace what it repeats, and finds what is missing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from .._journal.reader import Result, Run
from .._report.evidence import counted
from .._report.rerun import short_path

# These may differ between a run and its rerun, or between shards.
_SAME_JOB = tuple(
    f"TORCHTESTKIT_{name}"
    for name in ("SHARD", "TIMINGS", "REPORT", "SEED", "KNOWN_FAILURES", "TIMEOUT", "COMPILE_TRIAGE")
)
_NAMED = 5


@dataclass
class Merged:
    results: list[Result] = field(default_factory=list)
    jobs: dict[str, dict[str, str]] = field(default_factory=dict)
    """The environment and the switches of each, by a label that tells it from the others."""
    gaps: list[str] = field(default_factory=list)
    """Why the results may not be all there is."""
    interrupted: list[str] = field(default_factory=list)
    """The tests that were running when their run was killed."""
    recovered: list[str] = field(default_factory=list)
    """The tests that failed, and did not when they were run again."""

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
    return merged


def _label(facts: dict[str, str], everyones: list[dict[str, str]]) -> str:
    if not facts:
        return "a run that never loaded its tests"
    others = [other for other in everyones if other and other is not facts]
    parts = [f"torch {facts.get('torch')}"]
    for key, value in facts.items():
        if key not in ("torch", "channel") and any(other.get(key) != value for other in others):
            parts.append(f"{key}={value}" if key.isupper() else f"{key} {value}")
    return ", ".join(parts)


def _repeats(later: Run, run: Run) -> bool:
    is_beside = later.path.resolve().parent == run.path.resolve().parent
    return later.has_ended and later.began > run.began and later.shard == run.shard and is_beside


def _add_folder(merged: Merged, job: str, runs: list[Run]) -> None:
    """Only within a folder is a second result a rerun. Across folders, both count."""
    latest: dict[str, Result] = {}
    failed: set[str] = set()
    pending: dict[str, tuple[Run, bool]] = {}
    for run in runs:
        for test, result in list(latest.items() if run.has_ended else ()):
            if result.scope is not None and any(_is_in(other, result.scope) for other in run.results):
                del latest[test]
        latest |= run.results
        failed |= {test for test, result in run.results.items() if result.is_problem}
        pending = {test: entry for test, entry in pending.items() if test not in run.results}
        pending |= {test: (run, has_started) for test, has_started in run.pending.items()}
    for result in latest.values():
        result.job = job
    merged.results += latest.values()
    merged.recovered += sorted(t for t in failed if t in latest and not latest[t].is_problem)
    for run in runs:
        own = {test: started for test, (owner, started) in pending.items() if owner is run}
        if own or not (run.has_ended or any(_repeats(later, run) for later in runs)):
            running = [test for test, started in own.items() if started]
            merged.interrupted += running
            merged.gaps.append(_describe_gap(run, running, len(own) - len(running)))


def _is_in(test: str, scope: str) -> bool:
    # `unittest` knows a module that failed to import only by its name, which may be shorter.
    return not scope or f".{scope}." in f".{test}."


def _describe_gap(run: Run, running: list[str], not_started: int) -> str:
    text = f"{short_path(run.path)} {'stopped early' if run.has_ended else 'has no end'}"
    if running:
        text += f"; it was running {', '.join(running[:_NAMED])}"
    return text + (f"; {counted(not_started, 'test')} did not start." if not_started else ".")


def _shard_gaps(runs: list[Run]) -> Iterator[str]:
    shards = {run.shard for run in runs if run.shard}
    for count in sorted({count for _, count in shards}):
        if missing := [f"{n}/{count}" for n in range(1, count + 1) if (n, count) not in shards]:
            yield f"shard {', '.join(missing)} is missing."
            continue
        # A rerun of a few tests has a split of its own, so one that all shards share is enough.
        splits = {(run.shard, run.split) for run in runs if run.shard and run.shard[1] == count}
        sharing = Counter(split for _, split in splits if split is not None)
        if len(sharing) > 1 and count not in sharing.values():
            yield (
                f"the {count} shards split the tests differently, so some may have run in none. "
                "Give them the same tests and the same TORCHTESTKIT_TIMINGS."
            )

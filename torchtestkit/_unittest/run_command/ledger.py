"""Keeps track of what has happened in a run, over all its processes. No process is touched here."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ... import _settings
from ..._outcomes.evidence import Evidence, Summary
from ..._settings import Settings, reach
from ..._sim import NOTICE

_SET_UP = re.compile(r".*setUp(?P<fixture>Class|Module) \((?P<owner>.+)\)")
_PROBLEMS = ("FAIL", "ERROR", "UNEXPECTED SUCCESS")
_TALLIED = {
    "FAIL": "failures",
    "ERROR": "errors",
    "skip": "skipped",
    "expected failure": "expected failures",
    "UNEXPECTED SUCCESS": "unexpected successes",
}


@dataclass(frozen=True)
class Outcome:
    """Describes any verdict but a pass, in `unittest`'s words."""

    kind: str
    title: str
    text: str = ""


@dataclass
class Attempt:
    """Records how far one runner process has come."""

    is_loaded: bool = False
    started: Counter[str] = field(default_factory=Counter)
    latest: dict[str, Any] | None = None
    """This holds the `id`, `title` and journal `fields` of the test that started last."""
    in_test: bool = False
    reported: list[Outcome] = field(default_factory=list)
    """These are the problems that have been reported for the latest test."""
    unreported: list[Outcome] = field(default_factory=list)
    """These are the problems that the latest test has had while its verdict is still to come."""
    ending: str | None = None
    """This says how the process ended: `finished`, `interrupted`, `misused` or `dead device`."""


@dataclass
class Ledger:
    remaining: list[str] | None = None
    """These are the ids of the tests yet to start, or `None` until the tests are loaded."""
    ran: int = 0
    outcomes: list[Outcome] = field(default_factory=list)
    compiled: Summary = field(default_factory=Summary)
    journal_ids: dict[str, str] = field(default_factory=dict)
    journal_problem: str | None = None
    is_an_empty_shard: bool = False
    stops_at_a_failure: bool = False
    attempt: Attempt = field(default_factory=Attempt)
    settings: Settings = field(default_factory=Settings)
    traits: set[str] = field(default_factory=set)
    """These are the traits of the tests that have started, which tell the switches that acted."""

    def note(self, record: dict[str, Any]) -> None:
        match record:
            case {"plan": ids, "journal_ids": names, "failfast": failfast, "empty_shard": is_empty}:
                self.remaining, self.journal_ids = ids, names
                self.stops_at_a_failure, self.is_an_empty_shard = failfast, is_empty
                self.attempt.is_loaded = True
            case {"settings": fields}:
                self.settings = Settings(**fields)
            case {"start": test, "traits": traits}:
                self.traits.update(traits)
                self.attempt.latest, self.attempt.in_test = test, True
                self.attempt.reported, self.attempt.unreported = [], []
                self.attempt.started[test["id"]] += 1
                self.ran += 1
            case {"journal_problem": problem}:
                self.journal_problem = problem
            case {"stop": _}:
                self.attempt.in_test = False
            case {"outcome": fields}:
                self.add(outcome := Outcome(*fields))
                self.attempt.reported += [outcome] * (outcome.kind in _PROBLEMS)
                self.attempt.unreported = []
            case {"unreported": fields}:
                self.attempt.unreported.append(Outcome(*fields))
            case {"compiled": standing, "evidence": evidence}:
                self.compiled.add(standing, Evidence(**evidence))
            case {"ending": ending} if not (ending == "misused" and self.attempt.is_loaded):
                self.attempt.ending = ending

    def add(self, outcome: Outcome) -> None:
        """Records `outcome`. A set-up that failed or skipped also settles all of its tests."""
        self.outcomes.append(outcome)
        if self.remaining and (found := _SET_UP.fullmatch(outcome.title)):
            depth = 1 if found["fixture"] == "Class" else 2
            self.remaining = [
                t for t in self.remaining if t.rsplit(".", depth)[0] != found["owner"]
            ]

    def close_attempt(self) -> Attempt:
        attempt, self.attempt = self.attempt, Attempt()
        if attempt.is_loaded:
            self.remaining = list((Counter(self.remaining) - attempt.started).elements())
        return attempt

    @property
    def problems(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.kind in _PROBLEMS]

    def report(self, seconds: float, notice: str | None) -> str:
        lines = [""]
        for problem in self.problems:
            lines += ["=" * 70, f"{problem.kind}: {problem.title}"]
            lines += ["-" * 70, problem.text] if problem.text else []
        idle = reach.notice(self.settings, self.traits) if self.ran else []
        simulated = [NOTICE] * (_settings.current().simulate == "cuda")
        for extra in (self.compiled.lines(), idle, simulated, [notice] if notice else []):
            lines += ["-" * 70, *extra] if extra else []
        kinds = Counter(outcome.kind for outcome in self.outcomes)
        tally = ", ".join(f"{name}={kinds[k]}" for k, name in _TALLIED.items() if kinds[k])
        word = "FAILED" if self.problems or notice else "OK" if self.has_run else "NO TESTS RAN"
        lines += ["-" * 70, f"Ran {self.ran} test{'s' * (self.ran != 1)} in {seconds:.3f}s", ""]
        return "\n".join([*lines, f"{word} ({tally})" if tally else word, ""])

    @property
    def has_run(self) -> bool:
        return bool(self.ran or self.outcomes or self.is_an_empty_shard)

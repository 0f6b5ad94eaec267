"""Keeps track of what has happened in a run, over all its processes. No process is touched here."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ... import _settings
from ..._outcomes.evidence import Evidence, Summary
from ..._outcomes.flaky import flaky_lines
from ..._settings import Settings, reach
from ..._sim import NOTICE
from .units import IMPORT_ERROR

_SET_UP = re.compile(r".*setUp(?P<fixture>Class|Module) \((?P<owner>.+)\)")
_FIXTURE = re.compile(r".*(setUp|tearDown)(Class|Module) \((?P<owner>.+)\)")
LOADING, LEAVING = "loading the tests", "leaving the process"
"""These stand for a test's id where a process has crashed outside every test."""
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

    @property
    def is_problem(self) -> bool:
        return self.kind in _PROBLEMS


@dataclass
class Attempt:
    """Records how far one runner process has come."""

    is_loaded: bool = False
    started: Counter[str] = field(default_factory=Counter)
    latest: dict[str, Any] | None = None
    """This holds the `id`, `title` and journal `fields` of the test that started last."""
    in_test: bool = False
    has_outcome: bool = False
    """Whether the latest test has had any verdict but a pass."""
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
    owners: dict[str, list[str]] = field(default_factory=dict)
    """This has the class and the module of each test whose id does not simply spell them."""
    journal_problem: str | None = None
    is_an_empty_shard: bool = False
    stops_at_a_failure: bool = False
    attempt: Attempt = field(default_factory=Attempt)
    settings: Settings = field(default_factory=Settings)
    traits: set[str] = field(default_factory=set)
    """These are the traits of the tests that have started, which tell the switches that acted."""
    failed: list[str] = field(default_factory=list)
    """These are the ids of the tests, classes and modules that have had a problem."""
    flaky: dict[str, str] = field(default_factory=dict)
    """This has the first failure of each test that passed when it was tried again."""
    missing: list[str] = field(default_factory=list)
    """These names were asked for, and no test has them any more."""
    seconds: dict[str, float] = field(default_factory=dict)
    running: tuple[float, str] | None = None
    """This has the time at which the running test began, and its id."""
    units: dict[str, list[str]] | None = None
    """Under `-j`, this has the tests of every unit, whichever worker runs it."""
    claimed: list[str] = field(default_factory=list)
    verbosity: int = 1
    tell: Callable[[str, Outcome | None, int], None] | None = None
    """Under `-j`, this shows each verdict, since the workers print none."""

    @classmethod
    def joined(cls, ledgers: Sequence[Ledger]) -> Ledger:
        """Returns the ledger of a whole run, from those of its workers."""
        whole = cls(remaining=[])
        for each in ledgers:
            whole.remaining = [*(whole.remaining or ()), *(each.remaining or ())]
            whole.ran += each.ran
            whole.outcomes += each.outcomes
            whole.failed += each.failed
            whole.flaky |= each.flaky
            whole.seconds |= each.seconds
            whole.traits |= each.traits
            whole.compiled.merge(each.compiled)
            if each.units is not None:
                whole.settings, whole.missing = each.settings, each.missing
                whole.is_an_empty_shard = each.is_an_empty_shard
                whole.stops_at_a_failure = each.stops_at_a_failure
        return whole

    def note(self, record: dict[str, Any]) -> None:
        match record:
            case {"plan": ids, "journal_ids": names, "failfast": failfast, "empty_shard": is_empty}:
                self.remaining, self.journal_ids = ids, names
                self.stops_at_a_failure, self.is_an_empty_shard = failfast, is_empty
                self.attempt.is_loaded, self.verbosity = True, record["verbosity"]
            case {"owners": owners}:
                self.owners = owners
            case {"units": units}:
                self.units = units
            case {"claim": unit, "tests": ids}:
                self.claimed.append(unit)
                self.remaining = [*(self.remaining or ()), *ids]
            case {"missing": names}:
                self.missing = names
            case {"flaky": test, "first": first}:
                self.flaky[test] = first
            case {"settings": fields}:
                self.settings = Settings(**fields)
            case {"start": test, "traits": traits}:
                self.traits.update(traits)
                self.attempt.latest, self.attempt.in_test = test, True
                self.attempt.reported, self.attempt.unreported = [], []
                self.attempt.started[test["id"]] += 1
                self.ran, self.running = self.ran + 1, (time.monotonic(), test["id"])
                self.attempt.has_outcome = False
            case {"journal_problem": problem}:
                self.journal_problem = problem
            case {"stop": seconds} if (latest := self.attempt.latest) is not None:
                self.attempt.in_test, self.running = False, None
                self.seconds[latest["id"]] = round(seconds, 4)
                if self.tell is not None and not self.attempt.has_outcome:
                    self.tell(latest["title"], None, self.verbosity)
            case {"outcome": fields}:
                latest = self.attempt.latest if self.attempt.in_test else None
                self.add(outcome := Outcome(*fields), [latest["id"]] if latest else [])
                self.attempt.has_outcome = True
                self.attempt.reported += [outcome] * outcome.is_problem
                self.attempt.unreported = []
            case {"unreported": fields}:
                self.attempt.unreported.append(Outcome(*fields))
            case {"compiled": standing, "evidence": evidence}:
                self.compiled.add(standing, Evidence(**evidence))
            case {"ending": ending} if not (ending == "misused" and self.attempt.is_loaded):
                self.attempt.ending = ending

    def add(self, outcome: Outcome, tests: Sequence[str] = ()) -> None:
        """Records `outcome`. A set-up that failed or skipped also settles all of its tests."""
        self.outcomes.append(outcome)
        if outcome.is_problem:
            fixture = _FIXTURE.fullmatch(outcome.title)
            names = [fixture["owner"]] if fixture else tests
            self.failed += [name.removeprefix(IMPORT_ERROR) for name in names]
        if self.tell is not None:
            self.tell(outcome.title, outcome, self.verbosity)
        if self.remaining and (found := _SET_UP.fullmatch(outcome.title)):
            depth = 1 if found["fixture"] == "Class" else 2
            self.remaining = [t for t in self.remaining if self.owner(t, depth) != found["owner"]]

    def owner(self, test: str, depth: int) -> str:
        """Returns the name of the test's class, at `depth` 1, or of its module, at 2."""
        return self.owners[test][depth - 1] if test in self.owners else test.rsplit(".", depth)[0]

    def close_attempt(self) -> Attempt:
        attempt, self.attempt, self.running = self.attempt, Attempt(), None
        if attempt.is_loaded:
            self.remaining = list((Counter(self.remaining) - attempt.started).elements())
        return attempt

    @property
    def problems(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.is_problem]

    def report(self, seconds: float, notice: str | None) -> str:
        lines = [""]
        for problem in self.problems:
            lines += ["=" * 70, f"{problem.kind}: {problem.title}"]
            lines += ["-" * 70, problem.text] if problem.text else []
        idle = reach.notice(self.settings, self.traits) if self.ran else []
        gone = [f"{name} failed before, and is none of these tests." for name in self.missing]
        for extra in (
            self.compiled.lines(),
            flaky_lines(self.flaky),
            idle,
            gone,
            [NOTICE] * (_settings.current().simulate == "cuda"),
            [notice] if notice else [],
        ):
            lines += ["-" * 70, *extra] if extra else []
        kinds = Counter(outcome.kind for outcome in self.outcomes)
        tally = ", ".join(f"{name}={kinds[k]}" for k, name in _TALLIED.items() if kinds[k])
        word = "FAILED" if self.problems or notice else "OK" if self.has_run else "NO TESTS RAN"
        lines += ["-" * 70, f"Ran {self.ran} test{'s' * (self.ran != 1)} in {seconds:.3f}s", ""]
        return "\n".join([*lines, f"{word} ({tally})" if tally else word, ""])

    @property
    def has_run(self) -> bool:
        return bool(self.ran or self.outcomes or self.is_an_empty_shard)

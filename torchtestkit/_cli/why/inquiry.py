"""Decides which trial to make next, and what the trials so far say. It starts no process itself."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..._base.words import counted

_REPEATS = 6  # A test that fails half the time gives this many equal verdicts once in 64.
_SEEDS_OF_A_FAILING_TEST = 20


@dataclass(frozen=True)
class Neighbour:
    """Is a test that runs before the failing one or, with no `test`, a module that is imported."""

    module: str
    test: str | None = None

    def __str__(self) -> str:
        return self.test or f"the import of {self.module}"


class Laboratory(Protocol):
    test: str
    runs: int

    def fails(self, company: Sequence[Neighbour] = (), seed: int | None = None) -> bool:
        """Runs the test in a new process, after `company`."""

    def company(self) -> list[Neighbour] | None:
        """Runs the whole selection up to the test. Returns what came first, if the test failed."""

    def state_left(self) -> list[str]:
        """Returns what the company of the latest trial had changed when the test began."""

    def command(self, company: Sequence[Neighbour] = (), seed: int | None = None) -> str: ...


@dataclass(frozen=True)
class Answer:
    lines: list[str]
    command: str | None
    """This is `None` if no trial failed."""


class Inquiry:
    def __init__(self, laboratory: Laboratory, seeds: int) -> None:
        self._lab, self._seeds = laboratory, seeds

    def answer(self) -> Answer:
        if self._lab.fails():
            return self._of_a_lone_failure()
        company = self._lab.company()
        found = None if company is None else self._of_a_polluter(company)
        return found or self._of_the_seeds(has_failed=company is not None)

    def _of_a_lone_failure(self) -> Answer:
        lab = self._lab
        if not all(lab.fails() for _ in range(_REPEATS)):
            return self._at_random()
        seeds = range(min(self._seeds, _SEEDS_OF_A_FAILING_TEST))
        passing = [seed for seed in seeds if not lab.fails(seed=seed)]
        if not passing:
            text = f"{lab.test} fails by itself: in all of {lab.runs} runs, with any seed."
            return Answer([text], lab.command())
        if any(lab.fails(seed=passing[0]) for _ in range(_REPEATS)):
            return self._at_random()
        share = f"{len(seeds) - len(passing) + 1} of {len(seeds) + 1}, this run's among them"
        text = f"{lab.test} fails only for some seeds: {share}. It passes with seed {passing[0]}."
        return Answer([text], lab.command())

    def _of_a_polluter(self, suspects: list[Neighbour]) -> Answer | None:
        """Finds the shortest start of `suspects` that makes the test fail: its last is a culprit.

        If that one is not enough, the others are sought among those before it, in the same way.
        """
        lab, culprits = self._lab, list[Neighbour]()
        while suspects:
            last = bisect.bisect_left(
                range(1, len(suspects)), True, key=lambda n: lab.fails([*suspects[:n], *culprits])
            )
            suspects, culprits = suspects[:last], [suspects[last], *culprits]
            if lab.fails(culprits):
                state = lab.state_left()
                if lab.fails() or not lab.fails(culprits):
                    return None
                return Answer(_pollution(lab.test, culprits, state), lab.command(culprits))
            if any(lab.fails() for _ in range(_REPEATS)):
                return None
        return None

    def _of_the_seeds(self, *, has_failed: bool) -> Answer:
        lab = self._lab
        failing = [seed for seed in range(self._seeds) if lab.fails(seed=seed)]
        if failing and all(lab.fails(seed=failing[0]) for _ in range(_REPEATS)):
            if any(lab.fails() for _ in range(_REPEATS)):
                return self._at_random()
            share = f"{len(failing)} of {self._seeds}, such as {failing[0]}"
            text = f"{lab.test} fails only for some seeds: {share}."
            return Answer([text], lab.command(seed=failing[0]))
        if failing:
            return self._at_random(len(failing), self._seeds)
        if has_failed:
            text = f"{lab.test} failed in company, but not again: it fails at random, and rarely."
            return Answer([text], lab.command())
        tried = f"alone, after the other tests, or with {counted(self._seeds, 'other seed')}"
        return Answer([f"{lab.test} did not fail: not {tried}."], None)

    def _at_random(self, failures: int | None = None, runs: int = 20) -> Answer:
        if failures is None:
            failures = sum(self._lab.fails() for _ in range(runs))
        text = f"{self._lab.test} fails at random: one seed gives both verdicts."
        return Answer([f"{text} It failed in {failures} of {runs} runs."], self._lab.command())


def _pollution(test: str, culprits: Sequence[Neighbour], state: list[str]) -> list[str]:
    heading = f"{test} fails only after {' and '.join(map(str, culprits))}"
    if not state:
        return [f"{heading}. No change was found in torch's state, the project's globals or files."]
    return [f"{heading}, which left this behind:", *(f"  {line}" for line in state)]

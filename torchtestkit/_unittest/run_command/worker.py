"""Makes a runner process one of the workers of `run -j`, which claim the units as they go."""

from __future__ import annotations

import contextlib
import unittest
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from ... import _settings
from ..._base.kit_class import case_of
from ..._ci import shards
from ..._ci.journal.writer import Journal
from ..._processes.turns import turn
from ..ids import id_of
from ..suites import prune, tests_in
from .last_run import LastRun
from .units import Claims, Unit, is_named, longest_first, units_of


class Worker:
    def __init__(self, folder: str, record: Callable[..., None]) -> None:
        self._folder, self._record = folder, record
        self._claims = Claims(Path(folder))
        self._takes_turns = False

    def arrange(
        self, suite: Any, resumed: str | None, remaining: Sequence[str], first: Sequence[str]
    ) -> list[str]:
        """Orders `suite`, and returns the tests that are this worker's already.

        Those are what is `remaining` of the unit `resumed`, in which its last process ended.
        """
        from ..._ranks.parent import sharing

        units = longest_first(units_of(suite), _seconds(suite))
        units.sort(key=lambda unit: not any(is_named(test, first) for test in unit.ids()))
        self._record(units={unit.name: unit.ids() for unit in units})
        sharing.take_a_device()
        self._takes_turns = any(sharing.needs_turns(case_of(test)) for test in tests_in(suite))
        own = [unit for unit in units if unit.name == resumed]
        for unit in own:
            prune(unit, partial(is_still_to_run, Counter(unit.ids()) - Counter(remaining)))
        others = [unit for unit in units if unit.name != resumed]
        for unit in others:
            unit.claim = self._claim
        suite._tests = [*own, *others]
        return [test for unit in own for test in unit.ids()]

    def turn_of(self, test: unittest.TestCase) -> AbstractContextManager[object]:
        from ..._ranks.parent import sharing

        if not self._takes_turns:
            return contextlib.nullcontext()
        return sharing.turn_of(case_of(test), self._folder)

    def _claim(self, unit: Unit) -> bool:
        if is_ours := self._claims.take(unit.name):
            self._record(claim=unit.name, tests=unit.ids())
        return is_ours


def is_still_to_run(done: Counter[str], test: unittest.TestCase) -> bool:
    """If several tests share an id, the first of them are those that have run."""
    done[test.id()] -= 1
    return done[test.id()] < 0


def _seconds(suite: Any) -> dict[str, float]:
    seconds = (LastRun.load() or LastRun()).seconds
    if (folder := _settings.current().timings) is not None:
        given = shards.timings(folder)
        seconds |= {t.id(): given[id_of(t)] for t in tests_in(suite) if id_of(t) in given}
    return seconds


class SharedJournal(Journal):
    """Writes the plan once. A second would say that the tests which have ended are yet to run."""

    def __init__(self, path: Path, folder: str) -> None:
        super().__init__(path)
        self._folder = Path(folder)

    def plan(self, ids: Sequence[str]) -> None:
        (own := self._folder / "plan").mkdir(exist_ok=True)
        with turn(str(own), alone=True):
            if Claims(own).take("written"):
                super().plan(ids)

"""Runs `setUpClass` and `tearDownClass` only around tests that run in this process.

`setUpClass` may need the very thing that a skip says is missing, and the `setUpClass` of a
multi-process class belongs in its ranks.
"""

from __future__ import annotations

import unittest
from collections.abc import Iterable
from functools import partial
from typing import Any

from .._base.overlay import Overlay
from .._execution.gate import may_run
from .._execution.guards.seed import reseed
from .._outcomes.events import Kind, kind_of
from .._ranks.parent import torchrun
from .._ranks.protocol import repeats
from .._variants.case import Case
from .skips import skip_reason

__unittest = True  # Runners report these errors themselves, and hide the frames of such modules.


class ClassFixtures:
    def __init__(self, cls: Any, cases: Iterable[Case]) -> None:
        self._cls, self._cases = cls, cases
        self._is_set_up = False
        Overlay(cls, "setUpClass", lambda overlay, *_: partial(self._set_up, overlay))
        Overlay(cls, "tearDownClass", lambda overlay, *_: partial(self._tear_down, overlay))

    def _set_up(self, overlay: Overlay) -> None:
        attempt = partial(self._attempt, overlay)
        if (team := torchrun.team()) is not None:
            # A worker that left this class out alone would be out of step from then on.
            reason = team.gate(f"{self._cls.__qualname__}.setUpClass", attempt)
        else:
            reason = attempt()
        if reason is not None:
            raise unittest.SkipTest(reason)

    def _attempt(self, overlay: Overlay) -> str | None:
        """Runs `setUpClass` if it is needed. Returns the reason if it skips the class."""
        self._is_set_up = self._cls._ttk_needs_class_fixtures
        if self._is_set_up is None:
            self._is_set_up = any(map(self._will_run_here, self._cases))
        with repeats.step("setUpClass"):
            return self._call(overlay) if self._is_set_up else None

    def _call(self, overlay: Overlay) -> str | None:
        reseed()
        try:
            overlay.written(None, self._cls)()
        except BaseException as error:
            # `pytest.skip()` is no `Exception`, and would take a `unittest` run down.
            if kind_of(error) is Kind.SKIP:
                return str(error)
            raise
        return None

    def _will_run_here(self, case: Case) -> bool:
        is_skipped = skip_reason(self._cls, case.source.function) is not None
        return not (case.runs_in_children or is_skipped) and may_run(case)

    def _tear_down(self, overlay: Overlay) -> None:
        if self._is_set_up:
            overlay.written(None, self._cls)()

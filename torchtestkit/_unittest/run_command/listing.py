"""Loads the tests as `run` does, and says of each whether it would run."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._base.kit_class import case_of
from .. import places, program
from ..class_names import tell_apart
from ..observer import stands_for_a_module
from ..skips import skip_reason
from ..suites import tests_in
from .loading import Loading


@dataclass(frozen=True)
class Listed:
    id: str
    skip: str | None
    """This is the reason why the test would be skipped, if it would."""
    place: tuple[str, int] | None


def listed(arguments: Sequence[str]) -> tuple[list[Listed], list[str]]:
    """Returns the tests, and the text of each error in loading them."""
    sys.argv[:] = ["torchtestkit list", *arguments]
    with contextlib.redirect_stdout(sys.stderr):  # What a module prints is no id.
        loaded = _Program()
    return loaded.found, list(map(str, loaded.testLoader.errors))


class _Program(Loading):
    def __init__(self) -> None:
        program.adopt(self, begins_journal=False)  # This cuts the shard.
        super().__init__()

    def runTests(self) -> None:
        tell_apart(map(type, tests_in(self.test)))
        self.found = [
            Listed(test.id(), _why_skipped(test), places.place_of(type(test), test._testMethodName))
            for test in tests_in(self.test)
            if not stands_for_a_module(test) or _why_skipped(test) is not None
        ]


def _why_skipped(test: Any) -> str | None:
    if (case := case_of(test)) is None:
        return skip_reason(type(test), getattr(test, test._testMethodName, None))
    from ..._ranks.choose_executor import choose_executor
    from ..method_test import MethodTest

    try:
        return choose_executor(case).why_skipped(MethodTest(test, case, test.run))
    except Exception:
        return None  # It would run, and be an error; or its condition needs the class's fixtures.
